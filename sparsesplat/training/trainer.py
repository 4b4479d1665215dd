"""The one training loop. A scene model draws, and owns its optimiser, its extra losses and its growth."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.camera import Camera, View, are_cut_out
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture
from sparsesplat.training.checkpoint import Saved
from sparsesplat.training.loss import as_floats, depth_gradient, photometric, term_with
from sparsesplat.training.plan import Plan
from sparsesplat.training.targets import Targets, halved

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

    def __init__(self, scene: SceneModel, plan: Plan, background: Colour) -> None:
        self.scene = scene
        self.rng = plan.rng
        self.done = 0
        self.losses = torch.zeros(plan.steps, device=plan.device)  # reading each one back would stall a GPU
        self._background = background
        self._cut_out = are_cut_out(plan.views)
        self._targets = Targets(plan.device)
        self._views = plan.views
        self._full_size_from = math.ceil(scene.coarse_share * plan.steps)
        self._half_size_views = [halved(view) for view in plan.views] if self._full_size_from else []
        rounds = plan.steps // len(plan.views) + 1
        self._order = np.concatenate([self.rng.permutation(len(plan.views)) for _ in range(rounds)])

    def step(self) -> None:
        step = self.done
        scene = self.scene
        if step == self._full_size_from:
            self._targets.clear()
        views = self._half_size_views if step < self._full_size_from else self._views
        view = views[self._order[step]]
        photo, depth = self._targets.fetch(view)
        background = self._random_background()
        picture = scene.draw(view.camera, step, background=background, with_depth=depth is not None)
        if len(photo) == 4:
            planes = as_floats(photo)
            behind = upload_like(background, planes)[:, None, None] if self._cut_out else picture.colour.detach()
            photo = torch.lerp(behind, planes[:3], planes[3])
        rows = slice(step // len(views) % scene.ssim_stride, None, scene.ssim_stride)
        loss, gradient = photometric(picture.colour, photo, SSIM_SHARE, rows)
        terms = [term_with(picture.colour, gradient)]
        if depth is not None:
            terms.append(term_with(picture.extras, depth_gradient(picture.extras, depth, scene.depth_weight)))
        if (penalty := scene.penalty(picture, photo, view.camera, step)) is not None:
            terms.append(penalty)
        torch.autograd.backward(terms)
        scene.learn(step)
        self.losses[step] = loss
        self.done = step + 1

    def _random_background(self) -> Colour:
        """No Gaussian can match a colour that keeps changing, so a cut-out's space stays empty."""
        colour = self.rng.random(3)
        if not self._cut_out:
            colour = self._background + self.scene.shake * (2 * colour - 1)
        return tuple(colour.tolist())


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
