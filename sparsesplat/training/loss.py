"""The losses on colour and on supplied depth. Each gives its gradient itself, which is faster than autograd."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from sparsesplat.compute.threads import run_on_threads
from sparsesplat.compute.transfer import upload
from sparsesplat.raster.cpu import as_array
from sparsesplat.training.loss_kernel import BAND_ROWS, C1, C2, RADIUS, WINDOW, l1_and_ssim

SSIM_WEIGHT = 0.2  # in training, as in 3D Gaussian splatting
ALL_ROWS = slice(0, None, 1)
MIN_DEPTH = 1e-6  # keeps an unknown depth, which is 0, from being divided by


def as_floats(photo: Tensor) -> Tensor:
    """A photo from 0 to 1, whether it holds bytes or floats. The kernel reads bytes, so most steps need no floats."""
    return photo if photo.is_floating_point() else photo.float().mul_(1 / 255)


def photometric_loss(
    render: Tensor, photo: Tensor, ssim_weight: float, rows: slice = ALL_ROWS, squared_weight: float = 0.0
) -> tuple[float | Tensor, Tensor]:
    """The loss (1 - ssim_weight) L1 + ssim_weight (1 - SSIM), and its gradient to `render`.

    Both pictures are (3, height, width), from 0 to 1; `photo` may hold bytes instead. SSIM (Wang et al., 2004) is the
    mean over the windows centred on `rows`, a slice `first::stride` with first < stride. On a GPU the loss is a
    tensor, since reading it back would stall the GPU. L1 is the mean of |e| + squared_weight e², for the errors e.
    """
    compute = _with_torch if render.is_cuda else _with_kernel
    return compute(render, photo, ssim_weight, rows, squared_weight)


def _with_kernel(
    render: Tensor, photo: Tensor, ssim_weight: float, rows: slice, squared_weight: float
) -> tuple[float, Tensor]:
    """`photometric_loss` on the CPU."""
    if render.shape != photo.shape:
        raise ValueError(f"pictures of different shapes: {tuple(render.shape)} and {tuple(photo.shape)}")
    channels, height, _ = render.shape
    # What one pixel's absolute error, and one window's SSIM, add to the loss.
    weight_per_error = (1 - ssim_weight) / render.numel()
    weight_per_window = -ssim_weight / photo[:, rows].numel()

    bands = (height + BAND_ROWS - 1) // BAND_ROWS
    sums = np.empty((channels, bands, 2))  # of the errors and of the SSIMs, in each band of rows
    gradient = np.empty(render.shape, np.float32)
    run_on_threads(
        l1_and_ssim,
        as_array(render),
        as_array(photo),
        weight_per_error,
        float(squared_weight),
        weight_per_window,
        rows.start,
        rows.step,
        sums,
        gradient,
    )
    error_and_ssim_totals = sums.sum((0, 1))
    loss = ssim_weight + float(error_and_ssim_totals @ (weight_per_error, weight_per_window))
    return loss, torch.from_numpy(gradient)


# cuDNN would round its inputs to TF32's 10 bits. Variances are small differences of the blurs, and would be lost.
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
@torch.enable_grad()
def _with_torch(
    render: Tensor, photo: Tensor, ssim_weight: float, rows: slice, squared_weight: float
) -> tuple[Tensor, Tensor]:
    """`photometric_loss` by autograd, on any device."""
    photo = as_floats(photo)
    render = render.detach().requires_grad_()
    ssim = _ssim_map(render, photo)
    errors = render - photo
    l1 = (errors.abs() + squared_weight * errors.square()).mean()
    loss = (1 - ssim_weight) * l1 + ssim_weight * (1 - ssim[..., rows, :].mean())
    (gradient,) = torch.autograd.grad(loss, render)
    return loss.detach(), gradient


def _ssim_map(a: Tensor, b: Tensor) -> Tensor:
    """The SSIM (3, 1, height, width) of the window round each pixel of two pictures, which are padded with zeros."""
    window = _window(a.device, a.dtype)
    planes = torch.cat([a, b, a * a + b * b, a * b])[:, None]
    blurred_across = conv2d(planes, window, padding=(0, RADIUS))
    blurred = conv2d(blurred_across, window.mT, padding=(RADIUS, 0))
    mean_a, mean_b, mean_squares, mean_product = blurred.chunk(4)  # mean_squares is the mean of a^2 + b^2

    luminance = 2 * mean_a * mean_b + C1
    structure = 2 * (mean_product - mean_a * mean_b) + C2
    numerator = luminance * structure
    luminance_norm = mean_a * mean_a + mean_b * mean_b + C1
    structure_norm = mean_squares - mean_a * mean_a - mean_b * mean_b + C2
    return numerator / (luminance_norm * structure_norm)


@cache
def _window(device: torch.device, dtype: torch.dtype) -> Tensor:
    """SSIM's window along a row, as the weights (1, 1, 1, 11) of a convolution."""
    return upload(WINDOW, device).to(dtype)[None, None, None]


def depth_gradient(depth_and_alpha: Tensor, supplied: Tensor, weight: float) -> Tensor:
    """The gradient (2, height, width) of the depth loss to a picture's `depth_and_alpha`.

    The loss is `weight` times the mean of |depth / supplied - alpha|. The rendered depth is blended like a colour, so
    that is its relative error, times alpha. `supplied` is (height, width), and pixels where it is 0 add nothing.
    """
    depth, alpha = depth_and_alpha.detach()
    errors = torch.addcmul(depth, alpha, supplied, value=-1)  # depth - alpha * supplied
    is_known = supplied.sign()  # 1 or 0
    slopes = errors.sign_().mul_(is_known).mul_(weight / supplied.numel())  # the gradient to depth / supplied
    return torch.stack([slopes / supplied.clamp(min=MIN_DEPTH), -slopes])


def term_with_gradient(values: Tensor, gradient: Tensor | None) -> Tensor:
    """A scalar term of the loss whose backward pass sends `gradient` to `values`. Its own value is 0.

    `values.backward(gradient)` would do the same, but makes torch import sympy, which is slow.
    """
    return _KnownGradient.apply(values, gradient)


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, gradient: Tensor | None) -> Tensor:
        ctx.gradient = gradient
        return values.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, None]:
        return ctx.gradient, None
