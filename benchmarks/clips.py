"""The EndoNeRF clip "pulling" (Wang et al. 2022): held-out frames, the right eye, and tissue behind a made-up tool."""

import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import row, timed
from PIL import Image

from sparsesplat import api
from sparsesplat.commands import reading
from sparsesplat.formats.photos import load_mask, read_photo
from sparsesplat.geometry.camera import Camera
from sparsesplat.quality.scores import psnr
from sparsesplat.settings import BASELINE, Compute
from sparsesplat.workspace import Workspace

WIDTH = 640
HEIGHT = 512
SCORED_ROWS = 500  # from the top
HOLDOUT = 8  # every eighth frame is held out, from the second

RIGHT_EYE_CY_OFFSET = -1  # pixels: the two eyes' rows are not quite aligned
RIGHT_EYE_SCORED_COLUMNS = 590  # from the left; the left eye does not see the rest
TOOL_DISPARITIES = range(20, 90, 5)  # pixels by which a tool may lie further left in the right eye

BAR_WIDTH = 100  # pixels, of the made-up tool
BAR_SPEED = 10  # pixels a frame
BAR_VALUES = {"images": 128, "depth": 0, "masks": 255, "gt_masks": 255}  # grey, of unknown depth, and masked as a tool

NETWORK_STEPS = 1000  # of the paper's 40,000


def clip(data: Path, work: Path) -> None:
    """Score the default model on held-out frames, and on the stereo endoscope's right eye as a new viewpoint."""
    folder = data / "endoscopy" / "pulling"
    run = timed("run", folder, "-w", work, "--holdout", HOLDOUT)
    row("PSNR", "SSIM", "depth error", "seconds", "MB", "frames a second", "right eye: PSNR", "unmoved camera: PSNR")

    with reading.opened(Workspace(work), Compute()) as scene:
        cameras = list(scene.cameras().values())
        start = time.perf_counter()
        left_renders = [scene.model.render(camera).pixels() for camera in cameras]
        frame_rate = len(cameras) / (time.perf_counter() - start)

        right_psnrs = []
        unmoved_psnrs = []  # a baseline: the left eye's render, scored against the right eye's photo
        for frame, path in enumerate(sorted((data / "endoscopy" / "pulling-right-eye").iterdir())):
            photo = read_photo(path)
            scored = _right_eye_tissue(folder, frame)
            right_render = scene.model.render(_right_eye(cameras[frame])).pixels()
            right_psnrs.append(_masked_psnr(right_render, photo, scored))
            unmoved_psnrs.append(_masked_psnr(left_renders[frame], photo, scored))

    scores = run.result["eval"]
    held_out = scores["psnr"], scores["ssim"], scores["depth_error"]
    row(*held_out, run.seconds, run.megabytes, frame_rate, np.mean(right_psnrs), np.mean(unmoved_psnrs))


def hidden(data: Path, work: Path) -> None:
    """Paint a moving bar over the clip as a made-up tool, and score the held-out frames' tissue behind it."""
    folder = data / "endoscopy" / "pulling"
    _copy_with_bar(folder, work / "in")
    api.run(work / "in", workspace=work / "w", holdout=HOLDOUT)
    api.render(workspace=work / "w", split="test", output=work / "out")

    photos = sorted((folder / "images").iterdir())
    psnrs = []
    for frame in range(1, len(photos), HOLDOUT):
        columns = _bar_columns(frame)
        photo = read_photo(photos[frame])[:, columns]
        render = read_photo(work / "out" / photos[frame].name)[:, columns]
        psnrs.append(_masked_psnr(render, photo, _tissue(folder, frame)[:, columns]))
    row("behind the bar: PSNR", np.mean(psnrs))


def network(data: Path, work: Path) -> None:
    """Score SurgicalGaussian's deformation network after a short training."""
    options = "--holdout", HOLDOUT, "--preset", "surgical-gaussian", "--steps", NETWORK_STEPS
    run = timed("run", data / "endoscopy" / "pulling", "-w", work, *options)
    scores = run.result["eval"]
    row("the paper's MLP: PSNR, SSIM, seconds", scores["psnr"], scores["ssim"], run.seconds)


def _masked_psnr(render: np.ndarray, photo: np.ndarray, mask: np.ndarray) -> float:
    """The PSNR of two (H, W, 3) uint8 images, over the pixels where the (H, W) mask is true."""
    return psnr(render[mask] / 255, photo[mask] / 255)


def _tissue(folder: Path, frame: int) -> np.ndarray:
    """An (H, W) mask of the scored pixels of a left-eye frame, which are those that no real tool covers."""
    tool_masks = sorted((folder / "gt_masks").iterdir())
    tissue = ~load_mask(tool_masks[frame]).resized((WIDTH, HEIGHT))
    tissue[SCORED_ROWS:] = False
    return tissue


def _right_eye_tissue(folder: Path, frame: int) -> np.ndarray:
    """The same for the right eye, which has no masks. A pixel counts if no tool covers it at any likely disparity."""
    left_tissue = _tissue(folder, frame)
    tissue = np.all([np.roll(left_tissue, -disparity, axis=1) for disparity in TOOL_DISPARITIES], axis=0)
    tissue[:, RIGHT_EYE_SCORED_COLUMNS:] = False
    return tissue


def _right_eye(left: Camera) -> Camera:
    """The right eye's camera, for a left one that stands unrotated at the origin."""
    return replace(left, cy=left.cy + RIGHT_EYE_CY_OFFSET).with_pose(np.eye(3), np.array([BASELINE, 0, 0]))


def _bar_columns(frame: int) -> slice:
    """The columns that the bar covers. It moves to the right, and starts again when it meets the edge."""
    left = (BAR_SPEED * frame) % (WIDTH - BAR_WIDTH)
    return slice(left, left + BAR_WIDTH)


def _copy_with_bar(source: Path, target: Path) -> None:
    """Copy the clip, with the bar painted into its frames, depth maps and masks."""
    for subfolder, value in BAR_VALUES.items():
        (target / subfolder).mkdir(parents=True)
        for frame, path in enumerate(sorted((source / subfolder).iterdir())):
            pixels = np.array(Image.open(path))
            pixels[:, _bar_columns(frame)] = value
            Image.fromarray(pixels).save(target / subfolder / path.name, compress_level=1)
    shutil.copy(source / "poses_bounds.npy", target)
