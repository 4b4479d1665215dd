"""PlayCanvas's compressed PLY, as SuperSplat and splat-transform write it. It has up to three elements.

chunk    for each run of 256 Gaussians, the bounds of their means, log scales and base colours
vertex   for each Gaussian, four 32-bit words. Means, log scales and colours are fractions of the chunk's range
sh       for each Gaussian, a byte for each f_rest field of the standard layout, if it has any
"""

import numpy as np

from sparsesplat.formats.columns import Columns
from sparsesplat.formats.splats import packing
from sparsesplat.formats.splats.splat import base_harmonics, base_rgb, stack_table
from sparsesplat.formats.splats.standard_ply import from_f_rest, to_f_rest
from sparsesplat.geometry.gaussians import HIGHER_SH, LOG_SCALES, MEANS, WXYZS

GAUSSIANS_PER_CHUNK = 256
# A chunk has the fields min_<name> and max_<name> for each of these.
MEAN_NAMES = ("x", "y", "z")
SCALE_NAMES = ("scale_x", "scale_y", "scale_z")
COLOUR_NAMES = ("r", "g", "b")

VECTOR_BITS = (11, 10, 11)  # x, y and z of a mean or of log scales, from the highest bits down
VECTOR_HIGHEST = 2 ** np.array(VECTOR_BITS)[:, None] - 1  # (3, 1): the integers that stand for the chunk's maximum
COLOUR_BITS = (8, 8, 8, 8)  # red, green, blue and opacity
QUATERNION_HIGHEST = 1023  # 10 bits, which span -1..1
MAX_LOG_SCALE = 20  # either way, so that one degenerate Gaussian cannot make its chunk's range endless

# A higher harmonic h is stored as the byte floor((h + SH_LIMIT) * SH_STEPS).
SH_LIMIT = 4
SH_STEPS = 32


def decode(elements: dict[str, Columns]) -> np.ndarray:
    """A table (a float32 column for each Gaussian) from the file's elements, each a dict of its fields' arrays."""
    words = elements["vertex"]
    count = len(words["packed_position"])
    chunk_idx = np.arange(count) // GAUSSIANS_PER_CHUNK
    chunks = _unit_colour_bounds(chunk_idx[-1] + 1) | elements["chunk"]

    def within_bounds(fractions: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        """The values (3, N) that lie at these fractions of their chunks' ranges."""
        low = np.array([chunks[f"min_{name}"][chunk_idx] for name in names])
        high = np.array([chunks[f"max_{name}"][chunk_idx] for name in names])
        return low + fractions * (high - low)

    # A quaternion is stored as the index of its largest component, and the other three.
    largest_idx, *others = packing.unpack_bits(words["packed_rotation"], packing.QUATERNION_BITS)
    *colour_bytes, opacity_bytes = packing.unpack_bits(words["packed_color"], COLOUR_BITS)
    means = within_bounds(_unpack_vectors(words["packed_position"]), MEAN_NAMES)
    log_scales = within_bounds(_unpack_vectors(words["packed_scale"]), SCALE_NAMES)
    rgb = within_bounds(np.array(colour_bytes) / 255, COLOUR_NAMES)
    step_centres = from_f_rest(elements.get("sh", {}), count) + 0.5  # the bytes were rounded down
    smallest_three = np.array(others) / (QUATERNION_HIGHEST / 2) - 1  # (3, N) in -1..1
    return stack_table(
        means=means,
        log_scales=log_scales,
        wxyz=packing.from_smallest_three(largest_idx, smallest_three),
        logits=packing.logits_from_bytes(opacity_bytes),
        harmonics=[base_harmonics(rgb), step_centres / SH_STEPS - SH_LIMIT],
    )


def _unit_colour_bounds(chunk_count: int) -> Columns:
    """Bounds of 0 and 1, for older files whose chunks have none for colour."""
    bounds = {}
    for name in COLOUR_NAMES:
        bounds[f"min_{name}"] = np.zeros(chunk_count)
        bounds[f"max_{name}"] = np.ones(chunk_count)
    return bounds


def encode(table: np.ndarray) -> dict[str, Columns]:
    """The file's elements, from a table with unit quaternions. The Gaussians' order changes."""
    table = packing.in_space_order(table)
    log_scales = table[LOG_SCALES].clip(-MAX_LOG_SCALE, MAX_LOG_SCALE)
    mean_bounds, mean_fractions = _chunk_bounds(table[MEANS], MEAN_NAMES)
    scale_bounds, scale_fractions = _chunk_bounds(log_scales, SCALE_NAMES)
    colour_bounds, colour_fractions = _chunk_bounds(base_rgb(table), COLOUR_NAMES)
    largest_idx, others = packing.to_smallest_three(table[WXYZS])
    quantised_others = packing.quantise((others + 1) / 2, QUATERNION_HIGHEST, np.uint32)
    colour_bytes = packing.quantise(colour_fractions)
    elements = {
        "chunk": mean_bounds | scale_bounds | colour_bounds,
        "vertex": {
            "packed_position": _pack_vectors(mean_fractions),
            "packed_rotation": packing.pack_bits([largest_idx, *quantised_others], packing.QUATERNION_BITS),
            "packed_scale": _pack_vectors(scale_fractions),
            "packed_color": packing.pack_bits([*colour_bytes, packing.opacity_bytes(table)], COLOUR_BITS),
        },
    }
    sh_steps = SH_STEPS * table[HIGHER_SH] + SH_STEPS * SH_LIMIT
    if len(sh_steps):
        elements["sh"] = to_f_rest(sh_steps.clip(0, 255).astype(np.uint8))
    return elements


def _chunk_bounds(values: np.ndarray, names: tuple[str, ...]) -> tuple[Columns, np.ndarray]:
    """For values (3, N): the chunks' min and max fields, and each value as a fraction (3, N) of its chunk's range."""
    count = values.shape[1]
    chunk_starts = np.arange(0, count, GAUSSIANS_PER_CHUNK)
    chunk_idx = np.arange(count) // GAUSSIANS_PER_CHUNK
    low = np.minimum.reduceat(values, chunk_starts, axis=1)
    high = np.maximum.reduceat(values, chunk_starts, axis=1)
    bounds = {f"min_{name}": row for name, row in zip(names, low, strict=True)}
    bounds |= {f"max_{name}": row for name, row in zip(names, high, strict=True)}
    ranges = np.maximum(high - low, packing.SMALLEST_RANGE)
    return bounds, (values - low[:, chunk_idx]) / ranges[:, chunk_idx]


def _pack_vectors(fractions: np.ndarray) -> np.ndarray:
    """Words (N,) from fractions (3, N) in 0..1."""
    return packing.pack_bits(np.round(fractions * VECTOR_HIGHEST), VECTOR_BITS)


def _unpack_vectors(words: np.ndarray) -> np.ndarray:
    """Fractions (3, N) in 0..1 from words (N,)."""
    return packing.unpack_bits(words, VECTOR_BITS) / VECTOR_HIGHEST
