"""`densify`: choose the held-out photos, and make the cloud that training starts from without them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.commands.job import Job
from sparsesplat.commands.own_points import FEWEST_POINTS, read_points, recorded_original_frame
from sparsesplat.commands.training_photos import TrainingPhotos
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.depths import with_fitted_depth
from sparsesplat.geometry.camera import LocalFrame, View
from sparsesplat.geometry.cloud import MEASURED, Cloud, random_subset, track_colours
from sparsesplat.geometry.shots import Tracks
from sparsesplat.presets import PRESETS
from sparsesplat.progress import list_names, log
from sparsesplat.scene_models.deformable import tissue
from sparsesplat.settings import DensifySettings
from sparsesplat.sfm.triangulate import sparse_points
from sparsesplat.stereo import apa, dense, supplied
from sparsesplat.stereo.covering import covering_views, spread_views
from sparsesplat.stereo.exposure import apply_gains
from sparsesplat.stereo.gains import exposure_gains
from sparsesplat.stereo.maps import FilledView
from sparsesplat.stereo.overlap import measure_overlaps
from sparsesplat.stereo.sky import may_be_daylight
from sparsesplat.stereo.survey import survey, thumbnail, with_sightings
from sparsesplat.workspace import POINTS
from sparsesplat.workspace.split import Split, choose_split
from sparsesplat.workspace.start import Start, write_start
from sparsesplat.workspace.views import Entry, holds_clip, read_cameras, read_entries, read_tracks, read_views

# A clip's lattice is a grid of nodes that follows its tissue. These are the points along each side of one of its cells:
# one for every second pixel, or about every third as SurgicalGaussian was published.
POINTS_PER_CELL_SIDE = 4
PUBLISHED_POINTS_PER_CELL_SIDE = 3

# Features only tell stereo where to look. This many photos overlap well enough for a few hundred in each to do that.
MIN_PHOTOS_FOR_LIGHT_MATCHING = 25


@dataclass(frozen=True)
class _Features:
    """Features triangulated from the training photos."""

    all: Tracks  # those that two photos or more see
    coarse: Tracks  # those that three or more see; found only for the methods that use them


def build(job: Job, settings: DensifySettings) -> dict[str, Any]:
    """Write the `Start` into the job's draft folder, and return the result for the stage's record."""
    entries = read_entries(job.workspace)
    make_start = _clip_start if holds_clip(entries) else _still_start
    start, details = make_start(job, entries, settings)
    write_start(job.draft / POINTS, start)
    return details | {"points": len(start.cloud), "train": start.split.train, "test": start.split.test}


def _split(entries: dict[str, Entry], settings: DensifySettings, first_held_out: int) -> Split:
    """Choose and log the split. Where every n-th photo is held out, the first has the index `first_held_out`."""
    roles = {name: entry["role"] for name, entry in entries.items()}
    files = {name: entry.get("file") for name, entry in entries.items()}
    split = choose_split(roles, settings.split, first_held_out, files)
    log.info("Training photos: %s. Held out: %s.", list_names(split.train), list_names(split.test) or "none")
    return split


def _clip_start(job: Job, entries: dict[str, Entry], settings: DensifySettings) -> tuple[Start, dict[str, Any]]:
    """A lattice of points that follows a clip's tissue, and what the stage's result says of it.

    As SurgicalGaussian was published, the points do not follow the tissue, and none is made where no frame shows it.
    """
    if settings.points or settings.method not in (None, "depth"):
        raise SparsesplatError(
            "A clip's camera never moves, so its points come from depth. Leave out --method and --points."
        )
    split = _split(entries, settings, first_held_out=1)
    views = read_views(job.workspace, split.train, with_depth=True)
    as_published = PRESETS[settings.preset].follows_paper_of("deformable")
    paths = tissue.follow(views, moving=not as_published)  # (frames, rows, columns, 3): pixel and log depth
    median_depth = float(np.exp(np.median(paths[..., tissue.PATH_LOG_DEPTH])))  # the local frame's unit
    paths[..., tissue.PATH_LOG_DEPTH] -= np.log(median_depth)
    cloud = tissue.composite(views, paths, PUBLISHED_POINTS_PER_CELL_SIDE if as_published else POINTS_PER_CELL_SIDE)
    if as_published:
        cloud = cloud[cloud.kinds == MEASURED]
    only_scaling = [1 / median_depth, 0, 1]  # a, b and p: a supplied value x is the local depth (a x + b) ** p
    start = Start(
        cloud,
        LocalFrame(np.zeros(3), median_depth),
        split,
        gains=np.ones((len(views), 3)),
        depth_fits=np.tile(only_scaling, (len(views), 1)),
        paths=paths,
    )
    return start, {"method": "depth"}


def _still_start(job: Job, entries: dict[str, Entry], settings: DensifySettings) -> tuple[Start, dict[str, Any]]:
    """Points on a still scene by the chosen method, and what the stage's result says of them."""
    preset = PRESETS[settings.preset]
    method = "points" if settings.points else settings.method or preset.method
    split = _split(entries, settings, first_held_out=0)
    cameras = read_cameras(job.workspace, split.train)
    needs_coarse = method in ("apa", "none")  # EAP-GS's augmentation of the features, and the features alone
    with_features = list(range(len(cameras))) if needs_coarse else spread_views(cameras)
    photos = TrainingPhotos(job.workspace, split.train, with_depth=method == "depth", held=with_features)
    features = _triangulate(job, photos, with_features, settings, needs_coarse, split.train == list(entries))
    if settings.points:
        original_frame = recorded_original_frame(job.workspace)
        points, colours = read_points(settings.points, list(photos), features.all.points, original_frame)
    else:
        points = features.all.points
        _check_enough(points, split)

    local_frame = LocalFrame.around(points, cameras)

    def to_local(view: View) -> View:
        return replace(view, camera=local_frame.camera_to_local(view.camera))

    features = _Features(
        all=replace(features.all, points=local_frame.to_local(features.all.points)),
        coarse=replace(features.coarse, points=local_frame.to_local(features.coarse.points)),
    )
    surveyed = []
    if len(features.all.points) and (preset.evens_exposure or not needs_coarse):
        thumbnails = [to_local(thumbnail(view)) for view in photos]
        surveyed = survey(thumbnails, features.all, np.random.default_rng(settings.seed))
    exposures = [entries[name].get("exposure") for name in split.train]
    gains = np.ones((len(cameras), 3))
    if preset.evens_exposure:
        gains = _gains(surveyed, exposures)

    def prepared(indices: list[int]) -> list[View]:
        return list(map(apply_gains, map(to_local, photos.select(indices)), gains[indices]))

    rng = np.random.default_rng(settings.seed)
    pixels_per_photo = int(np.median([camera.width * camera.height for camera in cameras]))
    cells = preset.cells_for(pixels_per_photo)  # in each depth map
    budget = preset.points_for(len(cameras), pixels_per_photo)  # the most points
    depth_fits = np.empty((0, 3))  # a, b and p for each view, as in `Start`; no rows without supplied depth
    if method == "points":
        cloud = _users_cloud(local_frame.to_local(points), colours, budget, rng)
    elif method == "apa":
        cloud = apa.augment(prepared(with_features), features.coarse, features.all, cells, rng)
    elif method == "none":
        cloud = _features_cloud(prepared(with_features), features)
    else:
        tracks = with_sightings(features.all, surveyed, list(map(local_frame.camera_to_local, cameras)))
        covering = _covering(surveyed)
        cells *= math.sqrt(len(covering) / len(cameras))  # training finds the finer detail in the other photos
        views = prepared(covering)
        if method == "depth":
            seen = tracks.seen_by_each(len(cameras))
            depth_fits = supplied.fit_depths(map(to_local, photos), seen, unit=1 / local_frame.scale)
            views = list(map(with_fitted_depth, views, depth_fits[covering]))
        maps, searches = dense.measure_depths(views, tracks.in_views(covering), cells, rng)
        maps = list(map(supplied.with_supplied_depth, maps, views))
        cloud = dense.fused_cloud(views, maps, searches, budget, rng, may_show_sky=may_be_daylight(exposures))
    details: dict[str, Any] = {"method": method}
    if needs_coarse:
        details["coarse_points"] = len(features.coarse.points)
    return Start(cloud, local_frame, split, gains, depth_fits), details


