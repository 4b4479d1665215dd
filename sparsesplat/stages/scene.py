"""A workspace's current model, opened for the commands that only read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparsesplat.camera import Camera
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import discover
from sparsesplat.model import Model
from sparsesplat.stages.store import read_cameras
from sparsesplat.workspace import Workspace


@dataclass(frozen=True)
class Scene:
    workspace: Workspace
    model: Model

    def result(self, stage: str) -> dict[str, Any]:
        record = self.workspace.record(stage)
        return record.result if record else {}

    def names(self, part: str) -> list[str]:
        """The photos in "train" or "test"."""
        if names := self.result("densify")[part]:
            return list(names)
        raise SparsesplatError(
            "No photos are held out. Train with --views N or --holdout K to keep some back, or score new ones with "
            "eval --photos DIR."
        )

    def cameras(self, part: str) -> list[Camera]:
        return read_cameras(self.workspace, self.names(part))

    def photo_folders(self) -> set[Path]:
        """Where the user's own pictures lie, if they are still there."""
        record = self.workspace.record("sfm")
        if not record or not Path(record.settings["source"]).exists():
            return set()
        return {
            path.parent
            for path in discover(Path(record.settings["source"]), record.settings.get("images")).files()
            if path.suffix != ".json"
        }
