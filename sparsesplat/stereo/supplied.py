"""Depth maps that the user supplies: a sensor's metric ones, or a network's relative or inverse ones.

`fit_depths` finds how their stored values relate to the scene's depths, and `with_supplied_depth` lays one over a
stereo map.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.depths import apply_depth_fit
from sparsesplat.geometry.camera import View
from sparsesplat.progress import list_names, log
from sparsesplat.stereo.maps import DepthMap

MIN_SAMPLES = 8  # triangulated points that have a supplied depth, for a view to be fitted
MAX_ERROR = 0.15  # the median relative error of a fit that is still believed
UNIT_TOLERANCE = 0.03  # a scale this close to a power of ten is taken as a change of units, such as mm to m

# A fit for each view has more freedom than one metric scale, so its error is handicapped when they are compared.
PER_VIEW_ERROR_FACTOR = 1.5
PER_VIEW_ERROR_OFFSET = 0.005

LINE_FIT_ITERATIONS = 20
LINE_FIT_ERROR_FLOOR = 1e-3  # added to relative errors, so that a point on the line has a finite weight

MIN_KNOWN_FRACTION = 0.2  # of a cell's pixels, for their mean to be used
MAX_MEAN_SQUARE_RATIO = 1.0004  # mean square / squared mean of a cell's inverse depths: a deviation of 2%


class _Samples(NamedTuple):
    """A supplied map's values at the triangulated points that its view observes."""

    name: str  # of the view
    has_map: bool
    stored: np.ndarray  # (N,) as in the file
    depths: np.ndarray  # (N,) the points' depths, in the units of the cameras


def fit_depths(views: Iterable[View], seen: list[np.ndarray], unit: float) -> np.ndarray:
    """(views, 3): a, b and p, such that (a x + b) ** p is the depth for a stored value x. All 0 for a view with none.

    The maps are tried as metric (one scale for all), as relative (a scale and shift for each), and as inverse depth
    (likewise). The kind that best fits the points wins: `seen` has those (N, 3) that each view observes. `unit` is the
    length of one of the user's world units, in the units of the views and the points.
    """
    all_samples = [_samples(view, points) for view, points in zip(views, seen, strict=True)]
    usable = {number: samples for number, samples in enumerate(all_samples) if len(samples.stored) >= MIN_SAMPLES}
    if not usable:
        raise SparsesplatError(
            "No depth map covers the photos' features. Give depth with sfm --depths DIR, or use --method stereo."
        )
    fits = {
        "metric": _metric_fits(all_samples, usable, unit),
        "relative": _per_view_fits(len(seen), usable, power=1),
        "inverse": _per_view_fits(len(seen), usable, power=-1),
    }
    errors = {kind: _median_error(fits[kind], usable) for kind in fits}

    def handicapped_error(kind: str) -> float:
        return errors[kind] if kind == "metric" else PER_VIEW_ERROR_FACTOR * errors[kind] + PER_VIEW_ERROR_OFFSET

    kind = min(errors, key=handicapped_error)
    if errors[kind] > MAX_ERROR:
        raise SparsesplatError(
            f"The depth maps do not fit the photos: they are {errors[kind]:.0%} off at best. "
            "Check that each belongs to its photo, or use --method stereo."
        )
    log.info("The supplied depth is %s, and within %.1f%% of the triangulated points.", kind, 100 * errors[kind])
    without_depth = [samples.name for samples, fit in zip(all_samples, fits[kind], strict=True) if not fit.any()]
    if without_depth:
        log.warning("There is no usable depth for %s.", list_names(without_depth))
    return fits[kind]


def _samples(view: View, points: np.ndarray) -> _Samples:
    """The view's supplied values at those of the world `points` (N, 3) that have one."""
    if view.depth is None:
        return _Samples(view.name, False, np.empty(0), np.empty(0))
    pixels, depths = view.camera.project(points)
    in_view = view.camera.contains(pixels, depths)
    x, y = pixels[in_view].astype(int).T
    stored = view.depth[y, x].astype(float)
    known = stored > 0
    return _Samples(view.name, True, stored[known], depths[in_view][known])


