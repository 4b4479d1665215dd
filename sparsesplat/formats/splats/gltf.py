"""Binary glTF 2.0 (.glb) with Khronos's KHR_gaussian_splatting extension.

The file is a header, a chunk of JSON and a chunk of binary data. The Gaussians are the points of one mesh primitive.
Each of its attributes names an accessor, which gives a type and a count, and a buffer view, which gives the bytes.
Scales and opacities are linear, and quaternions are x, y, z, w.
"""

import json
import math
import struct
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from sparsesplat.formats.json_files import JsonObject
from sparsesplat.formats.splats import packing
from sparsesplat.formats.splats.splat import (
    MAX_SH_DEGREE,
    SMALLEST_SCALE,
    Splat,
    base_rgb,
    check_gaussian_count,
    stack_table,
)
from sparsesplat.formats.srgb import srgb_to_linear
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, SH, WXYZS

MAGIC = b"glTF"
GLB_VERSION = 2
FILE_HEADER = struct.Struct("<4sII")  # the magic, the version and the file's length
CHUNK_HEADER = struct.Struct("<I4s")  # the length of the chunk's content, and its type
CHUNK_ALIGNMENT = 4  # bytes
FLOAT_BYTES = 4

# glTF's codes, which are OpenGL's.
POINTS = 0
FLOAT = 5126
ARRAY_BUFFER = 34962
ACCESSOR_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}  # by the number of components
NODE_TRANSFORMS = {"matrix", "rotation", "scale", "translation"}

EXTENSION = "KHR_gaussian_splatting"
ROTATION = f"{EXTENSION}:ROTATION"
SCALE = f"{EXTENSION}:SCALE"
OPACITY = f"{EXTENSION}:OPACITY"


def _harmonic_names() -> list[str]:
    """The attribute for each coefficient of the spherical harmonics, in the table's order."""
    names = []
    for degree in range(MAX_SH_DEGREE + 1):
        names += [f"{EXTENSION}:SH_DEGREE_{degree}_COEF_{number}" for number in range(2 * degree + 1)]
    return names


def read(path: Path) -> Splat:
    """The Gaussians of a file that holds one primitive, with float attributes."""
    data = path.read_bytes()
    document, binary_start = _parse_json_chunk(data)
    accessor_idx = _only_primitive(document)["attributes"]

    def attribute(name: str, components: int) -> np.ndarray:
        """(components, N) float32."""
        accessor = document["accessors"][accessor_idx[name]]
        buffer_view = document["bufferViews"][accessor["bufferView"]]
        count = accessor["count"]
        check_gaussian_count(path, count)
        if accessor["componentType"] != FLOAT:
            raise ValueError(f"its {name} is quantised")
        start = binary_start + buffer_view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        stride = buffer_view.get("byteStride", FLOAT_BYTES * components)
        return np.ndarray((components, count), "<f4", buffer=data, offset=start, strides=(FLOAT_BYTES, stride))

    harmonic_names = _harmonic_names()
    coefficient_count = sum(name in accessor_idx for name in harmonic_names)
    whole_degrees = max(math.isqrt(coefficient_count), 1)  # the first d degrees have d * d coefficients
    table = stack_table(
        means=attribute("POSITION", 3),
        log_scales=np.log(attribute(SCALE, 3).clip(min=SMALLEST_SCALE)),
        wxyz=packing.wxyz_from_xyzw(attribute(ROTATION, 4)),
        logits=logit(attribute(OPACITY, 1).ravel().clip(0, 1)),
        harmonics=[attribute(name, 3) for name in harmonic_names[: whole_degrees**2]],
    )
    return Splat(table)


def _parse_json_chunk(data: bytes) -> tuple[JsonObject, int]:
    """A file's JSON, and the offset at which its binary data start."""
    if not data.startswith(MAGIC):
        raise ValueError("it is not binary glTF")
    json_length, _chunk_type = CHUNK_HEADER.unpack_from(data, FILE_HEADER.size)
    json_start = FILE_HEADER.size + CHUNK_HEADER.size
    json_end = json_start + json_length
    return json.loads(data[json_start:json_end]), json_end + CHUNK_HEADER.size


def _only_primitive(document: JsonObject) -> JsonObject:
    """The primitive that holds the Gaussians. A scene with more in it, or with a node that moves them, is refused."""
    primitives = []
    for mesh in document["meshes"]:
        primitives += mesh["primitives"]
    has_transform = any(node.keys() & NODE_TRANSFORMS for node in document.get("nodes", []))
    if len(primitives) != 1 or EXTENSION not in primitives[0].get("extensions", {}) or has_transform:
        raise ValueError("it is not one set of Gaussians with no transform")
    return primitives[0]


def write(path: Path, splat: Splat) -> None:
    """Write the Gaussians as float32. Their quaternions must already be of unit length."""
    attributes = _attributes(splat.table)
    blocks = [values.T.astype("<f4").tobytes() for values in attributes.values()]
    binary_length = sum(map(len, blocks))
    text = json.dumps(_document(attributes)).encode()
    text += b" " * (-len(text) % CHUNK_ALIGNMENT)
    file_length = FILE_HEADER.size + 2 * CHUNK_HEADER.size + len(text) + binary_length
    parts = [
        FILE_HEADER.pack(MAGIC, GLB_VERSION, file_length),
        CHUNK_HEADER.pack(len(text), b"JSON"),
        text,
        CHUNK_HEADER.pack(binary_length, b"BIN\0"),
        *blocks,
    ]
    path.write_bytes(b"".join(parts))


def _attributes(table: np.ndarray) -> dict[str, np.ndarray]:
    """Each attribute's values (components, N), by its name."""
    attributes = {
        "POSITION": table[MEANS],
        "COLOR_0": srgb_to_linear(base_rgb(table).clip(0, 1)),  # for viewers that draw plain points
        ROTATION: packing.xyzw_from_wxyz(table[WXYZS]),
        SCALE: np.exp(table[LOG_SCALES]),
        OPACITY: expit(table[LOGIT])[None],
    }
    coefficients = table[SH:].reshape(-1, 3, table.shape[1])  # (coefficients, RGB, N); the names may outnumber them
    return attributes | dict(zip(_harmonic_names(), coefficients, strict=False))


def _document(attributes: dict[str, np.ndarray]) -> JsonObject:
    """The JSON for these attributes, if they follow each other in the binary chunk. Each has a view of its own."""
    accessors = []
    buffer_views = []
    offset = 0
    for index, (name, values) in enumerate(attributes.items()):
        components, count = values.shape
        accessor = {"bufferView": index, "componentType": FLOAT, "count": count, "type": ACCESSOR_TYPES[components]}
        if name == "POSITION":  # for which glTF demands bounds
            accessor["min"] = values.min(axis=1).tolist()
            accessor["max"] = values.max(axis=1).tolist()
        accessors.append(accessor)
        length = values.size * FLOAT_BYTES
        buffer_views.append({"buffer": 0, "byteOffset": offset, "byteLength": length, "target": ARRAY_BUFFER})
        offset += length
    primitive = {
        "mode": POINTS,
        "attributes": {name: index for index, name in enumerate(attributes)},
        "extensions": {EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
    }
    return {
        "asset": {"version": "2.0", "generator": "sparsesplat"},
        "extensionsUsed": [EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": buffer_views,
        "buffers": [{"byteLength": offset}],
    }
