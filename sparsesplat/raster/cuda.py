"""The CUDA back end, which hands the table of Gaussians to gsplat."""

import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, SH, WXYZS
from sparsesplat.raster.layout import COLOUR_PLANES, DEPTH_PLANE, DILATION, NEAR
from sparsesplat.raster.options import Options


def rasterise(table: Tensor, cam_from_world: Tensor | None, camera: Camera, options: Options) -> tuple[Tensor, Tensor]:
    """Draw a table of Gaussians. Returns the colour (3, height, width), and the depth and alpha (2, height, width).

    The depth is blended like a colour, and not divided by alpha. It is zero without `options.with_depth`.
    `cam_from_world` (4, 4), if given, replaces the camera's pose. Both it and the table can receive a gradient.
    """
    import gsplat

    # One transfer to the GPU for all three.
    constants = np.concatenate([camera.cam_from_world, camera.intrinsic_matrix, options.background], axis=None)
    camera_pose, intrinsics, background = upload_like(constants, table).split([4 * 4, 3 * 3, 3])
    if cam_from_world is None:
        cam_from_world = camera_pose.view(4, 4)
    opacities = torch.sigmoid(table[LOGIT])
    if options.keep is not None:
        opacities = opacities * options.keep

    # gsplat takes a row for each Gaussian, and a batch of cameras, of which we have one.
    pictures, alphas, intermediates = gsplat.rasterization(
        means=table[MEANS].T,
        quats=table[WXYZS].T,
        scales=table[LOG_SCALES].T.exp(),
        opacities=opacities,
        colors=table[SH:].T.unflatten(1, (-1, 3)),  # (N, coefficients, 3)
        viewmats=cam_from_world[None],
        Ks=intrinsics.view(1, 3, 3),
        width=camera.width,
        height=camera.height,
        near_plane=NEAR,
        eps2d=DILATION,
        sh_degree=options.sh_degree,
        packed=False,
        render_mode="RGB+D" if options.with_depth else "RGB",
    )
    on_screen_gradient = options.on_screen_gradient
    if on_screen_gradient:  # it takes (2, N), and gsplat's gradient of the projected centres is (cameras, N, 2)
        intermediates["means2d"].register_hook(lambda gradient: on_screen_gradient(gradient[0].T))

    picture = pictures[0].permute(2, 0, 1)  # (planes, height, width)
    alpha = alphas[0, ..., 0]
    colour = picture[:COLOUR_PLANES] + (1 - alpha) * background[:, None, None]
    depth = picture[DEPTH_PLANE] if options.with_depth else torch.zeros_like(alpha)
    return colour, torch.stack([depth, alpha])
