"""Niantic's SPZ (github.com/nianticlabs/spz). Versions 1 to 4 are read. Version 3, which most viewers take, is written.

The body holds the `_Attributes` one after another, each for all the Gaussians.

    Versions 1 to 3   one gzip stream of the header, the body and any extension records
    Version 4         the header, any extension records, a table of contents, and a zstd frame for each attribute
"""

import gzip
import io
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zstandard

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.splats import packing, spz_extensions
from sparsesplat.formats.splats.splat import (
    MAX_STORED_SH_DEGREE,
    Splat,
    check_gaussian_count,
    stack_table,
    without_extra_harmonics,
)
from sparsesplat.geometry.gaussians import BASE_COLOURS, HIGHER_SH, LOG_SCALES, MEANS, WXYZS, sh_degree
from sparsesplat.progress import log

MAGIC = b"NGSP"
WRITTEN_VERSION = 3
GZIP_LEVEL = 6
HEADER = struct.Struct("<4sIIBBBB")  # the fields of `_Header`
V4_HEADER_BYTES = 32  # those, the offset of the table of contents as a uint32, and padding
V4_BYTES_PER_STREAM = 16  # in the table of contents
ANTIALIASED_FLAG = 1
HAS_EXTENSIONS_FLAG = 2

COLOUR_GAIN = 0.15  # a harmonic h of degree 0 is stored as 255 * (COLOUR_GAIN * h + 0.5)
SH_STEPS = 128  # a higher harmonic h, in -1..1, is stored as SH_STEPS * (h + 1)
LOG_SCALE_STEPS = 16  # a log scale s is stored as LOG_SCALE_STEPS * (s - MIN_LOG_SCALE)
MIN_LOG_SCALE = -10
MAX_LOG_SCALE = 5.94  # which the byte 255 stands for
# From version 3, each of a quaternion's three smallest components is a sign bit above 9 bits of magnitude.
SIGN_BIT = 512
MAGNITUDE_MASK = 511

# A coordinate is a signed 24-bit integer, of which the header's `fractional_bits` lie after the binary point.
MAGNITUDE_BITS = 22.99  # just under 23, so that rounding up cannot reach the sign bit
USUAL_FRACTIONAL_BITS = 12
MAX_FRACTIONAL_BITS = 24
SUBDIVISION_BITS = 6  # positions should resolve a 64th of the median Gaussian's size
MAX_CLAMPED_FRACTION = 0.2  # of the Gaussians, whose sizes may lie outside the format's range


class _Header(NamedTuple):
    magic: bytes
    version: int
    gaussian_count: int
    sh_degree: int
    fractional_bits: int
    flags: int
    stream_count: int  # in version 4; otherwise 0


class _Attributes(NamedTuple):
    """The body's parts in their stored order, each as uint8 (N, bytes for one Gaussian)."""

    means: np.ndarray
    opacities: np.ndarray
    colours: np.ndarray
    log_scales: np.ndarray
    rotations: np.ndarray
    higher_harmonics: np.ndarray  # in the table's order: red, green and blue for each coefficient


def read(path: Path) -> Splat:
    """The file's Gaussians: as stored, or turned to PLY's axes if an extension record states the file's axes."""
    header, attributes, extensions = _unpack(path)
    base_harmonics = (attributes.colours.T / 255 - 0.5) / COLOUR_GAIN
    table = stack_table(
        means=_decode_means(attributes.means, header),
        log_scales=attributes.log_scales.T / LOG_SCALE_STEPS + MIN_LOG_SCALE,
        wxyz=_decode_rotations(attributes.rotations, header.version),
        logits=packing.logits_from_bytes(attributes.opacities.ravel()),
        harmonics=[base_harmonics, attributes.higher_harmonics.T / SH_STEPS - 1],
    )
    axes = spz_extensions.stated_axes(path, extensions) if header.flags & HAS_EXTENSIONS_FLAG else None
    if axes:
        table = spz_extensions.in_ply_axes(without_extra_harmonics(path, table), axes)
    return Splat(table, antialiased=bool(header.flags & ANTIALIASED_FLAG), states_axes=bool(axes))


