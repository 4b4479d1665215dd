"""Poses and points from any matcher's matches, by COLMAP's incremental mapper (Schönberger and Frahm, CVPR 2016).

Everything here runs on one thread, because the order of Ceres's sums would otherwise change the result from run to run.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sparsesplat.colmap.binding import pycolmap
from sparsesplat.colmap.database import temporary_database, with_image_names, write_matches
from sparsesplat.colmap.models import from_reconstruction, to_camera, to_lens, to_matrix, to_reconstruction
from sparsesplat.colmap.verification import verify
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.shots import Lens, Shot, Tracks
from sparsesplat.progress import report_progress

# Reconstruction. Most limits are looser than COLMAP's, which expects many photos with many matches.
FEW_PHOTOS = 12  # up to this many, points that only two photos see are kept, and lens distortion is not refined
INITIAL_PAIR_MIN_INLIERS = 50
REGISTRATION_MIN_INLIERS = 15
REGISTRATION_MAX_ERROR_PX = 8.0
MIN_POINT_ANGLE_DEGREES = 0.5  # between the rays to a point
# Many photos can spare the observations that fit worse than this, as those in blurred frames do. COLMAP allows 4.
MANY_PHOTOS_MAX_ERROR_PX = 1.5
MAPPING_TOLERANCE = 1e-4  # a bundle adjustment stops once its cost falls by less than this fraction
# A refinement is one round of bundle adjustment and filtering: of the whole model, or round the newest photo.
MAPPING_GLOBAL_REFINEMENTS = 2
MAPPING_LOCAL_REFINEMENTS = 1
# The whole model is adjusted each time that it has grown by this factor.
GROWTH_WITH_FEW_PHOTOS = 1.1
GROWTH_WITH_MANY_PHOTOS = 1.4

# Triangulation with known poses, where only the points move, so that little adjustment is needed.
POSED_MIN_POINT_ANGLE_DEGREES = 0.25
POSED_MAX_ERROR_PX = 2.0
POSED_GLOBAL_ITERATIONS = 5
POSED_GLOBAL_REFINEMENTS = 1
# Triangulation with known poses, with the settings of EAP-GS (Dai and Xing, CVPR 2025).
PAPER_LOCAL_ITERATIONS = 40
PAPER_LOCAL_REFINEMENTS = 3
PAPER_GLOBAL_ITERATIONS = 100

ABSOLUTE_POSE_MAX_ERROR_PX = 4.0  # of an inlier, in `absolute_pose`


class AbsolutePose(NamedTuple):
    """One photo's camera, found from known points."""

    lens: Lens
    cam_from_world: np.ndarray  # (4, 4)
    inlier_count: int


def reconstruct(
    shots: list[Shot], matches: Matches, initial_angle_degrees: float, seed: int
) -> tuple[list[Shot], Tracks]:
    """The largest group of shots that can be placed together, with poses and calibrated lenses, and their tracks.

    The frame and scale are arbitrary. Mapping starts from a pair whose median triangulation angle is at least
    `initial_angle_degrees`. If there is no such pair, both results are empty.
    """
    options = _reconstruction_options(len(shots), initial_angle_degrees, seed)
    placed_count = 2  # the initial pair

    def report_next_photo() -> None:
        nonlocal placed_count
        placed_count += 1
        # The mapper may start again with another pair, so the count alone cannot say that it has finished.
        report_progress("Placing photos", min(placed_count, len(shots) - 1), len(shots))

    with temporary_database(shots) as database_path:
        write_matches(database_path, verify(shots, matches, seed))
        folder = database_path.parent  # COLMAP asks for a folder of pictures, but wants them only for colours
        models = pycolmap.incremental_mapping(
            database_path, folder, folder / "models", options, next_image_callback=report_next_photo
        )
    report_progress("Placing photos", len(shots), len(shots))
    if not models:
        return [], Tracks()
    largest = max(models.values(), key=lambda model: (model.num_reg_images(), model.num_points3D()))
    return from_reconstruction(largest, shots)


