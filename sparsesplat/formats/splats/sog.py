"""PlayCanvas's SOG, version 2: a zip of lossless WebP pictures with a pixel for each Gaussian."""

import io
import json
import math
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from PIL import Image

from sparsesplat.formats.splats import packing
from sparsesplat.geometry.gaussians import BASE_COLOURS, LOG_SCALES, MEANS, SH, WXYZS, sh_degree
from sparsesplat.geometry.nearby import space_order

PALETTE, ROW = 16384, 64  # entries for the higher harmonics, and how many lie in a row of their picture


def read(path: Path) -> np.ndarray:
    with ZipFile(path) as archive:
        meta = json.load(archive.open("meta.json"))
        if meta.get("version") != 2:
            raise ValueError(f"it is SOG version {meta.get('version', 1)}, and only 2 is known")
        count = packing.checked(meta["count"])

        def picture(part: str, number: int = 0, length: int | None = count) -> np.ndarray:
            with Image.open(archive.open(meta[part]["files"][number]), formats=["WEBP"]) as image:
                return np.asarray(image.convert("RGBA")).reshape(-1, 4)[:length].T.astype(np.int32)

        low, high = (np.array(meta["means"][end], float)[:, None] for end in ("mins", "maxs"))
        logs = low + (high - low) * (picture("means")[:3] + 256 * picture("means", 1)[:3]) / 65535
        turns, colours = picture("quats"), picture("sh0")
        rows = [
            np.sign(logs) * np.expm1(np.abs(logs)),
            np.array(meta["scales"]["codebook"], float)[picture("scales")[:3]],
            packing.whole_four(turns[3] - 252, turns[:3] / 127.5 - 1),
            packing.logits(colours[3]),
            np.array(meta["sh0"]["codebook"], float)[colours[:3]],
        ]
        if "shN" in meta:
            labels = picture("shN", 1)
            palette = picture("shN", 0, None)[:3].T.reshape(-1, 3 * (meta["shN"]["bands"] + 1) ** 2 - 3)
            rows.append(np.array(meta["shN"]["codebook"], np.float32)[palette[labels[0] + 256 * labels[1]].T])
    return np.vstack(rows)


def _coded(values: np.ndarray) -> tuple[list[float], np.ndarray]:
    """256 levels, half at the values' quantiles and half evenly spaced, and each value's nearest."""
    book = np.sort(np.r_[np.quantile(values, np.arange(1, 129) / 129), np.linspace(values.min(), values.max(), 128)])
    return book.tolist(), np.searchsorted((book[1:] + book[:-1]) / 2, values)


def write(path: Path, table: np.ndarray) -> None:
    table, count, pictures = packing.in_space_order(table), table.shape[1], {}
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
        "quats": files(quats=[*packing.quantised((others + 1) / 2), 252 + largest]),
        "sh0": {"codebook": shades} | files(sh0=[*colours, packing.opacity_bytes(table)]),
    }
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
