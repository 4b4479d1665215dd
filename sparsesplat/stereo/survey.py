"""A coarse depth map of every photo. It is cheap enough for any number of them, and tells what each one shows.

`overlap` compares the photos' colours by way of these maps, and `covering` chooses the photos that get fine ones.
A cell is a pixel of a depth map. Everything is in the local frame.
"""

import math

import cv2
import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.shots import Tracks
from sparsesplat.stereo.dense import cell_side
from sparsesplat.stereo.depth import estimate_depths
from sparsesplat.stereo.fill import fill
from sparsesplat.stereo.maps import FilledView
from sparsesplat.stereo.pairs import plan_searches, views_at_ranks

THUMBNAIL_PIXELS = 48_000  # a survey needs no more of a photo
CELLS = 3000  # in each depth map; comparing mean colours needs no more
MIN_SUBJECT_FRACTION = 1 / 8  # of a photo; masked photos get more cells, up to CELLS / this
PARTNERS = 24  # the most views that one view is compared with
SIGHTING_STRIDE_CELLS = 2  # between the points that stand in for a photo's features


def thumbnail(view: View) -> View:
    """The view with at most about THUMBNAIL_PIXELS pixels, and without its supplied depth."""
    factor = math.sqrt(THUMBNAIL_PIXELS / (view.camera.width * view.camera.height))
    camera = view.camera.reduced_to(round(factor * max(view.camera.size)))
    return View(view.name, camera, cv2.resize(view.pixels, camera.size, interpolation=cv2.INTER_AREA))


def survey(views: list[View], tracks: Tracks, rng: np.random.Generator) -> list[FilledView]:
    """Each view's coarse depth map with its holes filled. Its `neighbours` are those of `choose_partners`.

    The tracks seed the search, and need not have observations in every view. A cell is opaque only if all of it is.
    """
    cameras = [view.camera for view in views]
    partners = choose_partners(cameras)
    searches = plan_searches(cameras, tracks, partners)
    opaque_fraction = float(np.median([np.mean(view.alpha == 255) for view in views]))
    cell_px = cell_side(cameras, CELLS / max(opaque_fraction, MIN_SUBJECT_FRACTION))
    maps = estimate_depths(views, searches, cell_px, rng)
    seed = int(rng.integers(2**31))

    def fill_view(number: int) -> FilledView:
        depth = maps[number]
        colours = depth.cell_means(views[number].pixels[..., :3])
        # Other views get no say in the holes: they would favour whatever depth makes the colours agree.
        filled = fill(depth, colours, [], searches[number].inverse_depth_range, seed)
        return FilledView(filled, colours, depth.cell_means(views[number].alpha) == 255, partners[number])

    return list(parallel_map(fill_view, range(len(views))))


def choose_partners(cameras: list[Camera]) -> list[list[int]]:
    """For each camera, the nearest others and a few at ever greater distances, which show up a slow drift."""
    ranks = np.unique(np.geomspace(1, max(len(cameras) - 1, 1), PARTNERS).round().astype(int))
    return views_at_ranks(cameras, ranks)


def with_sightings(tracks: Tracks, surveyed: list[FilledView], cameras: list[Camera]) -> Tracks:
    """The tracks, and for each view that observes none of them, points from its trusted cells in their place.

    `cameras` are those of the full photos, in whose pixels the tracks' observations are.
    """
    parts = [tracks]
    lattice = np.s_[::SIGHTING_STRIDE_CELLS, ::SIGHTING_STRIDE_CELLS]
    for view_idx in np.setdiff1d(np.arange(len(surveyed)), tracks.view_idx):
        depth = surveyed[view_idx].depth
        points = depth.points()[lattice][depth.trusted[lattice]]
        pixels, _ = cameras[view_idx].project(points)
        parts.append(Tracks(points, np.arange(len(points)), np.full(len(points), view_idx), pixels))
    return Tracks.concatenate(parts)
