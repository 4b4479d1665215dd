"""Lists of photos, as people type them and as spreadsheets save them."""

import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.names import comparable
from sparsesplat.progress import list_names, log

_CELL = re.compile(r'\s*"[^"]*"|[^,;\t]+')  # quoted, or up to a comma, a semicolon or a tab
# A column's title, such as "File name" or "photos".
_HEADING = re.compile(r"((image|photo|picture|file|frame|view)[-_ ]?)?(name|path)?s?", re.IGNORECASE)


def read_photo_list(path: Path, photos: Mapping[str, str | None]) -> list[str]:
    """The names of the photos that the file at `path` lists, in the order of `photos`.

    `photos` maps each name in the workspace to the photo's path in the user's input, or to None if that is unknown.
    The list may write a photo with or without its folder and suffix.
    """
    entries = _read_entries(path, photos)
    if not entries:
        log.warning("%s names no photos.", path)
    matches = {entry: _matches(entry, photos) for entry in entries}
    unknown = [entry for entry, names in matches.items() if not names]
    if unknown:
        raise SparsesplatError(
            f"{path} names photos that the workspace does not have: {list_names(unknown)}. "
            f"It has {list_names(list(photos), 4)}. Give one photo's name on each line."
        )
    wanted = set()
    for entry, names in matches.items():
        if len(names) > 1:
            raise SparsesplatError(f"In {path}, {entry} could be any of {list_names(names)}. Write one of those names.")
        wanted.update(names)
    return [name for name in photos if name in wanted]


def _read_entries(path: Path, photos: Mapping[str, str | None]) -> list[str]:
    """The names as the file writes them, without its comments and any heading."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        raise SparsesplatError(
            f"{path} is not UTF-8 text. Save it as UTF-8, with one photo's name on each line."
        ) from None
    entries = []
    for line in map(_unquoted, text.splitlines()):
        if not line.startswith("#"):
            entries += _entries_of_line(line, photos)
    if entries and _HEADING.fullmatch(entries[0]) and not _matches(entries[0], photos):
        del entries[0]
    return entries


def _unquoted(text: str) -> str:
    """The text without outer spaces, and without quotation marks if one pair encloses all of it."""
    text = text.strip()
    is_quoted = text.count('"') == 2 and text.startswith('"') and text.endswith('"')
    return text.strip('"').strip() if is_quoted else text


def _entries_of_line(line: str, photos: Mapping[str, str | None]) -> list[str]:
    """The line's cells, or the whole line if it is a name with a comma in it."""
    cells = [cell for cell in map(_unquoted, _CELL.findall(line)) if cell]
    whole = line.strip(",;\t")
    if len(cells) < 2 or not _matches(whole, photos):
        return cells
    # "a.jpg,left/b.jpg" also passes for one path, whose file is b.jpg.
    only_the_last_cell_matched = PureWindowsPath(whole).name == PureWindowsPath(cells[-1]).name
    if only_the_last_cell_matched and _matches(cells[0], photos):
        return cells
    return [whole]


def _matches(entry: str, photos: Mapping[str, str | None]) -> list[str]:
    """The names of the photos that fit an entry best.

    That is the exact name; else those whose paths share the most last parts with the entry; else those named like the
    entry's last part, with or without its suffix. The last two tests compare the `comparable` forms.
    """
    if entry in photos:
        return [entry]
    written = PureWindowsPath(comparable(entry))  # which takes either kind of slash
    stem = written.stem
    overlaps = {
        name: _common_last_parts(written, file) for name, file in photos.items() if file and stem in comparable(file)
    }
    longest = max(overlaps.values(), default=0)
    if longest:
        return [name for name, overlap in overlaps.items() if overlap == longest]
    for wanted in (written.name, written.stem):
        names = [name for name in photos if comparable(name) == wanted]
        if names:
            return names
    return []


def _common_last_parts(written: PureWindowsPath, file: str) -> int:
    """How many of two paths' last parts agree. The written one may lack its suffix."""
    stored = PureWindowsPath(comparable(file))
    if written.name not in (stored.name, stored.stem):
        return 0
    count = 1
    for written_part, stored_part in zip(reversed(written.parent.parts), reversed(stored.parent.parts), strict=False):
        if written_part != stored_part:
            break
        count += 1
    return count
