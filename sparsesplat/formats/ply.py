"""PLY files as tables of named columns."""

import codecs
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from sparsesplat.formats.columns import Columns, as_columns, check_count, read_ascii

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
_TYPE_WORDS = {np.dtype(code): word for word, code in _TYPES.items()}
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class _Element(NamedTuple):
    name: str
    length: int
    properties: list[list[str]]  # the words after "property"


class _Header(NamedTuple):
    encoding: str
    elements: list[_Element]
    comments: list[str]


def _read_header(file: BinaryIO) -> _Header:
    if file.readline(16).removeprefix(codecs.BOM_UTF8).strip() != b"ply":
        raise ValueError("it does not start with a line that says 'ply'")
    encoding = ""
    elements = []
    comments = []
    for line in file:
        match line.decode(errors="replace").split():
            case ["format", name, _] if name in _ORDERS:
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


def read_comments(path: Path) -> list[str]:
    with path.open("rb") as file:
        return _read_header(file).comments


def read_ply(path: Path, most: int) -> dict[str, Columns]:
    """The elements. From the first that holds lists, such as a mesh's faces, they are left unread and empty."""
    with path.open("rb") as file:
        header = _read_header(file)
        found: dict[str, Columns] = {element.name: {} for element in header.elements if element.length}
        for name, count, properties in header.elements:
            if any(words[:1] == ["list"] for words in properties):
                break
            check_count(path, count, most)
            if any(len(words) != 2 for words in properties):
                raise ValueError("it has a property that is not a type and a name")
            dtype = np.dtype([(field, _TYPES.get(word, word)) for word, field in properties])
            if any(dtype[field].kind not in "iuf" for field in dtype.names or ()):
                raise ValueError("it has a property that is not a number")
            in_reach = min(count, path.stat().st_size // max(len(properties), 1))  # a damaged count is not allocated
            if header.encoding == "ascii":
                found[name] = read_ascii(file, dtype, count, in_reach)
            else:
                stored = dtype.newbyteorder(_ORDERS[header.encoding])  # type: ignore[arg-type]
                found[name] = as_columns(np.fromfile(file, stored, in_reach), count)
    if not found.get("vertex"):
        raise ValueError("it has no vertices")
    return found


def write_ply(path: Path, elements: dict[str, Columns], comments: Iterable[str] = ()) -> None:
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    tables = []
    for element, columns in elements.items():
        words = {name: _TYPE_WORDS.get(values.dtype, "double") for name, values in columns.items()}
        table = np.rec.fromarrays(list(columns.values()), [(name, "<" + _TYPES[word]) for name, word in words.items()])
        tables.append(table)
        lines.append(f"element {element} {len(table)}")
        lines += [f"property {word} {name}" for name, word in words.items()]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode())
        for table in tables:
            file.write(table.data)  # ndarray.tofile would lose the system's reason for a failure
