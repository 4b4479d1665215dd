"""Starting points, from the training views only."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.commands.job import Job
from sparsesplat.commands.own_points import FEWEST_POINTS, read_points, recorded_original_frame
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.depths import with_fitted_depth
from sparsesplat.geometry.camera import Frame, View
from sparsesplat.geometry.cloud import MEASURED, Cloud, track_colours
from sparsesplat.geometry.survey import Tracks
from sparsesplat.presets import PRESETS
from sparsesplat.progress import listed, log
from sparsesplat.scene_models.deformable import tissue
from sparsesplat.settings import DensifySettings
from sparsesplat.sfm.triangulate import sparse_points
from sparsesplat.stereo import apa, dense, supplied
from sparsesplat.stereo.exposure import exposed
from sparsesplat.stereo.gains import exposure_gains
from sparsesplat.stereo.overlap import measure_overlaps
from sparsesplat.workspace import POINTS
from sparsesplat.workspace.split import Split, choose_split
from sparsesplat.workspace.store import Start, read_entries, read_tracks, read_views, write_start


def build(job: Job, settings: DensifySettings) -> dict[str, Any]:
    entries = read_entries(job.workspace)
    is_clip = any(entry["camera"]["time"] is not None for entry in entries.values())
    method = (
        "points" if settings.points else settings.method or ("depth" if is_clip else PRESETS[settings.preset].method)
    )
    roles = {name: entry["role"] for name, entry in entries.items()}
    files = {name: entry.get("file") for name, entry in entries.items()}
    split = choose_split(roles, settings.split, first=int(is_clip), files=files)
    log.info("Training photos: %s. Held out: %s.", listed(split.train), listed(split.test) or "none")
    views, result = read_views(job.workspace, split.train, with_depth=method == "depth"), {}
    if is_clip and method != "depth":
        raise SparsesplatError(
            "A clip's camera never moves, so its points come from depth. Leave out --method and --points."
        )
    if is_clip:
        start = _tissue(views, split, as_published=PRESETS[settings.preset].model == "deformable")
    else:
        with_coarse, loose, coarse = method in ("apa", "none"), read_tracks(job.workspace), Tracks()
        if with_coarse or split.train != list(entries) or not len(loose.points):  # no other photo may shape the points
            with Colmap(job.workspace.log_file("densify"), job.import_later) as colmap:
                loose, coarse = sparse_points(
                    colmap, views, PRESETS[settings.preset].features, settings.seed, with_coarse
                )
        exposures = [entries[name].get("exposure") for name in split.train]
        given = None
        if settings.points:
            given = read_points(settings.points, views, loose.points, recorded_original_frame(job.workspace))
        start = _still(views, exposures, given, split, loose, coarse, method, settings)
        result = {"coarse_points": len(coarse.points)} if with_coarse else {}
    write_start(job.draft / POINTS, start)
    return {"method": method, "points": len(start.cloud), **result, **split._asdict()}


def _tissue(views: list[View], split: Split, as_published: bool) -> Start:
    """The paper does not follow the tissue, takes about every third pixel, and seeds nothing that it never saw."""
    paths = tissue.follow(views, moving=not as_published)
    scale = float(np.exp(np.median(paths[..., 2])))
    paths[..., 2] -= np.log(scale)
    cloud = tissue.composite(views, paths, 3 if as_published else 4)
    cloud, fits = cloud[cloud.kinds == MEASURED] if as_published else cloud, np.tile([1 / scale, 0, 1], (len(views), 1))
    return Start(cloud, Frame(np.zeros(3), scale), split, np.ones((len(views), 3)), fits, paths)


def _still(
    views: list[View],
    exposures: list[float | None],
    given: tuple[np.ndarray, np.ndarray] | None,
    split: Split,
    loose: Tracks,
    coarse: Tracks,
    method: str,
    settings: DensifySettings,
) -> Start:
    preset, rng = PRESETS[settings.preset], np.random.default_rng(settings.seed)
    if not given and len(loose.points) < FEWEST_POINTS:
        raise SparsesplatError(
            f"The training photos ({listed(split.train)}) share only {len(loose.points)} features. Train on more "
            "photos, or on ones that are closer together, or give your own cloud with densify --points."
        )
    frame = Frame.around(given[0] if given else loose.points, [view.camera for view in views])
    views = [replace(view, camera=frame.local_camera(view.camera)) for view in views]
    loose, coarse = (replace(tracks, points=frame.local(tracks.points)) for tracks in (loose, coarse))
    gains = _gains(views, exposures, loose, settings.seed) if preset.evens_exposure else np.ones((len(views), 3))
    fits = supplied.fit_depths(views, loose, 1 / frame.scale) if method == "depth" else np.empty((0, 3))
    evened, pixels = list(map(exposed, views, gains)), int(np.median([view.alpha.size for view in views]))
    cells, budget = preset.cells_for(pixels), preset.gaussians_for(len(views), pixels)
    if given:
        cloud = _thinned(frame.local(given[0]), given[1], budget, rng)
    elif method in ("stereo", "depth"):
        clouds = []
        for fineness in preset.copies:
            maps, searches = dense.measure(evened, loose, cells * fineness, rng)
            if method == "depth":
                maps = list(map(supplied.over, maps, map(with_fitted_depth, views, fits)))
            most = round(budget * fineness**0.5)
            clouds.append(dense.fused_cloud(evened, maps, searches, most, rng))
        cloud = Cloud.join([replace(cloud, copies=cloud.copies + n) for n, cloud in enumerate(clouds)])
    elif method == "apa":
        cloud = apa.augment(evened, coarse, loose, cells, rng)
    else:
        tracks = coarse if len(coarse.points) >= FEWEST_POINTS else loose  # two photos have no three-view tracks
        cloud = Cloud.of(tracks.points, track_colours(tracks, evened))
    return Start(cloud, frame, split, gains, fits)


def _gains(views: list[View], exposures: list[float | None], tracks: Tracks, seed: int) -> np.ndarray:
    """(views, 3): the factors that even out exposure and white balance. The views are in the local frame."""
    overlaps = measure_overlaps(views, tracks, np.random.default_rng(seed)) if len(tracks.points) else []
    gains = exposure_gains(overlaps, exposures)
    if (gains != 1).any():
        log.info("Evened out exposure and white balance, with gains from %.2f to %.2f.", gains.min(), gains.max())
    return gains


def _thinned(points: np.ndarray, colours: np.ndarray, budget: int, rng: np.random.Generator) -> Cloud:
    if len(points) > budget:
        log.info("Using %d of the %d points, chosen at random.", budget, len(points))
    chosen = np.sort(rng.permutation(len(points))[:budget])
    return Cloud.of(points[chosen], colours[chosen])
