"""Meshes against measured depth."""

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
from sparsesplat.geometry.nearby import neighbours
from sparsesplat.synthetic import write_dataset


def _scores(mesh: Path, measured: list[tuple[Camera, np.ndarray]], tolerance: float) -> tuple[float, float, float]:
    """Accuracy, completeness and their F1, over the pixels that have a measured depth."""
    points = trimesh.load_mesh(mesh).sample(1_000_000, seed=0)
    counted = np.zeros(len(points), bool)
    for camera, depth in measured:
        pixels, depths = camera.project(points)
        inside = np.flatnonzero(camera.contains(pixels, depths))
        counted[inside] |= depth[tuple(pixels[inside].astype(int).T[::-1])] > 0
    truth = np.concatenate([camera.unproject(camera.pixel_grid(), depth)[depth > 0] for camera, depth in measured])
    accuracy, completeness = (
        np.mean(neighbours(a, 1, of=b[::11])[0] < tolerance)
        for a, b in ((truth, points[counted]), (points[counted], truth))
    )
    return accuracy, completeness, 2 * accuracy * completeness / (accuracy + completeness)


def motorcycle(data: Path, work: Path) -> None:
    folder = data / "geometry" / "motorcycle"
    lines = (line.split("=") for line in (folder / "calib.txt").read_text().splitlines())
    calib = {key: [float(x) for x in re.findall(r"-?[\d.]+", text)] for key, text in lines}
    width, height, focal, baseline = (
        int(calib["width"][0]),
        int(calib["height"][0]),
        calib["cam0"][0],
        calib["baseline"][0] / 1000,
    )
    lenses = [
        Camera(width, height, focal, focal, calib[f"cam{n}"][2] + 0.5, calib["cam0"][5] + 0.5, np.eye(4))
        for n in (0, 1)
    ]
    write_dataset(
        work / "in",
        [
            View(f"{n}", lenses[n].placed(np.eye(3), np.array([n * baseline, 0, 0])), read_photo(folder / f"im{n}.png"))
            for n in (0, 1)
        ],
    )
    disparity = np.frombuffer((folder / "disp0GT.pfm").read_bytes()[-4 * width * height :], "<f4").reshape(
        height, width
    )[::-1]
    depth = baseline * focal / (disparity + calib["doffs"][0]) * (read_photo(folder / "mask0nocc.png")[..., 0] == 255)
    row("motorcycle: model", "method", "accuracy at 20 mm", "completeness", "F1", "seconds")
    for model, method in (("splat", "stereo"), ("splat", "fusion"), ("splat", "field"), ("gvkf", "stereo")):
        api.run(work / "in", workspace=work / "w", model=model)
        seconds = timed("mesh", "-w", work / "w", "-o", work / "mesh.ply", "--method", method).seconds
        row(model, method, *_scores(work / "mesh.ply", [(lenses[0], depth)], 0.02), seconds)


def box(data: Path, work: Path) -> None:
    folder, views, measured = data / "geometry" / "rgbd-box", [], []
    (fx, _, cx), (_, fy, cy), _ = np.loadtxt(folder / "intrinsics.K.txt").tolist()
    for path in sorted(folder.glob("*.color.png")):
        name = path.name.partition(".")[0]
        camera = Camera(640, 480, fx, fy, cx + 0.5, cy + 0.5, np.linalg.inv(np.loadtxt(folder / f"{name}.pose.txt")))
        views.append(View(name, camera, read_photo(path)))
        measured.append((camera, cv2.imread(str(folder / f"{name}.depth.png"), cv2.IMREAD_UNCHANGED) / 1000))
    write_dataset(work / "in", views)
    frames = json.loads((work / "in" / "transforms.json").read_text())["frames"]
    for frame, view in zip(frames, views, strict=True):
        frame["depth_file_path"] = str((folder / f"{view.name}.depth.png").absolute())
    (work / "in" / "transforms.json").write_text(json.dumps({"frames": frames}))
    row("box: points from", "accuracy at 5 mm", "completeness", "F1")
    for method in ("stereo", "depth"):
        api.run(work / "in", workspace=work / "w", method=method)
        api.mesh(workspace=work / "w", output=work / "mesh.ply")
        row(method, *_scores(work / "mesh.ply", measured, 0.005))
