"""Building the stages that are not up to date. Nothing heavy is imported until there is work."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sparsesplat.commands.job import Job, builder
from sparsesplat.files import digest
from sparsesplat.progress import log
from sparsesplat.scratch import scratch_folder
from sparsesplat.settings import Compute, DensifySettings, SfmSettings, SplitOptions, StageSettings, TrainSettings
from sparsesplat.workspace import MODELS, REPORT, Record, Workspace, keeping
from sparsesplat.workspace.capture import is_another_capture, remember_capture
from sparsesplat.workspace.guard import check_not_replaced_by_stages
from sparsesplat.workspace.inputs import Fingerprint, check_paths, effective, fingerprint
from sparsesplat.workspace.ledger import Ledger
from sparsesplat.workspace.staleness import (
    CHAIN,
    as_options,
    input_from,
    is_current,
    no_reconstruction,
    recorded,
    result_of,
    why_stale,
)


def build(
    workspace: Workspace, asked: Mapping[str, StageSettings], compute: Compute, split: SplitOptions | None = None
) -> dict[str, Any]:
    """Bring the `asked` stages up to date, and return the result of each stage up to the last of them.

    Stages that are not asked for keep their recorded settings. So does the split into training and held-out photos,
    apart from what `split` changes. If `sfm` is given another capture (set of photos), nothing recorded is kept.
    """
    split = split or SplitOptions()
    sfm = asked.get("sfm") or recorded(workspace, "sfm")
    if not isinstance(sfm, SfmSettings):
        raise no_reconstruction(workspace)
    # Before anything is written, so that a mistyped path leaves no trace.
    split_settings = DensifySettings().with_split(split)  # `densify` is the stage that reads the split's lists
    for stage, settings in [*asked.items(), ("densify", split_settings)]:
        check_paths(settings, workspace.record(stage))
        check_not_replaced_by_stages(workspace, settings)
    with workspace.writing():
        sfm_fingerprint = fingerprint(workspace, "sfm", sfm, is_asked="sfm" in asked)
        replaces_capture = is_another_capture(workspace, sfm.source, sfm_fingerprint)
        kept = {} if replaces_capture else {stage: recorded(workspace, stage) for stage in CHAIN}
        plan = _plan(asked, kept | {"sfm": sfm}, split)
        chain = _Chain(workspace, plan, set(asked), compute, replaces_capture)
        chain.ensure("sfm", sfm_fingerprint)
        remember_capture(workspace, chain.records["sfm"], sfm_fingerprint.sources)
        for stage, settings in list(plan.items())[1:]:  # the stages after `sfm`
            chain.ensure(stage, fingerprint(workspace, stage, settings))
    return {stage: result_of(workspace, record) for stage, record in chain.records.items()}


def _plan(asked: Mapping[str, StageSettings], kept: dict[str, Any], split: SplitOptions) -> dict[str, StageSettings]:
    """The settings of each stage, in order, up to the last that is asked for.

    `kept` has each stage's recorded settings, or None. `upsample` is left out unless it is asked for or recorded.
    """
    last_densify = kept.get("densify") or DensifySettings()
    settings: dict[str, Any] = kept | {"densify": last_densify} | dict(asked)
    densify = settings["densify"].with_split(last_densify.split)  # the recorded split stays,
    densify = densify.with_split(split)  # except where this command line changes it
    if isinstance(train := asked.get("train"), TrainSettings):
        densify = replace(densify, preset=train.preset)  # a preset chooses its starting points too
    settings["densify"] = densify
    last_asked_idx = max(map(CHAIN.index, asked))
    stages = CHAIN[: last_asked_idx + 1]
    return {stage: settings[stage] for stage in stages if settings.get(stage)}


@dataclass
class _Chain:
    """One command's way through the stages."""

    workspace: Workspace
    plan: dict[str, StageSettings]
    asked: set[str]  # named by the command; --force applies only to these
    compute: Compute
    replaces_capture: bool  # the workspace holds another capture
    records: dict[str, Record] = field(default_factory=dict)  # of the stages that `ensure` has finished, in order

    def ensure(self, stage: str, found: Fingerprint) -> None:
        """Run the next stage, unless it is up to date. `found` has its settings and its input files' digests now."""
        workspace = self.workspace
        settings = self.plan[stage]
        before = next(reversed(self.records.values()), None)  # the previous stage's record
        inputs = found.inputs | input_from(before)
        # Each model has a record in a folder of its own, so that models with other settings are kept.
        record_name = f"{MODELS}/{digest(inputs)}/train" if stage == "train" else stage
        title = f"{stage} {as_options(settings.to_json())}".strip()
        record = workspace.record(record_name)
        is_forced = stage in self.asked and self.compute.force
        if record and is_current(workspace, record, inputs) and not is_forced:
            log.info("Up to date: %s.", title)
            record = replace(record, settings=settings.to_json())
        else:
            if stage in self.asked:
                log.info("Running %s.", title)
            elif record:
                log.info(
                    "Running %s, which is stale: %s.", title, why_stale(workspace, record, settings, found, before)
                )
            else:
                log.info("Running %s, which is missing.", title)
            record = self._run(stage, record_name, inputs)
        Ledger(workspace).add(found.contents())
        self._make_current(stage, record)

    def _run(self, stage: str, record_name: str, inputs: dict[str, Any]) -> Record:
        """Do a stage's work in a scratch folder. Nothing that is stored changes until that has succeeded."""
        from sparsesplat.compute import threads
        from sparsesplat.compute.memory import plain_memory_errors

        workspace = self.workspace
        settings = self.plan[stage]
        work = builder(stage)
        later_stages = list(self.plan)[len(self.records) + 1 :]
        with scratch_folder(workspace.root) as draft, threads.limit(self.compute.threads), plain_memory_errors():
            job = Job(workspace, draft, self.compute, digest(inputs), later_stages)
            start = time.perf_counter()
            result = work(job, effective(workspace, settings))
            result = {"seconds": round(time.perf_counter() - start, 3)} | result
            if isinstance(settings, SfmSettings) and self.replaces_capture:
                keeping.set_capture_aside(workspace, settings.source)
            elif stage != "train":
                keeping.keep_finished(workspace)
            record = workspace.commit(record_name, draft, settings.to_json(), inputs, result)
        for path in job.obsolete:
            path.unlink(missing_ok=True)
        return record

    def _make_current(self, stage: str, record: Record) -> None:
        """Make `record` the one in STAGE.json. For `train`, that chooses among the models that are kept."""
        workspace = self.workspace
        last = workspace.record(stage)
        has_new_result = last is None or (last.inputs, last.output) != (record.inputs, record.output)
        if stage == "train" and has_new_result:
            (workspace.root / REPORT).unlink(missing_ok=True)  # it describes the previous model
        if record != last:
            workspace.write_record(stage, record)
        elif stage in self.asked:
            workspace.touch(stage)  # only the file's modification time changes
        keeping.release_finished(workspace)
        self.records[stage] = record
