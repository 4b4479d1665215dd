"""Choosing a video's frames: sharp ones, spread evenly over the camera's motion."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.footage import Footage
from sparsesplat.formats.photos import read_photo, write_png
from sparsesplat.progress import log
from sparsesplat.settings import MAX_PHOTOS
from sparsesplat.sfm.bars import picture_area

SIDE = 256  # of the thumbnails
STRIDE = 0.08  # of the frame's width: the motion between two chosen frames, if their number is not given
USUAL = 8, 24  # the fewest and the most, likewise


def extract_keyframes(video: Path, folder: Path, count: int | None) -> list[Path]:
    if (count or 0) > MAX_PHOTOS:
        raise SparsesplatError(f"At most {MAX_PHOTOS} frames can be used. Lower --frames.")
    footage = Footage(video)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    last = None
    motion = []
    sharpness = []
    for frame in footage.thumbnails(SIDE):
        small = cv2.pyrDown(frame)
        flow = solver.calc(small if last is None else last, small, None)
        motion.append(np.linalg.norm(flow, axis=2).mean() / len(small))
        sharpness.append(cv2.Laplacian(frame, cv2.CV_32F).var())
        last = small
    chosen = choose(np.array(motion), np.array(sharpness), count)
    log.info("Kept %d of the %d frames of %s.", len(chosen), len(motion), video.name)
    paths = [folder / f"frame-{number:06d}.png" for number in chosen]
    try:
        _save_without_bars(footage.frames(chosen), paths)
    except OSError as error:
        raise SparsesplatError(f"Cannot write the frames of {video} to {folder}: {error.strerror or error}.") from None
    return paths


def _save_without_bars(frames: Iterable[np.ndarray], paths: list[Path]) -> None:
    """Bars are known only once all the frames have been seen. They wait on disk, so that memory stays bounded."""
    brightness = np.zeros((), np.float32)
    for frame, path in zip(frames, paths, strict=True):
        write_png(path, frame)
        brightness = brightness + cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) / np.float32(len(paths))
    area = picture_area(brightness)
    height, width = brightness[area].shape
    if (height, width) != brightness.shape:
        log.info("Cut off the video's black bars, which leaves %dx%d pixels.", width, height)
        for path in paths:
            write_png(path, read_photo(path)[area])


def choose(motion: np.ndarray, sharpness: np.ndarray, count: int | None) -> list[int]:
    """`motion` is each frame's from the one before. The sharpest frame near each of `count` even stops wins."""
    count = count or int(np.clip(motion.sum() / STRIDE, *USUAL))
    if count >= len(motion):
        return list(range(len(motion)))
    along = np.cumsum(np.minimum(motion, 5 * np.median(motion)) + 1e-5)  # capped, since a jolt is not travel
    stops, free, chosen = (along - along[0]) / (along[-1] - along[0]) * (count - 1), np.ones(len(motion), bool), []
    for stop in range(count):
        away = np.where(free, np.abs(stops - stop), np.inf)
        chosen.append(int(np.where(away <= max(away.min(), 0.3), sharpness, -1).argmax()))
        free[chosen[-1]] = False
    return sorted(chosen)
