"""Dense multi-view stereo: match, fill the holes, fuse, and continue past the borders."""

import math

import numpy as np

from sparsesplat.compute.threads import each
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import Camera, View, are_cut_out
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.survey import Tracks
from sparsesplat.progress import listed, log, track
from sparsesplat.stereo.depth import START, Tuning, estimate_depths
from sparsesplat.stereo.fill import fill
from sparsesplat.stereo.fuse import Sheet, fuse
from sparsesplat.stereo.maps import DepthMap
from sparsesplat.stereo.pairs import Search, plan_search


def measure(
    views: list[View], tracks: Tracks, cells: float, rng: np.random.Generator, tuning: Tuning = START
) -> tuple[list[DepthMap], list[Search]]:
    """A depth map of about `cells` cells for each view, trusted where two views agree."""
    cameras = [view.camera for view in views]
    searches = [plan_search(cameras, number, tracks) for number in range(len(views))]
    return estimate_depths(views, searches, cell_side(cameras, cells), rng, tuning), searches


def cell_side(cameras: list[Camera], cells: float) -> float:
    """The side in pixels that divides a typical photo into this many square cells."""
    pixels = np.median([camera.width * camera.height for camera in cameras])
    return max(1.0, math.sqrt(pixels / cells))


def fused_cloud(
    views: list[View], maps: list[DepthMap], searches: list[Search], budget: int, rng: np.random.Generator
) -> Cloud:
    """At most `budget` points that cover all that the views show, and a little more."""
    pictures = [m.sample(v.pixels[..., :3]) for m, v in zip(maps, views, strict=True)]
    alphas = [m.sample(v.alpha) for m, v in zip(maps, views, strict=True)]
    _check_overlap(
        views, [depth.trusted.sum() / max(np.sum(alpha > 127), 1) for depth, alpha in zip(maps, alphas, strict=True)]
    )
    seeds = rng.integers(2**31, size=len(views))

    def complete(n: int) -> Sheet:
        others = [(maps[s], pictures[s]) for s in searches[n].sources]
        return Sheet(
            fill(maps[n], pictures[n], others, searches[n].limits, seeds[n]),
            pictures[n],
            alphas[n] > 127,
            searches[n].neighbours,
        )

    sheets = list(track("Filling holes", each(complete, range(len(views))), len(views)))
    return fuse(sheets, budget, are_cut_out(views)).thinned(budget, rng)


def _check_overlap(views: list[View], shares: list[float]) -> None:
    """Wrong cameras leave next to nothing that two views agree on."""
    if max(shares) < 0.02:
        raise SparsesplatError(
            "The training photos agree on almost no surface, so the result would be wrong. They overlap too little, or "
            "their cameras are wrong. Train on more photos, each sharing over half its view with another."
        )
    if lonely := [view.name for view, share in zip(views, shares, strict=True) if share < 0.02]:
        log.warning("Depth in %s is a guess: no other training photo confirms it. Add photos nearby.", listed(lonely))