def _unpack(path: Path) -> tuple[_Header, _Attributes, bytes]:
    """The header, the decompressed body and the extension records."""
    data = path.read_bytes()
    is_gzipped = not data.startswith(MAGIC)
    stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if is_gzipped else io.BytesIO(data)
    header = _parse_header(stream.read(HEADER.size))
    count = header.gaussian_count
    check_gaussian_count(path, count)
    widths = _attribute_widths(header)
    body_size = count * sum(widths)
    if header.version == 4:
        contents_start = int.from_bytes(stream.read(4), "little")
        extensions = data[V4_HEADER_BYTES:contents_start]
        frames = data[contents_start + V4_BYTES_PER_STREAM * header.stream_count :]
        body = zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True).read(body_size)
    else:
        body = stream.read(body_size)
        extensions = stream.read()
    if len(body) < body_size:
        raise ValueError("it is cut off")
    boundaries = count * np.cumsum(widths[:-1])
    parts = np.split(np.frombuffer(body, np.uint8), boundaries)
    attributes = _Attributes._make(part.reshape(count, width) for part, width in zip(parts, widths, strict=True))
    return header, attributes, extensions


def _parse_header(data: bytes) -> _Header:
    if len(data) < HEADER.size:
        raise ValueError("it is cut off")
    header = _Header._make(HEADER.unpack(data))
    if header.magic != MAGIC:
        raise ValueError("it is not SPZ")
    if not 1 <= header.version <= 4:
        raise ValueError(f"it is not SPZ of version 1 to 4, but of {header.version}")
    if header.sh_degree > MAX_STORED_SH_DEGREE:
        raise ValueError(f"it has harmonics of degree {header.sh_degree}")
    return header


def _attribute_widths(header: _Header) -> list[int]:
    """How many bytes one Gaussian has in each of the `_Attributes`."""
    widths = {
        "means": 6 if header.version == 1 else 9,  # three of float16, or of 24 bits
        "opacities": 1,
        "colours": 3,
        "log_scales": 3,
        "rotations": 3 if header.version < 3 else 4,
        "higher_harmonics": 3 * ((header.sh_degree + 1) ** 2 - 1),  # RGB for each above degree 0
    }
    return [widths[name] for name in _Attributes._fields]


def _decode_means(stored: np.ndarray, header: _Header) -> np.ndarray:
    """(3, N), from float16 in version 1 and from 24-bit fixed point after it."""
    if header.version == 1:
        return stored.view("<f2").T
    # As the top three bytes of an int32, so that the shift back down extends the sign.
    padded = np.zeros((len(stored), 3, 4), np.uint8)
    padded[..., 1:] = stored.reshape(-1, 3, 3)
    fixed_point = padded.view("<i4").squeeze(axis=2) >> 8
    return fixed_point.T / 2.0**header.fractional_bits


def _decode_rotations(stored: np.ndarray, version: int) -> np.ndarray:
    """Unit quaternions w, x, y, z (4, N). The file's order is x, y, z, w."""
    if version < 3:  # x, y and z have a byte each for -1..1, and w is always the one left out
        omitted_idx = np.full(len(stored), 3)  # w
        others = (stored.T / 127.5 - 1) * np.sqrt(2)  # the scale that `from_smallest_three` expects
    else:
        omitted_idx, *components = packing.unpack_bits(stored.view("<u4").ravel(), packing.QUATERNION_BITS)
        fields = np.array(components)
        signs = np.where(fields & SIGN_BIT, -1, 1)
        others = (fields & MAGNITUDE_MASK) / MAGNITUDE_MASK * signs
    return packing.wxyz_from_xyzw(packing.from_smallest_three(omitted_idx, others))


