"""Large photos are halved for the first part of training."""

from unittest import mock

import numpy as np
import pytest
import torch

from sparsesplat.device import using
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.cloud import MEASURED, Cloud
from sparsesplat.presets import PRESETS
from sparsesplat.quality.scores import psnr
from sparsesplat.raster import render
from sparsesplat.scene_models.splat.splats import Splats
from sparsesplat.training.plan import Plan
from sparsesplat.training.targets import halved
from sparsesplat.training.trainer import Trainer

SIZES = [(720, 540), (721, 541), (543, 722)]


def camera_of(width, height):
    return Camera(width, height, 600.0, 620.0, 0.45 * width, 0.55 * height, np.eye(4))


def slanted_wall(camera):
    """The colours (height, width, 3) from 0 to 255, and the depths, of a wall that is painted with waves."""
    rays = camera.rays(camera.pixel_grid())
    depth = 2 / (rays @ [0.6, 0.4, 1])
    waves = np.sin(60 * rays @ [[1, 0, 0.7], [0, 1, 0.7], [0, 0, 0]])
    return 128 + 120 * waves, depth.astype(np.float32)


@pytest.mark.parametrize("size", SIZES)
def test_a_halved_view_shows_what_its_camera_sees(size):
    camera = camera_of(*size)
    colours, depth = slanted_wall(camera)
    half = halved(View("", camera, colours.round().astype(np.uint8), depth))
    assert (half.camera.width, half.camera.height) == (size[0] // 2, size[1] // 2)
    expected_colours, expected_depth = slanted_wall(half.camera)
    # Half of an original pixel's shift would be 6 levels, and a thousandth of the depth.
    assert np.abs(half.pixels - expected_colours).max() < 2
    assert np.abs(half.depth / expected_depth - 1).max() < 2e-4
    assert half.depth.dtype == np.float32


@pytest.mark.parametrize("size", SIZES)
def test_hidden_colours_stay_hidden_and_depths_stay_on_their_surfaces(size):
    camera = camera_of(*size)
    in_disc = np.linalg.norm(camera.pixel_grid() - 250, axis=2) < 200
    pixels = np.where(in_disc[..., None], [200, 100, 50, 255], [0, 255, 255, 0]).astype(np.uint8)
    depth = np.where(in_disc, 2, 3).astype(np.float32)
    depth[:, 301:400] = 0
    half = halved(View("", camera, pixels, depth))
    assert (half.pixels[half.alpha > 0, :3] == [200, 100, 50]).all()
    assert half.alpha.mean() == pytest.approx(255 * in_disc.mean(), rel=1e-4)
    known = half.depth[half.depth > 0]
    assert np.minimum(np.abs(known / 2 - 1), np.abs(known / 3 - 1)).max() <= 0.01
    assert known.size / half.depth.size == pytest.approx((depth > 0).mean(), abs=0.003)


def test_what_is_learnt_at_half_size_is_right_at_full_size():
    camera = camera_of(721, 541)
    colours, depth = slanted_wall(camera)
    colours = 128 + (colours - 128) / 6  # faint enough to be learnt in a few steps
    view = View("", camera, colours.round().astype(np.uint8), depth)
    pixels = camera.pixel_grid()[3::7, 3::7].reshape(-1, 2)
    grey = np.full((len(pixels), 3), 128.0)
    cloud = Cloud.from_depths(camera, pixels, depth[3::7, 3::7].ravel(), side=7, colours=grey, kinds=MEASURED)
    plan = Plan([view], PRESETS["fast"], 100, torch.device("cpu"), np.random.default_rng(0))
    scene = Splats(cloud, plan)
    trainer = Trainer(scene, plan, background=(0.5, 0.5, 0.5))

    def score():
        picture = render(torch.from_numpy(scene.arrays()["table"]), camera, background=(0.5, 0.5, 0.5))
        return psnr(picture.pixels() / 255, colours / 255)

    before = score()
    with mock.patch.object(scene, "draw", wraps=scene.draw) as draw, using("cpu"):
        for _ in range(61):
            trainer.step()
    assert [call.args[0].width for call in draw.call_args_list] == [360] * 60 + [721]
    assert score() > before + 10
