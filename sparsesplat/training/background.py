"""The colour behind the Gaussians, when neither the user nor the preset gives one."""

import numpy as np

from sparsesplat.geometry.camera import View, are_cut_out
from sparsesplat.presets import Colour

WHITE = (1.0, 1.0, 1.0)
SAMPLE_STRIDE = 4  # pixels
BORDER_DIVISOR = 6  # a photo's border is this many times narrower than the photo, on each side
INTERIOR_WEIGHT = 1e-3  # of a pixel inside the border, which then counts only if a mask hides all the border
MIN_WEIGHT = 1e-9  # so that even a wholly transparent photo has a mean


def natural_background(views: list[View]) -> Colour:
    """White behind a cut-out object. Otherwise the mean of the photos' borders, as a guess at what lies beyond them."""
    if are_cut_out(views):
        return WHITE
    mean = np.mean([_border_colour(view) for view in views], axis=0)
    return tuple((mean / 255).tolist())


def _border_colour(view: View) -> np.ndarray:
    """The mean colour (3,), from 0 to 255, of the border's opaque pixels."""
    colours = view.pixels[::SAMPLE_STRIDE, ::SAMPLE_STRIDE, :3]
    weights = view.alpha[::SAMPLE_STRIDE, ::SAMPLE_STRIDE] + MIN_WEIGHT
    border_rows, border_columns = (side // BORDER_DIVISOR for side in weights.shape)
    weights[border_rows:-border_rows, border_columns:-border_columns] *= INTERIOR_WEIGHT
    return np.average(colours, axis=(0, 1), weights=weights)
