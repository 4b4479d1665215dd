"""Every scene model and command through the CUDA path's own code, on a stand-in for the GPU."""

from pathlib import Path

import numpy as np
import pytest
import torch
from pretend_gpu import CUDA, Traffic, gpu_fixture  # noqa: F401
from test_deform import write_clip

from sparsesplat import api
from sparsesplat.compute.transfer import upload
from sparsesplat.geometry.camera import View
from sparsesplat.training.targets import Targets
from sparsesplat.training.trainer import Trainer


@pytest.fixture
def traffic_by_step(gpu, monkeypatch):
    """Fills with the traffic of each training step on the GPU."""
    steps = []
    real_step = Trainer.step

    def step(trainer):
        gpu.traffic = Traffic()
        real_step(trainer)
        if trainer.losses.is_cuda:
            steps.append(gpu.traffic)
        gpu.traffic = Traffic()

    monkeypatch.setattr(Trainer, "step", step)
    return steps


def first_losses(result):
    return np.load(Path(result["model"]).with_name("losses.npy"))[:5]


def test_the_stand_in_refuses_what_a_gpu_would(gpu):
    with gpu:
        there = torch.ones(3, device=CUDA) * 2
        for mistake in (lambda: there + torch.ones(3), there.numpy, lambda: torch.ones(3)[there > 0]):
            with pytest.raises(AssertionError):
                mistake()
        assert there.is_cuda and there.cpu().numpy().tolist() == [2, 2, 2]


def test_the_stand_in_counts_copies_and_waits(gpu):
    with gpu:
        there = upload(np.ones(3, np.float32), CUDA)
        assert gpu.traffic == Traffic(uploads=[12], waits=[])
        torch.ones(2).to(CUDA)
        there.new_tensor([1])
        there[[0, 1]].sum().item()
        there[there > 0].cpu()
    assert gpu.traffic == Traffic(uploads=[12, 8, 4, 16], waits=["to", "new_tensor", "index", "item", "mask", "cpu"])


def test_a_thousand_photos_take_only_a_fraction_of_the_gpus_memory(gpu, views, monkeypatch):
    pixels = views[0].pixels[:30, :40]
    depth = np.ones((30, 40), np.float32)
    view_bytes = pixels.nbytes + depth.nbytes
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (400 * view_bytes, 8 << 30))
    photos = [View(str(number), views[0].camera, pixels + number % 256, depth) for number in range(1000)]
    with gpu:
        targets = Targets(CUDA)
        for view in photos:
            targets.fetch(view)
        gpu.traffic = Traffic()
        fetched = [targets.fetch(view) for view in photos]
    assert sum(gpu.traffic.uploads) == 900 * view_bytes
    assert not gpu.traffic.waits
    assert all(np.array_equal(target.photo, view.channels_first) for target, view in zip(fetched, photos, strict=True))


# The uploads and waits are those of a step that neither prunes nor meets a new photo, beside gsplat's own two waits.
# The default splats send the camera, the dropout mask and the learning rates.
@pytest.mark.parametrize(
    ("is_clip", "options", "uploads", "waits"),
    [
        (False, {"preset": "fast", "steps": 30}, 3, 0),
        (False, {"preset": "fast", "method": "none", "steps": 60}, 3, 0),  # which grows
        (False, {"preset": "fast", "model": "gvkf", "method": "none", "steps": 60}, 3, 0),
        (False, {"preset": "gvkf", "steps": 6}, 8, 0),
        (False, {"preset": "eap-gs", "steps": 100}, 2, 0),
        (True, {"steps": 20}, 7, 0),
        (True, {"preset": "surgical-gaussian", "steps": 8}, 21, 1),
    ],
)
def test_each_model_trains_to_the_cpus_quality_and_is_read(
    gpu, traffic_by_step, small_shoot, tmp_path, is_clip, options, uploads, waits
):
    source = write_clip(tmp_path / "clip", 5) if is_clip else small_shoot
    on_cuda = {"workspace": tmp_path / "w", "device": "cuda", "force": True}
    with gpu:
        found = api.run(source, holdout=4, **options, **on_cuda)
        assert api.render(output=tmp_path / "maps", split="test", depth=True, unseen=True, **on_cuda)["frames"] > 0
        assert api.export(output=tmp_path / "a.html", gaussians=50, **on_cuda)["gaussians"] == 50
        if is_clip and "preset" not in options:
            assert api.mesh(output=tmp_path / "a.ply", resolution=40, **on_cuda)["faces"] > 0
    losses = first_losses(found["train"])
    on_cpu = on_cuda | {"device": "cpu"}
    training = {name: value for name, value in options.items() if name != "method"}
    expected = api.train(**training, **on_cpu)
    assert (found["train"]["device"], expected["device"]) == ("cuda", "cpu")
    assert losses == pytest.approx(first_losses(expected), rel=1e-3)
    # Once a rounding error changes which Gaussians split, such short runs drift apart by up to about 1 dB.
    assert found["eval"]["psnr"] == pytest.approx(api.evaluate(**on_cpu)["psnr"], abs=2)
    late_steps = traffic_by_step[len(traffic_by_step) // 2 :]
    assert min(len(step.uploads) for step in late_steps) == uploads
    assert min(len(step.waits) for step in late_steps) == waits
