"""Laying masks and depth maps over their photos the right way up.

Some programs apply a photo's EXIF orientation and some do not, so a layer made from it is either upright or in the
photo's stored orientation. Its own tag or its shape usually tells which. After a half turn or a mirroring, and for a
square photo, the shape does not. The other layers of the set then decide, or else the edges that layer and photo share.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import cv2
import numpy as np

from sparsesplat.compute.threads import each
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.layers import TRANSPOSED, Layer, inverse_orientation
from sparsesplat.formats.photos import working_size
from sparsesplat.geometry.survey import Framing

SAME_VALUE = 0.03  # depths within this share of each other are equal; a larger step between neighbours is an edge
SAME_LAYER = 0.995  # the share of equal pixels from which it does not matter which way up a layer is
EDGE_SIDE = 320  # edges are compared at this size, which forgives a layer its last few pixels
SURROUNDINGS_PX = 3.0  # the sigma of the blur that gives the usual gradient round a pixel
NOISE_LEVELS = 1.0  # of 255: smaller gradients are no sign of an edge
FEWEST_EDGE_PIXELS = 100
CLEAR_CONTRAST = 1.2  # the photo's gradient along a layer's edges must be this many times the usual, and the rival's


class Convention(Enum):
    UPRIGHT = auto()
    STORED = auto()


@dataclass(frozen=True, eq=False)
class Aligned:
    values: np.ndarray  # (height, width), pixel for pixel over the picture
    turn: int  # the EXIF orientation that was applied to the layer


@dataclass(frozen=True, eq=False)
class _Candidates:
    """A layer under each convention that its tag and shape allow."""

    path: Path
    framing: Framing
    picture: np.ndarray
    options: dict[Convention, Aligned]
    shown_by_shape: Convention | None

    def is_ambiguous(self) -> bool:
        if len(self.options) == 1:
            return False
        upright = self.options[Convention.UPRIGHT].values
        stored = self.options[Convention.STORED].values
        return bool(np.isclose(upright, stored, rtol=SAME_VALUE).mean() < SAME_LAYER)

    def under(self, convention: Convention) -> Aligned:
        return self.options.get(convention) or next(iter(self.options.values()))


def align(
    paths: Sequence[Path | None],
    load: Callable[[Path], Layer],
    framings: Sequence[Framing],
    pictures: Sequence[np.ndarray],
) -> dict[int, Aligned]:
    """Each file laid over its picture, which is (height, width, 3 or 4), by its position among `paths`.

    The files are taken to come from one program. One that fits no way up, or whose way up is unknown, is an error.
    """
    files = {number: path for number, path in enumerate(paths) if path}
    layers = list(each(lambda n: _candidates(load(files[n]), framings[n], pictures[n]), files, most=4))
    ambiguous = [layer for layer in layers if layer.is_ambiguous()]
    convention = _convention(layers, ambiguous) if ambiguous else Convention.UPRIGHT
    return {number: layer.under(convention) for number, layer in zip(files, layers, strict=True)}


def _candidates(layer: Layer, framing: Framing, picture: np.ndarray) -> _Candidates:
    turns = {Convention.UPRIGHT: 1 if framing.upright else inverse_orientation(framing.orientation)}
    if framing.orientation != 1 and not layer.known_upright:
        turns[Convention.STORED] = framing.orientation if framing.upright else 1
    height, width = picture.shape[:2]
    options = {
        convention: Aligned(layer.turned(turn).resized((width, height)), turn)
        for convention, turn in turns.items()
        if layer.turned(turn).fits((width, height))
    }
    if not options:
        turned_back = framing.orientation in TRANSPOSED and not framing.upright and layer.known_upright
        raise layer.misfit_error(framing.size[::-1] if turned_back else framing.size)
    shown_by_shape = next(iter(options)) if len(options) < len(turns) else None
    return _Candidates(layer.path, framing, picture, options, shown_by_shape)


def _convention(layers: list[_Candidates], ambiguous: list[_Candidates]) -> Convention:
    shown = {layer.shown_by_shape for layer in layers if layer.shown_by_shape}
    if len(shown) == 1:
        return shown.pop()
    contrasts = {convention: _edge_contrast(ambiguous, convention) for convention in Convention}
    worse, better = sorted(Convention, key=lambda convention: contrasts[convention])
    if contrasts[better] > CLEAR_CONTRAST * max(contrasts[worse], 1):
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
    """The photos' median gradient across the layers' edges, over the gradient nearby. By chance it is 1 or less."""
    contrasts = []
    for layer in layers:
        height, width = layer.picture.shape[:2]
        size = working_size((width, height), max(1, max(width, height) / EDGE_SIDE))
        colours = cv2.resize(layer.picture[..., :3], size, interpolation=cv2.INTER_AREA).astype(np.float32)
        values = Layer(layer.path, layer.options[convention].values).resized(size)
        contrasts.append(_contrasts_between_rows(colours, values))
        contrasts.append(_contrasts_between_rows(colours.swapaxes(0, 1), values.T))
    along_edges = np.concatenate(contrasts)
    return float(np.median(along_edges)) if len(along_edges) >= FEWEST_EDGE_PIXELS else 1.0


def _contrasts_between_rows(colours: np.ndarray, values: np.ndarray) -> np.ndarray:
    above = values[:-1]
    below = values[1:]
    if values.dtype == bool:
        is_edge = above != below
    else:
        is_edge = (above > 0) & (below > 0) & ~np.isclose(above, below, rtol=SAME_VALUE)
    gradient = np.linalg.norm(np.diff(colours, axis=0), axis=2) + NOISE_LEVELS
    usual = cv2.GaussianBlur(gradient, None, SURROUNDINGS_PX)
    return (gradient / usual)[is_edge]
