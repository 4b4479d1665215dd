"""The user's own cloud, brought into the cameras' frame and cut down to what the training photos show.

Some datasets move their cameras out of an *original* frame, and a cloud may or may not have been moved with them. Both
are tried against the photos' colours, and against the *features*: the 3-D points triangulated from the photos.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.clouds import PointFile, clean_cloud, read_cloud
from sparsesplat.formats.discover import discover
from sparsesplat.formats.names import comparable
from sparsesplat.formats.posed.original_frame import read_original_frame
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.progress import log
from sparsesplat.results import OriginalFrame
from sparsesplat.workspace import Workspace

FEWEST_POINTS = 8
MIN_SHOWN_FRACTION = 0.1  # of the cloud's points must fall inside a training photo
NEAR_FRACTION = 0.02  # two points are near within this fraction of the distance to the nearest camera
CHANCE_FRACTION = 0.03  # even a cloud in the wrong frame may be near this fraction of the features
FEWEST_COLOURS = 100  # fewer points give no reliable correlation of colours
MOST_POINTS_TRIED = 200_000  # a larger cloud is thinned for these checks

# One frame clearly beats the other by either of these.
FEATURES_MARGIN = 2.0  # this many times as many features lie near the cloud
COLOUR_MARGIN = 0.3  # the correlation with the photos' colours is higher by this


@dataclass(frozen=True)
class Fit:
    """How well a cloud, taken to be in some frame, agrees with the training photos."""

    is_shown: bool  # enough of its points fall inside a photo
    features_on_it: int  # how many features have one of its points near them
    colour_correlation: float  # of its colours with the photos', in -1..1; 0 if it cannot be told

    def clearly_beats(self, other: "Fit") -> bool:
        by_features = self.features_on_it >= max(FEWEST_POINTS, FEATURES_MARGIN * other.features_on_it)
        by_colour = self.colour_correlation >= max(other.colour_correlation, 0) + COLOUR_MARGIN
        return by_features or by_colour


def recorded_original_frame(workspace: Workspace) -> OriginalFrame | None:
    """The original frame of the dataset that `sfm` read. None if it has none, or if that can no longer be told."""
    record = workspace.record("sfm")
    assert record
    if "original_frame" in record.result:
        return record.result["original_frame"]
    source = Path(record.settings["source"])  # an older record does not say
    return read_original_frame(discover(source, record.settings.get("images"))) if source.exists() else None


def read_points(
    path: Path, views: list[View], features: np.ndarray, original: OriginalFrame | None
) -> tuple[np.ndarray, np.ndarray]:
    """The file's points (N, 3) that a training photo shows, in the world frame, and their colours (N, 3) uint8.

    `features` (F, 3) were triangulated from the training photos. They help to tell whether the cloud is still in the
    dataset's `original` frame.
    """
    cloud = clean_cloud(read_cloud(path))
    if original and _needs_moving(path, cloud, views, features, original):
        log.info("%s is in the dataset's original frame, so its %s is used to move it.", path, original["name"])
        cloud = _moved(cloud, original)
    shown, photo_colours = _in_photos(cloud.points, views)
    if not _is_enough(shown):
        raise SparsesplatError(
            f"Only {shown.sum()} of the {len(shown)} points in {path} fall inside a training photo. Give a cloud of at "
            f"least {FEWEST_POINTS} points in the cameras' frame."
        )
    if _features_on(cloud.points, features, views) < CHANCE_FRACTION * len(features):
        log.warning("Hardly any of the photos' features lie on %s. Check that it is in the cameras' frame.", path)
    if not shown.all():
        log.info("Left out %d points of %s that no training photo shows.", np.sum(~shown), path)
    if cloud.colours is None:
        log.info("%s has no colours, so they are taken from the photos.", path)
    colours = photo_colours if cloud.colours is None else cloud.colours
    return cloud.points[shown], colours[shown]


def _needs_moving(
    path: Path, cloud: PointFile, views: list[View], features: np.ndarray, original: OriginalFrame
) -> bool:
    """Whether the cloud is still in the `original` frame. It is an error if that matters and cannot be told."""
    step = 1 + len(cloud.points) // MOST_POINTS_TRIED
    sample = PointFile(cloud.points[::step], None if cloud.colours is None else cloud.colours[::step])
    moved = _moved(sample, original)
    fit_as_given = _fit(sample, features, views)
    fit_moved = _fit(moved, features, views)
    moved_wins = fit_moved.clearly_beats(fit_as_given)
    as_given_wins = fit_as_given.clearly_beats(fit_moved)
    if moved_wins != as_given_wins:  # both can win: one by features and the other by colour
        return moved_wins
    if comparable(path.name) == comparable(original["moved_cloud"] or ""):  # the dataset has moved this file already
        return False
    if not (fit_as_given.is_shown and fit_moved.is_shown):
        return fit_moved.is_shown
    shifts = np.linalg.norm(moved.points - sample.points, axis=1)
    if np.median(shifts / _camera_distances(sample.points, views)) < NEAR_FRACTION:  # it makes no difference
        return False
    raise SparsesplatError(
        f"Cannot tell whether {path} is in the cameras' frame, or still needs the dataset's {original['name']}: it "
        "fits the training photos no better one way than the other. Give a cloud with true colours and more points "
        "on the surfaces, or train on more photos."
    )


def _moved(cloud: PointFile, original: OriginalFrame) -> PointFile:
    """The cloud, taken from the original frame into the world frame."""
    transform = np.array(original["world_from_original"])  # (3, 4)
    return replace(cloud, points=cloud.points @ transform[:, :3].T + transform[:, 3])


def _fit(cloud: PointFile, features: np.ndarray, views: list[View]) -> Fit:
    shown, photo_colours = _in_photos(cloud.points, views)
    correlation = 0.0 if cloud.colours is None else _correlation(cloud.colours[shown], photo_colours[shown])
    return Fit(_is_enough(shown), _features_on(cloud.points, features, views), correlation)


def _in_photos(points: np.ndarray, views: list[View]) -> tuple[np.ndarray, np.ndarray]:
    """Which points fall inside a photo (N,), and their colours (N, 3) in the last that does not mask them."""
    shown = np.zeros(len(points), bool)
    colours = np.zeros(points.shape, np.uint8)
    for view in views:
        pixels, depths = view.camera.project(points)
        inside = view.camera.contains(pixels, depths)
        x, y = pixels[inside].astype(int).T
        shown[inside] = True
        is_unmasked = view.opaque[y, x]
        colours[np.flatnonzero(inside)[is_unmasked]] = view.pixels[y, x, :3][is_unmasked]
    return shown, colours


def _is_enough(shown: np.ndarray) -> bool:
    return bool(shown.sum() >= max(FEWEST_POINTS, MIN_SHOWN_FRACTION * len(shown)))


def _features_on(points: np.ndarray, features: np.ndarray, views: list[View]) -> int:
    """How many of the features have one of the points near them."""
    if not len(points) or not len(features):
        return 0
    step = 1 + len(points) // MOST_POINTS_TRIED
    distances, _ = nearest_neighbours(points[::step], 1, queries=features)
    return int(np.sum(distances[:, 0] < NEAR_FRACTION * _camera_distances(features, views)))


def _camera_distances(points: np.ndarray, views: list[View]) -> np.ndarray:
    """(N,): from each point to the nearest camera."""
    distances, _ = nearest_neighbours(np.array([view.camera.centre for view in views]), 1, queries=points)
    return distances[:, 0]


def _correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The correlation, in -1..1, of two sets of colours (N, 3), each less its own mean. 0 if it cannot be told."""
    if len(ours) < FEWEST_COLOURS:
        return 0.0
    ours = ours - ours.mean(axis=0)
    theirs = theirs - theirs.mean(axis=0)
    norms = np.linalg.norm(ours) * np.linalg.norm(theirs)
    return float(np.sum(ours * theirs) / norms) if norms else 0.0
