"""Training the voxels: their start from a cloud, their growth and their pruning."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS
from sparsesplat.raster import Picture
from sparsesplat.scene_models.few_view import MIN_OPACITY, FewView
from sparsesplat.scene_models.gvkf.decoder import CODES, GROUP, HIDDEN, decode, head_mask, pack
from sparsesplat.scene_models.gvkf.losses import surface_losses
from sparsesplat.training.adam import Adam
from sparsesplat.training.loss import as_floats, term_with
from sparsesplat.training.plan import Plan

FOLLOW_EVERY = 7  # steps
# The biases stay as they start. Learned, they would undo the opacities' decay, even in voxels that no photo sees.
WEIGHT_RATES = {"direct": 4e-5, "hidden": 6e-4, "output": 0.006}


class Voxels(FewView):
    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        cloud = cloud[_groups(cloud.points).T.ravel()]
        table, traits = (values.reshape(len(values), GROUP, -1) for values in self._start(cloud))
        levels = np.ceil(np.log2(2 * cloud.spacings).reshape(GROUP, -1).mean(0))
        cells = np.floor(table[MEANS].mean(1) / 2**levels)
        offsets = table[MEANS] / 2**levels - (cells[:, None] + 0.5)
        table[LOG_SCALES] -= levels * np.log(2)
        units = self._first_rates[3:].repeat(GROUP)[:, None]  # a code's unit is one step of training
        outputs = table[3:].reshape(len(units), -1) / units
        bias, width = outputs.mean(1, keepdims=True), CODES[self._degree]
        # The principal axes of the start, and among those that it leaves free, the ones that turn a voxel least.
        prior = np.diag(
            np.isin(np.arange(3, len(table)), [3, 4, 5, LOGIT]).repeat(GROUP) + plan.rng.random(len(units)) / 9
        )
        direct = np.linalg.eigh(np.cov(outputs, bias=True) + 30 * prior)[1][:, ::-1][:, :width]
        hidden = plan.rng.normal(0, width**-0.5, (3 * HIDDEN, width))
        first = direct, hidden, np.zeros((len(units), 3 * HIDDEN))
        self._weights = {name: Adam(plan.tensor(values)) for name, values in zip(WEIGHT_RATES, first, strict=True)}
        own = {"cells": cells, "levels": levels, "codes": direct.T @ (outputs - bias), "offsets": offsets}
        self._own = {name: plan.tensor(values) for name, values in own.items()}  # their last axis is the voxel
        shared = {
            "units": units,
            "links": head_mask(len(table)),
            "bias": bias,
            "hidden_bias": np.zeros((3 * HIDDEN, 1)),
        }
        self._shared = {name: plan.tensor(values) for name, values in shared.items()}
        self._traits = plan.tensor(traits)
        self._adam = Adam(decode(self._voxels()))
        self._decoded = plan.tensor(np.empty(0))  # the table as the voxels hold it; empty once they have changed
        self._graph: list[Tensor] = []  # within a step; not part of a checkpoint

    def _voxels(self) -> dict[str, Tensor]:
        return self._own | self._shared | {name: adam.values for name, adam in self._weights.items()}

    def draw(self, camera: Camera, step: int, **choices: Any) -> Picture:
        if not len(self._decoded):
            self._graph = [decode(self._voxels())]
            self._decoded = self._graph[0].detach()
            self._adam.values.detach().copy_(self._decoded)
        return super().draw(camera, step, **choices)

    def learn(self, step: int) -> None:
        """The Gaussians take a few plain steps. Then the voxels follow them, as far as their codes can."""
        if self._graph:
            term_with(self._graph.pop(), self._adam.values.grad).backward()
            pace = self._rates(step)[LOGIT] / self._first_rates[LOGIT]
            for name, adam in self._weights.items():
                adam.step(np.full(len(adam.values), WEIGHT_RATES[name] * pace))
        self._improve(step)
        if (step + 1) % FOLLOW_EVERY == 0 or step + 1 in (*self._rounds, self._plan.steps):
            table = self._adam.values.detach().view(len(self._decoded), GROUP, -1)
            self._follow(table)
            if step + 1 in self._rounds:
                self._refine(table, step)

    def _follow(self, table: Tensor) -> None:
        behind, self._decoded = self._decoded.view_as(table).sub_(table), table.new_empty(0)
        back = (self._weights["direct"].values.detach() / self._shared["units"]).T  # nearly the direct path's inverse
        self._own["codes"].addmm_(back, behind[3:].flatten(0, 1), alpha=-1)
        self._own["offsets"].addcdiv_(behind[MEANS], self._own["levels"].exp2(), value=-1)

    def _parents(self, pull: Tensor, step: int) -> Tensor:
        """The voxels that are to have a child, from the strongest pull on a Gaussian of each."""
        return pull.topk(round(self._growth(GROUP * len(pull), step) * len(pull))).indices

    def _refine(self, table: Tensor, step: int) -> None:
        """Drop faded voxels. A child is the cell, one level finer, that holds its parent's most pulled Gaussian."""
        pull, member = self._pull.take_mean().to(table).expand(table[0].numel()).view(GROUP, -1).max(0)
        kept, parents = (table[LOGIT].sigmoid().amax(0) >= MIN_OPACITY).nonzero()[:, 0], self._parents(pull, step)
        levels = self._own["levels"][parents] - 1
        children = {
            "cells": (table[MEANS][:, member[parents], parents] / levels.exp2()).floor(),
            "levels": levels,
            "codes": self._own["codes"][:, parents],
            "offsets": self._plan.tensor(self._plan.rng.uniform(-0.5, 0.5, (3, GROUP, len(parents)))),
        }
        self._own = {name: torch.cat([self._own[name][..., kept], new], -1) for name, new in children.items()}
        inherited = self._traits[..., parents] * table.new_tensor([0.5, 1, 1])[:, None, None]
        self._traits = torch.cat([self._traits[..., kept], inherited], 2)
        columns = torch.arange(table[0].numel(), device=table.device).view(GROUP, -1)[:, torch.cat([kept, parents])]
        self._adam.rebuild(columns.flatten(), table[:, 0, :0])

    def arrays(self) -> dict[str, Any]:
        return {"kind": "gvkf", "shown": np.float32(1 - self._dropout)} | pack(self._voxels())


