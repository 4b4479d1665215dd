"""The default scene model: plain splats, trained as a `ScheduledModel`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, SH, WXYZS, fainter, is_drawable, rotate_vectors
from sparsesplat.raster.descent import COLUMN_MULTIPLE
from sparsesplat.scene_models.schedule.model import ScheduledModel
from sparsesplat.scene_models.schedule.start import first_table, morton_order
from sparsesplat.scene_models.schedule.traits import Traits
from sparsesplat.training.density import indices_of, padded_to_multiple
from sparsesplat.training.plan import Plan
from sparsesplat.training.sparse_adam import SparseAdam

PADDING_LOGIT = -20.0  # the columns that fill the table's last vector are never drawn

# A Gaussian splits along its longest axis, into two children that together have its mean and covariance.
CHILD_OFFSET = 0.6  # from their parent's centre, in its standard deviations
CHILD_SHRINK = (1 - CHILD_OFFSET**2) ** -0.5  # divides that axis
CHILD_OPACITY_FACTOR = 0.7
CHILD_SECOND_MOMENT_FACTOR = 0.4  # each child takes a part of its parent's gradient


class Splats(ScheduledModel):
    """Starts with a Gaussian for each point of the cloud, and grows by splitting them. Neighbours stay adjacent."""

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        order = torch.from_numpy(morton_order(cloud.points))
        cloud = cloud[padded_to_multiple(order, COLUMN_MULTIPLE).numpy()]
        table = first_table(cloud, self._sh_degree)
        self._traits = Traits.at_start(cloud, table, plan)
        table[LOGIT, len(order) :] = PADDING_LOGIT
        self._adam = SparseAdam(plan.tensor(table))

    def learn(self, step: int) -> None:
        self._update_table(step)
        if self._is_density_round(step):
            self._control_density(step)

    def _grow_and_prune(self, is_useless: Tensor, strains: Tensor, step: int) -> None:
        successors = (~is_useless).long()  # of each Gaussian: 0, 1 or 2
        count = int(successors.sum())
        split_count = round(self._growth_fraction(count, step) * count)
        successors[strains.topk(split_count, sorted=False).indices] *= 2
        ancestors = torch.repeat_interleave(successors)  # the old column for each new one
        children = indices_of(successors[ancestors] == 2)  # siblings are adjacent
        padding = slice(len(ancestors), None)

        ancestors = padded_to_multiple(ancestors, COLUMN_MULTIPLE)
        self._adam.select(ancestors)
        self._traits = self._traits.select(ancestors)
        self._traits.refine(children, CHILD_SHRINK, self._plan)
        table = self._adam.values.detach()
        table[LOGIT, padding] = PADDING_LOGIT
        table[:SH, children] = split_apart(table[:SH, children])
        self._adam.first_moments[:, children] = 0
        self._adam.second_moments[:, children] *= CHILD_SECOND_MOMENT_FACTOR

    def arrays(self) -> dict[str, Any]:
        """The model to store: a table of the Gaussians that can be drawn."""
        table = self._adam.values.detach().clone()
        table[LOGIT] = fainter(table[LOGIT], self._traits.drawn_fractions)
        array = table.cpu().numpy()
        return {"kind": "splat", "table": array[:, is_drawable(array)]}


def split_apart(twins: Tensor) -> Tensor:
    """In place, turn a table (rows, 2 M) that has each Gaussian twice in a row into their children. Returns it."""
    longest, longest_axes = twins[LOG_SCALES].max(0, keepdim=True)
    is_longest = torch.zeros_like(twins[LOG_SCALES]).scatter_(0, longest_axes, 1)
    offsets = CHILD_OFFSET * longest.exp() * is_longest  # along the Gaussian's own axes
    offsets[:, 1::2] *= -1
    twins[MEANS] += rotate_vectors(normalize(twins[WXYZS], dim=0), offsets)
    twins[LOG_SCALES] -= math.log(CHILD_SHRINK) * is_longest
    twins[LOGIT] = fainter(twins[LOGIT], CHILD_OPACITY_FACTOR)
    return twins
