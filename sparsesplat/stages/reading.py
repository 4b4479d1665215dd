"""Using the current model, for the commands that never train and take no lock."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import digest
from sparsesplat.progress import log
from sparsesplat.settings import Compute, EvalSettings
from sparsesplat.stages.staleness import after, as_options, inputs_of, is_current, no_reconstruction, states_of
from sparsesplat.stages.workspace import REPORT, Record, Workspace

if TYPE_CHECKING:
    from sparsesplat.stages.scene import Scene


def _trained(workspace: Workspace) -> Record:
    """The current model's record, for commands that never train."""
    states, record = states_of(workspace, "train"), workspace.record("train")
    if states["train"] == "done" and record:
        return record
    if states["sfm"] == "missing":
        raise no_reconstruction(workspace)
    problem = "is out of date, because its inputs changed" if record else "has not been trained yet"
    words = "sparsesplat train", as_options(record.settings if record else {}), "-w", shlex.quote(str(workspace.root))
    command = " ".join(filter(None, words))
    raise SparsesplatError(f"The model in {workspace.root} {problem}. Run: {command}")


def opened(source: Workspace | Path, compute: Compute, spz_axes: str = "ply") -> AbstractContextManager["Scene"]:
    """A workspace's current model, or a splat file."""
    return _loaded(source if isinstance(source, Path) else (source, _trained(source)), compute, spz_axes)


@contextmanager
def _loaded(source: tuple[Workspace, Record] | Path, compute: Compute, spz_axes: str = "ply") -> Iterator["Scene"]:
    from sparsesplat import device
    from sparsesplat.compute import threads
    from sparsesplat.model import Model
    from sparsesplat.stages.scene import Scene

    with threads.limit(compute.threads), device.using(compute.device) as chosen:
        if isinstance(source, Path):
            yield Scene.of_file(source, chosen, spz_axes)
        else:
            workspace, trained = source
            yield Scene.of_workspace(workspace, Model.load(workspace.root / trained.result["model"], chosen))


def scored(workspace: Workspace, settings: EvalSettings, compute: Compute) -> dict[str, Any]:
    """`eval` keeps a record like any stage, and writes only whole files."""
    inputs = after(trained := _trained(workspace)) | inputs_of(workspace, "eval", settings)
    record = workspace.record("eval")
    both = record, workspace.record("report")
    if record and all(is_current(workspace, each, inputs) for each in both) and not compute.force:
        log.info("Up to date: %s.", f"eval {as_options(record.settings)}".strip())
        workspace.touch("eval")
        return record.result
    with _loaded((workspace, trained), compute) as scene:
        from sparsesplat.stages.evaluate import evaluate
        from sparsesplat.stages.report import write_report

        views, result = evaluate(scene, settings)
        write_report(workspace.root / REPORT, scene, views, result)
    workspace.write_record("report", Record({}, inputs, {}, [REPORT], digest(result)))
    workspace.write_record("eval", Record(settings.to_json(), inputs, result, output=digest(result)))
    return result


def reported(workspace: Workspace, compute: Compute) -> None:
    """The report, when there is nothing to score."""
    inputs = after(trained := _trained(workspace))
    if not is_current(workspace, workspace.record("report"), inputs) or compute.force:
        with _loaded((workspace, trained), compute) as scene:
            from sparsesplat.stages.report import write_report

            write_report(workspace.root / REPORT, scene)
        workspace.write_record("report", Record({}, inputs, {}, [REPORT], digest(inputs)))
