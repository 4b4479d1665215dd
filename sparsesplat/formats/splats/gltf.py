"""Binary glTF with the KHR_gaussian_splatting extension."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, logit

from sparsesplat.formats.splats import packing
from sparsesplat.formats.splats.splat import Splat
from sparsesplat.geometry.gaussians import BASE_COLOURS, LOG_SCALES, LOGIT, MEANS, SH, SH_C0, WXYZS

KHR = "KHR_gaussian_splatting"
FLOAT, TYPES = 5126, {1: "SCALAR", 3: "VEC3", 4: "VEC4"}
HARMONICS = [f"{KHR}:SH_DEGREE_{degree}_COEF_{n}" for degree in range(4) for n in range(2 * degree + 1)]


def linear(srgb: np.ndarray) -> np.ndarray:
    """glTF's vertex colours, from sRGB in 0..1."""
    return np.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def read(path: Path) -> Splat:
    data = path.read_bytes()
    if not data.startswith(b"glTF"):
        raise ValueError("it is not binary glTF")
    end = 20 + int.from_bytes(data[12:16], "little")
    content = json.loads(data[20:end])
    primitives = [primitive for mesh in content["meshes"] for primitive in mesh["primitives"]]
    moved = any(node.keys() & {"matrix", "rotation", "scale", "translation"} for node in content.get("nodes", []))
    if len(primitives) != 1 or KHR not in primitives[0].get("extensions", {}) or moved:
        raise ValueError("it is not one set of Gaussians with no transform")
    attributes = primitives[0]["attributes"]

    def rows(name: str, width: int) -> np.ndarray:
        accessor = content["accessors"][attributes[name]]
        view, count = content["bufferViews"][accessor["bufferView"]], packing.checked(path, accessor["count"])
        if accessor["componentType"] != FLOAT:
            raise ValueError(f"its {name} is quantised")
        start = end + 8 + view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        return np.ndarray((width, count), "<f4", data, start, (4, view.get("byteStride", 4 * width)))

    shape = rows("POSITION", 3), np.log(rows(f"{KHR}:SCALE", 3).clip(1e-30)), np.roll(rows(f"{KHR}:ROTATION", 4), 1, 0)
    whole = int(np.sqrt(max(sum(name in attributes for name in HARMONICS), 1))) ** 2
    logits = logit(rows(f"{KHR}:OPACITY", 1).clip(0, 1))
    return Splat(np.vstack([*shape, logits, *(rows(name, 3) for name in HARMONICS[:whole])]))


def write(path: Path, splat: Splat) -> None:
    table = splat.table
    attributes = {
        "POSITION": table[MEANS],
        "COLOR_0": linear(np.clip(0.5 + SH_C0 * table[BASE_COLOURS], 0, 1)),  # for viewers of plain points
        f"{KHR}:ROTATION": np.roll(table[WXYZS], -1, 0),
        f"{KHR}:SCALE": np.exp(table[LOG_SCALES]),
        f"{KHR}:OPACITY": expit(table[[LOGIT]]),
    }
    attributes |= zip(HARMONICS, table[SH:].reshape(-1, 3, table.shape[1]), strict=False)
    blobs = [rows.T.astype("<f4").tobytes() for rows in attributes.values()]
    accessors: list[dict[str, Any]] = [
        {"bufferView": n, "componentType": FLOAT, "count": table.shape[1], "type": TYPES[len(rows)]}
        for n, rows in enumerate(attributes.values())
    ]
    accessors[0] |= {"min": table[MEANS].min(1).tolist(), "max": table[MEANS].max(1).tolist()}
    primitive = {
        "mode": 0,
        "attributes": {name: n for n, name in enumerate(attributes)},
        "extensions": {KHR: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
    }
    starts = np.cumsum([0, *map(len, blobs)]).tolist()
    content = {
        "asset": {"version": "2.0", "generator": "sparsesplat"},
        "extensionsUsed": [KHR],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": [
            {"buffer": 0, "byteOffset": starts[n], "byteLength": len(blob), "target": 34962}
            for n, blob in enumerate(blobs)
        ],
        "buffers": [{"byteLength": starts[-1]}],
    }
    text = json.dumps(content).encode()
    text += b" " * (-len(text) % 4)
    head = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + starts[-1], len(text), b"JSON")
    path.write_bytes(b"".join([head, text, struct.pack("<I4s", starts[-1], b"BIN"), *blobs]))
