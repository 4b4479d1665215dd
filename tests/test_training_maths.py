"""The fused loss and optimiser against torch, and the scores against an independent formula."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from sparsesplat.quality import scores
from sparsesplat.training import adam, loss


@pytest.mark.parametrize(
    ("size", "phase", "stride"),
    [((1, 1), 0, 1), ((7, 9), 2, 3), ((40, 64), 0, 1), ((201, 53), 0, 1), ((201, 53), 1, 3)],
)
@pytest.mark.parametrize("as_bytes", [False, True])
@pytest.mark.parametrize("share", [0.0, 0.2, 1.0])
def test_fused_loss_matches_autograd(size, phase, stride, as_bytes, share):
    torch.manual_seed(0)
    stored, rows = torch.randint(256, (3, *size), dtype=torch.uint8), slice(phase, None, stride)
    photo = stored / 255
    render = photo + 0.2 * torch.randn_like(photo)
    value, gradient = loss.photometric(render, stored if as_bytes else photo, share, rows)
    expected_value, expected_gradient = loss._with_torch(render.double(), photo.double(), share, rows)
    assert value == pytest.approx(expected_value, abs=1e-5)
    assert (gradient - expected_gradient).abs().max() < 1e-4 * expected_gradient.abs().max()


def test_scores_follow_the_papers():
    rng = np.random.default_rng(0)
    a = gaussian_filter(rng.random((50, 70, 3)), 1)
    b = a + rng.normal(0, 0.03, a.shape)

    def blur(x):
        return gaussian_filter(x, 1.5, mode="constant", radius=5, axes=(0, 1))

    ma, mb = blur(a), blur(b)
    light = (2 * ma * mb + 1e-4) / (ma**2 + mb**2 + 1e-4)
    texture = (2 * blur(a * b) - 2 * ma * mb + 9e-4) / (blur(a * a) - ma**2 + blur(b * b) - mb**2 + 9e-4)
    assert scores.ssim(a, b) == pytest.approx((light * texture).mean(), abs=1e-4)
    assert scores.psnr(a, a + 0.1) == pytest.approx(20)


@pytest.mark.parametrize("update", [adam._with_kernel, adam._with_torch])
def test_adam_matches_torch(monkeypatch, update):
    monkeypatch.setattr(adam, "_with_kernel", update)
    torch.manual_seed(0)
    start, reach = torch.randn(2, adam.SPAN + 5), torch.rand(adam.SPAN + 5)
    ours, plain = adam.Adam(start.clone()), torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.Adam([plain], lr=1, eps=1e-15)
    for _ in range(5):
        ours.values.grad = plain.grad = torch.randn_like(start)
        ours.step(np.array([0.1, 0.02]), reach, 1)
        optimiser.step()
    rates = torch.stack([0.1 * reach, torch.full_like(reach, 0.02)])
    torch.testing.assert_close(ours.values, start + rates * plain)
