"""The training loop. A scene model draws, and owns its optimiser, its extra losses and its growth."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sparsesplat.camera import Camera, View, are_cut_out
from sparsesplat.progress import track
from sparsesplat.raster import Picture
from sparsesplat.settings import Colour
from sparsesplat.training.loss import photometric

SSIM_SHARE = 0.2


class SceneModel(Protocol):
    def draw(self, camera: Camera, background: Colour, step: int) -> Picture:
        """A picture that gradients flow back through."""

    def learn(self, step: int) -> None:
        """Use the gradients."""

    def gaussians(self) -> Tensor:
        """The finished table."""


def fit(
    scene: SceneModel, views: list[View], background: Colour, steps: int, device: torch.device, rng: np.random.Generator
) -> None:
    """One photo to a step, in shuffled rounds."""
    photos, cut_out = (
        [torch.tensor(view.pixels).permute(2, 0, 1).contiguous().to(device) for view in views],
        are_cut_out(views),
    )
    order = np.concatenate([rng.permutation(len(views)) for _ in range(steps // len(views) + 1)])
    for step in track("Training", range(steps), steps):
        photo = photos[order[step]] * (1 / 255)
        if cut_out:  # no Gaussian can match a colour that keeps changing, so empty space stays empty
            background = tuple(rng.random(3).tolist())
        colour = scene.draw(views[order[step]].camera, background, step).colour
        if len(photo) == 4:
            behind = photo.new_tensor(background)[:, None, None] if cut_out else colour.detach()
            photo = torch.lerp(behind, photo[:3], photo[3])
        colour.backward(photometric(colour, photo, SSIM_SHARE)[1])
        scene.learn(step)


def natural_background(views: list[View]) -> Colour:
    """White behind a cut-out object. Otherwise the photos' mean colour, the best guess at what none of them shows."""
    if are_cut_out(views):
        return 1.0, 1.0, 1.0
    means = [np.average(view.pixels[::4, ::4, :3], (0, 1), view.alpha[::4, ::4] + 1e-9) for view in views]
    return tuple((np.mean(means, axis=0) / 255).tolist())
