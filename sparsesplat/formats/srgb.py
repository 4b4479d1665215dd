"""The transfer function of sRGB (IEC 61966-2-1), with the standard's own constants. All values lie in 0..1."""

import numpy as np


def srgb_to_linear(encoded: np.ndarray) -> np.ndarray:
    """Values proportional to light, from values as an sRGB picture stores them."""
    return np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def encode(linear_values: np.ndarray) -> np.ndarray:
    """The inverse of `srgb_to_linear`."""
    return np.where(linear_values <= 0.0031308, linear_values * 12.92, 1.055 * linear_values ** (1 / 2.4) - 0.055)
