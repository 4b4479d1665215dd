"""The default scene model: plain splats, with the training schedule and regularisers of `FewViewModel`."""

from typing import Any

import torch

from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOGIT, is_drawable
from sparsesplat.scene_models.few_view import MIN_OPACITY, FewViewModel, GaussianSettings, first_table
from sparsesplat.training.adam import Adam
from sparsesplat.training.density import SPLIT_SHRINK, densify_and_prune
from sparsesplat.training.plan import Plan


class Splats(FewViewModel):
    """Starts with a Gaussian for each point of the cloud. From a sparse cloud, it grows by splitting them."""

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        table = first_table(cloud, self._sh_degree)
        self._settings = GaussianSettings.at_start(cloud, table, plan)
        self._adam = Adam(plan.tensor(table))

    def learn(self, step: int) -> None:
        self._update_table(step)
        if self._is_density_round(step):
            self._split_and_prune(step)

    def _split_and_prune(self, step: int) -> None:
        """Split the Gaussians with the largest screen-space gradients, if growth is due, and drop the faint ones."""
        is_faint = self._adam.values.detach()[LOGIT].sigmoid() < MIN_OPACITY
        screen_gradients = self._screen_gradients.take_mean()
        count = len(is_faint)
        split_count = round(self._growth_fraction(count, step) * count)
        split = torch.zeros_like(is_faint)
        if split_count:
            split[screen_gradients.topk(split_count).indices] = True
        self._settings.position_rate_scale[split] /= SPLIT_SHRINK  # smaller Gaussians take smaller steps
        no_clones = torch.zeros_like(split)
        ancestors = densify_and_prune(self._adam, clone=no_clones, split=split, prune=is_faint, rng=self._plan.rng)
        self._settings = self._settings.select(ancestors)  # each Gaussian inherits those of the one it came from

    def arrays(self) -> dict[str, Any]:
        """The model to store: a table of the Gaussians that can be drawn."""
        table = self._adam.values.detach().cpu().clone()
        # Dropout drew only a fraction of them in each step. The stored model draws all, so each must be fainter.
        table[LOGIT] = torch.logit(table[LOGIT].sigmoid() * self._drawn_fraction)
        array = table.numpy()
        return {"kind": "splat", "table": array[:, is_drawable(array)]}
