"""The workspace's files, and the record that each finished stage leaves. See docs/workspace.md."""

import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import digest, list_digests, move_into_place, write_json
from sparsesplat.formats.listing import WORKSPACE_MARKER
from sparsesplat.scratch import remove_abandoned
from sparsesplat.version import VERSION

FORMAT = 1  # the version of the workspace's layout

# Paths from the workspace's root.
CAMERAS = "cameras.json"
IMAGES = "images"
DEPTHS = "depths"
SPARSE = "sparse/0"
TRACKS = "tracks.npz"
SOURCES = "sources.json"  # a digest of each input file, by which a capture is recognised
LEDGER = "ledger.json"  # the size and digest of every input ever read, so that none is overwritten
POINTS = "points.npz"
UPSAMPLED = "upsampled.npz"
MODELS = "models"
REPORT = "report.html"
LOGS = "logs"
LAST_FINISHED = "last-finished"  # a workspace that keeps the last model until the next one is trained
EARLIER = "earlier"  # a workspace for each capture that a later one has displaced

# Names in a model's folder. The last two exist only until its training ends.
MODEL = "model.npz"
LOSSES = "losses.npy"
CHECKPOINT = "checkpoint.npz"
LIVE = "live.npz"  # the snapshot that the viewer follows

RECORDS = "sfm", "densify", "upsample", "train", "eval", "report"  # each of these leaves NAME.json
# What the stages may replace or delete.
OURS = (
    *(CAMERAS, IMAGES, DEPTHS, "sparse", TRACKS, SOURCES, LEDGER, POINTS, UPSAMPLED, MODELS, REPORT, LAST_FINISHED),
    *(f"{name}.json" for name in RECORDS),
)
_LOCK = ".lock"
_WRITER = ".writer"  # says which process holds the lock
_LOCK_WAIT_SECONDS = 0.3  # a viewer holds the lock for an instant when it asks whether anything is training


@dataclass(frozen=True)
class Record:
    """What a stage leaves in STAGE.json: what it was asked, what it read and what it made."""

    settings: dict[str, Any]
    inputs: dict[str, Any]  # all that shapes the result; the stage is stale when this changes
    result: dict[str, Any]
    files: list[str] = field(default_factory=list)  # that it made, as paths from the workspace's root
    output: str = ""  # a digest of those files; empty until they are all in place
    version: str = VERSION

    def own_files(self) -> list[str]:
        """Its files, without any that a tampered record places outside the workspace."""
        return [file for file in self.files if ".." not in Path(file).parts and not Path(file).anchor]


class Workspace:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        marker = self.read_json(WORKSPACE_MARKER)
        self.exists = marker is not None
        if marker is not None and marker.get("format") != FORMAT:
            raise SparsesplatError(
                f"{self.root} has workspace format {marker.get('format')}, from sparsesplat {marker.get('version')}. "
                f"This is {VERSION}, which reads format {FORMAT}: upgrade sparsesplat."
            )

    def read_json(self, name: str) -> dict[str, Any] | None:
        """The object in one of the workspace's JSON files, or None if there is no such file."""
        path = self.root / name
        try:
            return dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError):
            raise SparsesplatError(f"{path} is damaged. Delete it and run the command again.") from None

    def record(self, name: str) -> Record | None:
        """The record in NAME.json, or None. `name` is a stage, such as "sfm", or a path like "models/MODEL/train"."""
        content = self.read_json(f"{name}.json") if self.exists else None
        try:
            return None if content is None else Record(**content)
        except TypeError:
            raise SparsesplatError(
                f"{self.root / name}.json is not a stage's record. Delete it and run the command again."
            ) from None

    def write_record(self, name: str, record: Record) -> None:
        write_json(self.root / f"{name}.json", asdict(record))

    def touch(self, stage: str) -> None:
        """Update the modification time of a stage's record, when the stage was asked for but is up to date."""
        (self.root / f"{stage}.json").touch()

    def missing_files(self, record: Record) -> list[str]:
        return [name for name in record.files if not (self.root / name).is_file()]

    def is_whole(self, record: Record) -> bool:
        """Whether the record's stage finished, and all of its files still exist."""
        return bool(record.output) and not self.missing_files(record)

    def kept_models(self) -> list[Record]:
        """The `train` record of each model in the workspace, in the order of their folders' names."""
        names = sorted(path.parent.name for path in (self.root / MODELS).glob("*/train.json"))
        return [record for name in names if (record := self.record(f"{MODELS}/{name}/train"))]

    def snapshots(self) -> list[Path]:
        """What training runs have saved for the viewer."""
        return list(self.root.glob(f"{MODELS}/*/{LIVE}"))

    def earlier(self) -> list["Workspace"]:
        """The workspaces of the captures that later ones have displaced."""
        markers = sorted(self.root.glob(f"{EARLIER}/*/{WORKSPACE_MARKER}"))
        return [Workspace(marker.parent) for marker in markers]

    def log_file(self, stage: str) -> Path:
        (self.root / LOGS).mkdir(exist_ok=True)
        return self.root / LOGS / f"{stage}.log"

    def has_writer(self) -> bool:
        """Whether a running command holds the writer's lock."""
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.root / _LOCK, timeout=0):
                return False
        except OSError as error:  # Timeout, if the lock is held; others, as in a read-only folder, mean no writer
            return isinstance(error, Timeout)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer. The lock is the system's, so it ends with the process."""
        from filelock import FileLock, Timeout

        if not self.exists:
            self._create()
        writer = self.root / _WRITER
        try:
            with FileLock(self.root / _LOCK, timeout=_LOCK_WAIT_SECONDS):
                self._remove_leftovers()
                try:
                    writer.write_text(f"process {os.getpid()} on {platform.node()}", "utf-8")
                    yield
                finally:
                    writer.unlink(missing_ok=True)
        except Timeout:
            who = f" ({writer.read_text('utf-8')})" if writer.exists() else ""
            raise SparsesplatError(
                f"Another command{who} is writing to {self.root}. Wait for it, or choose another workspace with -w."
            ) from None

    def _create(self) -> None:
        if taken := [name for name in OURS if (self.root / name).exists()]:
            raise SparsesplatError(
                f"{self.root} is not a workspace, and its {taken[0]} would be overwritten. "
                "Choose another folder with -w."
            )
        write_json(self.root / WORKSPACE_MARKER, {"format": FORMAT, "version": VERSION})
        self.exists = True

    def _remove_leftovers(self) -> None:
        """Delete the temporary files and snapshots of writers that were killed. Their checkpoints stay."""
        for folder in (self.root, *self.root.glob(f"{MODELS}/*")):
            remove_abandoned(folder)
        for snapshot in self.snapshots():
            snapshot.unlink()

    def commit(
        self, name: str, draft: Path, settings: dict[str, Any], inputs: dict[str, Any], result: dict[str, Any]
    ) -> Record:
        """Move the files that the stage `name` wrote in the folder `draft` into the workspace, and write its record.

        Only files that the stage's last record lists are ever deleted.
        """
        made = sorted(path for path in draft.rglob("*") if path.is_file())
        files = [path.relative_to(draft).as_posix() for path in made]
        record = Record(settings, inputs, result, files, digest(list_digests(made, draft)))
        last = self.record(name)
        outdated = sorted(set(last.own_files()) - set(files)) if last else []
        unfinished = Record(settings, inputs, result={}, files=files + outdated)  # what an interruption leaves
        self.write_record(name, unfinished)
        for path, file in zip(made, files, strict=True):
            move_into_place(path, self.root / file)
        for file in outdated:
            (self.root / file).unlink(missing_ok=True)
        self.write_record(name, record)
        return record
