"""The CUDA back end: gsplat."""

import torch
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, SH, WXYZS
from sparsesplat.raster.layout import DILATION, NEAR
from sparsesplat.raster.options import Options


def rasterise(table: Tensor, pose: Tensor, camera: Camera, options: Options) -> tuple[Tensor, Tensor]:
    import gsplat

    degree, background, keep, with_depth, _, on_screen_gradient = options
    opacities = torch.sigmoid(table[LOGIT])
    pictures, alphas, meta = gsplat.rasterization(
        means=table[MEANS].T,
        quats=table[WXYZS].T,
        scales=table[LOG_SCALES].T.exp(),
        opacities=opacities if keep is None else opacities * keep,
        colors=table[SH:].T.reshape(table.shape[1], -1, 3),
        viewmats=pose[None],
        Ks=table.new_tensor(camera.matrix)[None],
        width=camera.width,
        height=camera.height,
        near_plane=NEAR,
        eps2d=DILATION,
        sh_degree=degree,
        packed=False,
        render_mode="RGB+D" if with_depth else "RGB",
    )
    if on_screen_gradient:
        meta["means2d"].register_hook(lambda gradient: on_screen_gradient(gradient[0].T))
    picture, alpha = pictures[0].permute(2, 0, 1), alphas[0, ..., 0]
    colour = picture[:3] + (1 - alpha) * table.new_tensor(background)[:, None, None]
    return colour, torch.stack([picture[3] if with_depth else torch.zeros_like(alpha), alpha])
