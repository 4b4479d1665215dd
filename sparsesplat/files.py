"""Writing files so that a reader sees the old one or the new one, never a part; and digests of content."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparsesplat.errors import SparsesplatError
from sparsesplat.scratch import scratch_folder

DIGEST_LENGTH = 16  # hexadecimal digits

# Each file's name from some root, and the digest of its content.
Listing = list[tuple[str, str]]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file of the same name, which becomes `path` if the block succeeds."""
    with writing_into(path.parent, path) as drafts:
        yield drafts / path.name
        move_into_place(drafts / path.name, path)


@contextmanager
def writing_into(folder: Path, output: Path) -> Iterator[Path]:
    """A scratch folder from which files can be renamed into `folder`. An error's message names `output`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder) as drafts:
            yield drafts
    except OSError as error:
        raise SparsesplatError(f"Cannot write {output}: {error.strerror or error}.") from None


def move_into_place(draft: Path, path: Path) -> None:
    """Rename the finished file `draft` to `path`, once its content is safe from a power cut."""
    with draft.open("rb+") as file:
        os.fsync(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(path)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n")


def digest(content: Any) -> str:
    """A short hash of anything that JSON can hold. Workspaces store these, so the recipe must never change."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def digest_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"  # whoever needs the file reports it


def list_digests(paths: Iterable[Path], root: Path) -> Listing:
    """Each file's path and digest. Paths under `root` are made relative, so that moving it changes nothing."""
    listing = []
    for path in paths:
        name = path.relative_to(root) if path.is_relative_to(root) else path
        listing.append((name.as_posix(), digest_file(path)))
    return listing
