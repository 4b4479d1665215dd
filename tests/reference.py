"""A plain rasteriser to check the fast one against: gsplat's torch projection and harmonics, and dense blending."""

import torch
from gsplat.cuda import _torch_impl as plain

# Stated here and not imported, so that a wrong value in the rasteriser shows.
MAX_ALPHA = 0.999
MIN_ALPHA = 1 / 255
MIN_TRANSMITTANCE = 1e-4
BLOCK = 4  # pixels along a side
TILE = 32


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
    *,
    cutoff_sigmas=None,
):
    """What `gsplat.rasterization` computes, for one camera. With `cutoff_sigmas`, the CPU's faster variant."""
    assert not packed
    covariances, _ = plain._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    _, means2d, depths, conics, _ = plain._fully_fused_projection(
        means, covariances, viewmats, Ks, width, height, eps2d
    )
    camera_centre = -viewmats[0, :3, :3].T @ viewmats[0, :3, 3]
    features = (plain._spherical_harmonics(sh_degree, means - camera_centre, colors) + 0.5).clamp_min(0)
    if render_mode == "RGB+D":
        features = torch.cat([features, depths.T], 1)

    order = depths[0].argsort()
    order = order[depths[0, order] > near_plane]
    centres = means2d[0, order]
    conics = conics[0, order]
    opacities = opacities[order]

    # Every splat at every pixel, in arrays (height, width, N) that run from front to back.
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    dx, dy = x[..., None] - centres[:, 0], y[..., None] - centres[:, 1]
    a, b, c = conics.T
    alpha = (opacities * torch.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)).clamp_max(MAX_ALPHA)
    alpha = torch.where(alpha >= MIN_ALPHA, alpha, 0)
    if cutoff_sigmas:
        alpha = torch.where(within_cutoff(x, y, centres, conics, opacities, cutoff_sigmas), alpha, 0)
    transmittance_after = torch.cumprod(1 - alpha, -1)
    transmittance_before = transmittance_after / (1 - alpha)
    weights = torch.where(transmittance_after > MIN_TRANSMITTANCE, alpha * transmittance_before, 0)

    picture = weights @ features[order]
    picture_alpha = weights.sum(-1, keepdim=True)
    return picture[None], picture_alpha[None], {"means2d": means2d}


@torch.no_grad()
def within_cutoff(x, y, centres, conics, opacities, sigmas):
    """(height, width, N) bool: where each splat is drawn when it is cut off.

    That is in the 32x32 tiles under its ellipse's bounding box, and there in the 4x4 blocks whose centres lie in the
    ellipse once it has grown, in quadrature, by half a block's diagonal.
    """
    a, b, c = conics.T
    covariances = torch.stack([a, b, b, c], 1).view(-1, 2, 2).inverse()
    squared_sigmas = (2 * torch.log(opacities / MIN_ALPHA)).clamp(0, sigmas**2)
    ellipses = squared_sigmas[:, None, None] * covariances
    pixels = torch.stack([x, y], -1)[:, :, None]

    block_centres = pixels // BLOCK * BLOCK + BLOCK / 2
    offsets = block_centres - centres
    grown = ellipses + BLOCK**2 / 2 * torch.eye(2)
    in_block = torch.einsum("hwni,nij,hwnj->hwn", offsets, grown.inverse(), offsets) < 1

    half_sides = ellipses.diagonal(dim1=1, dim2=2).sqrt()
    first = (centres - half_sides).round().clamp(min=0)
    last = torch.minimum((centres + half_sides).round() - 1, pixels[-1, -1].floor())
    in_tile = (first <= last) & (first // TILE <= pixels // TILE) & (pixels // TILE <= last // TILE)
    return in_block & in_tile.all(-1)
