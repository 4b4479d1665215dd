"""Which stages are up to date, and building those that are not. Nothing heavy is imported until there is work."""

import importlib
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import digest, digest_files
from sparsesplat.formats.discover import discover
from sparsesplat.progress import log
from sparsesplat.settings import (
    Compute,
    DensifySettings,
    EvalSettings,
    Seeded,
    SfmSettings,
    TrainSettings,
    UpsampleSettings,
)
from sparsesplat.workspace import MODELS, REPORT, Record, Workspace

if TYPE_CHECKING:
    from sparsesplat.stages.scene import Scene

STAGES: dict[str, type[Seeded]] = {
    "sfm": SfmSettings,
    "densify": DensifySettings,
    "upsample": UpsampleSettings,  # part of the chain only once it has been asked for
    "train": TrainSettings,
    "eval": EvalSettings,
}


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
            _builder(stage)


def _builder(stage: str) -> Callable[[Job, Any], dict[str, Any]]:
    return importlib.import_module(f"sparsesplat.stages.{stage}").build


def recorded(workspace: Workspace, stage: str) -> Any:
    """The settings that a stage last ran with, or None."""
    record = workspace.record(stage)
    return record and STAGES[stage].from_json(record.settings)


def build(
    workspace: Workspace, asked: Mapping[str, Seeded], compute: Compute, earlier: Mapping[str, Seeded] | None = None
) -> dict[str, Any]:
    """Bring the `asked` stages up to date. Those before them keep their settings, unless `earlier` has new ones."""
    names = list(STAGES)[: max(map(list(STAGES).index, asked)) + 1]
    plan = {stage: asked.get(stage) or (earlier or {}).get(stage) or recorded(workspace, stage) for stage in names}
    if not plan["sfm"]:
        raise no_reconstruction(workspace)
    if "densify" in plan:
        plan["densify"] = plan["densify"] or DensifySettings()
    # Before anything is written, so that a mistyped path leaves no trace.
    inputs = {stage: _inputs(workspace, stage, settings) for stage, settings in plan.items() if settings}
    results, before = {}, None
    with workspace.writing():
        for done, (stage, own) in enumerate(inputs.items(), 1):
            later = list(inputs)[done:]
            before = _ensure(workspace, stage, plan[stage], own | _after(before), compute, stage in asked, later)
            results[stage] = _located(workspace, before)
    return results


def _inputs(workspace: Workspace, stage: str, settings: Seeded) -> dict[str, Any]:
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


def _after(before: Record | None) -> dict[str, str]:
    """A digest of all that the earlier stages made."""
    return {"after": digest([before.inputs.get("after"), before.output])} if before else {}


def _ensure(
    workspace: Workspace,
    stage: str,
    settings: Seeded,
    inputs: dict[str, Any],
    compute: Compute,
    asked: bool,
    later: list[str],
) -> Record:
    """A stage that was not `asked` for is neither forced nor touched."""
    name, options = f"{MODELS}/{digest(inputs)}/train" if stage == "train" else stage, _as_options(settings.to_json())
    record, title = workspace.record(name), f"{stage} {options}".strip()
    if record and _is_current(workspace, record, inputs) and not (asked and compute.force):
        log.info("Up to date: %s.", title)
        record = replace(record, settings=settings.to_json())
    else:
        log.info("Running %s%s.", title, "" if asked else f", which is {'stale' if record else 'missing'}")
        from sparsesplat.compute import threads

        work = _builder(stage)
        with workspace.drafting() as draft, threads.limit(compute.threads):
            start = time.perf_counter()
            result = work(job := Job(workspace, draft, compute, digest(inputs), later), settings)
            result = {"seconds": round(time.perf_counter() - start, 3)} | result
            record = workspace.commit(name, draft, settings.to_json(), inputs, result)
        for path in job.scratch:
            path.unlink(missing_ok=True)
    if record != workspace.record(stage):
        workspace.write_record(stage, record)
    elif asked:
        workspace.touch(stage)
    return record


def _located(workspace: Workspace, record: Record) -> dict[str, Any]:
    """Records hold paths from the workspace's root, so that it can move."""
    return {name: str(workspace.root / value) if name == "model" else value for name, value in record.result.items()}


def _as_options(settings: dict[str, Any]) -> str:
    plain = [("seed", 0), ("preset", "default"), ("lpips", False)]
    chosen = {name: value for name, value in settings.items() if name != "source" and (name, value) not in plain}
    return " ".join(
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(str(value))}")
        for name, value in chosen.items()
    )


