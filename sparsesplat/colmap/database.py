"""Converting between plain `Matches` and COLMAP's SQLite database, which its SIFT and its mapper work on.

A database is temporary, and has an image for each shot (a photo with its lens). Images are named by the shots' indices,
since COLMAP's lists of pairs cannot hold names with spaces, and the photos' own file names need not be unique.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsesplat.colmap.binding import pycolmap
from sparsesplat.colmap.models import FIRST_ID, camera_ids, to_camera
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.shots import Shot


def image_name(shot_idx: int) -> str:
    """The name of a shot's image in a database, and of the file that SIFT reads for it."""
    return f"{shot_idx:05d}.png"


def with_image_names(shots: list[Shot]) -> list[Shot]:
    """The shots with each path replaced by its `image_name`, so that a COLMAP model of them matches a database."""
    return [replace(shot, path=Path(image_name(shot_idx))) for shot_idx, shot in enumerate(shots)]


@contextmanager
def temporary_database(shots: list[Shot]) -> Iterator[Path]:
    """The path of a new database with the shots' cameras and images. Its folder is deleted after the block."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "database.db"
        with pycolmap.Database.open(path) as database:
            _write_shots(database, shots)
        yield path


def _write_shots(database: pycolmap.Database, shots: list[Shot]) -> None:
    """Write a camera for each distinct lens, and an image for each shot.

    COLMAP wants every camera in a rig and every image in a frame (one capture by a rig), so each gets one to itself.
    """
    camera_id_of = camera_ids(shots)
    for lens, camera_id in camera_id_of.items():
        camera = to_camera(lens, camera_id)
        rig = pycolmap.Rig(rig_id=camera_id)
        rig.add_ref_sensor(camera.sensor_id)
        database.write_camera(camera, use_camera_id=True)
        database.write_rig(rig, use_rig_id=True)
    for shot_idx, shot in enumerate(shots):
        image_id = shot_idx + FIRST_ID
        image = pycolmap.Image(name=image_name(shot_idx), camera_id=camera_id_of[shot.lens], image_id=image_id)
        rig_frame = pycolmap.Frame(frame_id=image_id, rig_id=image.camera_id)
        rig_frame.add_data_id(image.data_id)
        database.write_image(image, use_image_id=True)
        database.write_frame(rig_frame, use_frame_id=True)


def write_matches(path: Path, matches: Matches) -> None:
    """Store verified matches in a database that has their photos, but no keypoints yet."""
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        for shot_idx, keypoints in enumerate(matches.keypoints):
            database.write_keypoints(shot_idx + FIRST_ID, keypoints.astype(np.float32))
        for (first_shot, second_shot), index_pairs in matches.pairs.items():
            # The incremental mapper uses only the inliers, and estimates the geometry of its initial pair itself.
            geometry = pycolmap.TwoViewGeometry()
            geometry.config = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED
            geometry.inlier_matches = index_pairs.astype(np.uint32)  # (M, 2): a keypoint of each shot
            database.write_two_view_geometry(first_shot + FIRST_ID, second_shot + FIRST_ID, geometry)


def read_matches(path: Path) -> Matches:
    """A database's keypoints, and the matches that passed geometric verification."""
    keypoints = []
    pairs = {}
    with pycolmap.Database.open(path) as database:
        for shot_idx in range(database.num_images()):
            xy_and_shapes = database.read_keypoints(shot_idx + FIRST_ID)  # rows of x, y in pixels, then affine shape
            keypoints.append(xy_and_shapes[:, :2])
        for pair_id, geometry in zip(*database.read_two_view_geometries(), strict=True):
            first_id, second_id = pycolmap.pair_id_to_image_pair(pair_id)
            if len(geometry.inlier_matches):
                pairs[first_id - FIRST_ID, second_id - FIRST_ID] = np.array(geometry.inlier_matches)
    return Matches(keypoints, dict(sorted(pairs.items())), verified=True)
