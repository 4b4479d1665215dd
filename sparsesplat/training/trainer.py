"""The one training loop, which fits any scene model to the photos and to their depth maps, if those are supplied."""

import math

import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.camera import are_cut_out
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture
from sparsesplat.training.checkpoint import Checkpointed
from sparsesplat.training.loss import SSIM_WEIGHT, as_floats, depth_gradient, photometric_loss, term_with_gradient
from sparsesplat.training.plan import Plan
from sparsesplat.training.scene_model import SceneModel
from sparsesplat.training.targets import Targets, halved
from sparsesplat.training.tones import Tones
from sparsesplat.training.transients import Transients

REVIEW_EVERY = 3  # epochs between two reviews of a photo's tone and transients


class Trainer(Checkpointed):
    """Trains on one photo in each step. An epoch uses every photo once, in a random order."""

    not_checkpointed = ("_background", "_targets", "_views", "_half_size_views", "_order")

    def __init__(self, scene: SceneModel, plan: Plan, background: Colour) -> None:
        self.scene = scene
        self.steps = plan.steps
        self.done = 0  # how many of them have been taken
        # Each step's photometric loss. They stay on the device, since reading each one back would stall a GPU.
        self.losses = torch.zeros(plan.steps, device=plan.device)
        self._rng = plan.rng
        self._background = background
        self._is_cut_out = are_cut_out(plan.views)
        self._targets = Targets(plan.device)  # a cache of the photos and depth maps on the device
        self._views = plan.views
        self._full_size_from = math.ceil(scene.options.half_size_fraction * plan.steps)  # a step number
        self._half_size_views = [halved(view) for view in plan.views] if self._full_size_from else []
        self._forgives_photos = scene.options.forgives_photos and not plan.is_clip and not self._is_cut_out
        self._transients = Transients(len(plan.views), plan.device)
        self._learns_tones = self._forgives_photos and plan.tones_differ
        self._tones = Tones(len(plan.views), plan.device)
        epochs = plan.steps // len(plan.views) + 1
        # The index of each step's view.
        self._order = np.concatenate([self._rng.permutation(len(plan.views)) for _ in range(epochs)])
        self.check_saveable()

    def step(self) -> None:
        """Draw the next photo's view, compare the two, and let the scene learn from the gradients."""
        step = self.done
        options = self.scene.options
        if step == self._full_size_from:
            self._targets.clear()  # the half-size ones are not needed again
        views = self._half_size_views if step < self._full_size_from else self._views
        number = int(self._order[step])
        view = views[number]
        photo, depth = self._targets.fetch(view)

        background = self._random_background()
        picture = self.scene.draw(view.camera, step, background=background, with_depth=depth is not None)
        if self._learns_tones:
            photo = self._tones.corrected(number, photo)
        photo = self._without_alpha(photo, picture, background)

        # The losses work out their own gradients. `term_with_gradient` makes a scalar that hands one to autograd.
        loss, colour_gradient = self._compare(number, picture.colour, photo, epoch=step // len(views))
        terms = [term_with_gradient(picture.colour, colour_gradient)]
        if depth is not None:
            depth_and_alpha_gradient = depth_gradient(picture.depth_and_alpha, depth, options.depth_weight)
            terms.append(term_with_gradient(picture.depth_and_alpha, depth_and_alpha_gradient))
        penalty = self.scene.penalty(picture, photo, view.camera, step)
        if penalty is not None:
            terms.append(penalty)

        torch.autograd.backward(terms)
        self.scene.learn(step)
        self.losses[step] = loss
        self.done = step + 1

    def _compare(self, number: int, render: Tensor, photo: Tensor, epoch: int) -> tuple[float | Tensor, Tensor]:
        """The loss against the photo with this number, and its gradient to `render`, with transients discounted."""
        options = self.scene.options
        if self._forgives_photos and (epoch + 1) % REVIEW_EVERY == 0:
            self._transients.review(number, render, photo)
            if self._learns_tones:
                self._tones.review(number, render, photo)
        # SSIM is measured on every `ssim_stride`-th row of pixels, starting one row lower in each epoch.
        ssim_rows = slice(epoch % options.ssim_stride, None, options.ssim_stride)
        loss, gradient = photometric_loss(render, photo, SSIM_WEIGHT, ssim_rows, options.squared_weight)
        self._transients.discount(number, gradient)
        return loss, gradient

    def _random_background(self) -> Colour:
        """This step's background: the scene's with some jitter, or for a cut-out object any colour at all.

        No Gaussian can match a colour that keeps changing, so the space round a cut-out object stays empty.
        """
        colour = self._rng.random(3)
        if not self._is_cut_out:
            colour = self._background + self.scene.options.background_jitter * (2 * colour - 1)
        return tuple(colour.tolist())

    def _without_alpha(self, photo: Tensor, picture: Picture, background: Colour) -> Tensor:
        """The colours (3, height, width) that `picture` should have, from a photo that may have a fourth channel.

        Where the photo is transparent, that is the background if it shows a cut-out object. Otherwise it is the picture
        itself, so that masked pixels have no error. A photo with no alpha is returned as it is, perhaps as bytes.
        """
        if len(photo) == 3:
            return photo
        planes = as_floats(photo)
        colour, alpha = planes[:3], planes[3]
        behind = upload_like(background, planes)[:, None, None] if self._is_cut_out else picture.colour.detach()
        return torch.lerp(behind, colour, alpha)
