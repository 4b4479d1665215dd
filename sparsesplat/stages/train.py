"""Optimising the scene."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparsesplat.compute.device import using
from sparsesplat.errors import SparsesplatError
from sparsesplat.exposure import exposed
from sparsesplat.gaussians import drawable
from sparsesplat.model import Model
from sparsesplat.settings import PRESETS, TrainSettings, parse_colour
from sparsesplat.stages.chain import Job
from sparsesplat.stages.store import read_start, read_views
from sparsesplat.training.eap_gs import PaperSplats
from sparsesplat.training.splats import Splats
from sparsesplat.training.trainer import SceneModel, fit, natural_background
from sparsesplat.workspace import MODELS


def build(job: Job, settings: TrainSettings) -> dict[str, Any]:
    preset, rng = PRESETS[settings.preset], np.random.default_rng(settings.seed)
    cloud, frame, split, gains = read_start(job.workspace, upsampled=bool(job.workspace.record("upsample")))
    views = [exposed(*pair) for pair in zip(read_views(job.workspace, split.train), gains, strict=True)]
    views = [replace(view, camera=frame.local_camera(view.camera)) for view in views]
    steps = preset.steps_for(len(views)) if settings.steps is None else settings.steps
    background = parse_colour(settings.background) or ((0.0, 0.0, 0.0) if preset.paper else natural_background(views))
    budget = preset.gaussians_for(len(views), int(np.median([view.alpha.size for view in views])))
    with using(job.compute.device) as device:
        scene: SceneModel
        if preset.paper:
            scene = PaperSplats(cloud, [view.camera for view in views], steps, device, rng)
        else:
            scene = Splats(cloud, len(views), budget, steps, device, rng)
        fit(scene, views, background, steps, device, rng)
        table = scene.gaussians().cpu()
    table = table[:, drawable(table.numpy())]
    if not table.shape[1]:
        raise SparsesplatError("Training left no Gaussians. Check that the masks are white where the scene is.")
    path = f"{MODELS}/{job.key}/model.npz"
    (job.draft / path).parent.mkdir(parents=True)
    Model(table, frame, background).save(job.draft / path)
    return {"gaussians": table.shape[1], "steps": steps, "device": device.type, "model": path}
