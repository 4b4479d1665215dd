"""The start of a deforming scene: a sheet of tissue, followed through the clip, and filled in behind the tools.

The sheet is a lattice of nodes, CELL pixels apart in the first frame and reaching past its borders.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from sparsesplat.compute.holes import push_pull
from sparsesplat.compute.threads import each
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.cloud import FILLED, MEASURED, Cloud
from sparsesplat.progress import track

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
    through_gaps(depths, depths[..., 1] > 0.5, _straight)
    smooth = gaussian_filter(depths[..., :1], (DEPTH_BLUR, 0.8, 0.8, 0), mode="nearest")
    return np.concatenate([paths, smooth], 3)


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
    return cv2.GaussianBlur(push_pull(cv2.pyrDown(flow), cv2.pyrDown(known.astype(np.float32)) > 0.99), (0, 0), 1)


def _log_depths(view: View, pixels: np.ndarray) -> np.ndarray:
    """(rows, columns, 2): the mean round each node, and the share of those pixels that have a depth."""
    assert view.depth is not None
    known = (view.depth > 0).astype(np.float32)
    sums = sample(cv2.blur(np.dstack([np.log(view.depth + 1 - known), known]), (CELL - 1,) * 2), pixels, outside=False)
    sums[..., 0] /= sums[..., 1] + 1e-9
    return sums


def through_gaps(values: np.ndarray, known: np.ndarray, mix: Callable[..., np.ndarray]) -> None:
    """Fill `values` (frames, rows, columns, channels) in place where not `known` (frames, rows, columns).

    `mix` is given the last values known before, the first after, and how many frames away each is; infinitely many if
    there is none. What was never known is continued from around it.
    """
    last, sources = np.full(known.shape[1:], -1, np.int16), np.empty(known.shape, np.int16)
    for n in range(len(known)):
        sources[n] = last = np.where(known[n], n, last)
    after, when = np.zeros_like(values[0]), np.full((*known.shape[1:], 1), np.inf, np.float32)
    for n in reversed(range(len(known))):
        here, source = known[n, ..., None], sources[n, ..., None]
        after, when = np.where(here, values[n], after), np.where(here, n, when)
        before = np.where(source < 0, after, np.take_along_axis(values, source[None], 0)[0])
        ends = (push_pull(end, last >= 0) for end in (before, np.where(np.isinf(when), before, after)))
        values[n] = np.where(
            here, values[n], mix(*ends, np.where(source < 0, np.float32(np.inf), n - source), when - n)
        )


def _share(since: np.ndarray, until: np.ndarray) -> np.ndarray:
    since, until = np.minimum(since, 1e6), np.minimum(until, 1e6)
    return since / np.maximum(since + until, 1)


def _straight(before: np.ndarray, after: np.ndarray, since: np.ndarray, until: np.ndarray) -> np.ndarray:
    return before + _share(since, until) * (after - before)


def morphed(before: np.ndarray, after: np.ndarray, since: np.ndarray, until: np.ndarray) -> np.ndarray:
    """The lattice drifts while it is hidden, so colours slide from one sighting to the next, less sure in between."""
    greys = [cv2.cvtColor(end, cv2.COLOR_RGB2GRAY).clip(0, 255).astype(np.uint8) for end in (before, after)]
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*greys, None)
    grid, share = np.indices(flow.shape[:2], np.float32)[::-1].transpose(1, 2, 0) + 0.5, _share(since, until)
    mixed = _straight(sample(before, grid - share * flow), sample(after, grid + (1 - share) * flow), since, until)
    doubt = ((np.minimum(since, until) - 1) / 5).clip(0, 1)
    return mixed + doubt * (cv2.GaussianBlur(mixed, (0, 0), 1.2) - mixed)


def tissue_colours(views: list[View], paths: np.ndarray, factor: int) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """For each frame, on the finer lattice: the colours, and whether tissue shows there."""

    def read(n: int) -> tuple[np.ndarray, np.ndarray]:
        pixels = finer(np.ascontiguousarray(paths[n, ..., :2]), factor)
        known = sample(views[n].alpha, pixels, outside=False) > 250
        return sample(np.ascontiguousarray(views[n].pixels[..., :3]), pixels), known

    return each(read, range(len(views)))


def composite(views: list[View], paths: np.ndarray, factor: int) -> Cloud:
    """GIDM: the first frame, with its holes filled from the earliest frame that shows them."""
    first, seen = np.zeros(1), np.zeros(1, bool)
    for colours, known in tissue_colours(views, paths, factor):
        first, seen = np.where(seen[..., None], first, colours), seen | known
    colours, nodes = push_pull(first, seen).reshape(-1, 3), finer(paths[0], factor).reshape(-1, 3)
    kinds = np.where(seen.ravel(), MEASURED, FILLED)
    return Cloud.seen(views[0].camera, nodes[:, :2], np.exp(nodes[:, 2]), CELL / factor, colours, kinds)
