"""How a stage is called. A stage is a module of this package with a function `build(job, settings)`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparsesplat.settings import Compute
from sparsesplat.workspace import Workspace


@dataclass(frozen=True)
class Job:
    """What a stage's `build` is given beside its settings.

    `build` reads earlier stages' files from `workspace`, and writes its own under `draft`, laid out as they will lie in
    the workspace. It returns its result (see `sparsesplat.results`), without the seconds, which its caller measures.
    """

    workspace: Workspace
    draft: Path
    compute: Compute
    key: str  # a digest of the stage's inputs
    later: list[str]  # the stages that follow in this command
    obsolete: list[Path] = field(default_factory=list)  # `build` adds the files to delete once its own are in place

    def import_later(self) -> None:
        """Import the later stages' modules, which takes a second that can be spent while COLMAP works."""
        for stage in self.later:
            builder(stage)


def builder(stage: str) -> Callable[[Job, Any], dict[str, Any]]:
    """A stage's `build` function. Its module is imported only now, since it brings heavy packages."""
    return importlib.import_module(f"sparsesplat.commands.{stage}").build
