"""Writing files so that a reader sees the old one or the new one, never a part; and digests of content."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparsesplat.errors import SparsesplatError, UsageError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name, with the same suffix, that becomes `path` if the block succeeds."""
    draft = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()  # find out now, and not after the work, that the place cannot be written to
        yield draft
        settle(draft, path)
    except OSError as error:
        raise SparsesplatError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def check_not_input(output: Path, source: Path) -> None:
    if output.exists() and source.exists() and output.samefile(source):
        raise UsageError(f"{output} is the input, which would be lost. Give -o another name.")


def settle(draft: Path, path: Path) -> None:
    """Rename, once the content is safe from a power cut."""
    with draft.open("rb+") as file:
        os.fsync(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(path)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n")


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def digest_files(paths: Iterable[Path], root: Path) -> str:
    """Of the files' content and their names from `root`, so that moving them all changes nothing."""
    found = []
    for path in paths:
        try:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            content = "unreadable"  # whoever needs the file reports it
        found.append(((path.relative_to(root) if path.is_relative_to(root) else path).as_posix(), content))
    return digest(found)
