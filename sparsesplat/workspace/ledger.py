"""The size and digest of every file that a workspace has read, so that the guard knows one wherever it has moved."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sparsesplat.files import digest_file, write_json
from sparsesplat.workspace import LEDGER, Workspace


class Content(NamedTuple):
    size: int  # in bytes
    digest: str


class Ledger:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        stored = workspace.read_json(LEDGER) or {}
        self._contents = {Content(*content) for content in stored.get("contents", [])}
        self._sizes = {content.size for content in self._contents}

    def add(self, contents: Iterable[Content]) -> None:
        if new := set(contents) - self._contents:
            write_json(self._workspace.root / LEDGER, {"contents": sorted(self._contents | new)})

    def holds(self, path: Path) -> bool:
        """Whether this is such a file. It is read only if its size matches one."""
        size = path.stat().st_size if path.is_file() else 0
        return size > 0 and size in self._sizes and Content(size, digest_file(path)) in self._contents
