"""Plain 3D Gaussian splatting (Kerbl et al., SIGGRAPH 2023): the table of Gaussians is itself what is trained."""

from typing import TYPE_CHECKING

from sparsesplat.scene_models import Definition, StoredKind

if TYPE_CHECKING:
    from torch import Tensor

    from sparsesplat.geometry.cloud import Cloud
    from sparsesplat.training.plan import Plan
    from sparsesplat.training.scene_model import SceneModel


def _create(cloud: "Cloud", plan: "Plan") -> "SceneModel":
    from sparsesplat.scene_models.splat.eap_gs import PaperSplats
    from sparsesplat.scene_models.splat.splats import Splats

    # The paper measures the scene by how far apart its cameras are, and a clip's camera never moves.
    if plan.preset.follows_paper_of("splat") and not plan.is_clip:
        return PaperSplats(cloud, plan)
    return Splats(cloud, plan)


def _table_at(arrays: dict[str, "Tensor"], time: float) -> "Tensor":
    return arrays["table"]


DEFINITION = Definition(_create, stored_kinds={"splat": StoredKind(_table_at)})
