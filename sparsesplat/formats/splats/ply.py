"""The standard PLY of 3D Gaussian splatting, and PlayCanvas's compressed one."""

from pathlib import Path

import numpy as np

from sparsesplat.formats.columns import Columns
from sparsesplat.formats.ply import read_comments, read_ply, write_ply
from sparsesplat.formats.splats import packing
from sparsesplat.formats.splats.splat import Splat
from sparsesplat.geometry.gaussians import BASE_COLOURS, LOG_SCALES, LOGIT, MEANS, SH_C0, WXYZS, row_count
from sparsesplat.progress import log
from sparsesplat.settings import MAX_GAUSSIANS

ANTIALIASED_COMMENT = "SplatRenderMode: mip"  # Brush's, which splat-transform writes too
# Whether each comment, in lower case, says that the scene is antialiased. The last in a header counts.
RENDER_MODES = {
    ANTIALIASED_COMMENT.lower(): True,
    "splatrendermode: default": False,
    "splatrendermode: 2dgs": False,
    "postshot.anti_aliasing=1": True,
    "postshot.anti_aliasing=0": False,
}
CHUNK = 256
VECTOR, ROTATION, COLOUR = (11, 10, 11), (2, 10, 10, 10), (8, 8, 8, 8)  # bits
RANGES = ("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b")
_LEVELS = 2 ** np.array(VECTOR)[:, None] - 1


def _numbered(prefix: str, rows: np.ndarray) -> Columns:
    return {f"{prefix}{n}": row for n, row in enumerate(rows)}


def _rows(columns: Columns, prefix: str, count: int) -> np.ndarray:
    return np.array([columns[f"{prefix}{n}"] for n in range(count)], np.float32)


def _higher(columns: Columns, count: int) -> np.ndarray:
    fields = sum(name.startswith("f_rest_") for name in columns)
    if fields not in (0, 9, 24, 45, 72):
        raise ValueError(f"its {fields} f_rest fields make no whole degree of harmonics")
    return packing.by_coefficient(_rows(columns, "f_rest_", fields).reshape(fields, count))


def read(path: Path) -> Splat:
    elements = read_ply(path, MAX_GAUSSIANS)
    table = _read_compressed(elements) if "chunk" in elements else _read_standard(path, elements["vertex"])
    antialiased = False
    for comment in read_comments(path):
        antialiased = RENDER_MODES.get(comment.lower(), antialiased)
    return Splat(table, antialiased)


def _comments(splat: Splat) -> list[str]:
    return [ANTIALIASED_COMMENT] if splat.antialiased else []


def _read_standard(path: Path, columns: Columns) -> np.ndarray:
    if "opacity_linear" in columns:
        columns["opacity"] = packing.linear_logits(path, columns["opacity_linear"])
    if "opacity" not in columns or "rot_0" not in columns:
        raise ValueError("it is a plain point cloud or a mesh")
    if "scale_2" not in columns:
        log.warning("%s holds flat 2-D Gaussians. They get a very thin third axis.", path.name)
        columns["scale_2"] = np.minimum(columns["scale_0"], columns["scale_1"]) - 7
    shape = [columns[axis] for axis in "xyz"], _rows(columns, "scale_", 3), _rows(columns, "rot_", 4)
    return np.vstack([*shape, columns["opacity"], _rows(columns, "f_dc_", 3), _higher(columns, len(columns["x"]))])


def write(path: Path, splat: Splat) -> None:
    """Always with harmonics to degree 3, since the original loader takes nothing else."""
    table = np.pad(splat.table, [(0, row_count(3) - len(splat.table)), (0, 0)])
    columns = dict(zip("xyz", table[MEANS], strict=True)) | dict.fromkeys(("nx", "ny", "nz"), np.zeros_like(table[0]))
    columns |= _numbered("f_dc_", table[BASE_COLOURS]) | _numbered("f_rest_", packing.by_channel(table))
    columns |= {"opacity": table[LOGIT]} | _numbered("scale_", table[LOG_SCALES]) | _numbered("rot_", table[WXYZS])
    write_ply(path, {"vertex": columns}, _comments(splat))


def _read_compressed(elements: dict[str, Columns]) -> np.ndarray:
    packed = elements["vertex"]
    own = np.arange(len(packed["packed_position"])) // CHUNK
    chunks = {f"{end}_{c}": np.full(own[-1] + 1, value) for c in "rgb" for end, value in (("min", 0), ("max", 1))}
    chunks |= elements["chunk"]

    def ranged(shares: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        low, high = (np.array([chunks[f"{end}_{name}"][own] for name in names]) for end in ("min", "max"))
        return low + shares * (high - low)

    rotation = packing.parted(packed["packed_rotation"], ROTATION)
    colour = packing.parted(packed["packed_color"], COLOUR)
    return np.vstack(
        [
            ranged(packing.parted(packed["packed_position"], VECTOR) / _LEVELS, RANGES[0]),
            ranged(packing.parted(packed["packed_scale"], VECTOR) / _LEVELS, RANGES[1]),
            packing.whole_four(rotation[0], rotation[1:] / 511.5 - 1),
            packing.logits(colour[3]),
            (ranged(colour[:3] / 255, RANGES[2]) - 0.5) / SH_C0,
            (_higher(elements.get("sh", {}), len(own)) + 0.5) / 32 - 4,
        ]
    )


def write_compressed(path: Path, splat: Splat) -> None:
    chunks: Columns = {}
    table = packing.in_space_order(splat.table)
    shares = []
    starts, own = np.arange(0, table.shape[1], CHUNK), np.arange(table.shape[1]) // CHUNK
    groups = table[MEANS], table[LOG_SCALES].clip(-20, 20), 0.5 + SH_C0 * table[BASE_COLOURS]
    for names, values in zip(RANGES, groups, strict=True):
        low, high = np.minimum.reduceat(values, starts, 1), np.maximum.reduceat(values, starts, 1)
        chunks |= {
            f"{end}_{name}": row
            for end, rows in (("min", low), ("max", high))
            for name, row in zip(names, rows, strict=True)
        }
        shares.append((values - low[:, own]) / np.maximum(high - low, 1e-30)[:, own])
    largest, others = packing.smallest_three(table[WXYZS])
    packed = {
        "packed_position": packing.joined(np.round(shares[0] * _LEVELS), VECTOR),
        "packed_rotation": packing.joined([largest, *packing.quantised((others + 1) / 2, 1023, np.uint32)], ROTATION),
        "packed_scale": packing.joined(np.round(shares[1] * _LEVELS), VECTOR),
        "packed_color": packing.joined([*packing.quantised(shares[2]), packing.opacity_bytes(table)], COLOUR),
    }
    higher = _numbered("f_rest_", np.clip(32 * packing.by_channel(table) + 128, 0, 255).astype(np.uint8))
    write_ply(path, {"chunk": chunks, "vertex": packed} | ({"sh": higher} if higher else {}), _comments(splat))
