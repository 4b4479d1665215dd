"""Every scene model and command through the CUDA path's own code, on a stand-in for the GPU."""

from pathlib import Path

import gsplat
import numpy as np
import pytest
import torch
from pretend_gpu import CUDA, PretendGpu
from test_deform import write_clip

from sparsesplat import api


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr("sparsesplat.device.choose_device", torch.device)
    monkeypatch.setattr(gsplat, "rasterization", (mode := PretendGpu()).rasterization)
    monkeypatch.setattr("sparsesplat.training.splats.REACH", np.inf)  # gsplat never cuts splats short
    return mode


def first_losses(result):
    return np.load(Path(result["train"]["model"]).with_name("losses.npy"))[:5]


def test_the_stand_in_refuses_what_a_gpu_would(gpu):
    with gpu:
        there = torch.ones(3, device=CUDA) * 2
        for mistake in (lambda: there + torch.ones(3), there.numpy, lambda: torch.ones(3)[there > 0]):
            with pytest.raises(AssertionError):
                mistake()
        assert there.is_cuda and there.cpu().numpy().tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("is_clip", "options"),
    [
        (False, {"preset": "fast", "steps": 30}),
        (False, {"preset": "fast", "method": "none", "steps": 60}),  # which grows
        (False, {"preset": "fast", "model": "gvkf", "method": "none", "steps": 60}),
        (False, {"preset": "gvkf", "steps": 6}),
        (False, {"preset": "eap-gs", "steps": 100}),
        (True, {"steps": 20}),
        (True, {"preset": "surgical-gaussian", "steps": 8}),
    ],
)
def test_each_model_trains_to_the_cpus_quality_and_is_read(gpu, shoot, tmp_path, is_clip, options):
    source = write_clip(tmp_path / "clip", 9) if is_clip else shoot
    expected = api.run(source, workspace=tmp_path / "w", holdout=4, device="cpu", **options)
    losses = first_losses(expected)
    shared = {"workspace": tmp_path / "w", "device": "cuda", "force": True}
    with gpu:
        found = api.run(source, holdout=4, **options, **shared)
        assert api.render(output=tmp_path / "maps", split="test", depth=True, unseen=True, **shared)["frames"] > 0
        assert api.export(output=tmp_path / "a.html", gaussians=50, **shared)["gaussians"] == 50
        if is_clip and "preset" not in options:
            assert api.mesh(output=tmp_path / "a.ply", resolution=40, **shared)["faces"] > 0
    assert found["train"]["device"] == "cuda" and first_losses(found) == pytest.approx(losses, rel=1e-3)
    # Once a rounding error changes which Gaussians split, such short runs drift apart by up to about 1 dB.
    assert found["eval"]["psnr"] == pytest.approx(expected["eval"]["psnr"], abs=2)
