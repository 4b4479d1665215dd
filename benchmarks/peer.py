"""OpenSplat's CPU trainer, timed on a workspace's training photos."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from sparsesplat.formats.clouds import PointFile, write_cloud
from sparsesplat.stages.store import read_start, read_views
from sparsesplat.stages.workspace import Workspace
from sparsesplat.synthetic import write_dataset

SHORT, LONG = 2, 12  # steps


def opensplat_step(program: Path, workspace: Path, count: int) -> float:
    """Seconds a step, at full size, started from `count` of the workspace's starting points."""
    start = read_start(Workspace(workspace), upsampled=False)
    cloud = start.cloud[np.sort(np.random.default_rng(0).permutation(len(start.cloud))[:count])]
    with tempfile.TemporaryDirectory() as name:
        folder, seconds = Path(name), []
        write_dataset(folder, read_views(Workspace(workspace), start.split.train))
        write_cloud(folder / "points.ply", PointFile(start.frame.world(cloud.points), cloud.colours, single=True))
        listing = json.loads((folder / "transforms.json").read_text())
        extra = {"camera_model": "OPENCV", "ply_file_path": "points.ply"}
        (folder / "transforms.json").write_text(json.dumps(listing | extra))
        for steps in (SHORT, LONG):
            began = time.perf_counter()
            options = ["--cpu", "--num-downscales", "0", "-n", str(steps), "-o", folder / "out.ply"]
            subprocess.run([program, folder, *options], check=True, capture_output=True)
            seconds.append(time.perf_counter() - began)
    return (seconds[1] - seconds[0]) / (LONG - SHORT)
