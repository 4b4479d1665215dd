"""PLY files as tables of named columns."""

import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

Columns = dict[str, np.ndarray]
_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


def as_columns(rows: np.ndarray, promised: int) -> Columns:
    if len(rows) != promised:
        raise ValueError(f"it is cut off after {len(rows):,} of its {promised:,} points")
    return {name: rows[name].astype(rows.dtype[name].newbyteorder("=")) for name in rows.dtype.names or ()}


def read_table(lines: Any, **options: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # an empty table is reported by the caller
        return np.loadtxt(lines, **options)


def _header(file: BinaryIO) -> tuple[str, list[tuple[str, int, list[list[str]]]]]:
    """The encoding, and each element's name, count and properties."""
    if file.readline(8).strip() != b"ply":
        raise ValueError("it does not start with 'ply'")
    encoding, elements = "", []
    for line in file:
        match line.decode("latin-1").split():
            case ["format", name, _] if name in _ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal():
                properties: list[list[str]] = []
                elements.append((name, int(count), properties))
            case ["property", *words] if elements:
                properties.append(words)
            case ["end_header"] if encoding:
                return encoding, elements
    raise ValueError("its header is incomplete")


def read_ply(path: Path, most: int) -> dict[str, Columns]:
    """The elements. From the first that holds lists, such as a mesh's faces, they are left unread and empty."""
    with path.open("rb") as file:
        encoding, elements = _header(file)
        found: dict[str, Columns] = {name: {} for name, count, _ in elements if count}
        for name, count, properties in elements:
            if any(words[:1] == ["list"] for words in properties):
                break
            if count > most:
                raise ValueError(f"it has {count:,} points, and the limit is {most:,}")
            kind = np.dtype([(field, _TYPES.get(word, word)) for word, field in properties])
            if any(kind[field].kind not in "iuf" for field in kind.names or ()):
                raise ValueError("it has a property that is not a number")
            in_reach = min(count, path.stat().st_size // max(len(properties), 1))  # a damaged count is not allocated
            if encoding == "ascii":
                rows = read_table(file, dtype=kind, max_rows=in_reach, ndmin=1)
            else:
                rows = np.fromfile(file, kind.newbyteorder(_ORDERS[encoding]), in_reach)  # type: ignore[arg-type]
            found[name] = as_columns(rows, count)
    if not found.get("vertex"):
        raise ValueError("it has no vertices")
    return found


def write_ply(path: Path, elements: dict[str, Columns]) -> None:
    words, header, tables = {np.dtype(code): word for word, code in _TYPES.items()}, "", []
    for element, columns in elements.items():
        stored = {name: words.get(values.dtype, "double") for name, values in columns.items()}
        tables.append(
            np.rec.fromarrays(list(columns.values()), [(name, "<" + _TYPES[word]) for name, word in stored.items()])
        )
        header += f"element {element} {len(tables[-1])}\n" + "".join(
            f"property {word} {name}\n" for name, word in stored.items()
        )
    with path.open("wb") as file:
        file.write(f"ply\nformat binary_little_endian 1.0\n{header}end_header\n".encode())
        for table in tables:
            table.tofile(file)
