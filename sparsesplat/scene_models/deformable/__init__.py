"""Tissue that moves in front of a fixed camera, after SurgicalGaussian (Xie et al., MICCAI 2024).

Throughout this package the camera is at the origin and looks along +z, and time runs from 0 to 1 over the clip.
"""

from typing import TYPE_CHECKING

from sparsesplat.scene_models import Definition, StoredKind

if TYPE_CHECKING:
    from torch import Tensor

    from sparsesplat.geometry.cloud import Cloud
    from sparsesplat.training.plan import Plan
    from sparsesplat.training.scene_model import SceneModel


def _create(cloud: "Cloud", plan: "Plan") -> "SceneModel":
    """The paper's deformation network if the preset asks for it, and otherwise B-splines in time."""
    from sparsesplat.scene_models.deformable.curves import CurvedTissue
    from sparsesplat.scene_models.deformable.network import NetworkTissue

    if plan.preset.follows_paper_of("deformable"):
        return NetworkTissue(cloud, plan)
    return CurvedTissue(cloud, plan)


def _curves_at(arrays: dict[str, "Tensor"], time: float) -> "Tensor":
    from sparsesplat.scene_models.deformable.spline_motion import curves_at

    return curves_at(arrays, time)


def _network_at(arrays: dict[str, "Tensor"], time: float) -> "Tensor":
    from sparsesplat.scene_models.deformable.network_motion import network_at

    return network_at(arrays, time)


DEFINITION = Definition(
    _create,
    stored_kinds={"curves": StoredKind(_curves_at, moves=True), "network": StoredKind(_network_at, moves=True)},
    needs_clip=True,
)
