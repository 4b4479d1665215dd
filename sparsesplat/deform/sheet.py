"""The start of a deforming scene: a sheet of tissue, followed through the clip, and filled in behind the tools.

The sheet is a lattice of nodes, CELL pixels apart in the first frame and reaching past its borders.
"""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from sparsesplat.camera import Camera, View
from sparsesplat.cloud import FILLED, MEASURED, Cloud
from sparsesplat.compute.threads import each
from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import track
from sparsesplat.stereo.backdrop import spread

CELL, MARGIN = 8, 4  # pixels, and cells
RIM = 9  # pixels round a tool in which flow is not believed
RELAX, RETURN = 0.04, 0.002  # the shares by which the lattice's wrinkles and its drift fade in a frame
DEPTH_BLUR = 2.0  # frames


def lattice(camera: Camera) -> np.ndarray:
    """(rows, columns, 2): the nodes' pixels in the first frame."""
    axes = [(np.arange(-MARGIN, -(-side // CELL) + MARGIN) + 0.5) * CELL for side in (camera.width, camera.height)]
    return np.stack(np.meshgrid(*axes), -1).astype(np.float32)


def sample(image: np.ndarray, pixels: np.ndarray, how: int = cv2.INTER_LINEAR, outside: bool = True) -> np.ndarray:
    """Past the border the image goes on if `outside`, and is zero if not."""
    return cv2.remap(
        image, pixels - 0.5, None, how, borderMode=cv2.BORDER_REPLICATE if outside else cv2.BORDER_CONSTANT
    )


def finer(nodes: np.ndarray, factor: int) -> np.ndarray:
    """Values at the nodes, on a lattice `factor` times as fine."""
    return cv2.resize(nodes, None, fx=factor, fy=factor, interpolation=cv2.INTER_LINEAR)


def follow(views: list[View], moving: bool) -> np.ndarray:
    """(frames, rows, columns, 3): each node's pixel and log depth. Unless `moving`, nodes keep their pixels."""
    rest = lattice(views[0].camera)
    paths = [rest] * (1 if moving else len(views))
    for flow in track("Following the tissue", each(_flow, pairwise(views)), len(views) - 1) if moving else ():
        shift = paths[-1] + sample(flow, paths[-1] / 2) - rest
        shift += RELAX * (cv2.GaussianBlur(shift, (0, 0), 2, borderType=cv2.BORDER_REPLICATE) - shift) - RETURN * shift
        paths.append(rest + shift)
    depths = np.array(list(each(lambda n: _log_depths(views[n], paths[n]), range(len(views)))))
    if not (depths[..., 1] > 0.5).any():
        raise SparsesplatError("The clip's depth maps are 0, which means unknown, on all the tissue. Check them.")
    values, ever = through_gaps(np.moveaxis(depths[..., :1], 3, 1), depths[..., 1] > 0.5, _times(views))
    smooth = gaussian_filter1d(values[:, 0], DEPTH_BLUR, axis=0, mode="nearest")
    filled = [cv2.GaussianBlur(spread(logs[..., None].repeat(2, 2), ever)[..., 0], (0, 0), 0.8) for logs in smooth]
    return np.concatenate([paths, np.array(filled)[..., None]], 3)


def _times(views: list[View]) -> np.ndarray:
    return np.array([view.camera.time for view in views], np.float32)


def _flow(pair: tuple[View, View]) -> np.ndarray:
    """At half size, in pixels of the full size. Behind the tools it is continued from around them."""
    greys = []
    for view in pair:
        known, green = (view.alpha > 127).astype(np.float32), view.pixels[..., 1].astype(np.float32)
        mean = cv2.blur(green * known, (21, 21)) / (cv2.blur(known, (21, 21)) + 1e-6)
        greys.append((128 + 250 * known * (green - mean) / (mean + 20)).clip(0, 255).astype(np.uint8))
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = solver.calc(*greys, None)
    grid = pair[0].camera.pixel_grid().astype(np.float32)
    clear = [cv2.erode(view.alpha, np.ones((RIM, RIM), np.uint8)) for view in pair]
    known = np.minimum(clear[0], sample(clear[1], grid + flow, outside=False)) > 127
    return cv2.GaussianBlur(spread(cv2.pyrDown(flow), cv2.pyrDown(known.astype(np.float32)) > 0.99), (0, 0), 1)


def _log_depths(view: View, pixels: np.ndarray) -> np.ndarray:
    """(rows, columns, 2): the mean round each node, and the share of those pixels that have a depth."""
    assert view.depth is not None
    known = (view.depth > 0).astype(np.float32)
    sums = sample(cv2.blur(np.dstack([np.log(view.depth + 1 - known), known]), (CELL - 1,) * 2), pixels, outside=False)
    sums[..., 0] /= sums[..., 1] + 1e-9
    return sums


def through_gaps(values: np.ndarray, known: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill `values` (times, channels, ...) in place where not `known` (times, ...), along straight lines in time.

    Also returns where anything was ever known.
    """
    last, sources = np.full(known.shape[1:], -1, np.int16), np.empty(known.shape, np.int16)
    for n in range(len(times)):
        sources[n] = last = np.where(known[n], n, last)
    after, when = np.zeros_like(values[0]), np.full(known.shape[1:], np.inf, np.float32)
    for n in reversed(range(len(times))):
        after, when = np.where(known[n], values[n], after), np.where(known[n], times[n], when)
        before = np.take_along_axis(values, sources[n][None, None], 0)[0]
        share = np.where(sources[n] < 0, 1, (times[n] - times[sources[n]]) / (when - times[sources[n]] + 1e-9))
        values[n] = before + share * (after - before)
    return values, last >= 0


def tissue_colours(views: Iterable[View], paths: np.ndarray, factor: int) -> Iterable[np.ndarray]:
    """For each frame, (4, rows, columns) on the finer lattice: red, green, blue, and 1 where tissue shows, else 0s."""

    def read(pair: tuple[View, np.ndarray]) -> np.ndarray:
        view, pixels = pair[0], finer(np.ascontiguousarray(pair[1][..., :2]), factor)
        known = sample(cv2.erode(view.alpha, np.ones((3, 3), np.uint8)), pixels, outside=False) == 255
        colours = sample(np.ascontiguousarray(view.pixels[..., :3]), pixels).astype(np.float32)
        return np.concatenate([colours.transpose(2, 0, 1), np.ones((1, *known.shape), np.float32)]) * known

    return each(read, zip(views, paths, strict=True))


def composite(views: list[View], paths: np.ndarray, factor: int) -> Cloud:
    """GIDM: the first frame, with its holes filled from the earliest frame that shows them."""
    first = np.zeros(1, np.float32)
    for colours in tissue_colours(views, paths, factor):
        first = np.where(first[-1:] > 0, first, colours)
    colours, nodes = (
        spread(first[:3].transpose(1, 2, 0), first[3]).reshape(-1, 3),
        finer(paths[0], factor).reshape(-1, 3),
    )
    kinds = np.where(first[3].ravel() > 0, MEASURED, FILLED)
    return Cloud.seen(views[0].camera, nodes[:, :2], np.exp(nodes[:, 2]), CELL / factor, colours, kinds)
