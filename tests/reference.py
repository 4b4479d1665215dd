"""A plain rasteriser to check the fast one against: gsplat's torch projection and harmonics, and dense blending."""

import torch
from gsplat.cuda import _torch_impl as plain


def rasterization(
    means,
    quats,
    scales,
    opacities,
    colors,
    viewmats,
    Ks,
    width,
    height,
    near_plane,
    eps2d,
    sh_degree,
    packed,
    render_mode,
):
    """What `gsplat.rasterization` computes, for one camera."""
    assert not packed
    covariances, _ = plain._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    _, means2d, depths, conics, _ = plain._fully_fused_projection(
        means, covariances, viewmats, Ks, width, height, eps2d
    )
    centre = -viewmats[0, :3, :3].T @ viewmats[0, :3, 3]
    features = (plain._spherical_harmonics(sh_degree, means - centre, colors) + 0.5).clamp_min(0)
    if render_mode == "RGB+D":
        features = torch.cat([features, depths.T], 1)

    order = depths[0].argsort()
    order = order[depths[0, order] > near_plane]
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    dx, dy = x[..., None] - means2d[0, order, 0], y[..., None] - means2d[0, order, 1]
    a, b, c = conics[0, order].T
    alpha = (opacities[order] * torch.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)).clamp_max(0.999)
    alpha = alpha * (alpha >= 1 / 255)
    light_after = torch.cumprod(1 - alpha, -1)
    weights = alpha * light_after / (1 - alpha) * (light_after > 1e-4)
    return (weights @ features[order])[None], weights.sum(-1)[None, ..., None], {"means2d": means2d}
