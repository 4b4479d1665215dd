"""The one training loop. A scene model draws, and owns its optimiser, its extra losses and its growth."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.camera import Camera, View, are_cut_out
from sparsesplat.presets import USUAL_PIXELS, Colour
from sparsesplat.raster import Picture
from sparsesplat.training.checkpoint import Saved
from sparsesplat.training.loss import as_floats, depth_gradient, photometric, term_with

SSIM_SHARE = 0.2


class SceneModel(Saved):
    coarse_share = 0.0  # of the steps, in which large photos are halved
    shake = 0.0  # of the background's colour at each step, so that no surface leans on it
    ssim_stride = 1  # rows between the windows scored; they overlap so much that a third give nearly the same gradient
    depth_weight = 1.0  # of the loss on supplied depth

    @abstractmethod
    def draw(self, camera: Camera, step: int, **choices: Any) -> Picture:
        """A picture that gradients flow back through. `choices` are for the rasteriser."""

    def penalty(self, picture: Picture, photo: Tensor, camera: Camera, step: int) -> Tensor | None:
        """The model's own losses, for the picture that it has just drawn. `photo` may hold bytes."""
        return None

    @abstractmethod
    def learn(self, step: int) -> None:
        """Use the gradients."""

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """What the model's file holds; see `sparsesplat.model`."""


class Trainer(Saved):
    """One photo to a step, in shuffled rounds."""

    def __init__(
        self, scene: SceneModel, views: list[View], background: Colour, steps: int, rng: np.random.Generator
    ) -> None:
        self.scene, self.rng, self.done, self.losses = scene, rng, 0, torch.zeros(steps)
        self._background, self._cut_out, self._switch = background, are_cut_out(views), scene.coarse_share * steps
        self._order = np.concatenate([rng.permutation(len(views)) for _ in range(steps // len(views) + 1)])
        self._views = tuple((_halved(view) if self._switch else view, view) for view in views)

    def step(self, device: torch.device) -> None:
        step, scene, background = self.done, self.scene, self._background
        view = self._views[self._order[step]][step >= self._switch]
        # No Gaussian can match a colour that keeps changing, so a cut-out's space stays empty.
        dice = self.rng.random(3)
        background = tuple((dice if self._cut_out else background + scene.shake * (2 * dice - 1)).tolist())
        picture = scene.draw(view.camera, step, background=background, with_depth=view.depth is not None)
        photo = torch.from_numpy(view.planes).to(device)
        if len(photo) == 4:
            planes = as_floats(photo)
            behind = planes.new_tensor(background)[:, None, None] if self._cut_out else picture.colour.detach()
            photo = torch.lerp(behind, planes[:3], planes[3])
        rows = slice(step // len(self._views) % scene.ssim_stride, None, scene.ssim_stride)
        loss, gradient = photometric(picture.colour, photo, SSIM_SHARE, rows)
        terms = [term_with(picture.colour, gradient)]
        if view.depth is not None:
            terms.append(term_with(picture.extras, depth_gradient(picture.extras, view.depth, scene.depth_weight)))
        if (penalty := scene.penalty(picture, photo, view.camera, step)) is not None:
            terms.append(penalty)
        torch.autograd.backward(terms)
        scene.learn(step)
        self.losses[step], self.done = loss, step + 1


def _halved(view: View) -> View:
    if view.alpha.size < 2 * USUAL_PIXELS:
        return view
    size = view.camera.width // 2, view.camera.height // 2
    pixels = cv2.resize(view.pixels, size, interpolation=cv2.INTER_AREA)
    depth = None if view.depth is None else cv2.resize(view.depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return replace(view, camera=view.camera.resized(*size), pixels=pixels, depth=depth)


def natural_background(views: list[View]) -> Colour:
    """White behind a cut-out object. Otherwise the mean of the photos' rims, a guess at what lies beyond them."""
    if are_cut_out(views):
        return 1.0, 1.0, 1.0
    means = []
    for view in views:
        weights = view.alpha[::4, ::4] + 1e-9
        rows, columns = (side // 6 for side in weights.shape)
        weights[rows:-rows, columns:-columns] *= 1e-3
        means.append(np.average(view.pixels[::4, ::4, :3], (0, 1), weights))
    return tuple((np.mean(means, axis=0) / 255).tolist())
