"""Filling in the tissue's depth and colour for the frames in which it is behind a tool or out of view.

The values lie on a grid that moves with the tissue: the lattice's nodes for depth, and the Gaussians for colour. A
*place* is one row and column of that grid, and a *gap* is a run of frames in which its value is unknown.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.holes import push_pull
from sparsesplat.scene_models.deformable.lattice import sample

NEVER = -1  # in place of a frame's number
LONGEST_GAP = 1e6  # frames; stands in for infinity in arithmetic

# A filled colour is blurred more and more as it gets further in time from any frame that shows it.
BLUR_SIGMA = 1.2  # in steps of the grid
FRAMES_TO_FULL_BLUR = 5


class Gap(NamedTuple):
    """For one frame, and each place on the grid, what is known from the nearest frames before and after it."""

    before: np.ndarray  # (rows, columns, channels): the last known value, or else the next
    after: np.ndarray  # likewise, the next known value, or else the last
    frames_since: np.ndarray  # (rows, columns, 1): how long ago `before` was; infinite if there was none
    frames_until: np.ndarray  # likewise, for `after`

    def progress(self) -> np.ndarray:
        """(rows, columns, 1): how far this frame is through the gap, from 0 to 1."""
        since = np.minimum(self.frames_since, LONGEST_GAP)
        until = np.minimum(self.frames_until, LONGEST_GAP)
        return since / np.maximum(since + until, 1)


def fill_gaps(values: np.ndarray, is_known: np.ndarray, interpolate: Callable[[Gap], np.ndarray]) -> None:
    """Fill `values` (frames, rows, columns, channels) in place, wherever `is_known` (frames, rows, columns) is false.

    `interpolate` gives the values for one frame. A place that no frame knows is filled from the places around it.
    """
    last_known_frames = _last_known_frames(is_known)
    is_ever_known = last_known_frames[-1] != NEVER
    # Going backwards through the clip, these hold each place's next known value and its frame.
    next_values = np.zeros_like(values[0])
    next_frames = np.full((*is_known.shape[1:], 1), np.inf, np.float32)
    for frame in reversed(range(len(values))):
        is_known_now = is_known[frame, ..., None]
        next_values = np.where(is_known_now, values[frame], next_values)
        next_frames = np.where(is_known_now, frame, next_frames)
        last_frames = last_known_frames[frame, ..., None]
        # Where there is no last frame, NEVER reads the clip's final one, which `before` then discards.
        last_values = np.take_along_axis(values, last_frames[None], axis=0)[0]

        has_no_last = last_frames == NEVER
        before = np.where(has_no_last, next_values, last_values)
        after = np.where(np.isinf(next_frames), before, next_values)
        gap = Gap(
            before=push_pull(before, is_ever_known),  # fills the places that are never known
            after=push_pull(after, is_ever_known),
            frames_since=np.where(has_no_last, np.float32(np.inf), frame - last_frames),
            frames_until=next_frames - frame,
        )
        values[frame] = np.where(is_known_now, values[frame], interpolate(gap))


def _last_known_frames(is_known: np.ndarray) -> np.ndarray:
    """For each frame and place, the last frame up to and including it in which that place was known, or `NEVER`."""
    last_frames = np.empty(is_known.shape, np.int16)
    latest = np.full(is_known.shape[1:], NEVER, np.int16)
    for frame in range(len(is_known)):
        latest = np.where(is_known[frame], frame, latest)
        last_frames[frame] = latest
    return last_frames


def interpolate_linearly(gap: Gap) -> np.ndarray:
    """(rows, columns, channels), linear in time between the two ends of the gap."""
    return gap.before + gap.progress() * (gap.after - gap.before)


def morph_colours(gap: Gap) -> np.ndarray:
    """Colours (rows, columns, 3), from 0 to 255, that slide along the optical flow between the two ends of the gap.

    The lattice drifts off the tissue while that is hidden, so the ends do not line up, and a plain fade would ghost.
    """
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = solver.calc(_grey(gap.before), _grey(gap.after), None)  # (rows, columns, 2): x and y, in steps of the grid
    y, x = np.indices(flow.shape[:2], np.float32)
    centres = np.dstack([x, y]) + 0.5
    progress = gap.progress()
    warped_before = sample(gap.before, centres - progress * flow)
    warped_after = sample(gap.after, centres + (1 - progress) * flow)
    morphed = warped_before + progress * (warped_after - warped_before)

    frames_to_nearest = np.minimum(gap.frames_since, gap.frames_until)
    blur_weights = ((frames_to_nearest - 1) / FRAMES_TO_FULL_BLUR).clip(0, 1)
    blurred = cv2.GaussianBlur(morphed, (0, 0), BLUR_SIGMA)
    return morphed + blur_weights * (blurred - morphed)


def _grey(colours: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY).clip(0, 255).astype(np.uint8)