def triangulate(shots: list[Shot], matches: Matches, two_view_tracks: bool, as_published: bool, seed: int) -> Tracks:
    """The points that the matches give, with the shots' lenses and poses fixed.

    Without `two_view_tracks`, a point needs three photos. `as_published` takes the settings of EAP-GS.
    """
    options = _triangulation_options(two_view_tracks, as_published, seed)
    cameras_only = to_reconstruction(with_image_names(shots), Tracks())
    with temporary_database(shots) as database_path:
        write_matches(database_path, verify(shots, matches, seed))
        folder = database_path.parent
        model = pycolmap.triangulate_points(cameras_only, database_path, folder, folder, options=options)
    _, tracks = from_reconstruction(model, shots)
    return tracks


def absolute_pose(lens: Lens, pixels: np.ndarray, points: np.ndarray, seed: int) -> AbsolutePose | None:
    """The camera in which world `points` (N, 3) appear at `pixels` (N, 2), by RANSAC, or None if none is found.

    The focal length is estimated too, unless the lens knows it.
    """
    camera = to_camera(lens)  # COLMAP refines it in place
    estimation = {
        "estimate_focal_length": not lens.focal_known,
        "ransac": {"max_error": ABSOLUTE_POSE_MAX_ERROR_PX, "random_seed": seed},
    }
    refinement = {"refine_focal_length": not lens.focal_known}
    found = pycolmap.estimate_and_refine_absolute_pose(pixels, points, camera, estimation, refinement)
    if found is None:
        return None
    return AbsolutePose(to_lens(camera), to_matrix(found["cam_from_world"]), found["num_inliers"])


def _common_options(two_view_tracks: bool, seed: int) -> pycolmap.IncrementalPipelineOptions:
    options = pycolmap.IncrementalPipelineOptions(num_threads=1, random_seed=seed, extract_colors=False)
    options.triangulation.ignore_two_view_tracks = not two_view_tracks
    return options


def _reconstruction_options(
    photo_count: int, initial_angle_degrees: float, seed: int
) -> pycolmap.IncrementalPipelineOptions:
    are_few = photo_count <= FEW_PHOTOS
    options = _common_options(two_view_tracks=are_few, seed=seed)
    options.min_model_size = 2

    options.mapper.init_min_tri_angle = initial_angle_degrees
    options.mapper.init_min_num_inliers = INITIAL_PAIR_MIN_INLIERS
    options.mapper.init_max_forward_motion = 1.0  # no limit
    options.mapper.abs_pose_min_num_inliers = REGISTRATION_MIN_INLIERS
    options.mapper.abs_pose_max_error = REGISTRATION_MAX_ERROR_PX
    options.mapper.filter_min_tri_angle = MIN_POINT_ANGLE_DEGREES
    options.triangulation.min_angle = MIN_POINT_ANGLE_DEGREES
    if not are_few:
        options.mapper.filter_max_reproj_error = MANY_PHOTOS_MAX_ERROR_PX
        options.triangulation.merge_max_reproj_error = MANY_PHOTOS_MAX_ERROR_PX
        options.triangulation.complete_max_reproj_error = MANY_PHOTOS_MAX_ERROR_PX

    growth = GROWTH_WITH_FEW_PHOTOS if are_few else GROWTH_WITH_MANY_PHOTOS
    options.ba_refine_extra_params = not are_few  # the distortion
    options.ba_global_frames_ratio = growth
    options.ba_global_points_ratio = growth
    options.ba_global_function_tolerance = MAPPING_TOLERANCE
    options.ba_local_function_tolerance = MAPPING_TOLERANCE
    options.ba_global_max_refinements = MAPPING_GLOBAL_REFINEMENTS
    options.ba_local_max_refinements = MAPPING_LOCAL_REFINEMENTS
    return options


def _triangulation_options(two_view_tracks: bool, as_published: bool, seed: int) -> pycolmap.IncrementalPipelineOptions:
    options = _common_options(two_view_tracks, seed)
    if as_published:
        options.ba_local_max_num_iterations = PAPER_LOCAL_ITERATIONS
        options.ba_local_max_refinements = PAPER_LOCAL_REFINEMENTS
        options.ba_global_max_num_iterations = PAPER_GLOBAL_ITERATIONS
    else:
        options.triangulation.min_angle = POSED_MIN_POINT_ANGLE_DEGREES
        options.mapper.filter_min_tri_angle = POSED_MIN_POINT_ANGLE_DEGREES
        options.mapper.filter_max_reproj_error = POSED_MAX_ERROR_PX
        options.ba_global_max_num_iterations = POSED_GLOBAL_ITERATIONS
        options.ba_global_max_refinements = POSED_GLOBAL_REFINEMENTS
    return options