def _triangulate(
    job: Job,
    photos: TrainingPhotos,
    chosen: list[int],
    settings: DensifySettings,
    needs_coarse: bool,
    trains_on_all: bool,
) -> _Features:
    """The features of the `chosen` photos, in the world, with observations that refer to all the training photos.

    Those of `sfm` are reused only if no photo that shaped them is held out.
    """
    from_sfm = read_tracks(job.workspace)
    if trains_on_all and len(from_sfm.points) and not needs_coarse:
        return _Features(from_sfm, Tracks())
    with Colmap(job.workspace.log_file("densify"), job.import_later) as colmap:
        effort = PRESETS[settings.preset].matching_effort
        if effort == "usual" and len(chosen) >= MIN_PHOTOS_FOR_LIGHT_MATCHING and not needs_coarse:
            effort = "light"
        found = sparse_points(colmap, photos.select(chosen), effort, settings.seed, needs_coarse)
    return _Features(*(replace(tracks, view_idx=np.take(chosen, tracks.view_idx)) for tracks in found))


def _check_enough(features: np.ndarray, split: Split) -> None:
    """Raise an error if the triangulated `features` (N, 3) are too few to start from."""
    if len(features) < FEWEST_POINTS:
        raise SparsesplatError(
            f"The training photos ({list_names(split.train)}) share only {len(features)} features. Train on more "
            "photos, or on ones that are closer together, or give your own cloud with densify --points."
        )


def _gains(surveyed: list[FilledView], exposures: list[float | None]) -> np.ndarray:
    """(views, 3): the factors that even out exposure and white balance. They are all 1 if nothing is surveyed.

    `exposures` come from the photos' EXIF tags, as seconds x ISO / f-number squared, and are None where unknown.
    """
    gains = exposure_gains(measure_overlaps(surveyed), exposures)
    if (gains != 1).any():
        log.info("Evened out exposure and white balance, with gains from %.2f to %.2f.", gains.min(), gains.max())
    return gains


def _covering(surveyed: list[FilledView]) -> list[int]:
    """Choose the indices of the photos that get fine depth maps, and say so if that leaves any out."""
    covering = covering_views(surveyed)
    if len(covering) < len(surveyed):
        log.info("%d of the %d photos cover the scene, and give its points.", len(covering), len(surveyed))
    return covering


def _users_cloud(points: np.ndarray, colours: np.ndarray, budget: int, rng: np.random.Generator) -> Cloud:
    """At most `budget` of the user's local points (N, 3) and colours (N, 3) uint8. Spacings are among those kept."""
    if len(points) > budget:
        log.info("Using %d of the %d points, chosen at random.", budget, len(points))
    chosen = random_subset(len(points), budget, rng)
    return Cloud.from_points(points[chosen], colours[chosen])


def _features_cloud(views: list[View], features: _Features) -> Cloud:
    """The triangulated features alone: those that three photos or more see, if there are enough, or else all."""
    has_coarse = len(features.coarse.points) >= FEWEST_POINTS  # two photos have none
    tracks = features.coarse if has_coarse else features.all
    return Cloud.from_points(tracks.points, track_colours(tracks, views))
