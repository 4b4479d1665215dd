"""PlayCanvas's SOG: a zip of lossless WebP pictures with a pixel for each Gaussian.

Versions 2 and 3 are read. Version 2, which more viewers take, is written.
"""

import io
import json
import math
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from sparsesplat.formats.splats import packing
from sparsesplat.formats.splats.splat import Splat
from sparsesplat.geometry.gaussians import BASE_COLOURS, LOG_SCALES, LOGIT, MEANS, SH, WXYZS, row_count, sh_degree
from sparsesplat.geometry.nearby import space_order

PALETTE, ROW = 16384, 64  # entries for the higher harmonics, and how many lie in a row of their picture
LARGEST_TAG = 252  # version 2's rotations: alpha is this plus the index of the largest component
OPAQUE_BYTE = 204  # version 3's opacities: (byte / this)², so that some lie above 1


def read(path: Path) -> Splat:
    with ZipFile(path) as archive:
        meta = json.load(archive.open("meta.json"))
        version = meta.get("version", 1)
        if version not in (2, 3):
            raise ValueError(f"it is SOG version {version}, and only 2 and 3 are known")
        count = packing.checked(path, meta["count"])
        degree = meta["shN"]["bands"] if "shN" in meta else 0
        if degree not in range(5):
            raise ValueError(f"it has harmonics of degree {degree}")

        def picture(part: str, number: int = 0, length: int | None = count) -> np.ndarray:
            """The R, G, B and A (4, length) of the first pixels."""
            with Image.open(archive.open(meta[part]["files"][number]), formats=["WEBP"]) as image:
                pixels = np.asarray(image.convert("RGBA")).reshape(-1, 4)
            if length and len(pixels) < length:
                raise ValueError(f"its picture of {part} has fewer pixels than it has Gaussians")
            return pixels[:length].T.astype(np.int32)

        def decoded(part: str, indices: np.ndarray) -> np.ndarray:
            return np.array(meta[part]["codebook"], np.float32)[indices]

        low, high = (np.array(meta["means"][end], float)[:, None] for end in ("mins", "maxs"))
        logs = low + (high - low) * (picture("means")[:3] + 256 * picture("means", 1)[:3]) / 65535
        table = np.empty((row_count(degree), count), np.float32)
        table[MEANS] = np.sign(logs) * np.expm1(np.abs(logs))
        table[LOG_SCALES] = decoded("scales", picture("scales")[:3])
        table[WXYZS] = _rotations(picture("quats"), version)
        colours = picture("sh0")
        table[BASE_COLOURS] = decoded("sh0", colours[:3])
        if version == 2:
            table[LOGIT] = packing.logits(colours[3])
        else:
            table[LOGIT] = packing.linear_logits(path, (colours[3] / OPAQUE_BYTE) ** 2)
        if degree:
            label_bytes = picture("shN", 1)[: 2 if version == 2 else 3]
            labels = sum(byte << 8 * place for place, byte in enumerate(label_bytes))
            palette = picture("shN", 0, None)[:3].T.reshape(-1, len(table) - SH - 3)
            table[SH + 3 :] = decoded("shN", palette[labels].T)
    return Splat(table, antialiased=meta.get("model") == "antialiased")


def _rotations(pixels: np.ndarray, version: int) -> np.ndarray:
    """Unit quaternions w, x, y, z (4, N) from the bytes (4, N) of their picture."""
    if version == 2:
        return packing.whole_four(pixels[3] - LARGEST_TAG, pixels[:3] / 127.5 - 1)
    rotation_vectors = np.pi * (pixels[:3].T - 128) / 127
    return Rotation.from_rotvec(rotation_vectors).as_quat(scalar_first=True).T


def _coded(values: np.ndarray) -> tuple[list[float], np.ndarray]:
    """256 levels, half at the values' quantiles and half evenly spaced, and each value's nearest."""
    book = np.sort(np.r_[np.quantile(values, np.arange(1, 129) / 129), np.linspace(values.min(), values.max(), 128)])
    return book.tolist(), np.searchsorted((book[1:] + book[:-1]) / 2, values)


def write(path: Path, splat: Splat) -> None:
    table = packing.in_space_order(splat.table)
    count = table.shape[1]
    pictures = {}
    width = 4 * math.ceil(math.sqrt(count) / 4)

    def files(columns: int = width, **planes: Any) -> dict[str, list[str]]:
        for name, rows in planes.items():
            pixels = np.full((-(-len(rows[0]) // columns) * columns, 4), 255, np.uint8)
            pixels[: len(rows[0]), : len(rows)] = np.transpose(rows)
            Image.fromarray(pixels.reshape(-1, columns, 4)).save(
                buffer := io.BytesIO(), "WEBP", lossless=True, exact=True, quality=25, method=1
            )
            pictures[f"{name}.webp"] = buffer.getvalue()
        return {"files": [f"{name}.webp" for name in planes]}

    logs = np.sign(table[MEANS]) * np.log1p(np.abs(table[MEANS].astype(float)))
    steps = packing.quantised((logs.T - logs.min(1)) / np.maximum(np.ptp(logs, axis=1), 1e-30), 65535, np.uint16).T
    largest, others = packing.smallest_three(table[WXYZS])
    (sizes, scales), (shades, colours) = _coded(table[LOG_SCALES]), _coded(table[BASE_COLOURS])
    meta = {
        "version": 2,
        "count": count,
        "means": {"mins": logs.min(1).tolist(), "maxs": logs.max(1).tolist()}
        | files(means_l=steps & 255, means_u=steps >> 8),
        "scales": {"codebook": sizes} | files(scales=scales),
        "quats": files(quats=[*packing.quantised((others + 1) / 2), LARGEST_TAG + largest]),
        "sh0": {"codebook": shades} | files(sh0=[*colours, packing.opacity_bytes(table)]),
    }
    if splat.antialiased:
        meta["model"] = "antialiased"
    if degree := sh_degree(table):
        higher, entries, labels = table[SH + 3 :], min(count, PALETTE), np.empty(count, int)
        labels[space_order(higher.T, 1)] = np.arange(count) * entries // count  # runs of a k-d tree's leaves
        book, palette = _coded(np.array([np.bincount(labels, row) for row in higher]) / np.bincount(labels))
        names = files(ROW * len(higher) // 3, shN_centroids=palette.T.reshape(-1, 3).T)["files"]
        names += files(shN_labels=[labels & 255, labels >> 8])["files"]
        meta["shN"] = {"count": entries, "bands": degree, "codebook": book, "files": names}
    with ZipFile(path, "w") as archive:
        for name, content in ({"meta.json": json.dumps(meta).encode()} | pictures).items():
            archive.writestr(ZipInfo(name), content)
