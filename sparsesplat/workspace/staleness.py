"""Which stages are up to date, and why the others are not, judged from their records. Nothing heavy is imported."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import digest
from sparsesplat.progress import list_names
from sparsesplat.results import EarlierCapture, KeptModel, StageStatus, StatusResult
from sparsesplat.settings import (
    DensifySettings,
    EvalSettings,
    SfmSettings,
    StageSettings,
    TrainSettings,
    UpsampleSettings,
)
from sparsesplat.workspace import Record, Workspace
from sparsesplat.workspace.capture import source_changes
from sparsesplat.workspace.inputs import Fingerprint, fingerprint

STAGES: dict[str, type[StageSettings]] = {
    "sfm": SfmSettings,
    "densify": DensifySettings,
    "upsample": UpsampleSettings,  # part of the chain only once it has been asked for
    "train": TrainSettings,
    "eval": EvalSettings,
}
CHAIN = "sfm", "densify", "upsample", "train"  # the stages that make a model
_DEFAULTS = ("seed", 0), ("preset", "default"), ("lpips", False)  # the options and values that `as_options` omits


@dataclass(frozen=True)
class State:
    state: Literal["done", "stale", "missing"]
    reason: str = ""  # why it is stale


def recorded(workspace: Workspace, stage: str) -> Any:
    """The settings that a stage last ran with, or None."""
    record = workspace.record(stage)
    return record and STAGES[stage].from_json(record.settings)


def input_from(before: Record | None) -> dict[str, str]:
    """The input "after", which ties a stage to the one `before` it: a digest of all that the earlier stages made."""
    return {"after": digest([before.inputs.get("after"), before.output])} if before else {}


def is_current(workspace: Workspace, record: Record | None, inputs: dict[str, Any]) -> bool:
    """Whether a stage finished with exactly these `inputs`, and still has all its files."""
    return bool(record and record.inputs == inputs and workspace.is_whole(record))


def has_finished_model(workspace: Workspace) -> bool:
    """Whether the current model was trained on the stages as they are stored, whatever has become of their inputs."""
    before = None
    for record in filter(None, map(workspace.record, CHAIN)):
        if not record.output or record.inputs.get("after") != input_from(before).get("after"):
            return False
        before = record
    return before is not None and "model" in before.result and (workspace.root / before.result["model"]).is_file()


def why_stale(
    workspace: Workspace, record: Record, settings: StageSettings, found: Fingerprint, before: Record | None
) -> str:
    """Why a stage's `record` is out of date, in words; empty if it is not.

    `found` is the fingerprint of `settings` and their files as they are now. `before` is the previous stage's record.
    """
    if not record.output:
        return "it was interrupted"
    reasons = []
    for option in sorted((record.inputs.keys() | found.inputs.keys()) - {"after"}):
        if record.inputs.get(option) != found.inputs.get(option):
            reasons.append(_change_in(option, workspace, record, settings, found))
    if record.inputs.get("after") != input_from(before).get("after"):
        reasons.append("an earlier stage has been run again since")
    if missing := workspace.missing_files(record):
        reasons.append(f"the workspace has lost {list_names(missing, 3)}")
    return ", and ".join(reasons)


def _change_in(option: str, workspace: Workspace, record: Record, settings: StageSettings, found: Fingerprint) -> str:
    """In words: that an option has changed since `record`, or, if it is a path, that its content has."""
    value = vars(settings).get(option)
    if not isinstance(value, Path) or option not in record.inputs:
        return f"{_flag(option)} has changed"
    details = source_changes(workspace, record, found.sources) if option == "source" else ""
    return f"the content of {value} has changed" + (f" ({details})" if details else "")


def result_of(workspace: Workspace, record: Record) -> dict[str, Any]:
    """A stage's result, with the model's full path. The record's is relative, so that the workspace can be moved."""
    result = dict(record.result)
    if "model" in result:
        result["model"] = str(workspace.root / result["model"])
    return result


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def as_options(settings: dict[str, Any]) -> str:
    """Recorded settings as they would be typed, without the source and without those at their defaults."""
    words = []
    for option, value in settings.items():
        if option == "source" or (option, value) in _DEFAULTS:
            continue
        words.append(_flag(option))
        if value is not True:
            words.append(shlex.quote(str(value)))
    return " ".join(words)


def no_reconstruction(workspace: Workspace) -> SparsesplatError:
    command = f"sparsesplat run PHOTOS -w {shlex.quote(str(workspace.root))}"
    return SparsesplatError(f"There are no cameras in {workspace.root} yet. Run: {command}")


def states_of(workspace: Workspace, stages: tuple[str, ...]) -> dict[str, State]:
    """The state of each of `stages`, which are the first few of `STAGES`. Those after a stale one are stale too."""
    states = {}
    before = None
    reason = ""
    for stage in stages:
        if record := workspace.record(stage):
            reason = reason or _why_recorded_is_stale(workspace, stage, record, before)
            states[stage] = State("stale" if reason else "done", reason)
            before = record
        elif stage != "upsample":
            states[stage] = State("missing")
            reason = reason or f"{stage} is missing"
    return states


def _why_recorded_is_stale(workspace: Workspace, stage: str, record: Record, before: Record | None) -> str:
    settings = recorded(workspace, stage)
    try:
        return why_stale(workspace, record, settings, fingerprint(workspace, stage, settings), before)
    except SparsesplatError as error:
        return f"the input of {stage} can no longer be read ({error})"


def status(workspace: Workspace) -> StatusResult:
    stages = {}
    for stage, state in states_of(workspace, tuple(STAGES)).items():
        record = workspace.record(stage)
        options = as_options(record.settings) if record else ""
        stages[stage] = StageStatus(state=state.state, reason=state.reason, options=options)
    models = [_describe_model(workspace, record) for record in workspace.kept_models() if workspace.is_whole(record)]
    earlier = []
    for displaced in workspace.earlier():
        if sfm := displaced.record("sfm"):
            earlier.append(EarlierCapture(workspace=str(displaced.root), source=sfm.settings["source"]))
    return StatusResult(stages=stages, models=models, earlier=earlier)


def _describe_model(workspace: Workspace, record: Record) -> KeptModel:
    current = workspace.record("train")
    is_the_current_one = current is not None and record.inputs == current.inputs
    details = {"options": as_options(record.settings), "current": is_the_current_one}
    return cast(KeptModel, result_of(workspace, record) | details)
