"""Poses and points from matches."""

from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from sparsesplat.colmap.models import build, to_camera, to_lens, unpack
from sparsesplat.geometry.survey import Lens, Shot, Tracks
from sparsesplat.progress import advance

FEW_PHOTOS = 12  # so few need their two-view tracks, and cannot tell distortion from depth


def _options(seed: int, two_view_tracks: bool = True) -> Any:
    # One thread, because the order of Ceres's sums would otherwise change the result from run to run.
    options = pycolmap.IncrementalPipelineOptions(num_threads=1, random_seed=seed, extract_colors=False)
    options.triangulation.ignore_two_view_tracks = not two_view_tracks
    return options


def reconstruct(database: Path, shots: list[Shot], first_angle: float, seed: int) -> tuple[list[Shot], Tracks]:
    """The largest group of photos that can be placed together. `first_angle` is the first pair's least parallax."""
    options = _options(seed, two_view_tracks=(few := len(shots) <= FEW_PHOTOS))
    options.min_model_size, options.ba_refine_extra_params = 2, not few
    options.ba_global_function_tolerance = options.ba_local_function_tolerance = 1e-4
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.1 if few else 1.4
    options.ba_global_max_refinements, options.ba_local_max_refinements = 2, 1
    options.mapper.mergedict(
        {"init_min_tri_angle": first_angle, "init_min_num_inliers": 50, "init_max_forward_motion": 1.0}
        | {"abs_pose_min_num_inliers": 15, "abs_pose_max_error": 8.0, "filter_min_tri_angle": 0.5}
    )
    options.triangulation.min_angle = 0.5
    placed = iter(range(3, 2**31))
    models = pycolmap.incremental_mapping(
        database,
        shots[0].path.parent,
        database.with_suffix(f".{first_angle}"),
        options,
        next_image_callback=lambda: advance("Placing photos", min(next(placed), len(shots) - 1), len(shots)),
    )
    advance("Placing photos", len(shots), len(shots))
    best = max(models.values(), key=lambda model: (model.num_reg_images(), model.num_points3D()), default=None)
    return unpack(best, shots) if best else ([], Tracks())


def triangulate(database: Path, shots: list[Shot], two_view_tracks: bool, effort: str, seed: int) -> Tracks:
    """With the poses fixed."""
    options = _options(seed, two_view_tracks)
    if effort == "paper":
        options.ba_local_max_num_iterations, options.ba_global_max_num_iterations = 40, 100
        options.ba_local_max_refinements = 3
    else:
        options.mapper.filter_min_tri_angle = options.triangulation.min_angle = 0.25
        options.mapper.filter_max_reproj_error, options.ba_global_max_refinements = 2.0, 1
        options.ba_global_max_num_iterations = 5
    output = database.with_suffix(".triangulated")
    output.mkdir(exist_ok=True)
    model = pycolmap.triangulate_points(build(shots, Tracks()), database, shots[0].path.parent, output, options=options)
    return unpack(model, shots)[1]


def adjust(shots: list[Shot], tracks: Tracks, scale_px: float) -> tuple[list[Shot], Tracks, float]:
    """Bundle adjustment that discounts errors beyond `scale_px`. Also the median error that is left."""
    model, config = build(shots, tracks), pycolmap.BundleAdjustmentConfig()
    options = pycolmap.BundleAdjustmentOptions(refine_extra_params=False)
    options.ceres.loss_function_type, options.ceres.loss_function_scale = pycolmap.LossFunctionType.CAUCHY, scale_px
    options.ceres.solver_options.mergedict({"num_threads": 1, "max_num_iterations": 40, "function_tolerance": 1e-5})
    for number in model.reg_image_ids():
        config.add_image(number)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    model.update_point_3d_errors()
    return *unpack(model, shots), float(np.median([point.error for point in model.points3D.values()]))


def locate(lens: Lens, pixels: np.ndarray, points: np.ndarray, seed: int) -> tuple[Lens, np.ndarray, int] | None:
    """One photo's lens, pose and inlier count, from pixels that show known points."""
    camera, search = to_camera(lens), {"estimate_focal_length": not lens.focal_known}
    found = pycolmap.estimate_and_refine_absolute_pose(
        pixels,
        points,
        camera,
        search | {"ransac": {"max_error": 4.0, "random_seed": seed}},
        {"refine_focal_length": not lens.focal_known},
    )
    if found is None:
        return None
    return to_lens(camera), np.vstack([found["cam_from_world"].matrix(), [0, 0, 0, 1]]), found["num_inliers"]
