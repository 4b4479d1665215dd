"""The default deforming model: a sheet of Gaussians whose lattice and colours follow splines in time."""

from typing import Any

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.cloud import MEASURED, Cloud
from sparsesplat.geometry.gaussians import SH_C0, make_table, row_rates
from sparsesplat.raster import Picture, render
from sparsesplat.scene_models.deformable.losses import never_seen, smoothing, stretch
from sparsesplat.scene_models.deformable.motion import TINT_STEP, basis, curve_at, on_sheet
from sparsesplat.scene_models.deformable.tissue import CELL, morphed, through_gaps, tissue_colours
from sparsesplat.training.adam import Adam
from sparsesplat.training.checkpoint import Saved
from sparsesplat.training.loss import as_floats
from sparsesplat.training.plan import Plan
from sparsesplat.training.trainer import SceneModel

OPACITY, SIZE = 0.8, 0.6  # at the start; the size is in spacings
OFFSET_RATE, NODE_RATE, DEPTH_RATE, SIZE_RATE = 0.01, 0.05, 1e-4, 0.002  # the first two in pixels
RATES, TINT_RATE = {"scale": 0.003, "rotation": 0.003, "opacity": 0.01, "colour": 0.002}, 0.06
SLOWING = 0.2  # of the rates, by the end
RIGIDITY = 1.0
SQUARES = 200.0  # the weight of the squared error, without which highlights are fitted too slowly


class Curve(Saved):
    """A B-spline that learns by RMSprop. Momentum would carry one frame's gradient to the next, unrelated one."""

    def __init__(self, knots: np.ndarray, coefficients: Tensor) -> None:
        self.knots, self.coefficients = knots, coefficients
        self._power, self._steps = torch.zeros_like(coefficients[0]), 0

    def at(self, time: float) -> Tensor:
        return curve_at(self.knots, self.coefficients, time)

    def step(self, time: float, gradient: Tensor, rates: Tensor | float) -> None:
        self._steps += 1
        self._power.lerp_(gradient.square(), max(1 / self._steps, 0.02))
        # Hidden parts feel only the regularisers, whose faint pull must not be scaled up to a full step.
        least = 2 * self._power.mean((-2, -1), keepdim=True) + 1e-30
        change = gradient.div_(self._power.add(least).sqrt_()).mul_(rates)
        active, weights = basis(self.knots, len(self.coefficients), time)
        for coefficient, weight in zip(self.coefficients[active], weights, strict=True):
            coefficient.sub_(change, alpha=weight)


