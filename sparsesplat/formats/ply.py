"""PLY files (Stanford's polygon file format) as tables of named columns.

A text header lists elements, such as "vertex" and "face", each with a count and typed properties. The elements' rows
follow in that order, as text or in binary. Damage raises a ValueError, whose text the caller puts into its message.
"""

import codecs
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from sparsesplat.formats.columns import Columns, as_columns, check_count, read_ascii

# NumPy's code for each of PLY's types. Their other names, such as "float32", are NumPy's too.
_TYPE_CODES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_TYPE_NAMES = {np.dtype(code): name for name, code in _TYPE_CODES.items()}
_BYTE_ORDERS: dict[str, Literal["<", ">"]] = {"binary_little_endian": "<", "binary_big_endian": ">"}
_FIRST_LINE_BYTES = 16  # enough for "ply", and all that is read of a file of another kind


class _Element(NamedTuple):
    name: str
    length: int  # rows
    properties: list[list[str]]  # the words after "property": a type and a name, or "list" and more


class _Header(NamedTuple):
    encoding: str  # "ascii", or one of `_BYTE_ORDERS`
    elements: list[_Element]
    comments: list[str]


def read_ply(path: Path, max_rows: int) -> dict[str, Columns]:
    """Each element's columns, by its name. "vertex" is always there. An element of over `max_rows` rows is refused.

    Reading stops at the first element that holds lists, such as a mesh's faces. It and later ones get no columns.
    """
    with path.open("rb") as file:
        header = _read_header(file)
        elements: dict[str, Columns] = {element.name: {} for element in header.elements if element.length}
        for element in header.elements:
            if any(words[:1] == ["list"] for words in element.properties):
                break
            check_count(path, element.length, max_rows)
            elements[element.name] = _read_element(file, element, header.encoding, path.stat().st_size)
    if not elements.get("vertex"):
        raise ValueError("it has no vertices")
    return elements


def read_comments(path: Path) -> list[str]:
    """The header's comments, without the word "comment"."""
    with path.open("rb") as file:
        return _read_header(file).comments


def _read_header(file: BinaryIO) -> _Header:
    """Parse the header, and leave the file at its first row. Lines of unknown kinds are skipped."""
    if file.readline(_FIRST_LINE_BYTES).removeprefix(codecs.BOM_UTF8).strip() != b"ply":
        raise ValueError("it does not start with a line that says 'ply'")
    encoding = ""
    elements = []
    comments = []
    for line in file:
        match line.decode(errors="replace").split():
            case ["format", name, _version] if name == "ascii" or name in _BYTE_ORDERS:
                encoding = name
            case ["comment", *words]:
                comments.append(" ".join(words))
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count), []))
            case ["property", *words] if elements:
                elements[-1].properties.append(words)
            case ["end_header"] if encoding:
                return _Header(encoding, elements, comments)
    raise ValueError("its header is incomplete")


def _read_element(file: BinaryIO, element: _Element, encoding: str, file_size: int) -> Columns:
    """The element whose rows start at the file's position."""
    dtype = _row_dtype(element)
    # A value takes at least a byte. With this cap, a damaged count allocates no more than the file could fill.
    possible_rows = file_size // max(len(element.properties), 1)
    rows_to_read = min(element.length, possible_rows)
    if encoding == "ascii":
        return read_ascii(file, dtype, element.length, rows_to_read)
    rows = np.fromfile(file, dtype.newbyteorder(_BYTE_ORDERS[encoding]), rows_to_read)
    return as_columns(rows, element.length)


def _row_dtype(element: _Element) -> np.dtype:
    """A structured type with a field for each property."""
    if any(len(words) != 2 for words in element.properties):
        raise ValueError("it has a property that is not a type and a name")
    dtype = np.dtype([(name, _TYPE_CODES.get(type_name, type_name)) for type_name, name in element.properties])
    if any(dtype[name].kind not in "iuf" for name in dtype.names or ()):
        raise ValueError("it has a property that is not a number")
    return dtype


def write_ply(path: Path, elements: dict[str, Columns], comments: Iterable[str] = ()) -> None:
    """Write each element's columns, all (rows,), as little-endian binary.

    A column keeps its type if PLY has it, and is otherwise written as double.
    """
    lines = ["ply", "format binary_little_endian 1.0"]
    lines += [f"comment {comment}" for comment in comments]
    bodies = []
    for element_name, columns in elements.items():
        type_names = {name: _TYPE_NAMES.get(values.dtype, "double") for name, values in columns.items()}
        fields = [(name, "<" + _TYPE_CODES[type_name]) for name, type_name in type_names.items()]
        rows = np.rec.fromarrays(list(columns.values()), fields)
        bodies.append(rows)
        lines.append(f"element {element_name} {len(rows)}")
        lines += [f"property {type_name} {name}" for name, type_name in type_names.items()]
    lines.append("end_header\n")
    with path.open("wb") as file:
        file.write("\n".join(lines).encode())
        for rows in bodies:
            file.write(rows.data)  # ndarray.tofile would lose the system's reason for a failure
