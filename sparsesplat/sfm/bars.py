"""Finding the black bars round a video's picture.

A bar is dark and even in every frame, and ends at a sharp, straight edge that does not move. A dark scene has no such
edge, or has one on one side only, as at a horizon under a night sky.

A line is a row or a column of pixels. Brightness is in grey levels, from 0 to 255.
"""

import numpy as np

BRIGHTEST_BAR = 20  # grey levels: black is 16 where a video's limited range (16 to 235) was read as full
NOISE_LEVELS = 3  # grey levels that compression may add to a bar
EVEN_PERCENTILE = 90  # in each line of a bar, this percentage of the pixels must be black to within the noise
MIN_EDGE_CONTRAST = 8  # the first line past the edge must have a median this many grey levels above the bar's
EDGE_LINES = 4  # scaling and compression may have spread the edge over this many lines
EDGE_END_FRACTION = 0.85  # the edge ends at the first line that reaches this fraction of its contrast
THIN_FRACTION = 0.03  # of all the lines: a strip this thin, such as a codec's padding, needs no bar opposite


def picture_area(brightness: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns inside the bars. `brightness` is (height, width), 0 to 255, averaged over the frames."""
    columns = _between_bars(brightness.T)
    rows = _between_bars(brightness[:, columns])
    columns = _between_bars(brightness[rows].T)  # wide bars above and below hide the edges of those at the sides
    return rows, columns


def _between_bars(lines: np.ndarray) -> slice:
    """The lines between the bars at either end. `lines` is the brightness (lines, pixels along each)."""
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
    """Whether the last `width` lines are as black as line 0, and the two bars would leave some picture.

    No edge is required, since subtitles or a dark picture can hide it.
    """
    is_black = np.median(lines[-width:]) <= _black_level(lines) + NOISE_LEVELS
    return bool(is_black) and 2 * width < len(lines)


def _black_level(lines: np.ndarray) -> float:
    """The median brightness of the first line, at the frame's border."""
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
    edge_contrasts = np.median(lines[width : width + EDGE_LINES + 1], axis=1) - black
    picture_contrast = edge_contrasts[-1]  # of the first line past the edge
    if picture_contrast < MIN_EDGE_CONTRAST:
        return 0
    blurred_lines = int(np.argmax(edge_contrasts >= EDGE_END_FRACTION * picture_contrast))
    return width + blurred_lines
