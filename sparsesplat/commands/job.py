"""How a stage is called."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparsesplat.settings import Compute
from sparsesplat.workspace import Workspace


@dataclass(frozen=True)
class Job:
    """What a stage's `build` is given. It writes its files under `draft` and returns its result."""

    workspace: Workspace
    draft: Path
    compute: Compute
    key: str  # a digest of the stage's inputs
    later: list[str]  # the stages that follow in this command
    scratch: list[Path] = field(default_factory=list)  # files to delete once the stage is done

    def import_later(self) -> None:
        """Worth doing while the stage waits for COLMAP."""
        for stage in self.later:
            builder(stage)


def builder(stage: str) -> Callable[[Job, Any], dict[str, Any]]:
    return importlib.import_module(f"sparsesplat.commands.{stage}").build
