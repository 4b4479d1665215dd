"""Optimising the scene, with checkpoints from which the same command carries on."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.commands.job import Job
from sparsesplat.device import using
from sparsesplat.device.workload import training_workload
from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing
from sparsesplat.formats.arrays import read_arrays
from sparsesplat.geometry.gaussians import drawable
from sparsesplat.model import Model
from sparsesplat.presets import PRESETS
from sparsesplat.progress import advance, log
from sparsesplat.scene_models.few_view import Splats
from sparsesplat.scene_models.splat.eap_gs import PaperSplats
from sparsesplat.scene_models.splat.ensemble import Ensemble
from sparsesplat.settings import TrainSettings, parse_colour
from sparsesplat.training.checkpoint import uninterrupted
from sparsesplat.training.plan import Plan
from sparsesplat.training.trainer import SceneModel, Trainer, natural_background
from sparsesplat.version import VERSION
from sparsesplat.workspace import CHECKPOINT, LIVE, LOSSES, MODEL, MODELS
from sparsesplat.workspace.start import Start, read_start, training_views

CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 4.0, 0.02  # the least time between two, and the most that they may take of it


def build(job: Job, settings: TrainSettings) -> dict[str, Any]:
    folder = f"{MODELS}/{job.key}"
    try:
        return _train(job, settings, folder)
    except BaseException:
        with suppress(OSError):  # the viewer takes a snapshot to mean that training is going on
            (job.workspace.root / folder / LIVE).unlink()
        raise


def _train(job: Job, settings: TrainSettings, folder: str) -> dict[str, Any]:
    preset = PRESETS[settings.preset]
    start = read_start(job.workspace, upsampled=bool(job.workspace.record("upsample")))
    views = training_views(job.workspace, start)
    steps = preset.steps_for(len(views), start.is_clip) if settings.steps is None else settings.steps
    background = parse_colour(settings.background) or preset.background or natural_background(views)
    checkpoint = _read_checkpoint(job.workspace.root / folder)
    steps_left = steps - int(checkpoint["done"]) if checkpoint else steps
    with using(job.compute.device, training_workload(start.cloud, views, preset, steps_left)) as device:
        plan = Plan(views, preset, steps, device, np.random.default_rng(settings.seed))
        scene = _scene_model(settings.model or preset.model, start, plan)
        trainer = Trainer(scene, plan, background)
        if checkpoint:
            trainer.restore(checkpoint)
            checkpoint.clear()  # or its arrays would stay in memory to the end
            log.info("Carrying on from step %d of %d.", trainer.done, steps)

        def model() -> Model:
            return Model(scene.arrays(), start.frame, background)

        _fit(trainer, job.workspace.root / folder, model)
        finished = model()
        losses = trainer.losses.cpu().numpy()
    if not (count := int(drawable(finished.table().numpy()).sum())):
        raise SparsesplatError("Training left no Gaussians. Check that the masks are white where the scene is.")
    (job.draft / folder).mkdir(parents=True)
    finished.save(job.draft / folder / MODEL)
    np.save(job.draft / folder / LOSSES, losses)
    job.scratch.extend(job.workspace.root / folder / name for name in (CHECKPOINT, LIVE))
    return {"gaussians": count, "steps": steps, "device": device.type, "model": f"{folder}/{MODEL}"}


def _scene_model(kind: str | None, start: Start, plan: Plan) -> SceneModel:
    if kind == "deformable" or (kind is None and start.is_clip):
        from sparsesplat.scene_models.deformable.curves import CurvedTissue
        from sparsesplat.scene_models.deformable.network import NetworkTissue

        if not start.is_clip:
            raise SparsesplatError(
                "The deformable model needs a clip: one pose repeated, with tool masks, as in EndoNeRF's layout."
            )
        return (
            NetworkTissue(start.cloud, plan)
            if plan.preset.model == "deformable"
            else CurvedTissue(start.cloud, start.paths, plan)
        )
    if kind == "gvkf":
        from sparsesplat.scene_models.gvkf.voxels import PaperVoxels, Voxels

        return (PaperVoxels if plan.preset.model == "gvkf" else Voxels)(start.cloud, plan)
    if plan.preset.model == "splat" and not start.is_clip:
        return PaperSplats(start.cloud, plan)
    return (Ensemble if start.cloud.copies.any() else Splats)(start.cloud, plan)


def _read_checkpoint(folder: Path) -> dict[str, np.ndarray] | None:
    """None if there is no usable one. Training then starts afresh."""
    try:
        state = read_arrays(folder / CHECKPOINT)
    except (FileNotFoundError, SparsesplatError):
        return None
    return state if state["version"] == VERSION else None


def _fit(trainer: Trainer, folder: Path, model: Callable[[], Model]) -> None:
    steps = len(trainer.losses)

    def save() -> None:
        with uninterrupted(), replacing(folder / CHECKPOINT) as draft:
            np.savez(draft, version=VERSION, **trainer.state())

    due = time.monotonic() + CHECKPOINT_SECONDS
    try:
        while trainer.done < steps:
            with uninterrupted() as signals:
                while trainer.done < steps and not signals and time.monotonic() <= due:
                    trainer.step()
                    advance("Training", trainer.done, steps)
            if (now := time.monotonic()) > due and trainer.done < steps:
                save()
                with replacing(folder / LIVE) as draft:
                    model().save(draft)
                due = time.monotonic() + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / CHECKPOINT_SHARE)
    except (KeyboardInterrupt, SystemExit):
        save()
        log.warning("Stopped at step %d of %d. The same command carries on from there.", trainer.done, steps)
        raise
