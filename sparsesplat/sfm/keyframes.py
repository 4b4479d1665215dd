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

THUMBNAIL_SIDE_PX = 256  # frames are squeezed into grey squares of this side, to measure motion and sharpness

# If the number of keyframes is not given, it follows from the motion, within limits.
MOTION_PER_KEYFRAME = 0.08  # as a fraction of the frame's side
MIN_KEYFRAMES = 8
MAX_KEYFRAMES = 24

JOLT_FACTOR = 5  # a frame's motion counts up to this many times the median, since a jolt is not travel
MIN_MOTION = 1e-5  # added to every frame's, so that a still video is divided by time
SEARCH_RADIUS = 0.3  # how far a keyframe may be from its even place, as a fraction of the gap between keyframes


def extract_keyframes(video: Path, folder: Path, count: int | None) -> list[Path]:
    """Write `count` frames, or as many as the motion calls for, into `folder` as PNG files. Returns their paths."""
    if count and count > MAX_PHOTOS:
        raise SparsesplatError(f"At most {MAX_PHOTOS} frames can be used. Lower --frames.")
    footage = Footage(video)
    motion, sharpness = _measure_frames(footage)
    chosen = choose_keyframes(motion, sharpness, count)
    log.info("Kept %d of the %d frames of %s.", len(chosen), len(motion), video.name)
    paths = [folder / f"frame-{frame_idx:06d}.png" for frame_idx in chosen]
    try:
        _save_without_bars(footage.frames(chosen), paths)
    except OSError as error:
        raise SparsesplatError(f"Cannot write the frames of {video} to {folder}: {error.strerror or error}.") from None
    return paths


def _measure_frames(footage: Footage) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's motion and sharpness, both (F,).

    Motion is the mean optical flow from the frame before, as a fraction of the frame's side. Sharpness is the variance
    of the Laplacian.
    """
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    previous = None
    motion = []
    sharpness = []
    for thumbnail in footage.thumbnails(THUMBNAIL_SIDE_PX):
        halved = cv2.pyrDown(thumbnail)
        flow = optical_flow.calc(halved if previous is None else previous, halved, None)
        motion.append(np.linalg.norm(flow, axis=2).mean() / len(halved))
        sharpness.append(cv2.Laplacian(thumbnail, cv2.CV_32F).var())
        previous = halved
    return np.array(motion), np.array(sharpness)


def choose_keyframes(motion: np.ndarray, sharpness: np.ndarray, count: int | None) -> list[int]:
    """The indices, in order, of the sharpest frame near each of `count` places evenly spaced along the camera's path.

    `motion` and `sharpness` are (F,), as `_measure_frames` gives them.
    """
    if not count:
        count = int(np.clip(motion.sum() / MOTION_PER_KEYFRAME, MIN_KEYFRAMES, MAX_KEYFRAMES))
    if count >= len(motion):
        return list(range(len(motion)))
    travelled = np.cumsum(np.minimum(motion, JOLT_FACTOR * np.median(motion)) + MIN_MOTION)
    # Each frame's position along the path, in units that put the even places at 0, 1, ..., count - 1.
    positions = (travelled - travelled[0]) / (travelled[-1] - travelled[0]) * (count - 1)
    is_chosen = np.zeros(len(motion), bool)
    for place in range(count):
        distances = np.where(is_chosen, np.inf, np.abs(positions - place))
        is_candidate = distances <= max(distances.min(), SEARCH_RADIUS)  # the nearest, if none is within the radius
        sharpest = np.where(is_candidate, sharpness, -1).argmax()  # a true sharpness is never negative
        is_chosen[sharpest] = True
    return np.flatnonzero(is_chosen).tolist()


def _save_without_bars(frames: Iterable[np.ndarray], paths: list[Path]) -> None:
    """Write the frames, (height, width, 3) uint8, with any black bars cut off.

    Bars are known only once all the frames have been seen. Until then they wait on disk, so that memory stays bounded.
    """
    mean_brightness = np.zeros((), np.float32)  # becomes (height, width) with the first frame
    for frame, path in zip(frames, paths, strict=True):
        write_png(path, frame)
        mean_brightness = mean_brightness + cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) / np.float32(len(paths))
    rows, columns = picture_area(mean_brightness)  # slices
    height, width = mean_brightness[rows, columns].shape
    if (height, width) != mean_brightness.shape:
        log.info("Cut off the video's black bars, which leaves %dx%d pixels.", width, height)
        for path in paths:
            write_png(path, read_photo(path)[rows, columns])
