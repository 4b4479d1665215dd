"""OpenSplat's CPU trainer, on a workspace's training photos."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from sparsesplat.formats.clouds import PointFile, write_cloud
from sparsesplat.synthetic import write_dataset
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.start import read_start
from sparsesplat.workspace.views import read_views

SHORT_STEPS = 2  # a step's time is the difference between two runs, which cancels the start-up
LONG_STEPS = 12


def write_project(folder: Path, workspace: Path, count: int | None = None) -> None:
    """Write an OpenSplat project of the workspace's training photos and its starting points, or `count` of those."""
    start = read_start(Workspace(workspace), upsampled=False)
    chosen = np.random.default_rng(0).permutation(len(start.cloud))[:count]
    cloud = start.cloud[np.sort(chosen)]
    write_dataset(folder, read_views(Workspace(workspace), start.split.train))
    write_cloud(
        folder / "points.ply", PointFile(start.local_frame.to_world(cloud.points), cloud.colours, is_float32=True)
    )
    listing = json.loads((folder / "transforms.json").read_text())
    extra = {"camera_model": "OPENCV", "ply_file_path": "points.ply"}
    (folder / "transforms.json").write_text(json.dumps(listing | extra))


def train(program: Path, project: Path, steps: int) -> float:
    """Train at full size into the project's `out.ply`, and return the seconds that it took."""
    began = time.perf_counter()
    options = ["--cpu", "--num-downscales", "0", "-n", str(steps), "-o", project / "out.ply"]
    subprocess.run([program, project, *options], check=True, capture_output=True)
    return time.perf_counter() - began


def opensplat_step(program: Path, workspace: Path, count: int) -> float:
    """The seconds that one of OpenSplat's steps takes, from `count` of the workspace's starting points."""
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        write_project(project, workspace, count)
        short_seconds = train(program, project, SHORT_STEPS)
        long_seconds = train(program, project, LONG_STEPS)
    return (long_seconds - short_seconds) / (LONG_STEPS - SHORT_STEPS)
