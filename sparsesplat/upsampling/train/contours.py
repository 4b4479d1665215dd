"""Random closed curves, which serve as 2-D training clouds and as the cross-sections of extruded solids."""

import numpy as np
from numpy.random import Generator

from sparsesplat.upsampling.train.distributions import ANY_ANGLE

_SMOOTH_PROBABILITY = 0.6
_SMOOTH_VERTICES = 400
_POLYGON_VERTICES = (4, 14)  # the range for a contour with corners, without its end; the first vertex counts twice
_HARMONICS = 6  # sine waves that are added to the log of the radius
_FIRST_AMPLITUDE = 0.35  # the standard deviation of the first one's amplitude; the nth has 1 / n of it
_ASPECT = (0.15, 1)  # the range of the factor by which y is squashed


def random_contour(rng: Generator, count: int) -> np.ndarray:
    """Return (count, 3) points at equal steps round a closed curve in the plane z = 0, with a radius of about 1."""
    is_smooth = rng.random() < _SMOOTH_PROBABILITY
    vertex_count = _SMOOTH_VERTICES if is_smooth else rng.integers(*_POLYGON_VERTICES)
    angles = np.linspace(0, 2 * np.pi, vertex_count)

    frequencies = np.arange(1, _HARMONICS + 1)[:, None]
    amplitudes = rng.normal(0, _FIRST_AMPLITUDE, frequencies.shape) / frequencies
    phases = rng.uniform(*ANY_ANGLE, frequencies.shape)
    radii = np.exp((amplitudes * np.sin(frequencies * angles + phases)).sum(axis=0))
    aspect = rng.uniform(*_ASPECT)
    x = radii * np.cos(angles)
    y = radii * (aspect * np.sin(angles))

    sides = np.diff([x, y], prepend=[x[:1], y[:1]])
    arc_lengths = np.cumsum(np.linalg.norm(sides, axis=0))
    steps = np.linspace(0, arc_lengths[-1], count, endpoint=False)
    return np.column_stack([np.interp(steps, arc_lengths, x), np.interp(steps, arc_lengths, y), np.zeros(count)])
