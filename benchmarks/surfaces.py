"""Meshes against measured depth. Lengths are in metres."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import trimesh
from common import row, timed

from sparsesplat import api
from sparsesplat.formats.photos import read_photo
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.synthetic import write_dataset

MESH_SAMPLES = 1_000_000
QUERY_STRIDE = 11  # only every eleventh point is tested, for speed
MOTORCYCLE_TOLERANCE = 0.02
BOX_TOLERANCE = 0.005
BOX_IMAGE_SIZE = 640, 480
MILLIMETRES_PER_METRE = 1000
PIXEL_CENTRE = 0.5  # both datasets put pixel centres at whole numbers, and we put them at halves

Measurement = tuple[Camera, np.ndarray]  # a camera and its (H, W) depth map, which is 0 where nothing was measured


def motorcycle(data: Path, work: Path) -> None:
    """Score each way of meshing on a Middlebury 2014 stereo pair, against its structured-light depth."""
    measured = _write_motorcycle(data / "geometry" / "motorcycle", work / "in")
    row("motorcycle: model", "method", "accuracy at 20 mm", "completeness", "F1", "seconds")
    for model, method in (("splat", "stereo"), ("splat", "fusion"), ("splat", "field"), ("gvkf", "stereo")):
        api.run(work / "in", workspace=work / "w", model=model)
        meshing = timed("mesh", "-w", work / "w", "-o", work / "mesh.ply", "--method", method)
        row(model, method, *_score(work / "mesh.ply", measured, MOTORCYCLE_TOLERANCE), meshing.seconds)


def box(data: Path, work: Path) -> None:
    """Score meshes of an RGB-D sequence against its sensor's depth, made without that depth and with it."""
    measured = _write_box(data / "geometry" / "rgbd-box", work / "in")
    row("box: points from", "accuracy at 5 mm", "completeness", "F1")
    for method in ("stereo", "depth"):
        api.run(work / "in", workspace=work / "w", method=method)
        api.mesh(workspace=work / "w", output=work / "mesh.ply")
        row(method, *_score(work / "mesh.ply", measured, BOX_TOLERANCE))


def _score(mesh: Path, measured: list[Measurement], tolerance: float) -> tuple[float, float, float]:
    """Return the mesh's accuracy, its completeness and their harmonic mean, F1.

    Accuracy is the fraction of the mesh within `tolerance` of the measured surface, and completeness is the reverse.
    Only the parts of the mesh that project onto a measured pixel count.
    """
    samples = trimesh.load_mesh(mesh).sample(MESH_SAMPLES, seed=0)
    is_counted = np.zeros(len(samples), bool)
    true_points = []
    for camera, depth_map in measured:
        is_measured = depth_map > 0
        pixels, depths = camera.project(samples)
        inside = np.flatnonzero(camera.contains(pixels, depths))
        columns, rows = pixels[inside].astype(int).T
        is_counted[inside] |= is_measured[rows, columns]
        true_points.append(camera.unproject(camera.pixel_grid(), depth_map)[is_measured])

    counted = samples[is_counted]
    truth = np.concatenate(true_points)
    accuracy = _fraction_near(counted, truth, tolerance)
    completeness = _fraction_near(truth, counted, tolerance)
    return accuracy, completeness, 2 * accuracy * completeness / (accuracy + completeness)


def _fraction_near(points: np.ndarray, targets: np.ndarray, tolerance: float) -> float:
    """The fraction of (N, 3) points that lie within `tolerance` of one of the (M, 3) targets."""
    distances, _ = nearest_neighbours(targets, 1, queries=points[::QUERY_STRIDE])
    return np.mean(distances < tolerance)


def _write_motorcycle(source: Path, target: Path) -> list[Measurement]:
    """Write a Middlebury pair as a posed dataset. Returns the left depth map, where the right camera sees it too."""
    calibration = _read_calibration(source / "calib.txt")
    width = int(calibration["width"][0])
    height = int(calibration["height"][0])
    baseline = calibration["baseline"][0] / MILLIMETRES_PER_METRE

    views = []
    for index in (0, 1):
        (focal, _, cx), (_, _, cy), _ = np.reshape(calibration[f"cam{index}"], (3, 3)).tolist()
        camera = Camera(width, height, focal, focal, cx + PIXEL_CENTRE, cy + PIXEL_CENTRE, np.eye(4))
        camera = camera.with_pose(np.eye(3), np.array([index * baseline, 0, 0]))
        views.append(View(str(index), camera, read_photo(source / f"im{index}.png")))
    write_dataset(target, views)

    left = views[0].camera
    disparity = _read_pfm(source / "disp0GT.pfm", width, height)
    principal_point_offset = calibration["doffs"][0]
    depth_map = baseline * left.fx / (disparity + principal_point_offset)
    is_unoccluded = read_photo(source / "mask0nocc.png")[..., 0] == 255
    return [(left, np.where(is_unoccluded, depth_map, 0))]


def _read_calibration(path: Path) -> dict[str, list[float]]:
    """The numbers on each `name=...` line of a Middlebury calib.txt. A matrix is listed row by row."""
    calibration = {}
    for line in path.read_text().splitlines():
        name, text = line.split("=")
        calibration[name] = [float(number) for number in re.findall(r"-?[\d.]+", text)]
    return calibration


def _read_pfm(path: Path, width: int, height: int) -> np.ndarray:
    """A grey PFM image of a known size. The file ends with its little-endian floats, from the bottom row up."""
    pixel_bytes = path.read_bytes()[-4 * width * height :]
    return np.flipud(np.frombuffer(pixel_bytes, "<f4").reshape(height, width))


def _write_box(source: Path, target: Path) -> list[Measurement]:
    """Write the RGB-D sequence as a posed dataset that refers to its depth maps, and return those."""
    (fx, _, cx), (_, fy, cy), _ = np.loadtxt(source / "intrinsics.K.txt").tolist()
    views = []
    measured = []
    for path in sorted(source.glob("*.color.png")):
        name = path.name.removesuffix(".color.png")
        cam_from_world = np.linalg.inv(np.loadtxt(source / f"{name}.pose.txt"))
        camera = Camera(*BOX_IMAGE_SIZE, fx, fy, cx + PIXEL_CENTRE, cy + PIXEL_CENTRE, cam_from_world)
        views.append(View(name, camera, read_photo(path)))
        millimetres = cv2.imread(str(source / f"{name}.depth.png"), cv2.IMREAD_UNCHANGED)
        measured.append((camera, millimetres / MILLIMETRES_PER_METRE))
    write_dataset(target, views)

    entries = json.loads((target / "transforms.json").read_text())["frames"]
    for entry, view in zip(entries, views, strict=True):
        entry["depth_file_path"] = str((source / f"{view.name}.depth.png").absolute())
    (target / "transforms.json").write_text(json.dumps({"frames": entries}))
    return measured