def no_reconstruction(workspace: Workspace) -> SparsesplatError:
    command = f"sparsesplat run PHOTOS -w {shlex.quote(str(workspace.root))}"
    return SparsesplatError(f"There are no cameras in {workspace.root} yet. Run: {command}")


def _states(workspace: Workspace, last: str) -> dict[str, str]:
    """Whether each stage is "done", "stale" or "missing"."""
    found, before, sound = {}, None, True
    for stage in list(STAGES)[: list(STAGES).index(last) + 1]:
        if record := workspace.record(stage):
            try:
                inputs = _inputs(workspace, stage, recorded(workspace, stage)) | _after(before)
            except SparsesplatError:  # the input has been broken since
                inputs = {}
            sound = sound and _is_current(workspace, record, inputs)
            found[stage], before = "done" if sound else "stale", record
        elif stage != "upsample":
            found[stage], sound = "missing", False
    return found


def status(workspace: Workspace) -> dict[str, Any]:
    states = _states(workspace, "eval")
    records = {stage: workspace.record(stage) for stage in states}
    stages = {
        stage: {"state": states[stage], "options": _as_options(r.settings) if r else ""} for stage, r in records.items()
    }
    models = [
        _located(workspace, record)
        | {
            "options": _as_options(record.settings),
            "current": bool(records["train"] and record.inputs == records["train"].inputs),
        }
        for record in workspace.kept_models()
        if workspace.is_whole(record)
    ]
    return {"stages": stages, "models": models}


def _trained(workspace: Workspace) -> Record:
    """The current model's record, for commands that never train."""
    states, record = _states(workspace, "train"), workspace.record("train")
    if states["train"] == "done" and record:
        return record
    if states["sfm"] == "missing":
        raise no_reconstruction(workspace)
    problem = "is out of date, because its inputs changed" if record else "has not been trained yet"
    command = " ".join(
        filter(
            None,
            [
                "sparsesplat train",
                _as_options(record.settings if record else {}),
                "-w",
                shlex.quote(str(workspace.root)),
            ],
        )
    )
    raise SparsesplatError(f"The model in {workspace.root} {problem}. Run: {command}")


@contextmanager
def opened(source: Workspace | Path, compute: Compute, spz_axes: str = "ply") -> Iterator["Scene"]:
    """A workspace's current model, or a splat file."""
    path = source.root / _trained(source).result["model"] if isinstance(source, Workspace) else source
    from sparsesplat.compute import device, threads
    from sparsesplat.model import Model
    from sparsesplat.stages.scene import Scene

    with threads.limit(compute.threads), device.using(compute.device) as chosen:
        if isinstance(source, Workspace):
            yield Scene.of_workspace(source, Model.load(path, chosen))
        else:
            yield Scene.of_file(path, chosen, spz_axes)


def _is_current(workspace: Workspace, record: Record | None, inputs: dict[str, Any]) -> bool:
    return bool(record and record.inputs == inputs and workspace.is_whole(record))


def scored(workspace: Workspace, settings: EvalSettings, compute: Compute) -> dict[str, Any]:
    """`eval` keeps a record like any stage, but takes no lock: it writes only whole files."""
    inputs, record = _after(_trained(workspace)) | _inputs(workspace, "eval", settings), workspace.record("eval")
    both = record, workspace.record("report")
    if record and all(_is_current(workspace, each, inputs) for each in both) and not compute.force:
        log.info("Up to date: %s.", f"eval {_as_options(record.settings)}".strip())
        workspace.touch("eval")
        return record.result
    with opened(workspace, compute) as scene:
        from sparsesplat.stages.evaluate import evaluate
        from sparsesplat.stages.report import write_report

        views, result = evaluate(scene, settings)
        write_report(scene, views, result)
    workspace.write_record("report", Record({}, inputs, {}, [REPORT], digest(result)))
    workspace.write_record("eval", Record(settings.to_json(), inputs, result, output=digest(result)))
    return result


def reported(workspace: Workspace, compute: Compute) -> None:
    """The report, when there is nothing to score."""
    inputs = _after(_trained(workspace))
    if not _is_current(workspace, workspace.record("report"), inputs) or compute.force:
        with opened(workspace, compute) as scene:
            from sparsesplat.stages.report import write_report

            write_report(scene)
        workspace.write_record("report", Record({}, inputs, {}, [REPORT], digest(inputs)))
