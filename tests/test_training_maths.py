"""The fused loss and optimiser against torch, and the scores against an independent formula."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch import nn
from torchmetrics.functional.image import lpips as reference_lpips

from sparsesplat.quality import scores
from sparsesplat.training import adam, loss


@pytest.mark.parametrize(
    ("size", "phase", "stride"),
    [((1, 1), 0, 1), ((7, 9), 2, 3), ((40, 64), 0, 1), ((201, 53), 0, 1), ((201, 53), 1, 3)],
)
@pytest.mark.parametrize("as_bytes", [False, True])
@pytest.mark.parametrize(("ssim_weight", "squared_weight"), [(0.0, 0.0), (0.2, 5.0), (1.0, 0.0)])
def test_fused_loss_matches_autograd(size, phase, stride, as_bytes, ssim_weight, squared_weight):
    torch.manual_seed(0)
    stored = torch.randint(256, (3, *size), dtype=torch.uint8)
    rows = slice(phase, None, stride)
    photo = stored / 255
    render = photo + 0.2 * torch.randn_like(photo)
    value, gradient = loss.photometric_loss(render, stored if as_bytes else photo, ssim_weight, rows, squared_weight)
    expected_value, expected_gradient = loss._with_torch(
        render.double(), photo.double(), ssim_weight, rows, squared_weight
    )
    assert value == pytest.approx(expected_value.item(), abs=1e-5)
    assert (gradient - expected_gradient).abs().max() < 1e-4 * expected_gradient.abs().max()


def test_scores_follow_the_papers():
    rng = np.random.default_rng(0)
    a = gaussian_filter(rng.random((50, 70, 3)), 1)
    b = a + rng.normal(0, 0.03, a.shape)

    def blur(x):
        return gaussian_filter(x, 1.5, mode="constant", radius=5, axes=(0, 1))

    mean_a, mean_b = blur(a), blur(b)
    covariance = blur(a * b) - mean_a * mean_b
    variances = blur(a * a) - mean_a**2 + blur(b * b) - mean_b**2
    luminance = (2 * mean_a * mean_b + 1e-4) / (mean_a**2 + mean_b**2 + 1e-4)
    structure = (2 * covariance + 9e-4) / (variances + 9e-4)
    assert scores.ssim(a, b) == pytest.approx((luminance * structure).mean(), abs=1e-4)
    assert scores.psnr(a, a + 0.1) == pytest.approx(20)


def random_vgg16():
    """VGG-16's convolutional part, with its layers in the order that torchvision and timm give them."""
    layers = []
    channels = 3
    for width, convolutions in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(convolutions):
            convolution = nn.Conv2d(channels, width, 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight)  # or the picture would fade out before the last layers
            layers += [convolution, nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers)


def test_lpips_matches_torchmetrics(monkeypatch):
    torch.manual_seed(0)
    features = random_vgg16()
    monkeypatch.setattr(reference_lpips, "_get_tv_model_features", lambda *_: features)
    weights = features.state_dict(prefix="features.")
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=lambda *_: "weights"))
    monkeypatch.setitem(sys.modules, "safetensors.torch", SimpleNamespace(load_file=lambda _: weights))
    monkeypatch.setattr(scores, "_lpips_weights", scores._lpips_weights.__wrapped__)  # past the cache

    rng = np.random.default_rng(0)
    a = rng.random((37, 50, 3), np.float32)
    for b in (gaussian_filter(a, 1, axes=(0, 1)), 0.9 * a, a[..., ::-1].copy()):
        batches = (torch.from_numpy(picture).permute(2, 0, 1)[None] for picture in (a, b))
        expected = reference_lpips.learned_perceptual_image_patch_similarity(*batches, "vgg", normalize=True)
        assert scores.lpips(a, b) == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("update", [adam._with_kernel, adam._with_torch])
def test_adam_matches_torch(monkeypatch, update):
    monkeypatch.setattr(adam, "_with_kernel", update)
    torch.manual_seed(0)
    columns = adam.COLUMNS_PER_TASK + 5
    start = torch.randn(2, columns)
    ours = adam.Adam(start.clone())
    plain = torch.zeros_like(start, requires_grad=True)  # torch's Adam leaves in it the total change at a rate of 1
    optimiser = torch.optim.Adam([plain], lr=1, eps=1e-15)
    for _ in range(5):
        ours.values.grad = plain.grad = torch.randn_like(start)
        ours.step(np.array([0.1, 0.02]))
        optimiser.step()
    rates = torch.tensor([[0.1], [0.02]])
    torch.testing.assert_close(ours.values, start + rates * plain)
