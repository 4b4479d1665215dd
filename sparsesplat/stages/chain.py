"""Building the stages that are not up to date. Nothing heavy is imported until there is work."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparsesplat.files import digest
from sparsesplat.progress import log
from sparsesplat.settings import Compute, DensifySettings, Seeded
from sparsesplat.stages.job import Job, builder
from sparsesplat.stages.staleness import (
    STAGES,
    after,
    as_options,
    inputs_of,
    is_current,
    located,
    no_reconstruction,
    recorded,
)
from sparsesplat.stages.workspace import MODELS, Record, Workspace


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
    inputs = {stage: inputs_of(workspace, stage, settings) for stage, settings in plan.items() if settings}
    results, before = {}, None
    with workspace.writing():
        for done, (stage, own) in enumerate(inputs.items(), 1):
            later = list(inputs)[done:]
            before = _ensure(workspace, stage, plan[stage], own | after(before), compute, stage in asked, later)
            results[stage] = located(workspace, before)
    return results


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
    name, options = f"{MODELS}/{digest(inputs)}/train" if stage == "train" else stage, as_options(settings.to_json())
    record, title = workspace.record(name), f"{stage} {options}".strip()
    if record and is_current(workspace, record, inputs) and not (asked and compute.force):
        log.info("Up to date: %s.", title)
        record = replace(record, settings=settings.to_json())
    else:
        log.info("Running %s%s.", title, "" if asked else f", which is {'stale' if record else 'missing'}")
        from sparsesplat.compute import threads

        work = builder(stage)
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
