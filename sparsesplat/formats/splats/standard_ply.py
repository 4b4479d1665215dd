"""The PLY layout of 3D Gaussian splatting (Kerbl et al. 2023): a vertex for each Gaussian, with these float32 fields.

x, y, z        the mean
nx, ny, nz     unused
f_dc_0..2      the spherical harmonics of degree 0, for red, green and blue
f_rest_0..44   the higher harmonics: all of red's, then green's, then blue's
opacity        as a logit
scale_0..2     the natural logarithms of the standard deviations
rot_0..3       a quaternion w, x, y, z of any length
"""

from pathlib import Path

import numpy as np

from sparsesplat.formats.columns import AXES, Columns
from sparsesplat.formats.splats import packing
from sparsesplat.formats.splats.splat import MAX_SH_DEGREE, stack_table
from sparsesplat.geometry.gaussians import BASE_COLOURS, HIGHER_SH, LOG_SCALES, LOGIT, MEANS, WXYZS, row_count
from sparsesplat.progress import log

F_REST_COUNTS = (0, 9, 24, 45, 72)  # for harmonics of degree 0 to 4
FLAT_LOG_RATIO = 7  # a 2-D Gaussian's third axis is e ** 7, about 1,100, times thinner than its others


def decode(path: Path, vertices: Columns) -> np.ndarray:
    """The Gaussians' table (rows, N) from the vertices' fields, which may come in any order. `path` is for messages."""
    columns = dict(vertices)
    if "opacity_linear" in columns:  # some files hold the opacity itself, and not its logit
        columns["opacity"] = packing.logits_from_opacities(path, columns["opacity_linear"])
    if "opacity" not in columns or "rot_0" not in columns:
        raise ValueError("it is a plain point cloud or a mesh")
    if "scale_2" not in columns:
        log.warning("%s holds flat 2-D Gaussians. They get a very thin third axis.", path.name)
        columns["scale_2"] = np.minimum(columns["scale_0"], columns["scale_1"]) - FLAT_LOG_RATIO
    return stack_table(
        means=np.array([columns[axis] for axis in AXES]),
        log_scales=_numbered_rows(columns, "scale_", 3),
        wxyz=_numbered_rows(columns, "rot_", 4),
        logits=columns["opacity"],
        harmonics=[_numbered_rows(columns, "f_dc_", 3), from_f_rest(columns, len(columns["x"]))],
    )


def encode(table: np.ndarray) -> Columns:
    """The fields for a table (rows, N). Harmonics are padded to degree 3, since the original loader takes no other."""
    missing_rows = row_count(MAX_SH_DEGREE) - len(table)
    table = np.pad(table, [(0, missing_rows), (0, 0)])
    columns = dict(zip(AXES, table[MEANS], strict=True))
    columns |= dict.fromkeys(("nx", "ny", "nz"), np.zeros_like(columns["x"]))
    columns |= _numbered_columns("f_dc_", table[BASE_COLOURS])
    columns |= to_f_rest(table[HIGHER_SH])
    columns["opacity"] = table[LOGIT]
    columns |= _numbered_columns("scale_", table[LOG_SCALES])
    columns |= _numbered_columns("rot_", table[WXYZS])
    return columns


def to_f_rest(higher_harmonics: np.ndarray) -> Columns:
    """The f_rest fields, which go channel by channel, from a table's rows, which go coefficient by coefficient."""
    row_total, count = higher_harmonics.shape
    by_coefficient = higher_harmonics.reshape(row_total // 3, 3, count)
    by_channel = by_coefficient.transpose(1, 0, 2)
    return _numbered_columns("f_rest_", by_channel.reshape(row_total, count))


def from_f_rest(columns: Columns, count: int) -> np.ndarray:
    """The inverse of `to_f_rest`, for `count` Gaussians: (rows, count) float32, with no rows at degree 0."""
    row_total = sum(name.startswith("f_rest_") for name in columns)
    if row_total not in F_REST_COUNTS:
        raise ValueError(f"its {row_total} f_rest fields make no whole degree of harmonics")
    by_channel = _numbered_rows(columns, "f_rest_", row_total).reshape(3, row_total // 3, count)
    by_coefficient = by_channel.transpose(1, 0, 2)
    return by_coefficient.reshape(row_total, count)


def _numbered_columns(prefix: str, rows: np.ndarray) -> Columns:
    """Rows (K, N) as the fields prefix0, prefix1 and so on."""
    return {f"{prefix}{number}": row for number, row in enumerate(rows)}


def _numbered_rows(columns: Columns, prefix: str, row_total: int) -> np.ndarray:
    """The inverse of `_numbered_columns`, as float32."""
    return np.array([columns[f"{prefix}{number}"] for number in range(row_total)], np.float32)
