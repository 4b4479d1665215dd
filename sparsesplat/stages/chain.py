"""Which stages are up to date, and building those that are not. Nothing heavy is imported until there is work."""

import importlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import digest, digest_files
from sparsesplat.formats.discover import discover, list_photos
from sparsesplat.progress import log
from sparsesplat.settings import PRESETS, Compute, DensifySettings, Seeded, SfmSettings, TrainSettings
from sparsesplat.workspace import MODELS, Record, Workspace


@dataclass(frozen=True)
class Job:
    """What a stage's `build` is given. It writes its files under `draft` and returns its result."""

    workspace: Workspace
    draft: Path
    compute: Compute
    key: str  # a digest of the stage's inputs


def _sfm_inputs(settings: SfmSettings) -> dict[str, Any]:
    def source() -> str:
        found = discover(settings.source, settings.images)
        return digest_files(found.files(), found.root)

    return {"source": source, "masks": lambda: settings.masks and digest_files(list_photos(settings.masks, True), settings.masks)}


def _densify_inputs(settings: DensifySettings) -> dict[str, Any]:
    preset = PRESETS[settings.preset]
    method = None if settings.points else settings.method or preset.method
    # Only these presets change the points, so moving between the others keeps the cloud.
    effort = settings.preset in (("fast", "best", "eap-gs") if method == "stereo" else ("eap-gs",))
    return {"method": method, "preset": settings.preset if effort else None}


def _train_inputs(settings: TrainSettings) -> dict[str, Any]:
    return {"model": settings.model or PRESETS[settings.preset].model}


STAGES: dict[str, tuple[type[Seeded], Callable[[Any], dict[str, Any]]]] = {
    "sfm": (SfmSettings, _sfm_inputs),
    "densify": (DensifySettings, _densify_inputs),
    "train": (TrainSettings, _train_inputs),
}


def recorded(workspace: Workspace, stage: str) -> Any:
    """The settings that a stage last ran with, or None."""
    record = workspace.record(stage)
    return record and STAGES[stage][0].from_json(record.settings)


def inputs_of(workspace: Workspace, stage: str, settings: Seeded, before: Record | None) -> dict[str, Any]:
    """The settings, with each path replaced by a digest of its content, and all that the earlier stages made."""
    inputs, last = vars(settings) | STAGES[stage][1](settings), workspace.record(stage)
    for name, value in vars(settings).items():
        if isinstance(value, Path) and value.exists():
            inputs[name] = inputs[name]() if callable(inputs[name]) else digest_files([value], value)
        elif isinstance(value, Path) and last and last.settings.get(name) == str(value.absolute()):
            inputs[name] = last.inputs[name]  # the original has moved away, and the workspace stands alone
        elif isinstance(value, Path):
            raise SparsesplatError(f"{value} does not exist.")
    inputs["after"] = before and digest([before.inputs.get("after"), before.output])
    return {name: value for name, value in inputs.items() if value is not None and not callable(value)}


def ensure(workspace: Workspace, stage: str, settings: Seeded, before: Record | None, compute: Compute, asked: bool) -> Record:
    """Bring a stage up to date. One that was not `asked` for is neither forced nor touched."""
    inputs = inputs_of(workspace, stage, settings, before)
    name = f"{MODELS}/{digest(inputs)}/train" if stage == "train" else stage
    record = workspace.record(name)
    if record and record.inputs == inputs and workspace.is_whole(record) and not (asked and compute.force):
        log.info("%s is up to date%s.", stage, describe(settings.to_json()))
        record = replace(record, settings=settings.to_json())
    else:
        why = "" if asked else f", which is {'stale' if record else 'missing'}"
        log.info("Running %s%s%s.", stage, describe(settings.to_json()), why)
        from sparsesplat.compute import threads

        start, build = time.perf_counter(), importlib.import_module(f"sparsesplat.stages.{stage}").build
        with workspace.drafting() as draft, threads.limit(compute.threads):
            result = build(Job(workspace, draft, compute, digest(inputs)), settings)
            result = {"seconds": round(time.perf_counter() - start, 3)} | result
            record = workspace.commit(name, draft, settings.to_json(), inputs, result)
    if record != workspace.record(stage):
        workspace.write_record(stage, record)
    elif asked:
        workspace.touch(stage)
    return record


def describe(settings: dict[str, Any]) -> str:
    """The settings as the options that would choose them."""
    plain = {("seed", 0), ("preset", "default")}
    options = [f"--{name.replace('_', '-')} {value}" for name, value in settings.items() if name != "source" and (name, value) not in plain]
    return f" ({' '.join(options)})" if options else ""


def states(workspace: Workspace) -> dict[str, str]:
    """Whether each stage is "done", "stale" or "missing"."""
    found, before, sound = {}, None, True
    for stage in STAGES:
        record = workspace.record(stage)
        if record is None:
            found[stage], sound = "missing", False
            continue
        try:
            sound = sound and workspace.is_whole(record) and record.inputs == inputs_of(workspace, stage, recorded(workspace, stage), before)
        except SparsesplatError:  # the input has been broken since
            sound = False
        found[stage], before = "done" if sound else "stale", record
    return found


def require(workspace: Workspace, stage: str) -> Record:
    """The stage's record, for commands that never build it."""
    found, record = states(workspace), workspace.record(stage)
    if found[stage] == "done" and record:
        return record
    if found["sfm"] == "missing":
        raise SparsesplatError(f"There is no reconstruction in {workspace.root}. Run: sparsesplat run PHOTOS -w {workspace.root}")
    problem = f"is out of date, because its inputs changed" if record else "does not exist yet"
    what = "model" if stage == "train" else f"result of {stage}"
    options = describe(record.settings).replace(" (", " ").rstrip(")") if record else ""
    raise SparsesplatError(f"The {what} in {workspace.root} {problem}. Run: sparsesplat {stage}{options} -w {workspace.root}")
