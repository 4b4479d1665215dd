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
MAX_KEYFRAMES = 200  # every later stage takes time in proportion

# Motion is measured from a reference frame, which is renewed once the view is this far from it, as a fraction of the
# frame's side. Shake and noise within that distance do not add up, as they would from each frame to the next.
REFERENCE_MOTION = 0.02
MIN_MOTION = 1e-5  # added to every frame's, so that a still video is divided by time
SEARCH_RADIUS = 0.3  # how far a keyframe may be from its even place, as a fraction of the gap between keyframes


def extract_keyframes(video: Path, folder: Path, count: int | None) -> list[Path]:
    """Write `count` frames, or as many as the motion calls for, into `folder` as PNG files. Returns their paths."""
    if count and count > MAX_PHOTOS:
        raise SparsesplatError(f"At most {MAX_PHOTOS} frames can be used. Lower --frames.")
    footage = Footage(video)
    motion, sharpness = measure_frames(footage.thumbnails(THUMBNAIL_SIDE_PX))
    chosen = choose_keyframes(motion, sharpness, count)
    log.info("Kept %d of the %d frames of %s.", len(chosen), len(motion), video.name)
    paths = [folder / f"frame-{frame_idx:06d}.png" for frame_idx in chosen]
    try:
        _save_without_bars(footage.frames(chosen), paths)
    except OSError as error:
        raise SparsesplatError(f"Cannot write the frames of {video} to {folder}: {error.strerror or error}.") from None
    return paths


def measure_frames(thumbnails: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The motion and sharpness, both (F,), of F frames that are each (side, side) uint8.

    A frame's motion is how much further it is from the reference frame than any before it, by their mean optical flow,
    as a fraction of the side. Sharpness is the variance of the Laplacian.
    """
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    reference = None
    furthest = 0.0
    motion = []
    sharpness = []
    for thumbnail in thumbnails:
        halved = cv2.pyrDown(thumbnail)
        if reference is None:
            reference = halved
        flow = optical_flow.calc(reference, halved, None)
        distance = float(np.linalg.norm(flow, axis=2).mean()) / len(halved)
        motion.append(max(distance - furthest, 0))
        sharpness.append(cv2.Laplacian(thumbnail, cv2.CV_32F).var())
        furthest = max(furthest, distance)
        if furthest >= REFERENCE_MOTION:
            reference = halved
            furthest = 0.0
    return np.array(motion), np.array(sharpness)


def choose_keyframes(motion: np.ndarray, sharpness: np.ndarray, count: int | None) -> list[int]:
    """The indices, in order, of the sharpest frame near each of `count` places evenly spaced along the camera's path.

    `motion` and `sharpness` are (F,), as `measure_frames` gives them. Without a `count`, the motion decides.
    """
    # A jolt or a cut has no frames within it, so it earns one keyframe at most.
    travelled = np.cumsum(np.minimum(motion, MOTION_PER_KEYFRAME) + MIN_MOTION)
    count = count or _keyframe_count(travelled[-1])
    if count >= len(motion):
        return list(range(len(motion)))
    # Each frame's position along the path, in units that put the even places at 0, 1, ..., count - 1.
    positions = (travelled - travelled[0]) / (travelled[-1] - travelled[0]) * (count - 1)
    is_chosen = np.zeros(len(motion), bool)
    for place in range(count):
        distances = np.where(is_chosen, np.inf, np.abs(positions - place))
        is_candidate = distances <= max(distances.min(), SEARCH_RADIUS)  # the nearest, if none is within the radius
        sharpest = np.where(is_candidate, sharpness, -1).argmax()  # a true sharpness is never negative
        is_chosen[sharpest] = True
    return np.flatnonzero(is_chosen).tolist()


def _keyframe_count(total_motion: float) -> int:
    """How many keyframes to take for this motion, in sides of the frame. Reaching the limit is reported."""
    wanted = int(total_motion / MOTION_PER_KEYFRAME)
    if wanted > MAX_KEYFRAMES:
        log.info(
            "The camera moves far enough for %d frames, but %d are taken. If some cannot be placed, raise --frames.",
            wanted,
            MAX_KEYFRAMES,
        )
    return min(max(wanted, MIN_KEYFRAMES), MAX_KEYFRAMES)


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
