"""Laying masks and depth maps over their photos the right way up.

Some programs apply a photo's EXIF orientation and some do not, so a layer (a mask or a depth map) is either upright
or in its photo's stored orientation. Its own tag or its shape usually tells which. After a rotation by 180 degrees or a
mirroring, and for a square photo, the shape does not. The other layers of the set then decide, or else the way up in
which the layers' edges lie on edges in the photos.

A photo is the file. Its picture is the pixels as they were read: perhaps reduced, and turned as its `Framing` says.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import cv2
import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.layers import TRANSPOSED, UPRIGHT, Layer, inverse_orientation
from sparsesplat.formats.photos import working_size
from sparsesplat.geometry.shots import Framing

SAME_DEPTH_RTOL = 0.03  # depths within this fraction are equal; a larger step between neighbours is an edge
SAME_LAYER_FRACTION = 0.995  # if this fraction of a layer's pixels is equal both ways up, either way will do
EDGE_SIDE_PX = 320  # the longer side at which edges are compared; small, so that slightly misplaced ones still meet
SURROUNDINGS_PX = 3.0  # the sigma of the blur that gives the mean gradient round a pixel
NOISE_LEVELS = 1.0  # of 255; added to every gradient, so that noise in a flat area does not look like an edge
FEWEST_EDGE_PIXELS = 100  # fewer are no evidence either way
CLEAR_CONTRAST = 1.2  # a convention wins if its `_edge_contrast` is this many times both the other's and chance
CHANCE_CONTRAST = 1.0  # about the most that `_edge_contrast` gives for a layer that is unrelated to its photo
LAYERS_IN_FLIGHT = 4  # decoded at once, each at its full size in memory


class Convention(Enum):
    """Which way up a program saves its layers: as their photos are shown, or as those are stored."""

    UPRIGHT = auto()
    STORED = auto()


@dataclass(frozen=True, eq=False)
class Aligned:
    """A layer at its picture's size and orientation."""

    values: np.ndarray  # (height, width), pixel for pixel over the picture
    orientation: int  # the EXIF orientation that was applied to the layer


@dataclass(frozen=True, eq=False)
class _Candidates:
    """A layer under each convention that its tag and shape allow."""

    path: Path
    framing: Framing
    picture: np.ndarray
    options: dict[Convention, Aligned]
    shown_by_shape: Convention | None  # the only convention that fits, if the shape rules the other out

    def is_ambiguous(self) -> bool:
        """Whether both conventions fit, and give different values."""
        if len(self.options) == 1:
            return False
        upright = self.options[Convention.UPRIGHT].values
        stored = self.options[Convention.STORED].values
        return bool(np.isclose(upright, stored, rtol=SAME_DEPTH_RTOL).mean() < SAME_LAYER_FRACTION)

    def under(self, convention: Convention) -> Aligned:
        """The layer under this convention, or under the other if only that fits."""
        if convention in self.options:
            return self.options[convention]
        (only_option,) = self.options.values()
        return only_option


def align_layers(
    paths: Sequence[Path | None],
    load: Callable[[Path], Layer],
    framings: Sequence[Framing],
    pictures: Sequence[np.ndarray],
) -> dict[int, Aligned]:
    """Each file laid over its picture, keyed by its index in `paths`. A path of None gets no entry.

    `paths`, `framings` and `pictures` are in the same order, and a picture is (height, width, 3 or 4) uint8.
    The files are taken to come from one program. One that fits no way up, or whose way up is unknown, is an error.
    """
    files = {photo_idx: path for photo_idx, path in enumerate(paths) if path}

    def read(photo_idx: int) -> _Candidates:
        return _candidates(load(files[photo_idx]), framings[photo_idx], pictures[photo_idx])

    layers = list(parallel_map(read, files, max_pending=LAYERS_IN_FLIGHT))
    ambiguous = [layer for layer in layers if layer.is_ambiguous()]
    convention = _infer_convention(layers, ambiguous) if ambiguous else Convention.UPRIGHT
    return {photo_idx: layer.under(convention) for photo_idx, layer in zip(files, layers, strict=True)}


