"""Niantic's SPZ. Versions 1 to 4 are read; version 3, which the most viewers take, is written."""

import gzip
import io
from pathlib import Path

import numpy as np
import zstandard

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.splats import packing, spz_extensions
from sparsesplat.formats.splats.splat import Splat
from sparsesplat.geometry.gaussians import BASE_COLOURS, LOG_SCALES, MEANS, SH, WXYZS, sh_degree
from sparsesplat.progress import log

HEADER = np.dtype(
    [
        ("magic", "S4"),
        ("version", "<u4"),
        ("count", "<u4"),
        ("degree", "u1"),
        ("bits", "u1"),
        ("flags", "u1"),
        ("streams", "u1"),
    ]
)
V4_HEADER_BYTES = 32
V4_BYTES_PER_STREAM = 16  # in the table of contents
ANTIALIASED = 1  # bits of the flags
HAS_EXTENSIONS = 2
ROTATION = 2, 10, 10, 10


def read(path: Path) -> Splat:
    data = path.read_bytes()
    stream = io.BytesIO(data) if data.startswith(b"NGSP") else gzip.GzipFile(fileobj=io.BytesIO(data))
    header = np.frombuffer(stream.read(HEADER.itemsize), HEADER, 1)[0]
    magic, version, count, degree, bits, flags, streams = header.item()
    if magic != b"NGSP" or not 1 <= version <= 4 or degree > 4:
        raise ValueError(f"it is not SPZ of version 1 to 4, but of {version}" if magic == b"NGSP" else "it is not SPZ")
    widths = [6 if version == 1 else 9, 1, 3, 3, 3 if version < 3 else 4, 3 * ((degree + 1) ** 2 - 1)]
    size = packing.checked(path, count) * sum(widths)
    if version == 4:
        contents_start = int.from_bytes(stream.read(4), "little")
        extensions = data[V4_HEADER_BYTES:contents_start]
        packed = data[contents_start + V4_BYTES_PER_STREAM * streams :]
        body = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read(size)
    else:
        body = stream.read(size)
        extensions = stream.read()
    if len(body) < size:
        raise ValueError("it is cut off")
    parts = np.split(np.frombuffer(body, np.uint8), count * np.cumsum(widths[:-1]))
    means, opacity, colours, scales, turns, higher = (
        part.reshape(count, width) for part, width in zip(parts, widths, strict=True)
    )
    if version == 1:
        means = means.view("<f2")
    else:
        means = (np.pad(means.reshape(-1, 3, 3), [(0, 0), (0, 0), (1, 0)]).view("<i4")[..., 0] >> 8) / 2.0**bits
    if version < 3:
        xyzw = packing.whole_four(np.full(count, 3), (turns.T / 127.5 - 1) * np.sqrt(2))
    else:
        fields = packing.parted(turns.view("<u4")[:, 0], ROTATION)
        xyzw = packing.whole_four(fields[0], (fields[1:] & 511) / 511 * np.where(fields[1:] & 512, -1, 1))
    shape = means.T, scales.T / 16 - 10, np.roll(xyzw, 1, 0)
    table = np.vstack([*shape, packing.logits(opacity[:, 0]), (colours.T / 255 - 0.5) / 0.15, higher.T / 128 - 1])
    axes = spz_extensions.stated_axes(path, extensions) if flags & HAS_EXTENSIONS else None
    if axes:
        table = spz_extensions.in_ply_axes(packing.up_to_degree_3(path, table), axes)
    return Splat(table, antialiased=bool(flags & ANTIALIASED), states_axes=bool(axes))


def write(path: Path, splat: Splat) -> None:
    table = packing.in_space_order(splat.table)
    finest = int(np.ceil(6 - np.median(table[LOG_SCALES]) / np.log(2)))  # a 64th of a usual Gaussian's size
    bits = min(max(finest, 12), 24, int(np.floor(22.99 - np.log2(np.abs(table[MEANS]).max() + 1e-9))))  # so none wraps
    outside = np.mean((table[LOG_SCALES].max(0) < -10) | (table[LOG_SCALES].max(0) > 5.94))
    if bits < max(finest - 6, 0) or outside > 0.2:
        raise SparsesplatError(
            "The scene's range or scale is more than SPZ can hold. Use --crop or --upright, or write .ply."
        )
    if outside or np.abs(table[SH + 3 :]).max(initial=0) > 1:
        log.warning("Some sizes or harmonics are past SPZ's range, and are held at its limit.")
    largest, others = packing.smallest_three(np.roll(table[WXYZS], -1, 0))
    signed = packing.quantised(np.abs(others), 511, np.uint32) | (others < 0).astype(np.uint32) << 9
    flags = ANTIALIASED if splat.antialiased else 0
    parts = [
        np.array((b"NGSP", 3, table.shape[1], sh_degree(table), bits, flags, 0), HEADER),
        np.round(table[MEANS].T * 2.0**bits).astype("<i4", "C").view(np.uint8).reshape(-1, 4)[:, :3],
        packing.opacity_bytes(table),
        packing.quantised(0.15 * table[BASE_COLOURS].T + 0.5),
        packing.quantised((table[LOG_SCALES].T + 10) * (16 / 255)),
        packing.joined([largest, *signed], ROTATION).astype("<u4"),
        packing.quantised((table[SH + 3 :].T + 1) * (128 / 255)),
    ]
    path.write_bytes(gzip.compress(b"".join(part.tobytes() for part in parts), 6, mtime=0))
