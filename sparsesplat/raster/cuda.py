"""The CUDA back end: gsplat."""

import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, SH, WXYZS
from sparsesplat.raster.layout import DILATION, NEAR
from sparsesplat.raster.options import Options


def rasterise(table: Tensor, pose: Tensor | None, camera: Camera, options: Options) -> tuple[Tensor, Tensor]:
    """The colour (3, height, width), and the depth and alpha (2, height, width). `pose` replaces the camera's."""
    import gsplat

    constants = np.concatenate([camera.cam_from_world, camera.matrix, options.background], axis=None)
    own_pose, intrinsics, background = upload_like(constants, table).split([16, 9, 3])  # one transfer for all three
    opacities = torch.sigmoid(table[LOGIT])
    pictures, alphas, meta = gsplat.rasterization(
        means=table[MEANS].T,
        quats=table[WXYZS].T,
        scales=table[LOG_SCALES].T.exp(),
        opacities=opacities if options.keep is None else opacities * options.keep,
        colors=table[SH:].T.unflatten(1, (-1, 3)),
        viewmats=own_pose.view(1, 4, 4) if pose is None else pose[None],
        Ks=intrinsics.view(1, 3, 3),
        width=camera.width,
        height=camera.height,
        near_plane=NEAR,
        eps2d=DILATION,
        sh_degree=options.sh_degree,
        packed=False,
        render_mode="RGB+D" if options.with_depth else "RGB",
    )
    if on_screen_gradient := options.on_screen_gradient:
        meta["means2d"].register_hook(lambda gradient: on_screen_gradient(gradient[0].T))
    picture = pictures[0].permute(2, 0, 1)
    alpha = alphas[0, ..., 0]
    colour = picture[:3] + (1 - alpha) * background[:, None, None]
    depth = picture[3] if options.with_depth else torch.zeros_like(alpha)
    return colour, torch.stack([depth, alpha])
