"""GVKF's scene model (Song, Cheng and Wang, NeurIPS 2024): latent codes in sparse voxels, decoded to Gaussians."""

from typing import TYPE_CHECKING

from sparsesplat.scene_models import Definition, StoredKind

if TYPE_CHECKING:
    from torch import Tensor

    from sparsesplat.geometry.cloud import Cloud
    from sparsesplat.training.plan import Plan
    from sparsesplat.training.scene_model import SceneModel


def _create(cloud: "Cloud", plan: "Plan") -> "SceneModel":
    from sparsesplat.scene_models.gvkf.paper import PaperVoxels
    from sparsesplat.scene_models.gvkf.voxels import Voxels

    if plan.preset.follows_paper_of("gvkf"):
        return PaperVoxels(cloud, plan)
    return Voxels(cloud, plan)


def _table_at(arrays: dict[str, "Tensor"], time: float) -> "Tensor":
    from sparsesplat.scene_models.gvkf.storage import stored_table

    return stored_table(arrays)


DEFINITION = Definition(_create, stored_kinds={"gvkf": StoredKind(_table_at, is_compressed=True)})
