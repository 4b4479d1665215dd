"""PlayCanvas's SOG ("spatially ordered Gaussians"): a zip of meta.json and lossless WebP pictures.

Gaussian i is pixel i of each picture, row by row. meta.json has a section for each attribute, with its pictures' names:

    means    two pictures, for the low and high bytes of sign(x) log(1 + |x|) between the section's bounds
    scales   red, green and blue index a codebook of 256 log scales
    quats    see `_decode_rotations`
    sh0      red, green and blue index a codebook of harmonics of degree 0, and alpha is the opacity
    shN      a palette of sets of higher harmonics, as indices into a codebook, and each Gaussian's label in the palette

Versions 2 and 3 are read. Version 2, which more viewers take, is written.
"""

import io
import json
import math
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from sparsesplat.formats.splats import packing
from sparsesplat.formats.splats.splat import MAX_STORED_SH_DEGREE, Splat, check_gaussian_count
from sparsesplat.geometry.gaussians import (
    BASE_COLOURS,
    HIGHER_SH,
    LOG_SCALES,
    LOGIT,
    MEANS,
    WXYZS,
    row_count,
    sh_degree,
)
from sparsesplat.geometry.neighbours import spatial_order

RGB = slice(0, 3)  # of a picture's channels
ALPHA = 3
MAX_MEAN_CODE = 65535  # a coordinate is stored in 16 bits: 0 at its lower bound, and this at its upper one
CODEBOOK_SIZE = 256
MAX_PALETTE_ENTRIES = 16384  # that are written; version 2 allows 65,536
PALETTE_ENTRIES_PER_ROW = 64  # of its picture, in which an entry has a pixel for each coefficient
V2_LARGEST_TAG = 252  # a rotation's alpha is this plus the index of its largest component
V3_OPAQUE_BYTE = 204  # an opacity is (alpha / this) squared, so that some lie above 1

WIDTH_MULTIPLE = 4  # a written picture's width in pixels is rounded up to a multiple of this
# In lossless WebP, these two only trade size for time. They are set for speed.
WEBP_QUALITY = 25
WEBP_METHOD = 1

Section = dict[str, object]  # of meta.json


def read(path: Path) -> Splat:
    """The file's Gaussians, as float32."""
    with ZipFile(path) as archive:
        return _Reader(path, archive).splat()


class _Reader:
    """Decodes an open archive."""

    def __init__(self, path: Path, archive: ZipFile) -> None:
        self._path = path
        self._archive = archive
        self._meta = json.load(archive.open("meta.json"))
        self._version = self._meta.get("version", 1)
        if self._version not in (2, 3):
            raise ValueError(f"it is SOG version {self._version}, and only 2 and 3 are known")
        self._count = self._meta["count"]
        check_gaussian_count(path, self._count)

    def splat(self) -> Splat:
        degree = self._meta["shN"]["bands"] if "shN" in self._meta else 0
        if degree not in range(MAX_STORED_SH_DEGREE + 1):
            raise ValueError(f"it has harmonics of degree {degree}")
        means = self._means()  # first, since its picture shows whether the count is true
        table = np.empty((row_count(degree), self._count), np.float32)
        table[MEANS] = means
        table[LOG_SCALES] = self._codebook("scales")[self._channels("scales")[RGB]]
        table[WXYZS] = _decode_rotations(self._channels("quats"), self._version)
        colours = self._channels("sh0")
        table[BASE_COLOURS] = self._codebook("sh0")[colours[RGB]]
        table[LOGIT] = self._logits(colours[ALPHA])
        if degree:
            table[HIGHER_SH] = self._higher_harmonics(len(table[HIGHER_SH]))
        return Splat(table, antialiased=self._meta.get("model") == "antialiased")

    def _means(self) -> np.ndarray:
        """(3, N): the Gaussians' centres."""
        lower_bounds = np.array(self._meta["means"]["mins"], float)[:, None]
        upper_bounds = np.array(self._meta["means"]["maxs"], float)[:, None]
        low_bytes = self._channels("means", file_idx=0)[RGB]
        high_bytes = self._channels("means", file_idx=1)[RGB]
        signed_logs = lower_bounds + (upper_bounds - lower_bounds) * (low_bytes + 256 * high_bytes) / MAX_MEAN_CODE
        return np.sign(signed_logs) * np.expm1(np.abs(signed_logs))

    def _logits(self, alpha: np.ndarray) -> np.ndarray:
        """(N,): the opacities' logits, from the alpha bytes of the colours' picture."""
        if self._version == 2:
            return packing.logits_from_bytes(alpha)
        return packing.logits_from_opacities(self._path, (alpha / V3_OPAQUE_BYTE) ** 2)

    def _higher_harmonics(self, row_total: int) -> np.ndarray:
        """(row_total, N): the table's rows above degree 0, three to a coefficient, from the palette."""
        red, green, blue, _alpha = self._channels("shN", file_idx=1)
        labels = red + (green << 8)
        if self._version == 3:
            labels += blue << 16
        palette = self._pixels("shN", file_idx=0)[:, RGB].reshape(-1, row_total)
        codes = palette[labels].T  # (row_total, N) indices into the codebook
        return self._codebook("shN")[codes]

    def _codebook(self, section: str) -> np.ndarray:
        return np.array(self._meta[section]["codebook"], np.float32)

    def _channels(self, section: str, file_idx: int = 0) -> np.ndarray:
        """(4, N) int32: each Gaussian's red, green, blue and alpha in one of a section's pictures."""
        pixels = self._pixels(section, file_idx)
        if len(pixels) < self._count:
            raise ValueError(f"its picture of {section} has fewer pixels than it has Gaussians")
        return pixels[: self._count].T.astype(np.int32)

    def _pixels(self, section: str, file_idx: int) -> np.ndarray:
        """(pixels, 4) uint8: the whole of that picture, row by row."""
        name = self._meta[section]["files"][file_idx]
        with Image.open(self._archive.open(name), formats=["WEBP"]) as image:
            return np.asarray(image.convert("RGBA")).reshape(-1, 4)


