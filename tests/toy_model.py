"""A whole scene model in one module: a fixed cloud whose colours are learnt, and which drifts along x in time."""

import numpy as np
import torch

from sparsesplat.geometry.gaussians import MEAN, row_learning_rates
from sparsesplat.raster import render
from sparsesplat.scene_models import Definition, StoredKind
from sparsesplat.scene_models.schedule.start import first_table
from sparsesplat.training.adam import Adam
from sparsesplat.training.scene_model import SceneModel


class Toy(SceneModel):
    def __init__(self, cloud, plan):
        self._adam = Adam(plan.tensor(first_table(cloud, sh_degree=0)))

    def draw(self, camera, step, *, background, with_depth):
        return render(self._adam.values, camera, background=background, with_depth=with_depth)

    def learn(self, step):
        self._adam.step(row_learning_rates(0, position=0, scale=0, rotation=0, opacity=0, colour=0.05))

    def arrays(self):
        table = self._adam.values.detach().cpu().numpy()
        return {"kind": "drifting", "at_rest": table, "seen": np.ones(table.shape[1], bool)}


def table_at(arrays, time):
    table = torch.clone(arrays["at_rest"])
    table[MEAN] += time
    return table


DEFINITION = Definition(Toy, stored_kinds={"drifting": StoredKind(table_at, moves=True)}, needs_clip=True)