def _candidates(layer: Layer, framing: Framing, picture: np.ndarray) -> _Candidates:
    """The ways in which a layer can lie over its picture. It is an error if there is none."""
    orientations = _orientations_to_try(layer, framing)
    height, width = picture.shape[:2]
    options = {}
    for convention, orientation in orientations.items():
        oriented = layer.oriented(orientation)
        if oriented.fits((width, height)):
            options[convention] = Aligned(oriented.resized((width, height)), orientation)
    if not options:
        # The message gives the photo's size the same way up as the layer's.
        photo_width, photo_height = framing.size
        is_sideways = framing.orientation in TRANSPOSED and not framing.upright and layer.known_upright
        raise layer.misfit_error((photo_height, photo_width) if is_sideways else (photo_width, photo_height))
    shown_by_shape = None
    if len(options) < len(orientations):
        (shown_by_shape,) = options
    return _Candidates(layer.path, framing, picture, options, shown_by_shape)


def _orientations_to_try(layer: Layer, framing: Framing) -> dict[Convention, int]:
    """For each convention that the layer may follow, the EXIF orientation that would lay it over the picture."""
    orientations = {Convention.UPRIGHT: UPRIGHT if framing.upright else inverse_orientation(framing.orientation)}
    if framing.orientation != UPRIGHT and not layer.known_upright:
        orientations[Convention.STORED] = framing.orientation if framing.upright else UPRIGHT
    return orientations


def _infer_convention(layers: list[_Candidates], ambiguous: list[_Candidates]) -> Convention:
    """The convention of a set of layers: from the shapes of any of them, or else from the ambiguous ones' edges."""
    shown = {layer.shown_by_shape for layer in layers if layer.shown_by_shape}
    if len(shown) == 1:
        return shown.pop()
    contrasts = {convention: _edge_contrast(ambiguous, convention) for convention in Convention}
    worse, better = sorted(Convention, key=lambda convention: contrasts[convention])
    if contrasts[better] > CLEAR_CONTRAST * max(contrasts[worse], CHANCE_CONTRAST):
        return better
    first = ambiguous[0]
    if not first.framing.upright:  # a dataset's layers refer to the stored pixels, as its poses do
        return Convention.STORED
    raise SparsesplatError(
        f"Cannot tell which way up {first.path} is: its photo is turned or mirrored by an EXIF tag (orientation "
        f"{first.framing.orientation}), and it fits with or without that. Save copies of the photos upright, for "
        "instance with ImageMagick's `mogrify -auto-orient`, and give masks and depth maps that match those."
    )


def _edge_contrast(layers: list[_Candidates], convention: Convention) -> float:
    """How well the layers' edges lie on the photos' under this convention: the median of `_contrasts_between_rows`."""
    contrasts = []
    for layer in layers:
        height, width = layer.picture.shape[:2]
        downscale = max(1, max(width, height) / EDGE_SIDE_PX)
        size = working_size((width, height), downscale)
        colours = cv2.resize(layer.picture[..., :3], size, interpolation=cv2.INTER_AREA).astype(np.float32)
        values = Layer(layer.path, layer.options[convention].values).resized(size)
        contrasts.append(_contrasts_between_rows(colours, values))
        contrasts.append(_contrasts_between_rows(colours.swapaxes(0, 1), values.T))  # between columns
    along_edges = np.concatenate(contrasts)
    return float(np.median(along_edges)) if len(along_edges) >= FEWEST_EDGE_PIXELS else CHANCE_CONTRAST


def _contrasts_between_rows(colours: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(N,): the photo's gradient divided by its local mean, wherever the layer has an edge from one row to the next.

    `colours` is (height, width, 3), from 0 to 255, and `values` is the layer at the same size.
    """
    above = values[:-1]
    below = values[1:]
    if values.dtype == bool:
        is_edge = above != below
    else:
        is_edge = (above > 0) & (below > 0) & ~np.isclose(above, below, rtol=SAME_DEPTH_RTOL)
    gradient = np.linalg.norm(np.diff(colours, axis=0), axis=2) + NOISE_LEVELS
    local_mean = cv2.GaussianBlur(gradient, ksize=None, sigmaX=SURROUNDINGS_PX)
    return (gradient / local_mean)[is_edge]
