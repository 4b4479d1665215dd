"""Finding the black bars round a video's picture.

A bar is dark and even in every frame, and ends at a sharp, straight edge that does not move. A dark scene has no such
edge, or has one on one side only, as at a horizon under a night sky.
"""

import numpy as np

BRIGHTEST_BAR = 20  # of 255: black is 16 where a video's range was misread
NOISE_LEVELS = 3  # that compression adds to a bar
EVEN_PERCENTILE = 90  # this many percent of a bar's line must be within the noise
STEP_LEVELS = 8  # by which most of the picture's first lines are brighter than the bar
EDGE_LINES = 4  # over which scaling and compression may have spread the edge
FULL_BRIGHTNESS = 0.85  # a line that is darker than this fraction of the picture's first clean line is part of the edge
THIN_FRACTION = 0.03  # of the side: a strip this thin, such as a codec's padding, needs no bar opposite


def picture_area(brightness: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns inside the bars. `brightness` is (height, width), 0 to 255, averaged over the frames."""
    columns = _between_bars(brightness.T)
    rows = _between_bars(brightness[:, columns])
    columns = _between_bars(brightness[rows].T)  # wide bars above and below hide the edges of those at the sides
    return rows, columns


def _between_bars(lines: np.ndarray) -> slice:
    """The lines between the bars at either end. `lines` holds the brightness of rows, or of columns, one to a row."""
    reversed_lines = lines[::-1]
    start_width = _bar_width(lines)
    end_width = _bar_width(reversed_lines)
    wider = max(start_width, end_width)
    if (start_width and end_width) or wider <= THIN_FRACTION * len(lines):
        return slice(start_width, len(lines) - end_width)
    # Only one bar was found. Cutting only one side would move the centre, so it is both sides or neither.
    if _has_opposite_bar(lines if start_width else reversed_lines, wider):
        return slice(wider, len(lines) - wider)
    return slice(0, len(lines))


def _has_opposite_bar(lines: np.ndarray, width: int) -> bool:
    """Whether the last `width` lines are as black as the first. Subtitles or a dark picture can hide a bar's edge."""
    is_black = np.median(lines[-width:]) <= _black_level(lines) + NOISE_LEVELS
    return bool(is_black) and 2 * width < len(lines)


def _black_level(lines: np.ndarray) -> float:
    """The brightness of the outermost line."""
    return float(np.median(lines[0]))


def _bar_width(lines: np.ndarray) -> int:
    """How many of the first lines are a bar, with its blurred edge. 0 if there is no bar."""
    black = _black_level(lines)
    if black > BRIGHTEST_BAR:
        return 0
    is_black = np.percentile(lines, EVEN_PERCENTILE, axis=1) <= black + NOISE_LEVELS
    width = int(is_black.argmin())  # the first line that is not black
    if width == 0 or width + EDGE_LINES >= len(lines) // 2:
        return 0
    edge_levels = np.median(lines[width : width + EDGE_LINES + 1], axis=1) - black
    picture_level = edge_levels[-1]
    if picture_level < STEP_LEVELS:
        return 0
    blurred_lines = int(np.argmax(edge_levels >= FULL_BRIGHTNESS * picture_level))
    return width + blurred_lines
