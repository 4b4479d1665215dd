"""Training the voxels of GVKF (Gaussian Voxel Kernel Functions) as a `ScheduledModel`.

Each of V voxels holds K Gaussians: their positions as offsets, and the rest as a latent code. `decoder` has the shapes.

To decode and back-propagate in every step would be slow. So training runs in cycles of a few steps:

1. The voxels are decoded to a table. In this step only, the gradient also trains the decoder's weights.
2. Adam trains that table, as if it were a plain splat.
3. The table's change is projected onto the voxels' codes and offsets.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOGIT, MEANS
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture
from sparsesplat.scene_models.gvkf.decoder import DECODED_ROWS, GAUSSIANS_PER_VOXEL, decode
from sparsesplat.scene_models.gvkf.encoder import VOXEL_MULTIPLE, encode, voxel_order
from sparsesplat.scene_models.gvkf.storage import stored_arrays
from sparsesplat.scene_models.schedule.model import ScheduledModel
from sparsesplat.scene_models.schedule.start import first_table
from sparsesplat.scene_models.schedule.traits import Traits
from sparsesplat.training.adam import Adam
from sparsesplat.training.density import indices_of, padded_to_multiple
from sparsesplat.training.loss import term_with_gradient
from sparsesplat.training.plan import Plan
from sparsesplat.training.sparse_adam import SparseAdam

STEPS_PER_CYCLE = 7
CHILD_SHRINK = 2  # a child is one level finer, and so half its parent's side
PER_VOXEL_ARRAYS = ("cells", "levels", "codes", "offsets")  # their last axis is the voxel
# The biases are not learnt. They would undo the opacities' decay, even in voxels that no photo sees.
FIXED_ARRAYS = ("units", "links", "bias", "hidden_bias")
WEIGHT_RATES = {"direct": 4e-5, "hidden": 6e-4, "output": 0.006}  # the decoder's learning rates at the first step


class Voxels(ScheduledModel):
    """Starts with a voxel for every K points of the cloud. It grows by adding finer voxels."""

    not_checkpointed: ClassVar[tuple[str, ...]] = ("_decoded_with_graph",)

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        cloud = cloud[voxel_order(cloud.points)]
        table = first_table(cloud, self._sh_degree)
        self._traits = Traits.at_start(cloud, table, plan)
        # With the learning rates as units, a change of 1 in a code is about one step of Adam in any row of the table.
        arrays = encode(table, cloud.spacings, row_units=self._first_rates, rng=plan.rng)
        self._per_voxel = {name: plan.tensor(arrays[name]) for name in PER_VOXEL_ARRAYS}
        self._fixed = {name: plan.tensor(arrays[name]) for name in FIXED_ARRAYS}
        self._weights = {name: Adam(plan.tensor(arrays[name])) for name in WEIGHT_RATES}
        self._adam = SparseAdam(decode(self._voxels()))
        self._decoded = plan.tensor(np.empty(0))  # the table as this cycle began; empty between cycles
        self._decoded_with_graph: Tensor | None = None  # the same, from `draw` to `learn` in a cycle's first step

    def _voxels(self) -> dict[str, Tensor]:
        """All the arrays that `decode` takes."""
        weights = {name: adam.values for name, adam in self._weights.items()}
        return self._per_voxel | self._fixed | weights

    def draw(self, camera: Camera, step: int, *, background: Colour, with_depth: bool) -> Picture:
        is_new_cycle = self._decoded.numel() == 0
        if is_new_cycle:
            self._decoded_with_graph = decode(self._voxels())
            self._decoded = self._decoded_with_graph.detach()
            self._adam.values.detach().copy_(self._decoded)
        return super().draw(camera, step, background=background, with_depth=with_depth)

    def _backward_options(self, camera: Camera, step: int) -> dict[str, Any]:
        trains_decoder = self._decoded_with_graph is not None
        return {} if trains_decoder else super()._backward_options(camera, step)

    def learn(self, step: int) -> None:
        if self._decoded_with_graph is not None:
            # Back-propagate the table's gradient to the decoder's weights.
            term_with_gradient(self._decoded_with_graph, self._adam.values.grad).backward()
            self._decoded_with_graph = None
            self._update_weights(step)
        self._update_table(step)

        steps_done = step + 1
        if steps_done % STEPS_PER_CYCLE == 0 or steps_done == self._plan.steps or self._is_density_round(step):
            self._project_onto_voxels()
        if self._is_density_round(step):
            self._control_density(step)

    def _update_weights(self, step: int) -> None:
        """Take a step of Adam for the decoder. Its learning rates fall as the table's do."""
        decay = self._rates(step)[LOGIT] / self._first_rates[LOGIT]
        for name, adam in self._weights.items():
            adam.step(np.full(len(adam.values), WEIGHT_RATES[name] * decay))

    def _table_by_voxel(self) -> Tensor:
        """The table that Adam trains, viewed as (rows, K, V)."""
        table = self._adam.values.detach()
        return table.view(len(table), GAUSSIANS_PER_VOXEL, -1)

    def _project_onto_voxels(self) -> None:
        """End the cycle: change the codes and offsets so that they decode to nearly the trained table."""
        trained = self._table_by_voxel()
        # Decoded minus trained, (rows, K, V). In place, since the decoded table is not needed again.
        errors = self._decoded.view_as(trained).sub_(trained)
        self._decoded = trained.new_empty(0)
        # "direct" is the decoder's linear path. Its columns stay nearly orthonormal, so its transpose nearly undoes it.
        codes_from_outputs = (self._weights["direct"].values.detach() / self._fixed["units"]).T
        self._per_voxel["codes"].addmm_(codes_from_outputs, errors[DECODED_ROWS].flatten(0, 1), alpha=-1)
        sides = self._per_voxel["levels"].exp2()
        self._per_voxel["offsets"].addcdiv_(errors[MEANS], sides, value=-1)  # offsets -= errors / sides

    def _grow_and_prune(self, is_useless: Tensor, strains: Tensor, step: int) -> None:
        """Drop the voxels whose Gaussians are all useless, and give a child to those under most strain."""
        table = self._table_by_voxel()
        kept = indices_of(~is_useless.view(GAUSSIANS_PER_VOXEL, -1).all(0))
        # Each (V,): a voxel's largest strain, and which of its K Gaussians has it.
        largest_strains, strongest = strains.view(GAUSSIANS_PER_VOXEL, -1).max(0)
        parents = largest_strains.topk(self._child_count(len(kept), step)).indices
        children = self._children(parents, positions=table[MEANS][:, strongest[parents], parents])

        # Each child follows its parent, so that neighbours stay adjacent.
        sources = torch.cat([kept, parents])  # the old voxel for each new one
        order = padded_to_multiple(sources.argsort(stable=True), VOXEL_MULTIPLE)
        for name, values in children.items():
            kept_and_children = torch.cat([self._per_voxel[name][..., kept], values], -1)
            self._per_voxel[name] = kept_and_children[..., order]

        # A child's Gaussians inherit the traits of its parent's, and their moments in Adam.
        columns = torch.arange(len(strains), device=table.device).view(GAUSSIANS_PER_VOXEL, -1)
        ancestors = columns[:, sources[order]].flatten()  # the old column for each new one
        self._adam.select(ancestors)
        self._traits = self._traits.select(ancestors)
        is_child = (order >= len(kept)).repeat(GAUSSIANS_PER_VOXEL)
        self._traits.refine(indices_of(is_child), CHILD_SHRINK, self._plan)

    def _child_count(self, voxel_count: int, step: int) -> int:
        """How many of the `voxel_count` voxels that are kept get a child."""
        return round(self._growth_fraction(GAUSSIANS_PER_VOXEL * voxel_count, step) * voxel_count)

    def _children(self, parents: Tensor, positions: Tensor) -> dict[str, Tensor]:
        """For each of M parents, the voxel one level finer that holds its column of `positions` (3, M).

        The child has its parent's code, and its Gaussians lie at random inside it.
        """
        levels = self._per_voxel["levels"][parents] - 1
        offsets = self._plan.rng.uniform(-0.5, 0.5, (3, GAUSSIANS_PER_VOXEL, len(parents)))
        return {
            "cells": (positions / levels.exp2()).floor(),
            "levels": levels,
            "codes": self._per_voxel["codes"][:, parents],
            "offsets": self._plan.tensor(offsets),
        }

    def arrays(self) -> dict[str, Any]:
        return {"kind": "gvkf", **stored_arrays(self._voxels(), self._traits.drawn_fractions)}
