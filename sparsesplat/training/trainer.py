"""The training loop. A scene model draws, and owns its optimiser, its extra losses and its growth."""

from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor

from sparsesplat.camera import Camera, View, are_cut_out
from sparsesplat.progress import track
from sparsesplat.raster import Picture
from sparsesplat.settings import USUAL_PIXELS, Colour
from sparsesplat.training.loss import photometric

SSIM_SHARE = 0.2


class SceneModel(Protocol):
    coarse_share: float  # of the steps, in which large photos are halved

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
    cut_out, switch = are_cut_out(views), round(scene.coarse_share * steps)
    order = np.concatenate([rng.permutation(len(views)) for _ in range(steps // len(views) + 1)])
    for step in track("Training", range(steps), steps):
        if step in (0, switch):
            shown = views if step >= switch else [_halved(view) for view in views]
            photos = [torch.tensor(view.pixels).permute(2, 0, 1).contiguous().to(device) for view in shown]
        photo, camera = photos[order[step]] * (1 / 255), shown[order[step]].camera
        if cut_out:  # no Gaussian can match a colour that keeps changing, so empty space stays empty
            background = tuple(rng.random(3).tolist())
        colour = scene.draw(camera, background, step).colour
        if len(photo) == 4:
            behind = photo.new_tensor(background)[:, None, None] if cut_out else colour.detach()
            photo = torch.lerp(behind, photo[:3], photo[3])
        colour.backward(photometric(colour, photo, SSIM_SHARE)[1])
        scene.learn(step)


def _halved(view: View) -> View:
    if view.alpha.size < 2 * USUAL_PIXELS:
        return view
    size = view.camera.width // 2, view.camera.height // 2
    return View(view.name, view.camera.resized(*size), cv2.resize(view.pixels, size, interpolation=cv2.INTER_AREA))


def natural_background(views: list[View]) -> Colour:
    """White behind a cut-out object. Otherwise the photos' mean colour, the best guess at what none of them shows."""
    if are_cut_out(views):
        return 1.0, 1.0, 1.0
    means = [np.average(view.pixels[::4, ::4, :3], (0, 1), view.alpha[::4, ::4] + 1e-9) for view in views]
    return tuple((np.mean(means, axis=0) / 255).tolist())
