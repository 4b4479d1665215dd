"""Starting points, from the training views only."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat import apa, stereo
from sparsesplat.camera import Frame, View
from sparsesplat.cloud import Cloud, track_colours
from sparsesplat.colmap import Colmap
from sparsesplat.errors import SparsesplatError
from sparsesplat.exposure import exposed, exposure_gains
from sparsesplat.progress import listed, log
from sparsesplat.settings import PRESETS, DensifySettings
from sparsesplat.sfm.triangulate import sparse_points
from sparsesplat.split import choose_split
from sparsesplat.stages.chain import Job
from sparsesplat.stages.store import Start, read_entries, read_tracks, read_views, write_start
from sparsesplat.survey import Tracks
from sparsesplat.workspace import POINTS

FEWEST_POINTS = 8


def build(job: Job, settings: DensifySettings) -> dict[str, Any]:
    preset, rng = PRESETS[settings.preset], np.random.default_rng(settings.seed)
    method = "points" if settings.points else settings.method or preset.method
    entries = read_entries(job.workspace)
    split = choose_split({name: entry["role"] for name, entry in entries.items()}, settings.split)
    log.info("Training photos: %s. Held out: %s.", listed(split.train), listed(split.test) or "none")
    views, with_coarse = read_views(job.workspace, split.train), method in ("apa", "none")
    loose, coarse = read_tracks(job.workspace), Tracks()
    if with_coarse or split.train != list(entries) or not len(loose.points):  # no other photo may shape the points
        with Colmap(job.workspace.log_file("densify")) as colmap:
            loose, coarse = sparse_points(colmap, views, preset.features, settings.seed, with_coarse)
    given = _read_points(settings.points, views) if settings.points else None
    if not given and len(loose.points) < FEWEST_POINTS:
        raise SparsesplatError(
            f"The training photos ({listed(split.train)}) share only {len(loose.points)} features. Train on more "
            "photos, or on ones that are closer together, or give your own cloud with densify --points."
        )
    frame = Frame.around(given[0] if given else loose.points, [view.camera for view in views])
    views = [replace(view, camera=frame.local_camera(view.camera)) for view in views]
    loose, coarse = (replace(tracks, points=frame.local(tracks.points)) for tracks in (loose, coarse))
    gains = np.ones((len(views), 3)) if preset.paper else exposure_gains(views, loose)
    evened = list(map(exposed, views, gains))
    pixels = int(np.median([view.alpha.size for view in views]))
    budget, result = preset.gaussians_for(len(views), pixels), {}
    if given:
        cloud = _thinned(frame.local(given[0]), given[1], budget, rng)
    elif method == "stereo":
        maps, searches = stereo.measure(evened, loose, preset.cells_for(pixels), rng)
        gains = exposure_gains(views, stereo.sightings(views, maps, searches))  # features miss the even surfaces
        cloud = stereo.dense_cloud(list(map(exposed, views, gains)), maps, searches, budget, rng)
    elif method == "apa":
        cloud, result = (
            apa.augment(evened, coarse, loose, preset.cells_for(pixels), rng),
            {"coarse_points": len(coarse.points)},
        )
    else:
        tracks = coarse if len(coarse.points) >= FEWEST_POINTS else loose  # two photos have no three-view tracks
        cloud = Cloud.of(tracks.points, track_colours(tracks, evened))
    write_start(job.draft / POINTS, Start(cloud, frame, split, gains))
    return {"method": method, "points": len(cloud), **result, **split._asdict()}


def _read_points(path: Path, views: list[View]) -> tuple[np.ndarray, np.ndarray]:
    """The user's points that a training photo shows, and their colours."""
    from sparsesplat.formats.clouds import cleaned, read_cloud

    given = cleaned(read_cloud(path))
    seen, colours = np.zeros(len(given.points), bool), np.zeros(given.points.shape, np.uint8)
    for view in views:
        pixels, depths = view.camera.project(given.points)
        inside = view.camera.contains(pixels, depths)
        x, y = pixels[inside].astype(int).T
        seen[inside], colours[inside] = True, view.pixels[y, x, :3]
    if seen.sum() < max(FEWEST_POINTS, 0.1 * len(seen)):
        raise SparsesplatError(
            f"Only {seen.sum()} of the {len(seen)} points in {path} fall inside a training photo. Give a cloud of at "
            f"least {FEWEST_POINTS} points in the cameras' frame."
        )
    if not seen.all():
        log.info("Left out %d points of %s that no training photo shows.", np.sum(~seen), path)
    if given.colours is None:
        log.info("%s has no colours, so they are taken from the photos.", path)
    return given.points[seen], (colours if given.colours is None else given.colours)[seen]


def _thinned(points: np.ndarray, colours: np.ndarray, budget: int, rng: np.random.Generator) -> Cloud:
    if len(points) > budget:
        log.info("Using %d of the %d points; --preset best allows more.", budget, len(points))
    chosen = np.sort(rng.permutation(len(points))[:budget])
    return Cloud.of(points[chosen], colours[chosen])
