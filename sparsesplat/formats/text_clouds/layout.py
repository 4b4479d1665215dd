"""From the first lines of a text cloud: where its table starts, how it is written, and what its header names.

A text cloud is a point cloud as a table, such as CSV, XYZ or PTS. A position is a column's index, from 0, and a field
is what a column holds, such as "x" or "red".
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from sparsesplat.formats.text_clouds.cells import (
    MIN_COORDINATES,
    WHITESPACE,
    Notation,
    Row,
    TableError,
    count_numbers,
    find_delimiter,
    find_notation,
    is_count_line,
    is_missing,
    is_number,
    is_text,
    may_be_point,
    split_rows,
)

# The names of each field, as `_plain_name` leaves them. Where a header has two, the one listed first counts.
FIELD_NAMES = {
    "x": ("x", "easting", "eastings", "east", "e", "rechtswert", "points0"),
    "y": ("y", "northing", "northings", "north", "n", "hochwert", "points1"),
    "z": ("z", "elevation", "elev", "el", "altitude", "alt", "height", "h", "level", "rl", "höhe", "points2"),
    "red": ("red", "r", "rf"),
    "green": ("green", "g", "gf"),
    "blue": ("blue", "b", "bf"),
    "intensity": ("intensity", "reflectance", "reflectivity"),
}
# Names of numeric columns that are surely not z. Any other unknown name might be.
_NOT_HEIGHTS = {"", "id", "p", "pt", "no", "nr", "number", "index", "name", "code", "label", "class", "nx", "ny"}
_DEGREES = {"latitude", "lat", "longitude", "lon", "long", "lng"}
# What `_plain_name` removes.
_FILLER_WORDS = {"point", "position", "pos", "coordinate", "coord", "utm", "scalar", "diffuse", "colour", "color"}
_UNITS = {"m", "cm", "mm", "ft", "feet", "metres", "meters"}
_BRACKETED = re.compile(r"\s*(\([^)]*\)|\[[^\]]*\])")
_COMMENT_LABEL = re.compile(r"^(#|//).*: ")  # as in "# Columns: x y z"


@dataclass(frozen=True)
class Layout:
    """How a table is written, and which of its columns to read."""

    delimiter: str
    notation: Notation  # the decimal and thousands marks
    first_line: int  # the line number of the first point, from 1
    count_line: Row | None  # above the points, saying how many there are
    width: int  # cells in a whole row
    min_width: int  # cells up to the last column that is numeric or read; a row may leave out the text after it
    positions: list[int]  # of the columns to read, from 0
    fields: list[str] | None  # what each of those holds, if a header says


def find_layout(lines: list[str]) -> Layout:
    """The layout of a file that starts with these lines. Raises `TableError` if the columns' meaning is in doubt."""
    delimiter = find_delimiter(lines)
    rows = [row for row in split_rows(lines, delimiter) if row.cells]
    candidates = [row for row in rows if may_be_point(row)]
    if not candidates:
        raise TableError("it has no rows of numbers. Save it as UTF-8 text, with a point's x, y and z on each line.")
    usual_count, _ = Counter(map(count_numbers, candidates)).most_common(1)[0]
    typical = [row for row in candidates if count_numbers(row) == usual_count]  # surely points

    lines_above_typical = lines[: typical[0].line - 1]
    header = _find_header(lines_above_typical, delimiter, typical)
    header_line = header.line if header else 0
    start = next(row for row in rows if row.line > header_line and _is_point(row, usual_count))
    above = [row for row in rows if row.line < start.line and not row.is_comment]
    points = [row for row in candidates if row.line >= start.line]
    numeric = _numeric_positions(points)
    if header:
        named = _named_positions(header, numeric, points, delimiter)
        positions = list(named.values())
        width = len(header.cells)
    else:
        _check_needs_no_header(above, points, numeric)
        positions = numeric
        width = max(len(row.cells) for row in typical)
    return Layout(
        delimiter=delimiter,
        notation=find_notation(points, delimiter),
        first_line=start.line,
        count_line=next(filter(is_count_line, reversed(above)), None),
        width=width,
        min_width=max(numeric + positions) + 1,
        positions=positions,
        fields=list(named) if header else None,
    )


def _is_point(row: Row, usual_count: int) -> bool:
    """Whether a row is a point, if perhaps a faulty one, and not a title or a row of units.

    It is if it has at least half as many values, missing ones included, as a point usually has numbers.
    """
    values = sum(bool(cell) and not is_text(cell) for cell in row.cells)
    return 2 * values >= usual_count and not row.is_comment and not is_count_line(row)


def _numeric_positions(points: list[Row]) -> list[int]:
    """The columns in which numbers outnumber texts, up to the usual length of a row."""
    numbers = _count_by_position(points, is_number)
    texts = _count_by_position(points, is_text)
    usual_width, _ = Counter(len(row.cells) for row in points).most_common(1)[0]
    positions = [position for position in range(usual_width) if numbers[position] > texts[position]]
    if len(positions) < MIN_COORDINATES:
        raise TableError(f"its rows differ, from line {points[0].line} on. Give every row the same columns.")
    # A column of nothing but #N/A keeps its place, or the later ones would be taken for other fields.
    filled = _count_by_position(points, bool)
    without_text = [position for position in filled if position < positions[-1] and not texts[position]]
    return sorted({*positions, *without_text})


def _count_by_position(rows: list[Row], is_counted: Callable[[str], bool]) -> Counter[int]:
    """How many cells of each column pass a test."""
    counts: Counter[int] = Counter()
    for row in rows:
        counts.update(position for position, cell in enumerate(row.cells) if is_counted(cell))
    return counts


