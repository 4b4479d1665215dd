"""The EndoNeRF clip "pulling": held-out frames, the right eye, and tissue behind a made-up tool."""

import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import row, timed
from PIL import Image

from sparsesplat import api
from sparsesplat.commands import reading
from sparsesplat.formats.photos import read_mask, read_photo
from sparsesplat.quality.scores import psnr
from sparsesplat.settings import BASELINE, Compute
from sparsesplat.workspace import Workspace

SIZE = 640, 512


def _bar(frame: int) -> slice:
    return slice(10 * frame % 540, 10 * frame % 540 + 100)


def _tissue(clip: Path, frame: int) -> np.ndarray:
    return ~read_mask(sorted((clip / "gt_masks").iterdir())[frame], SIZE) & (np.arange(512) < 500)[:, None]


def clip(data: Path, work: Path) -> None:
    folder = data / "endoscopy" / "pulling"
    run = timed("run", folder, "-w", work, "--holdout", 8)
    row("PSNR", "SSIM", "depth error", "seconds", "MB", "frames a second", "right eye: PSNR", "unmoved camera: PSNR")
    with reading.opened(Workspace(work), Compute()) as scene:
        cameras, start = list(scene.cameras().values()), time.perf_counter()
        lefts = [scene.model.render(camera).pixels() for camera in cameras]
        rate, found = len(cameras) / (time.perf_counter() - start), []
        for frame, path in enumerate(sorted((data / "endoscopy" / "pulling-right-eye").iterdir())):
            right = replace(cameras[frame], cy=cameras[frame].cy - 1).placed(np.eye(3), np.array([BASELINE, 0, 0]))
            # Tools are nearer than tissue, so in the right eye they lie further left.
            shown = np.all([np.roll(_tissue(folder, frame), -shift, 1) for shift in range(20, 90, 5)], 0) & (
                np.arange(640) < 590
            )
            found.append(
                [
                    psnr(p[shown] / 255, read_photo(path)[shown] / 255)
                    for p in (scene.model.render(right).pixels(), lefts[frame])
                ]
            )
    scores = run.result["eval"]
    row(scores["psnr"], scores["ssim"], scores["depth_error"], run.seconds, run.megabytes, rate, *np.mean(found, 0))


def hidden(data: Path, work: Path) -> None:
    """A bar 100 pixels wide moves 10 a frame. Only the held-out frames' tissue behind it is scored."""
    folder = data / "endoscopy" / "pulling"
    for part, value in {"images": 128, "depth": 0, "masks": 255, "gt_masks": 255}.items():
        (work / "in" / part).mkdir(parents=True)
        for frame, path in enumerate(sorted((folder / part).iterdir())):
            pixels = np.array(Image.open(path))
            pixels[:, _bar(frame)] = value
            Image.fromarray(pixels).save(work / "in" / part / path.name, compress_level=1)
    shutil.copy(folder / "poses_bounds.npy", work / "in")
    api.run(work / "in", workspace=work / "w", holdout=8)
    api.render(workspace=work / "w", split="test", output=work / "out")
    found = []
    for frame, path in list(enumerate(sorted((folder / "images").iterdir())))[1::8]:
        behind = _tissue(folder, frame)[:, _bar(frame)]
        found.append(
            psnr(*(read_photo(file)[:, _bar(frame)][behind] / 255 for file in (path, work / "out" / path.name)))
        )
    row("behind the bar: PSNR", np.mean(found))


def network(data: Path, work: Path) -> None:
    run = timed(
        "run",
        data / "endoscopy" / "pulling",
        "-w",
        work,
        "--holdout",
        8,
        "--preset",
        "surgical-gaussian",
        "--steps",
        1000,
    )
    row("the paper's MLP: PSNR, SSIM, seconds", run.result["eval"]["psnr"], run.result["eval"]["ssim"], run.seconds)
