"""Using the last finished model, for the commands that never train and take no lock."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import digest
from sparsesplat.progress import log
from sparsesplat.results import EvalResult
from sparsesplat.settings import Compute, EvalSettings, SpzAxes
from sparsesplat.workspace import REPORT, Record, Workspace
from sparsesplat.workspace.inputs import fingerprint
from sparsesplat.workspace.keeping import Trained, finished
from sparsesplat.workspace.ledger import Ledger
from sparsesplat.workspace.staleness import CHAIN, as_options, input_from, is_current, no_reconstruction, states_of

if TYPE_CHECKING:
    from sparsesplat.commands.scene import Scene


def _trained(workspace: Workspace) -> Trained:
    """The last finished model. If it is stale (its inputs have changed since), it is used with a warning."""
    states = states_of(workspace, CHAIN)
    if states["sfm"].state == "missing":
        raise no_reconstruction(workspace)
    last = workspace.record("train")
    options = as_options(last.settings if last else {})
    command = " ".join(filter(None, ["sparsesplat train", options, "-w", shlex.quote(str(workspace.root))]))
    reason = states["train"].reason  # why it is stale, if it is
    trained = finished(workspace)
    if trained is None:
        problem = f"is stale: {reason}" if reason else "has not been trained yet"
        raise SparsesplatError(f"The model in {workspace.root} {problem}. Run: {command}")
    if reason:
        log.warning("Using the last finished model, which is stale: %s. To renew it, run: %s", reason, command)
    return trained


def opened(source: Workspace | Path, compute: Compute, spz_axes: SpzAxes = "ply") -> AbstractContextManager["Scene"]:
    """Open a workspace's last finished model, or a splat file, for the length of a `with` block.

    `spz_axes` says how to read an SPZ file that does not state its axes.
    """
    return _loaded(source if isinstance(source, Path) else _trained(source), compute, spz_axes)


@contextmanager
def _loaded(source: Trained | Path, compute: Compute, spz_axes: SpzAxes = "ply") -> Iterator["Scene"]:
    """The scene on the device that `compute` asks for. Its limit on threads holds until the block ends."""
    from sparsesplat import device
    from sparsesplat.commands.scene import file_scene, workspace_scene
    from sparsesplat.compute import threads
    from sparsesplat.model import Model

    with threads.limit(compute.threads), device.using(compute.device) as chosen:
        if isinstance(source, Path):
            yield file_scene(source, chosen, spz_axes)
        else:
            yield workspace_scene(source.workspace, Model.load(source.model_file, chosen))


def scored(workspace: Workspace, settings: EvalSettings, compute: Compute) -> EvalResult:
    """Score the model and write its report, unless both are up to date. Like a stage, `eval` keeps a record."""
    trained = _trained(workspace)
    # `is_asked`: the folders are named on this command line, so an emptied one must not pass for the one last read.
    eval_fingerprint = fingerprint(workspace, "eval", settings, is_asked=True)
    inputs = input_from(trained.record) | eval_fingerprint.inputs  # a record is current while these match its own
    record = workspace.record("eval")
    has_report = is_current(workspace, workspace.record("report"), inputs)
    if record and is_current(workspace, record, inputs) and has_report and not compute.force:
        log.info("Up to date: %s.", f"eval {as_options(record.settings)}".strip())
        workspace.touch("eval")  # so that Make sees eval.json as up to date
        return cast(EvalResult, record.result)
    with _loaded(trained, compute) as scene:
        from sparsesplat.commands.evaluate import evaluate
        from sparsesplat.commands.report import write_report

        views, result = evaluate(scene, settings)
        write_report(workspace.root / REPORT, scene, views, dict(result))
    Ledger(workspace).add(eval_fingerprint.contents())  # so that no later output replaces the files that were read
    _record_report(workspace, inputs)
    workspace.write_record("eval", Record(settings.to_json(), inputs, dict(result), output=digest(result)))
    return result


def reported(workspace: Workspace, compute: Compute) -> None:
    """Write the report with no scores, unless it is up to date."""
    trained = _trained(workspace)
    inputs = input_from(trained.record)
    if not is_current(workspace, workspace.record("report"), inputs) or compute.force:
        with _loaded(trained, compute) as scene:
            from sparsesplat.commands.report import write_report

            write_report(workspace.root / REPORT, scene)
        _record_report(workspace, inputs)


def _record_report(workspace: Workspace, inputs: dict[str, Any]) -> None:
    """Note what the report was made from. No stage follows it, so any `output` will do: it only marks it as whole."""
    workspace.write_record("report", Record({}, inputs, result={}, files=[REPORT], output=digest(inputs)))