class CurvedTissue(SceneModel):
    depth_weight, ssim_stride = 0.05, 3

    def __init__(self, cloud: Cloud, paths: np.ndarray, plan: Plan) -> None:
        """`paths` is from `sheet.follow`, and `cloud` its composite."""
        camera, times = plan.views[0].camera, np.array([view.camera.time for view in plan.views])
        factor, self._frame = round((len(cloud) / paths[0, ..., 0].size) ** 0.5), float(np.median(np.diff(times)))
        spline = make_interp_spline(times, _nodes(paths, camera, factor), min(3, len(times) - 1))
        knots, colours = np.pad(times, 1, "edge"), _colours(plan.views, paths, factor)
        mean, count = colours.mean(0), len(cloud)
        colours -= mean
        colours /= 255 * SH_C0
        self._nodes, self._tints = Curve(spline.t, plan.tensor(spline.c)), Curve(knots, plan.tensor(colours))
        shape = np.full((count, 3), SIZE), np.tile([1.0, 0, 0, 0], (count, 1)), np.full(count, OPACITY)
        self._adam = Adam(plan.tensor(make_table(np.zeros((count, 3)), *shape, mean.T / 255)))
        index = torch.arange(paths[0, ..., 0].size, device=plan.device).view(paths.shape[1:3])
        pairs = (
            torch.cat([index[1:].flatten(), index[:, 1:].flatten()]),
            torch.cat([index[:-1].flatten(), index[:, :-1].flatten()]),
        )
        self._pairs, self._hidden = torch.stack(pairs), torch.from_numpy(never_seen(plan.views)).to(plan.device)
        self._plan, self._seen, self._pixel = plan, cloud.kinds == MEASURED, 1 / camera.fx
        self._drawn: list[Any] = []  # this step's time, nodes and tints; not part of a checkpoint

    def draw(self, camera: Camera, step: int, **choices: Any) -> Picture:
        time = camera.time or 0
        self._drawn = [time, self._nodes.at(time).requires_grad_(), self._tints.at(time).requires_grad_()]
        return render(on_sheet(self._adam.values, *self._drawn[1:]), camera, **choices)

    def penalty(self, picture: Picture, photo: Tensor, camera: Camera, step: int) -> Tensor:
        """Real tissue stretches, so neighbours are compared with the frames around this one, not with the first."""
        time, nodes = self._drawn[0], self._drawn[1].flatten(1)
        around = (self._nodes.at(time - self._frame) + self._nodes.at(time + self._frame)).flatten(1) / 2
        usual, own = (torch.cat([x[:2], torch.ones_like(x[:1])]) * x[2].exp() for x in (around, nodes))
        rigidity = stretch(usual, own, self._pairs) + stretch(around[3:].exp(), nodes[3:].exp(), self._pairs)
        return (
            SQUARES * (picture.colour - as_floats(photo)).square().mean()
            + RIGIDITY * rigidity
            + smoothing(picture.colour, self._hidden)
        )

    def learn(self, step: int) -> None:
        (time, nodes, tints), pace = self._drawn, SLOWING ** (step / self._plan.steps)
        rates = row_rates(0, OFFSET_RATE * self._pixel, **RATES)
        self._adam.step(rates * pace)
        node_rates = upload_like([NODE_RATE * self._pixel] * 2 + [DEPTH_RATE, SIZE_RATE], nodes)[:, None, None]
        self._nodes.step(time, nodes.grad, node_rates * pace)
        self._tints.step(time, tints.grad, TINT_RATE * pace)

    def arrays(self) -> dict[str, Any]:
        tints = np.empty(self._tints.coefficients.shape, np.int16)
        for stored, tint in zip(tints, self._tints.coefficients, strict=True):
            stored[:] = (tint / TINT_STEP).round().cpu().numpy()
        return {
            "kind": "curves",
            "table": self._adam.values.detach().cpu().numpy(),
            "nodes": self._nodes.coefficients.cpu().numpy(),
            "nodes_knots": self._nodes.knots,
            "tints": tints,
            "tints_knots": self._tints.knots,
            "seen": self._seen,
        }


def _nodes(paths: np.ndarray, camera: Camera, factor: int) -> np.ndarray:
    """(frames, 4, rows, columns), as `on_sheet` takes them. Sizes follow the lattice's stretch."""
    x, y, log_depths = np.moveaxis(paths, 3, 0)
    (x_down, x_right), (y_down, y_right) = np.gradient(x, axis=(1, 2)), np.gradient(y, axis=(1, 2))
    spacings = np.sqrt((x_down**2 + x_right**2 + y_down**2 + y_right**2) / 2).clip(CELL / 2, 4 * CELL) / factor
    slopes = (x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy
    return np.stack([*slopes, log_depths, log_depths + np.log(spacings / camera.fx)], 1)


def _colours(views: list[View], paths: np.ndarray, factor: int) -> np.ndarray:
    """(frames, 3, N): the frames' colours along each path, continued while it is hidden."""
    shape = len(views), paths.shape[1] * factor, paths.shape[2] * factor
    colours, known = np.empty((*shape, 3), np.float32), np.empty(shape, bool)
    for n, seen in enumerate(tissue_colours(views, paths, factor)):
        colours[n], known[n] = seen
    through_gaps(colours, known, morphed)
    planes = colours.reshape(len(views), 3, -1)
    for n in range(len(views)):  # in place, since a long clip's are large
        planes[n] = colours[n].reshape(-1, 3).T.copy()
    return planes