def _decode_rotations(channels: np.ndarray, version: int) -> np.ndarray:
    """Unit quaternions w, x, y, z (4, N) from the channels (4, N) of their picture.

    Version 2 has the three smallest components, with 0..255 for -1..1. Version 3 has a rotation vector, with 1..255 for
    -pi..pi.
    """
    if version == 2:
        return packing.from_smallest_three(channels[ALPHA] - V2_LARGEST_TAG, channels[RGB] / 127.5 - 1)
    rotation_vectors = np.pi * (channels[RGB].T - 128) / 127
    return Rotation.from_rotvec(rotation_vectors).as_quat(scalar_first=True).T


def write(path: Path, splat: Splat) -> None:
    """Write a table with unit quaternions. The Gaussians' order changes."""
    table = packing.in_space_order(splat.table)
    count = table.shape[1]
    pictures = _Pictures(count)
    meta = {
        "version": 2,
        "count": count,
        "means": _encode_means(table, pictures),
        "scales": _encode_scales(table, pictures),
        "quats": _encode_rotations(table, pictures),
        "sh0": _encode_colours(table, pictures),
    }
    if splat.antialiased:
        meta["model"] = "antialiased"
    if sh_degree(table):
        meta["shN"] = _encode_higher_harmonics(table, pictures)
    with ZipFile(path, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal scenes give equal files.
        archive.writestr(ZipInfo("meta.json"), json.dumps(meta))
        for name, content in pictures.files.items():
            archive.writestr(ZipInfo(name), content)


class _Pictures:
    """The archive's WebP files. Each `_encode_` function adds its own, and returns its section of meta.json."""

    def __init__(self, gaussian_count: int) -> None:
        self.files: dict[str, bytes] = {}
        self._square_width = WIDTH_MULTIPLE * math.ceil(math.sqrt(gaussian_count) / WIDTH_MULTIPLE)

    def add(self, stem: str, channels: np.ndarray, width: int | None = None) -> str:
        """Encode up to four channels (C, pixels) of bytes, and return the file's name. Unused bytes are 255.

        Without a `width` in pixels, the picture is about square if it has a pixel for each Gaussian.
        """
        width = width or self._square_width
        channel_count, pixel_count = channels.shape
        height = math.ceil(pixel_count / width)
        pixels = np.full((height * width, 4), 255, np.uint8)
        pixels[:pixel_count, :channel_count] = channels.T
        image = Image.fromarray(pixels.reshape(height, width, 4))
        content = io.BytesIO()
        # Without `exact`, the encoder changes the colours of pixels whose alpha is 0.
        image.save(content, "WEBP", lossless=True, exact=True, quality=WEBP_QUALITY, method=WEBP_METHOD)
        name = f"{stem}.webp"
        self.files[name] = content.getvalue()
        return name


def _encode_means(table: np.ndarray, pictures: _Pictures) -> Section:
    signed_logs = np.sign(table[MEANS]) * np.log1p(np.abs(table[MEANS].astype(float)))
    lower_bounds = signed_logs.min(axis=1)
    upper_bounds = signed_logs.max(axis=1)
    ranges = np.maximum(upper_bounds - lower_bounds, packing.SMALLEST_RANGE)
    steps = packing.quantise((signed_logs.T - lower_bounds) / ranges, MAX_MEAN_CODE, np.uint16).T
    low_bytes = steps & 255
    high_bytes = steps >> 8
    files = [pictures.add("means_l", low_bytes), pictures.add("means_u", high_bytes)]
    return {"mins": lower_bounds.tolist(), "maxs": upper_bounds.tolist(), "files": files}


def _encode_scales(table: np.ndarray, pictures: _Pictures) -> Section:
    codebook, codes = _fit_codebook(table[LOG_SCALES])
    return {"codebook": codebook, "files": [pictures.add("scales", codes)]}


def _encode_rotations(table: np.ndarray, pictures: _Pictures) -> Section:
    largest_idx, others = packing.to_smallest_three(table[WXYZS])
    channels = np.vstack([packing.quantise((others + 1) / 2), V2_LARGEST_TAG + largest_idx])
    return {"files": [pictures.add("quats", channels)]}


def _encode_colours(table: np.ndarray, pictures: _Pictures) -> Section:
    codebook, codes = _fit_codebook(table[BASE_COLOURS])
    channels = np.vstack([codes, packing.opacity_bytes(table)])
    return {"codebook": codebook, "files": [pictures.add("sh0", channels)]}


def _encode_higher_harmonics(table: np.ndarray, pictures: _Pictures) -> Section:
    harmonics = table[HIGHER_SH]
    entry_count = min(table.shape[1], MAX_PALETTE_ENTRIES)
    labels, centroids = _cluster(harmonics, entry_count)
    codebook, codes = _fit_codebook(centroids)
    palette_pixels = codes.T.reshape(-1, 3)  # an RGB pixel for each coefficient, one entry after another
    palette_width = PALETTE_ENTRIES_PER_ROW * len(harmonics) // 3
    files = [
        pictures.add("shN_centroids", palette_pixels.T, palette_width),
        pictures.add("shN_labels", np.array([labels & 255, labels >> 8])),
    ]
    return {"count": entry_count, "bands": sh_degree(table), "codebook": codebook, "files": files}


def _cluster(vectors: np.ndarray, cluster_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels (N,) and centroids (D, cluster_count) for vectors (D, N).

    The clusters are equally long runs of a k-d tree's leaves, which needs none of the iterations of k-means.
    """
    count = vectors.shape[1]
    labels = np.empty(count, int)
    order = spatial_order(vectors.T, leaf_size=1)
    labels[order] = np.arange(count) * cluster_count // count
    sums = np.array([np.bincount(labels, weights=row) for row in vectors])
    return labels, sums / np.bincount(labels)


def _fit_codebook(values: np.ndarray) -> tuple[list[float], np.ndarray]:
    """A rising codebook, and the index of each value's nearest level, in the shape of `values`.

    Half the levels are quantiles, which are dense where the values are. Half are evenly spaced, to serve the outliers.
    """
    half = CODEBOOK_SIZE // 2
    quantiles = np.quantile(values, np.arange(1, half + 1) / (half + 1))
    evenly_spaced = np.linspace(values.min(), values.max(), half)
    codebook = np.sort(np.concatenate([quantiles, evenly_spaced]))
    midpoints = (codebook[1:] + codebook[:-1]) / 2
    return codebook.tolist(), np.searchsorted(midpoints, values)
