"""The `train` stage: it optimises the scene, and writes checkpoints from which the same command carries on."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparsesplat.commands.job import Job
from sparsesplat.device import using
from sparsesplat.device.workload import training_workload
from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing
from sparsesplat.geometry.gaussians import is_drawable
from sparsesplat.model import Model
from sparsesplat.presets import PRESETS
from sparsesplat.progress import log, report_progress
from sparsesplat.scene_models import choose_model
from sparsesplat.settings import TrainSettings, parse_colour
from sparsesplat.training.background import natural_background
from sparsesplat.training.checkpoint import CheckpointMismatchError, State, read_checkpoint, write_checkpoint
from sparsesplat.training.plan import Plan
from sparsesplat.training.signals import uninterrupted
from sparsesplat.training.trainer import Trainer
from sparsesplat.workspace import CHECKPOINT, LIVE, LOSSES, MODEL, MODELS
from sparsesplat.workspace.start import read_start, training_views

CHECKPOINT_SECONDS = 4.0  # the least time between two checkpoints
MAX_CHECKPOINT_FRACTION = 0.02  # of the time spent training; checkpoints that are slow to write come less often


def build(job: Job, settings: TrainSettings) -> dict[str, Any]:
    """Train a model, write it and its losses into the job's draft folder, and return the stage's result."""
    folder = f"{MODELS}/{job.key}"  # each set of settings has its own
    working_folder = job.workspace.root / folder  # for the checkpoint and the viewer's snapshot, LIVE
    try:
        trained = _train(job, settings, working_folder)
        gaussians = int(is_drawable(trained.model.table().numpy()).sum())
        if gaussians == 0:
            raise SparsesplatError("Training left no Gaussians. Check that the masks are white where the scene is.")
        (job.draft / folder).mkdir(parents=True)
        trained.model.save(job.draft / folder / MODEL)
        np.save(job.draft / folder / LOSSES, trained.losses)
    except BaseException:
        with suppress(OSError):  # the viewer takes a snapshot to mean that training is going on
            (working_folder / LIVE).unlink()
        raise
    job.obsolete.extend([working_folder / CHECKPOINT, working_folder / LIVE])
    steps = len(trained.losses)
    return {"gaussians": gaussians, "steps": steps, "device": trained.device, "model": f"{folder}/{MODEL}"}


class _Trained(NamedTuple):
    model: Model
    losses: np.ndarray  # (steps,): the photometric loss of each step
    device: str  # "cpu" or "cuda"


def _train(job: Job, settings: TrainSettings, folder: Path) -> _Trained:
    """Choose the scene model and the device, and train from the starting points or from the checkpoint in `folder`."""
    preset = PRESETS[settings.preset]
    start = read_start(job.workspace, upsampled=bool(job.workspace.record("upsample")))
    is_clip = start.is_clip
    model_definition = choose_model(settings.model, preset, is_clip)
    views = training_views(job.workspace, start)
    for number, view in enumerate(views):  # in place, so that only one photo is ever held twice
        views[number] = view.stored_by_channel()
    steps = preset.steps_for(len(views), is_clip) if settings.steps is None else settings.steps
    background = parse_colour(settings.background) or preset.background or natural_background(views)

    checkpoint = read_checkpoint(folder / CHECKPOINT)
    steps_done = int(checkpoint.get("done", 0)) if checkpoint else 0
    workload = training_workload(start.cloud, views, preset, steps - steps_done)
    with using(job.compute.device, workload) as device:
        rng = np.random.default_rng(settings.seed)
        plan = Plan(views, preset, steps, device, rng, start.paths, tones_differ=bool((start.gains != 1).any()))
        trainer = Trainer(model_definition.create(start.cloud, plan), plan, background)
        if checkpoint:
            _resume(trainer, checkpoint)
        del checkpoint  # or its arrays would stay in memory to the end

        def current_model() -> Model:
            return Model(trainer.scene.arrays(), start.local_frame, background)

        _run_with_checkpoints(trainer, folder, current_model)
        return _Trained(current_model(), trainer.losses.cpu().numpy(), device.type)


def _resume(trainer: Trainer, checkpoint: State) -> None:
    """Put the trainer where the checkpoint left off. If that does not fit, the trainer stays at its start."""
    try:
        trainer.restore(checkpoint)
    except CheckpointMismatchError:
        log.info("The checkpoint does not fit this version of sparsesplat, so training starts afresh.")
    else:
        log.info("Carrying on from step %d of %d.", trainer.done, trainer.steps)


def _run_with_checkpoints(trainer: Trainer, folder: Path, current_model: Callable[[], Model]) -> None:
    """Take all the remaining steps. Now and then, write a checkpoint into `folder`, and a snapshot for the viewer.

    Ctrl-C and SIGTERM write a last checkpoint before they end the command.
    """

    def save_checkpoint() -> None:
        with uninterrupted():
            write_checkpoint(folder / CHECKPOINT, trainer.state())

    try:
        _run_for(trainer, CHECKPOINT_SECONDS)
        while trainer.done < trainer.steps:
            began_saving = time.monotonic()
            save_checkpoint()
            with replacing(folder / LIVE) as draft:
                current_model().save(draft)
            seconds_saving = time.monotonic() - began_saving
            _run_for(trainer, max(CHECKPOINT_SECONDS, seconds_saving / MAX_CHECKPOINT_FRACTION))
    except (KeyboardInterrupt, SystemExit):
        save_checkpoint()
        log.warning("Stopped at step %d of %d. The same command carries on from there.", trainer.done, trainer.steps)
        raise


def _run_for(trainer: Trainer, seconds: float) -> None:
    """Take steps until the time is up or none is left. A signal is raised only once its step is complete."""
    deadline = time.monotonic() + seconds
    with uninterrupted() as signals:
        while trainer.done < trainer.steps and not signals and time.monotonic() <= deadline:
            trainer.step()
            report_progress("Training", trainer.done, trainer.steps)