def _plain_name(cell: str) -> str:
    """A column's name without case, punctuation and unit: "Position X [m]" gives "x"."""
    words = re.findall(r"[^\W_]+", _BRACKETED.sub("", cell).lower())
    if len(words) > 1 and words[-1] in _UNITS:
        words.pop()
    return "".join(word for word in words if word not in _FILLER_WORDS)


def _field_of(cell: str) -> str | None:
    """The key of `FIELD_NAMES` that a header's cell stands for, if any."""
    name = _plain_name(cell)
    return next((field for field, names in FIELD_NAMES.items() if name in names), None)


def _find_header(lines: list[str], delimiter: str, typical: list[Row]) -> Row | None:
    """The last of these lines that names an x and a y column. `typical` are rows that are surely points."""
    widths = {len(row.cells) for row in typical}
    for number, line in reversed(list(enumerate(lines, 1))):
        line = _BRACKETED.sub("", line)
        # A header in a comment is often typed by hand, after a label and with a delimiter of its own.
        loose = _COMMENT_LABEL.sub("# ", line).replace(",", " ").replace(";", " ")
        for row in (*split_rows([line], delimiter, number), *split_rows([loose], WHITESPACE, number)):
            fields = [_field_of(cell) for cell in row.cells]
            if "x" not in fields or "y" not in fields or count_numbers(row):
                continue
            # Such as "# measured in x and y".
            is_prose = row.is_comment and len(fields) not in widths and not fields[0]
            if not is_prose:
                return row
    return None


def _named_positions(header: Row, numeric: list[int], points: list[Row], delimiter: str) -> dict[str, int]:
    """The position of each field that the header names, from left to right."""
    names = [_plain_name(cell) for cell in header.cells]
    positions = {}
    for field, known in FIELD_NAMES.items():
        name = next((name for name in known if name in names), None)
        if name:
            if names.count(name) > 1:
                raise TableError(f"line {header.line} names two columns {name!r}. Rename the one that is not {field}.")
            positions[field] = names.index(name)

    widest = max(len(row.cells) for row in points)
    # Between spaces, a name of two words would move every name after it to the wrong column.
    fields_come_first = max(positions.values()) < len(positions)  # no unknown name stands before a known one
    may_be_shifted = delimiter == WHITESPACE and len(names) > widest and not fields_come_first
    if may_be_shifted or numeric[-1] >= len(names):
        raise TableError(
            f"line {header.line} has {len(names)} names, but line {points[0].line} has {len(points[0].cells)} values. "
            "Give each column a name of one word, and write numbers without commas."
        )
    possible_heights = [
        position
        for position in numeric
        if not _field_of(header.cells[position]) and names[position] not in _NOT_HEIGHTS
    ]
    if "z" not in positions and possible_heights:
        suspect = header.cells[possible_heights[0]]
        raise TableError(
            f"line {header.line} names no z column. If {suspect!r} is the height, rename it to z. "
            "For a flat outline, remove that column."
        )
    return dict(sorted(positions.items(), key=lambda item: item[1]))


def _check_needs_no_header(above: list[Row], points: list[Row], numeric: list[int]) -> None:
    """Raise `TableError` unless it is safe to take the first columns for x, y and z.

    `above` are the rows before the points, without comments. `numeric` are the positions of the numeric columns.
    """
    first = points[0]
    for row in above:
        if sum(_plain_name(cell) in _DEGREES for cell in row.cells) >= 2:
            raise TableError(
                f"line {row.line} names latitude and longitude, which are not lengths. Project the points to "
                "eastings and northings first."
            )
    # A row as wide as the table may be a header in unknown words, which could put the columns in any order.
    headers = [row for row in above if numeric[-1] < len(row.cells) <= len(first.cells)]
    numbering = [str(number) for number in range(len(first.cells))]  # what pandas writes for columns with no names
    numbering_after_index = ["", *numbering[:-1]]
    # Among points with whole coordinates, the row 0, 1, 2 may well be a point too.
    points_are_whole = all(map(str.isdecimal, points[-1].cells))
    if first.cells in (numbering, numbering_after_index) and not points_are_whole:
        headers.append(first)
    if headers:
        raise TableError(
            f"line {headers[-1].line} has {', '.join(headers[-1].cells)!r}, and none of those is known as x and y. "
            "Name the columns x, y and z there, or delete the line if it is a title."
        )
    if _starts_with_ids(points, numeric):
        raise TableError(
            f"line {first.line} starts with {first.cells[0]!r}, which looks like a point's number or name, and "
            "surveys put easting and northing in either order. Add a first line that names the columns, such as "
            "Point,Northing,Easting,Elevation."
        )


def _starts_with_ids(points: list[Row], numeric: list[int]) -> bool:
    """Whether the first column looks like the points' names or numbers, and not like their x."""
    first_cells = [row.cells[0] for row in points if not is_missing(row.cells[0])]
    if numeric[0] > 0:  # the first column is text, or empty
        return bool(first_cells)
    if len(numeric) < 4 or len(first_cells) < 2:  # an id needs x, y and z after it, and one id shows no pattern
        return False
    if any(is_number(cell) and not cell.isdecimal() for cell in first_cells):
        return False
    if len({row.cells[1] for row in points}) == 1:  # x counts up at a constant y, as along the first row of a grid
        return False
    ids = [int(cell) for cell in first_cells if cell.isdecimal()]
    are_consecutive = ids == list(range(ids[0], ids[0] + len(ids)))
    second_column_is_whole = all(row.cells[1].lstrip("-").isdecimal() for row in points)
    are_distinct = len(set(ids)) == len(ids)
    # Whole numbers beside fractional ones are ids. Beside other whole numbers, they may be coordinates.
    return are_consecutive or (are_distinct and not second_column_is_whole)
