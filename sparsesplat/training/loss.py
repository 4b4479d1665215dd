"""The losses on colour and on supplied depth."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from sparsesplat.compute.threads import share
from sparsesplat.compute.transfer import upload
from sparsesplat.raster.cpu import as_array
from sparsesplat.training.loss_kernel import BAND, C1, C2, RADIUS, WINDOW, compare


class _Term(torch.autograd.Function):
    """A term of the loss whose gradient is known. Handing that to `backward` instead would make torch import sympy."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        return values.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return ctx.gradient, None


term_with = _Term.apply


def as_floats(photo: Tensor) -> Tensor:
    """Photos stay bytes where they can, which saves a pass over them in each step."""
    return photo if photo.is_floating_point() else photo.float().mul_(1 / 255)


def photometric(
    render: Tensor, photo: Tensor, ssim_share: float, rows: slice = slice(0, None, 1)
) -> tuple[float | Tensor, Tensor]:
    """(1 - share) L1 + share (1 - SSIM) of two pictures (3, height, width), and its gradient to `render`.

    SSIM is the mean over the windows centred on `rows`, which start within the first stride.
    On a GPU the loss stays there, as a tensor.
    """
    return (_with_torch if render.is_cuda else _with_kernel)(render, photo, ssim_share, rows)


def _with_kernel(render: Tensor, photo: Tensor, ssim_share: float, rows: slice) -> tuple[float, Tensor]:
    if render.shape != photo.shape:
        raise ValueError(f"pictures of different shapes: {tuple(render.shape)} and {tuple(photo.shape)}")
    weights = (1 - ssim_share) / render.numel(), -ssim_share / photo[:, rows].numel()
    sums, gradient = np.empty((len(render), -(-render.shape[1] // BAND), 2)), np.empty(render.shape, np.float32)
    share(compare, as_array(render), as_array(photo), *weights, rows.start, rows.step, sums, gradient)
    return ssim_share + float(sums.sum((0, 1)) @ weights), torch.from_numpy(gradient)


@cache
def _window(device: torch.device, dtype: torch.dtype) -> Tensor:
    """SSIM's window along a row, as the weights (1, 1, 1, 11) of a convolution."""
    return upload(WINDOW, device).to(dtype)[None, None, None]


# cuDNN would round its inputs to TF32's 10 bits. Variances are small differences of the blurs, and would be lost.
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
@torch.enable_grad()
def _with_torch(render: Tensor, photo: Tensor, ssim_share: float, rows: slice) -> tuple[Tensor, Tensor]:
    photo = as_floats(photo)
    ours = render.detach().requires_grad_()
    window = _window(render.device, render.dtype)
    planes = torch.cat([ours, photo, ours * ours + photo * photo, ours * photo])[:, None]
    blurred = conv2d(conv2d(planes, window, padding=(0, RADIUS)), window.mT, padding=(RADIUS, 0))
    a, b, squares, product = blurred.chunk(4)
    scores = (2 * a * b + C1) * (2 * (product - a * b) + C2) / ((a * a + b * b + C1) * (squares - a * a - b * b + C2))
    loss = (1 - ssim_share) * (ours - photo).abs().mean() + ssim_share * (1 - scores[..., rows, :].mean())
    return loss.detach(), torch.autograd.grad(loss, ours)[0]


def depth_gradient(extras: Tensor, depth: Tensor, weight: float) -> Tensor:
    """Of the mean relative L1 error, to a picture's depth and alpha. Where `depth` is 0 it is unknown."""
    drawn, alpha = extras.detach()
    signs = torch.addcmul(drawn, alpha, depth, value=-1).sign_().mul_(depth.sign()).mul_(weight / depth.numel())
    return torch.stack([signs / depth.clamp(min=1e-6), -signs])