def _metric_fits(all_samples: list[_Samples], usable: dict[int, _Samples], unit: float) -> np.ndarray:
    """(views, 3) as in `fit_depths`: one scale for every view that has a map, even one that is not among `usable`.

    `usable` holds the samples of the views that have enough of them, by each view's index.
    """
    scale = np.median(np.concatenate([samples.depths / samples.stored for samples in usable.values()]))
    power_of_ten_scale = unit * 10 ** np.round(np.log10(scale / unit))
    if abs(scale / power_of_ten_scale - 1) < UNIT_TOLERANCE:
        scale = power_of_ten_scale
    has_map = [samples.has_map for samples in all_samples]
    return np.outer(has_map, [scale, 0, 1])


def _per_view_fits(view_count: int, usable: dict[int, _Samples], power: int) -> np.ndarray:
    """(views, 3): for each usable view, a line from its stored values to depth (`power` 1) or inverse depth (-1)."""
    fits = np.zeros((view_count, 3))
    for number, samples in usable.items():
        slope, intercept = _robust_line(samples.stored, samples.depths**power)
        fits[number] = slope, intercept, power
    return fits


def _robust_line(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The slope and intercept with the least absolute relative error in y, by iteratively reweighted least squares."""
    design = np.column_stack([x, np.ones_like(x)])
    weights = 1 / y
    for _ in range(LINE_FIT_ITERATIONS):
        (slope, intercept), *_ = np.linalg.lstsq(design * weights[:, None], y * weights)
        relative_errors = np.abs((slope * x + intercept) / y - 1)
        weights = 1 / y / np.sqrt(relative_errors + LINE_FIT_ERROR_FLOOR)
    return slope, intercept


def _median_error(fits: np.ndarray, usable: dict[int, _Samples]) -> float:
    """The median relative error of the fitted depths, over the samples of all the usable views."""
    errors = [
        np.abs(apply_depth_fit(samples.stored, fits[number]) / samples.depths - 1) for number, samples in usable.items()
    ]
    return float(np.median(np.concatenate(errors)))


def with_supplied_depth(depth: DepthMap, view: View) -> DepthMap:
    """The stereo map `depth`, with the view's supplied depth in its place wherever there is one.

    `view.depth` must be in the camera's units already. A cell is one pixel of `depth`, and usually several of the
    photo. The cells that are replaced count as trusted, and their planes face the camera.
    """
    if view.depth is None:
        return depth
    known = (view.depth > 0).astype(np.float32)
    inverse_depth = known / np.maximum(view.depth, 1e-12)  # 0 where unknown

    # Averages over all of a cell's pixels, in which the unknown ones count as 0.
    known_fraction = depth.cell_means(known)
    average = depth.cell_means(inverse_depth)
    average_square = depth.cell_means(inverse_depth**2)
    mean_of_known = average / np.maximum(known_fraction, 1e-6)

    # A mean across an edge would float between two surfaces, so there the cell takes the pixel at its centre.
    # The unknown pixels shrink each average by `known_fraction`, which the product makes up for.
    one_surface = average_square * known_fraction < MAX_MEAN_SQUARE_RATIO * average**2
    size = depth.camera.width, depth.camera.height
    at_centre = cv2.resize(inverse_depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    supplied = np.where((known_fraction > MIN_KNOWN_FRACTION) & one_surface, mean_of_known, at_centre)

    is_supplied = supplied > 0
    no_slope = np.zeros_like(supplied)
    # A plane is its inverse depth, and the change in that per cell along x and y.
    planes = np.where(is_supplied[..., None], np.dstack([supplied, no_slope, no_slope]), depth.planes)
    return DepthMap(depth.camera, planes, depth.trusted | is_supplied)