class PaperVoxels(Voxels):
    """With the paper's losses and its schedule of growth. Other lengths stretch it."""

    coarse_share, ssim_stride = 0.0, 1
    MIN_PULL = 2e-4

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        self._rounds, self._goal = plan.stretched(range(1500, 15_001, 100), 30_000), 2 * plan.budget

    def penalty(self, picture: Picture, photo: Tensor, camera: Camera, step: int) -> Tensor:
        volume = 0.01 * self._adam.values[LOG_SCALES].sum(0).exp().mean()
        return volume + (
            surface_losses(self._adam.values, camera, as_floats(photo)) if 2 * step >= self._plan.steps else 0
        )

    def _parents(self, pull: Tensor, step: int) -> Tensor:
        chosen = (pull >= self.MIN_PULL) & (self._plan.tensor(self._plan.rng.random(len(pull))) < 0.5)
        return pull.topk(min(int(chosen.sum()), max(self._goal // GROUP - len(pull), 0))).indices


def _groups(points: np.ndarray) -> np.ndarray:
    """(V, GROUP) indices of points that lie together: the leaves of a k-d tree whose cuts leave whole groups."""
    order = np.resize(np.arange(len(points)), -(-len(points) // GROUP) * GROUP)
    starts = np.array([0])
    while (sizes := np.diff(starts, append=len(order))).max() > GROUP:
        ordered, node = points[order], np.arange(len(starts)).repeat(sizes)
        axes = (np.maximum.reduceat(ordered, starts) - np.minimum.reduceat(ordered, starts)).argmax(1)
        order = order[np.lexsort((ordered[np.arange(len(order)), axes[node]], node))]
        starts = np.union1d(starts, starts + sizes // (2 * GROUP) * GROUP)
    return order.reshape(-1, GROUP)
