"""Finding the black bars round a video's picture.

A bar is dark and even in every frame, and ends at a sharp, straight edge that does not move. A dark scene has no such
edge, or has one on one side only, as at a horizon under a night sky.
"""

import numpy as np

BRIGHTEST_BAR = 20  # of 255: black is 16 where a video's range was misread
NOISE_LEVELS = 3  # that compression adds to a bar
EVEN_PERCENTILE = 90  # of a bar's line, that must be within the noise
STEP_LEVELS = 8  # by which most of the picture's first lines are brighter than the bar
EDGE_LINES = 4  # over which scaling and compression may have spread the edge
FULL_BRIGHTNESS = 0.85  # a line that is darker than this share of the picture's first clean line is part of the edge
THIN_SHARE = 0.03  # of the side: a strip this thin, such as a codec's padding, needs no bar opposite


def picture_area(brightness: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns inside the bars. `brightness` is (height, width), 0 to 255, averaged over the frames."""
    columns = _between_bars(brightness.T)
    rows = _between_bars(brightness[:, columns])
    columns = _between_bars(brightness[rows].T)  # wide bars above and below hide the edges of those at the sides
    return rows, columns


def _between_bars(lines: np.ndarray) -> slice:
    first = _bar_width(lines)
    last = _bar_width(lines[::-1])
    lone = max(first, last)
    if min(first, last) == 0 and lone > THIN_SHARE * len(lines):
        # Subtitles or a dark picture can hide the opposite bar's edge. Cutting only one side would move the centre.
        opposite = lines[-lone:] if first else lines[:lone]
        is_black = np.median(opposite) <= _black_level(lines if first else lines[::-1]) + NOISE_LEVELS
        first = last = lone if is_black and 2 * lone < len(lines) else 0
    return slice(first, len(lines) - last)


def _black_level(lines: np.ndarray) -> float:
    return float(np.median(lines[0]))


def _bar_width(lines: np.ndarray) -> int:
    """How many of the first lines are a bar, with its blurred edge."""
    black = _black_level(lines)
    if black > BRIGHTEST_BAR:
        return 0
    is_black = np.percentile(lines, EVEN_PERCENTILE, axis=1) <= black + NOISE_LEVELS
    width = int(is_black.argmin())
    if width == 0 or width + EDGE_LINES >= len(lines) // 2:
        return 0
    edge = np.median(lines[width : width + EDGE_LINES + 1], axis=1) - black
    if edge[-1] < STEP_LEVELS:
        return 0
    return width + int(np.argmax(edge >= FULL_BRIGHTNESS * edge[-1]))
