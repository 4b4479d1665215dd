"""Which stages are up to date, judged from their records. Nothing heavy is imported."""

import shlex
from pathlib import Path
from typing import Any

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import digest, digest_files
from sparsesplat.formats.discover import discover
from sparsesplat.settings import DensifySettings, EvalSettings, Seeded, SfmSettings, TrainSettings, UpsampleSettings
from sparsesplat.stages.workspace import Record, Workspace

STAGES: dict[str, type[Seeded]] = {
    "sfm": SfmSettings,
    "densify": DensifySettings,
    "upsample": UpsampleSettings,  # part of the chain only once it has been asked for
    "train": TrainSettings,
    "eval": EvalSettings,
}


def recorded(workspace: Workspace, stage: str) -> Any:
    """The settings that a stage last ran with, or None."""
    record = workspace.record(stage)
    return record and STAGES[stage].from_json(record.settings)


def inputs_of(workspace: Workspace, stage: str, settings: Seeded) -> dict[str, Any]:
    """What shapes the result, with each path replaced by a digest of its content."""
    inputs, last = settings.shaping(), workspace.record(stage)
    for name, path in vars(settings).items():
        if not isinstance(path, Path):
            continue
        if path.exists() and name == "source":
            source = discover(path, inputs.get("images"))
            inputs[name] = digest_files(source.files(), source.root)
        elif path.exists():
            inputs[name] = digest_files(
                sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path], path
            )
        elif last and last.settings.get(name) == str(path.absolute()):
            inputs[name] = last.inputs[name]  # the original has moved away, and the workspace stands alone
        else:
            raise SparsesplatError(f"{path} does not exist. Check the path.")
    return {name: value for name, value in inputs.items() if value is not None}


def after(before: Record | None) -> dict[str, str]:
    """A digest of all that the earlier stages made."""
    return {"after": digest([before.inputs.get("after"), before.output])} if before else {}


def is_current(workspace: Workspace, record: Record | None, inputs: dict[str, Any]) -> bool:
    return bool(record and record.inputs == inputs and workspace.is_whole(record))


def located(workspace: Workspace, record: Record) -> dict[str, Any]:
    """Records hold paths from the workspace's root, so that it can move."""
    return {name: str(workspace.root / value) if name == "model" else value for name, value in record.result.items()}


def as_options(settings: dict[str, Any]) -> str:
    plain = [("seed", 0), ("preset", "default"), ("lpips", False)]
    chosen = {name: value for name, value in settings.items() if name != "source" and (name, value) not in plain}
    return " ".join(
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(str(value))}")
        for name, value in chosen.items()
    )


def no_reconstruction(workspace: Workspace) -> SparsesplatError:
    command = f"sparsesplat run PHOTOS -w {shlex.quote(str(workspace.root))}"
    return SparsesplatError(f"There are no cameras in {workspace.root} yet. Run: {command}")


def states_of(workspace: Workspace, last: str) -> dict[str, str]:
    """Whether each stage is "done", "stale" or "missing"."""
    found, before, sound = {}, None, True
    for stage in list(STAGES)[: list(STAGES).index(last) + 1]:
        if record := workspace.record(stage):
            try:
                inputs = inputs_of(workspace, stage, recorded(workspace, stage)) | after(before)
            except SparsesplatError:  # the input has been broken since
                inputs = {}
            sound = sound and is_current(workspace, record, inputs)
            found[stage], before = "done" if sound else "stale", record
        elif stage != "upsample":
            found[stage], sound = "missing", False
    return found


def status(workspace: Workspace) -> dict[str, Any]:
    states = states_of(workspace, "eval")
    records = {stage: workspace.record(stage) for stage in states}
    stages = {
        stage: {"state": states[stage], "options": as_options(r.settings) if r else ""} for stage, r in records.items()
    }
    models = [
        located(workspace, record)
        | {
            "options": as_options(record.settings),
            "current": bool(records["train"] and record.inputs == records["train"].inputs),
        }
        for record in workspace.kept_models()
        if workspace.is_whole(record)
    ]
    return {"stages": stages, "models": models}