def write(path: Path, splat: Splat) -> None:
    """Write the Gaussians in the axes that they have, or stop if the format's ranges cannot hold them."""
    table = packing.in_space_order(splat.table)
    fractional_bits = _choose_fractional_bits(table)
    _check_ranges(table)
    header = _Header(
        magic=MAGIC,
        version=WRITTEN_VERSION,
        gaussian_count=table.shape[1],
        sh_degree=sh_degree(table),
        fractional_bits=fractional_bits,
        flags=ANTIALIASED_FLAG if splat.antialiased else 0,
        stream_count=0,
    )
    attributes = _Attributes(
        means=_encode_means(table[MEANS], fractional_bits),
        opacities=packing.opacity_bytes(table)[:, None],
        colours=packing.quantise(COLOUR_GAIN * table[BASE_COLOURS].T + 0.5),
        log_scales=packing.quantise((table[LOG_SCALES].T - MIN_LOG_SCALE) * (LOG_SCALE_STEPS / 255)),
        rotations=_encode_rotations(table[WXYZS]),
        higher_harmonics=packing.quantise((table[HIGHER_SH].T + 1) * (SH_STEPS / 255)),
    )
    content = b"".join([HEADER.pack(*header), *(part.tobytes() for part in attributes)])
    path.write_bytes(gzip.compress(content, GZIP_LEVEL, mtime=0))


def _choose_fractional_bits(table: np.ndarray) -> int:
    """Bits after the binary point: enough for the Gaussians' size, but not so many that a coordinate overflows."""
    log2_median_scale = np.median(table[LOG_SCALES]) / np.log(2)
    wanted = int(np.ceil(SUBDIVISION_BITS - log2_median_scale))
    furthest = np.abs(table[MEANS]).max() + 1e-9  # never 0, which has no logarithm
    available = int(np.floor(MAGNITUDE_BITS - np.log2(furthest)))
    bits = min(max(wanted, USUAL_FRACTIONAL_BITS), MAX_FRACTIONAL_BITS, available)
    is_coarser_than_a_gaussian = bits < wanted - SUBDIVISION_BITS
    if bits < 0 or is_coarser_than_a_gaussian:
        raise _range_error()
    return bits


def _check_ranges(table: np.ndarray) -> None:
    """Warn if sizes or harmonics will be clamped, and stop if many sizes will."""
    longest_axes = table[LOG_SCALES].max(axis=0)
    clamped_fraction = np.mean((longest_axes < MIN_LOG_SCALE) | (longest_axes > MAX_LOG_SCALE))
    if clamped_fraction > MAX_CLAMPED_FRACTION:
        raise _range_error()
    if clamped_fraction > 0 or np.abs(table[HIGHER_SH]).max(initial=0) > 1:
        log.warning("Some sizes or harmonics are past SPZ's range, and are held at its limit.")


def _range_error() -> SparsesplatError:
    return SparsesplatError(
        "The scene's range or scale is more than SPZ can hold. Use --crop or --upright, or write .ply."
    )


def _encode_means(means: np.ndarray, fractional_bits: int) -> np.ndarray:
    """(N, 9) uint8 from means (3, N): the low three bytes of each coordinate in fixed point."""
    fixed_point = np.round(means.T * 2.0**fractional_bits).astype("<i4", order="C")
    low_bytes = fixed_point.view(np.uint8).reshape(-1, 3, 4)[..., :3]
    return low_bytes.reshape(-1, 9)


def _encode_rotations(wxyz: np.ndarray) -> np.ndarray:
    """(N, 4) uint8 from unit quaternions (4, N)."""
    largest_idx, others = packing.to_smallest_three(packing.xyzw_from_wxyz(wxyz))
    magnitudes = packing.quantise(np.abs(others), MAGNITUDE_MASK, np.uint32)
    fields = np.where(others < 0, magnitudes | SIGN_BIT, magnitudes)
    words = packing.pack_bits([largest_idx, *fields], packing.QUATERNION_BITS)
    return words.astype("<u4").view(np.uint8).reshape(-1, 4)
