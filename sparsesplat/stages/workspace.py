"""The workspace's files, and the record that each finished stage leaves. See docs/workspace.md."""

import json
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import digest_files, settle, write_json
from sparsesplat.formats.discover import WORKSPACE_MARKER
from sparsesplat.version import VERSION

FORMAT = 1
# Paths from the workspace's root.
CAMERAS, IMAGES, DEPTHS, SPARSE, MODELS = "cameras.json", "images", "depths", "sparse/0", "models"
TRACKS, POINTS, UPSAMPLED = "tracks.npz", "points.npz", "upsampled.npz"
REPORT = "report.html"
# Names in a model's folder. The last two exist only until its training ends.
MODEL, LOSSES, CHECKPOINT, LIVE = "model.npz", "losses.npy", "checkpoint.npz", "live.npz"
_RECORDS = "sfm.json", "densify.json", "upsample.json", "train.json", "eval.json", "report.json"
_OURS = CAMERAS, IMAGES, DEPTHS, "sparse", REPORT, TRACKS, POINTS, UPSAMPLED, MODELS, *_RECORDS


@dataclass(frozen=True)
class Record:
    settings: dict[str, Any]
    inputs: dict[str, Any]  # all that shapes the result; the stage is stale when this changes
    result: dict[str, Any]
    files: list[str] = field(default_factory=list)
    output: str = ""  # a digest of those files; empty until they are all in place
    version: str = VERSION


class Workspace:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        marker = self._read(self.root / WORKSPACE_MARKER)
        self.exists = marker is not None
        if marker is not None and marker.get("format") != FORMAT:
            raise SparsesplatError(
                f"{self.root} has workspace format {marker.get('format')}, from sparsesplat {marker.get('version')}. "
                f"This is {VERSION}, which reads format {FORMAT}: upgrade sparsesplat."
            )

    @staticmethod
    def _read(path: Path) -> dict[str, Any] | None:
        try:
            return dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError):
            raise SparsesplatError(f"{path} is damaged. Delete it and run the command again.") from None

    def record(self, name: str) -> Record | None:
        """`name` is a stage's, or a kept model's record without its suffix."""
        content = self._read(path := self.root / f"{name}.json") if self.exists else None
        try:
            return None if content is None else Record(**content)
        except TypeError:
            raise SparsesplatError(f"{path} is not a stage's record. Delete it and run the command again.") from None

    def write_record(self, name: str, record: Record) -> None:
        write_json(self.root / f"{name}.json", asdict(record))

    def touch(self, stage: str) -> None:
        (self.root / f"{stage}.json").touch()

    def is_whole(self, record: Record) -> bool:
        return bool(record.output) and all((self.root / name).is_file() for name in record.files)

    def kept_models(self) -> list[Record]:
        names = sorted(path.parent.name for path in (self.root / MODELS).glob("*/train.json"))
        return [record for name in names if (record := self.record(f"{MODELS}/{name}/train"))]

    def log_file(self, stage: str) -> Path:
        (self.root / "logs").mkdir(exist_ok=True)
        return self.root / "logs" / f"{stage}.log"

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer. The lock is the system's, so it ends with the process."""
        from filelock import FileLock, Timeout

        if not self.exists:
            if taken := [name for name in _OURS if (self.root / name).exists()]:
                raise SparsesplatError(
                    f"{self.root} is not a workspace, and its {taken[0]} would be overwritten. "
                    "Choose another folder with -w."
                )
            write_json(self.root / WORKSPACE_MARKER, {"format": FORMAT, "version": VERSION})
            self.exists = True
        writer = self.root / ".writer"
        try:
            with FileLock(self.root / ".lock", timeout=0):
                writer.write_text(f"process {os.getpid()} on {platform.node()}", "utf-8")
                for left in self.root.glob(f"{MODELS}/*/.*.partial.*"):  # by a writer that was killed
                    left.unlink()
                yield
                writer.unlink()
        except Timeout:
            who = f" ({writer.read_text('utf-8')})" if writer.exists() else ""
            raise SparsesplatError(
                f"Another command{who} is writing to {self.root}. Wait for it, or choose another workspace with -w."
            ) from None

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """An empty folder in which a stage lays out its files as they will lie in the workspace."""
        folder = self.root / ".draft"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def commit(
        self, name: str, draft: Path, settings: dict[str, Any], inputs: dict[str, Any], result: dict[str, Any]
    ) -> Record:
        """Move a draft's files into place. Only files that the stage's last record lists are ever deleted."""
        made, last = sorted(path for path in draft.rglob("*") if path.is_file()), self.record(name)
        files = [path.relative_to(draft).as_posix() for path in made]
        record = Record(settings, inputs, result, files, digest_files(made, draft))
        outdated = (
            sorted({file for file in last.files if ".." not in file and not Path(file).anchor} - set(files))
            if last
            else []
        )
        self.write_record(name, Record(settings, inputs, {}, files + outdated))  # an interruption leaves it unfinished
        for path, file in zip(made, files, strict=True):
            settle(path, self.root / file)
        for file in outdated:
            (self.root / file).unlink(missing_ok=True)
        self.write_record(name, record)
        return record
