"""Dense multi-view stereo: `measure_depths` makes depth maps, and `fused_cloud` turns them into points.

A cell is one element of a depth map. It covers a square of one or more of the photo's pixels.
"""

import math

import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import Camera, View, are_cut_out, is_opaque
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.shots import Tracks
from sparsesplat.progress import list_names, log, with_progress
from sparsesplat.stereo.depth import START_TUNING, Tuning, estimate_depths
from sparsesplat.stereo.fill import fill
from sparsesplat.stereo.fuse import fuse
from sparsesplat.stereo.hull import guesses_on_hull, visual_hull
from sparsesplat.stereo.maps import DepthMap, FilledView
from sparsesplat.stereo.outdoors import find_outdoors
from sparsesplat.stereo.pairs import Search, plan_searches

MIN_TRUSTED_FRACTION = 0.02  # of a view's opaque cells; with fewer, its depth counts as unconfirmed


def measure_depths(
    views: list[View], tracks: Tracks, cells: float, rng: np.random.Generator, tuning: Tuning = START_TUNING
) -> tuple[list[DepthMap], list[Search]]:
    """For each view, a depth map of about `cells` cells, and the `Search` that says where its depths were looked for.

    A cell is trusted where a second view confirms it. The sparse points of `tracks` decide which views are matched and
    over what depths, and they give the first guesses.
    """
    cameras = [view.camera for view in views]
    searches = plan_searches(cameras, tracks)
    maps = estimate_depths(views, searches, cell_side(cameras, cells), rng, tuning)
    return maps, searches


def cell_side(cameras: list[Camera], cells: float) -> float:
    """The side in pixels, at least 1, that divides a typical photo into this many square cells."""
    pixels = np.median([camera.width * camera.height for camera in cameras])
    return max(1.0, math.sqrt(pixels / cells))


def fused_cloud(
    views: list[View],
    maps: list[DepthMap],
    searches: list[Search],
    budget: int,
    rng: np.random.Generator,
    may_show_sky: bool,
) -> Cloud:
    """At most `budget` points that cover all that the views show, and a backdrop past the photos' borders.

    The points are in the frame of the views' cameras. `maps` and `searches` are from `measure_depths`. The maps'
    holes are filled, and then the maps are fused. Sky is looked for only if the photos `may_show_sky`.
    """
    colours = [depth_map.cell_means(view.pixels[..., :3]) for depth_map, view in zip(maps, views, strict=True)]
    opaque = [is_opaque(depth_map.cell_means(view.alpha)) for depth_map, view in zip(maps, views, strict=True)]
    _check_agreement(views, maps, opaque)
    seeds = rng.integers(2**31, size=len(views))
    hull = visual_hull(views) if are_cut_out(views) else None
    outdoors = find_outdoors(maps, colours, opaque, seeds[0]) if may_show_sky and hull is None else None
    if outdoors is not None:
        log.info("The photos show sky, which is put far away.")
        maps = [outdoors.without_sky(number, depth) for number, depth in enumerate(maps)]

    def fill_view(number: int) -> FilledView:
        search = searches[number]
        sources = [(maps[source], colours[source]) for source in search.sources]
        filled = fill(maps[number], colours[number], sources, search.inverse_depth_range, seeds[number])
        if hull is not None:
            filled = guesses_on_hull(hull, views[number], filled, search.inverse_depth_range)
        if outdoors is not None:
            filled = outdoors.completed(number, filled)
        return FilledView(filled, colours[number], opaque[number], search.neighbours)

    filled_views = list(with_progress("Filling holes", parallel_map(fill_view, range(len(views))), len(views)))
    cloud = fuse(filled_views, budget, cut_out=hull is not None, outdoors=outdoors)
    return cloud.thinned(budget, rng)


def _check_agreement(views: list[View], maps: list[DepthMap], opaque: list[np.ndarray]) -> None:
    """Warn of views with almost no trusted depth, and fail if all are so, as happens when the cameras are wrong.

    `opaque` has a bool array for each map, of its shape: the cells that no mask hides.
    """
    unconfirmed = []
    for view, depth_map, opaque_cells in zip(views, maps, opaque, strict=True):
        if depth_map.trusted.sum() / max(opaque_cells.sum(), 1) < MIN_TRUSTED_FRACTION:
            unconfirmed.append(view.name)
    if len(unconfirmed) == len(views):
        raise SparsesplatError(
            "The training photos agree on almost no surface, so the result would be wrong. They overlap too little, or "
            "their cameras are wrong. Train on more photos, each sharing over half its view with another."
        )
    if unconfirmed:
        log.warning(
            "Depth in %s is a guess: no other training photo confirms it. Add photos nearby.", list_names(unconfirmed)
        )
