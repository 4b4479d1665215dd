"""An ensemble of splat models, each started from its own run of stereo. Merged, their errors average out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOGIT
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture
from sparsesplat.scene_models.splat.splats import Splats
from sparsesplat.training.plan import Plan
from sparsesplat.training.scene_model import SceneModel

# In the merged model, opacities are divided by the number of members. Many faint layers hide less than one dense
# layer, so they are also multiplied by this.
OPACITY_BOOST = 1.2


class Ensemble(SceneModel):
    """The members take turns, one training step each, and each is drawn alone. Only the stored model merges them."""

    options = Splats.options

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        """`cloud.copies` (N,) is the number of each point's member, from 0. The members divide `plan.steps`."""
        member_count = int(cloud.copies.max()) + 1
        member_plan = replace(plan, steps=math.ceil(plan.steps / member_count))
        # A dict by name, since that is what checkpoints can hold.
        self._members: dict[str, Splats] = {}
        for number in range(member_count):
            member_cloud = cloud[cloud.copies == number]
            self._members[str(number)] = Splats(member_cloud, member_plan)

    def draw(self, camera: Camera, step: int, *, background: Colour, with_depth: bool) -> Picture:
        member, member_step = self._member_at(step)
        return member.draw(camera, member_step, background=background, with_depth=with_depth)

    def learn(self, step: int) -> None:
        member, member_step = self._member_at(step)
        member.learn(member_step)

    def _member_at(self, step: int) -> tuple[Splats, int]:
        """The member that takes this step, and how many it has taken before."""
        member_step, number = divmod(step, len(self._members))
        return self._members[str(number)], member_step

    def arrays(self) -> dict[str, Any]:
        """One table with a column for each Gaussian of every member, made fainter so that the members blend."""
        table = np.concatenate([member.arrays()["table"] for member in self._members.values()], axis=1)
        opacities = expit(table[LOGIT]) * OPACITY_BOOST / len(self._members)
        table[LOGIT] = logit(opacities)
        return {"kind": "splat", "table": table}
