"""Keeping finished work usable when a command replaces what it rests on. What is kept is a workspace of its own."""

import itertools
import shlex
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sparsesplat.formats.listing import WORKSPACE_MARKER
from sparsesplat.progress import log
from sparsesplat.scratch import scratch_folder
from sparsesplat.workspace import (
    CHECKPOINT,
    EARLIER,
    LAST_FINISHED,
    LEDGER,
    LOSSES,
    MODEL,
    MODELS,
    RECORDS,
    SOURCES,
    Record,
    Workspace,
)
from sparsesplat.workspace.capture import capture_record
from sparsesplat.workspace.staleness import CHAIN, has_finished_model

REPLACED = "replaced-originals"  # a folder that never exists, named as the source of a capture that was overwritten


class Trained(NamedTuple):
    """A finished model."""

    workspace: Workspace  # holds it, with the photos, cameras and split that it was trained on
    record: Record  # of `train`

    @property
    def model_file(self) -> Path:
        return self.workspace.root / self.record.result["model"]


def finished(workspace: Workspace) -> Trained | None:
    """The last model whose training finished, if there is one."""
    for holder in (workspace, Workspace(workspace.root / LAST_FINISHED)):
        if has_finished_model(holder) and (record := holder.record("train")):
            return Trained(holder, record)
    return None


def keep_finished(workspace: Workspace) -> None:
    """Copy a finished model and its stages into LAST_FINISHED. Call this before replacing one of those stages."""
    if has_finished_model(workspace):
        release_finished(workspace)  # an older copy that an interruption has left
        _copy(workspace, _stage_files(workspace, CHAIN), workspace.root / LAST_FINISHED)


def release_finished(workspace: Workspace) -> None:
    """Delete what `keep_finished` kept, once the workspace has a finished model of its own again."""
    kept = Workspace(workspace.root / LAST_FINISHED)
    if kept.exists and has_finished_model(workspace):
        with scratch_folder(workspace.root) as trash:  # deleted on leaving; the rename makes the removal atomic
            kept.root.rename(trash / LAST_FINISHED)


def set_capture_aside(workspace: Workspace, newcomer: Path) -> None:
    """Make room for the capture at `newcomer`: move all that the stages have made into `earlier/`, and say where.

    The user's own files stay.
    """
    sfm = capture_record(workspace)
    assert sfm
    workspace.write_record("sfm", sfm)  # the user may have deleted it
    source = Path(sfm.settings["source"])
    name = source.resolve().name
    folder = _unused(workspace.root / EARLIER, Path(name).stem)
    files = _capture_files(workspace)
    _copy(workspace, files, folder)
    if source.resolve() == newcomer.resolve():
        # The originals have been replaced. A source that is missing counts as unchanged, so the copy stays current.
        gone = (folder / REPLACED / name).absolute()
        Workspace(folder).write_record("sfm", replace(sfm, settings=sfm.settings | {"source": str(gone)}))
    log.warning(
        "This is another capture, so the one from %s has moved to %s. To use it, give: -w %s",
        source,
        folder,
        shlex.quote(str(folder)),
    )
    for file in files:
        (workspace.root / file).unlink()
    subfolders = {parent for file in files for parent in file.parents[:-1]}  # the last parent is the root
    for parent in sorted(subfolders, reverse=True):  # each before the folder that holds it
        with suppress(OSError):  # it holds files of the user's
            (workspace.root / parent).rmdir()


def _unused(parent: Path, name: str) -> Path:
    """The first of name, name-2, name-3 and so on that does not exist in `parent`."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(parent / name for name in names if not (parent / name).exists())


def _stage_files(workspace: Workspace, stages: tuple[str, ...]) -> list[Path]:
    """These stages' files and records, relative to the workspace's root.

    The last stage comes first, so that a deletion that is cut short leaves no later stage for the next capture.
    """
    files = []
    for stage in reversed(stages):
        if record := workspace.record(stage):
            files += [*record.own_files(), f"{stage}.json"]
    return [Path(file) for file in files if (workspace.root / file).is_file()]


def _capture_files(workspace: Workspace) -> list[Path]:
    """Every file that the stages have made, relative to the workspace's root."""
    patterns = [f"{MODELS}/*/{name}" for name in ("train.json", MODEL, LOSSES, CHECKPOINT)]
    patterns.append(f"{LAST_FINISHED}/**/*")
    # Models other than the current one, and kept copies, are in none of the stages' records.
    unlisted = [path for pattern in patterns for path in workspace.root.glob(pattern) if path.is_file()]
    files = [path.relative_to(workspace.root) for path in unlisted] + _stage_files(workspace, RECORDS)
    if (workspace.root / SOURCES).exists():
        files.append(Path(SOURCES))
    return list(dict.fromkeys(files))


def _copy(workspace: Workspace, files: list[Path], folder: Path) -> None:
    """Make `folder` a workspace with these files. It appears whole or not at all."""
    with scratch_folder(workspace.root) as scratch:
        draft = scratch / "workspace"
        common = [Path(name) for name in (WORKSPACE_MARKER, LEDGER) if (workspace.root / name).exists()]
        for file in (*common, *files):
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            try:
                # A link takes no space, and is safe because the stages replace their files and never edit them.
                (draft / file).hardlink_to(workspace.root / file)
            except OSError:  # memory cards and some network drives have no links
                shutil.copy2(workspace.root / file, draft / file)
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)
