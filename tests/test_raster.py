"""The CPU kernels against the CUDA back end's own code, run in float64 on a plain stand-in for gsplat."""

import functools
import inspect
import itertools
import os
import subprocess
import sys
from pathlib import Path

import gsplat
import numpy as np
import pytest
import reference
import torch
from scipy.spatial.transform import Rotation

from sparsesplat import device
from sparsesplat.compute import threads
from sparsesplat.compute.lanes import LANES, WIDE
from sparsesplat.device.agreement import relative_errors
from sparsesplat.geometry import gaussians as rows
from sparsesplat.geometry.camera import Camera
from sparsesplat.quality.scores import psnr
from sparsesplat.raster import cpu, cuda, render
from sparsesplat.raster.chunks import CHUNK
from sparsesplat.raster.options import Options
from sparsesplat.raster.tiles import sort_into_tiles
from sparsesplat.scene_models.schedule.model import EARLY_CUTOFF_SIGMAS

STRAIGHT = Camera(75, 45, 60.0, 66.0, 35.0, 24.0, np.eye(4))
CAMERA = STRAIGHT.with_pose(Rotation.from_rotvec([0.1, -0.2, 0.3]).as_matrix(), np.array([0.2, -0.1, -2]))


def random_table(seed, count, degree, size=0.08, logit=0):
    """Gaussians on, off and behind the screen."""
    rng = np.random.default_rng(seed)
    table = rng.normal(0, 1, (rows.row_count(degree), count))
    table[rows.LOG_SCALES] = np.log(size) + 0.7 * table[rows.LOG_SCALES]
    table[rows.LOGIT] = logit + 3 * table[rows.LOGIT]
    return torch.tensor(table, dtype=torch.float32)


def picture_and_gradients(rasterise, table, keep, cutoff=np.inf):
    """The picture, and a random linear loss's gradients to each row of the table, the pose and the splats' centres."""
    table = table.clone().requires_grad_()
    pose = table.new_tensor(CAMERA.cam_from_world, requires_grad=True)
    screen_gradients = []
    options = Options(
        sh_degree=rows.sh_degree(table),
        background=(0.2, 0.5, 0.9),
        keep=keep,
        with_depth=True,
        cutoff_sigmas=cutoff,
        on_screen_gradient=screen_gradients.append,
    )
    picture = torch.cat(rasterise(table, pose, CAMERA, options))
    weights = torch.randn(picture.shape, generator=torch.Generator().manual_seed(1))
    (picture * weights.to(picture)).sum().backward()
    return [x.detach().cpu().double() for x in (picture, *table.grad, pose.grad[:3], screen_gradients[0])]


def assert_close(found, expected):
    # A pixel right at a threshold may fall either way in float32, so compare norms and not single values.
    for index, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert (a - b).norm() <= 2e-3 * b.norm(), index


@pytest.mark.parametrize(
    ("count", "degree", "size", "logit"),
    [(5, 0, 0.3, 2), (301, 1, 0.08, 0), (200, 2, 0.08, 0), (203, 3, 0.1, 0), (900, 0, 0.4, 5), (2500, 1, 0.01, 0)],
)
def test_values_and_gradients_match_the_reference(monkeypatch, count, degree, size, logit):
    monkeypatch.setattr(gsplat, "rasterization", reference.rasterization)
    table = random_table(count, count, degree, size, logit)
    keep = torch.arange(count) % 5 != 3
    expected = picture_and_gradients(cuda.rasterise, table.double(), keep)
    assert_close(picture_and_gradients(cpu.rasterise, table, keep), expected)


@pytest.mark.parametrize(("degree", "size", "logit"), [(0, 0.01, 0), (1, 0.08, 0), (0, 0.4, 5)])
def test_the_early_cutoff_matches_the_reference(monkeypatch, degree, size, logit):
    cut_reference = functools.partial(reference.rasterization, cutoff_sigmas=EARLY_CUTOFF_SIGMAS)
    monkeypatch.setattr(gsplat, "rasterization", cut_reference)
    table = random_table(0, 300, degree, size, logit)
    keep = torch.arange(300) % 5 != 3
    expected = picture_and_gradients(cuda.rasterise, table.double(), keep)
    assert_close(picture_and_gradients(cpu.rasterise, table, keep, EARLY_CUTOFF_SIGMAS), expected)


def test_the_early_cutoff_stays_near_the_whole_picture_and_its_gradient(monkeypatch):
    """On a scene like the default start: a layer of half-opaque splats, each with a sigma of about a pixel."""
    rng = np.random.default_rng(0)
    pixels = STRAIGHT.pixel_grid()[::2, ::2].reshape(-1, 2)
    count = len(pixels)
    means = STRAIGHT.unproject(rng.normal(pixels, 0.5), rng.normal(2, 0.02, count))
    scales = rng.uniform(0.025, 0.05, (count, 3))
    start = rows.make_table(means, scales, rng.normal(size=(count, 4)), np.full(count, 0.45), rng.random((count, 3)))
    photo = torch.from_numpy(rng.random((3, STRAIGHT.height, STRAIGHT.width)))

    def result(rasterise, cutoff):
        table = torch.tensor(start, requires_grad=True)
        colour, _ = rasterise(table, None, STRAIGHT, Options(sh_degree=0, cutoff_sigmas=cutoff))
        (colour - photo).square().sum().backward()
        return colour.detach(), table.grad

    monkeypatch.setattr(gsplat, "rasterization", reference.rasterization)
    whole, whole_gradient = result(cuda.rasterise, np.inf)
    cut, cut_gradient = result(cpu.rasterise, EARLY_CUTOFF_SIGMAS)
    assert 30 < psnr(cut.numpy(), whole.numpy()) < 40  # 33 dB
    assert torch.cosine_similarity(cut_gradient, whole_gradient).min() > 0.9  # 0.95


def test_the_stand_in_takes_only_arguments_that_gsplat_takes():
    names = inspect.getfullargspec(reference.rasterization).args
    inspect.signature(gsplat.rasterization).bind(**dict.fromkeys(names))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_both_back_ends_agree():
    with device.using("cuda") as gpu:
        assert max(relative_errors(gpu).values()) < 2e-3


def test_one_gaussian_has_the_closed_form():
    one = np.ones((1, 3))
    table = rows.make_table(np.array([[0, 0, 2.0]]), 0.1 * one, np.eye(4)[:1], np.array([0.8]), one * [1, 0.5, 0])
    picture = render(torch.from_numpy(table), STRAIGHT, with_depth=True)
    alpha = 0.8 * np.exp(-0.5 * (2.5**2 / (3.0**2 + 0.3) + 1.5**2 / (3.3**2 + 0.3)))
    assert picture.colour[:, 25, 37].tolist() == pytest.approx([alpha, alpha / 2, 0], abs=1e-5)
    assert (picture.alpha[25, 37].item(), picture.depth[25, 37].item()) == pytest.approx((alpha, 2 * alpha), abs=1e-5)


@pytest.mark.parametrize("count", [CHUNK - 3, CHUNK, CHUNK + 1])
def test_the_last_gaussians_of_a_chunk_get_their_gradients(count):
    """They must be those that the same Gaussians get when they come first in the table."""
    table = random_table(0, count, 0).requires_grad_()
    reversed_table = random_table(0, count, 0).flip(1).requires_grad_()
    with threads.limit(1):
        render(table, CAMERA).colour.square().sum().backward()
        render(reversed_table, CAMERA).colour.square().sum().backward()
    expected = reversed_table.grad.flip(1)[:, -16:]
    assert expected.any()
    assert_close([table.grad[:, -16:]], [expected])


def test_unused_depth_and_alpha_change_no_gradient():
    tables = [random_table(0, 300, 1).requires_grad_() for _ in range(2)]
    render(tables[0], CAMERA).colour.square().sum().backward()
    picture = render(tables[1], CAMERA, with_depth=True)
    (picture.colour.square().sum() + 0 * picture.depth_and_alpha.sum()).backward()
    assert_close([tables[0].grad], [tables[1].grad])


def test_the_thread_count_changes_nothing():
    results = []
    for count in (1, 3):
        with threads.limit(count):
            results.append(picture_and_gradients(cpu.rasterise, random_table(0, 9000, 1), None))
    assert all(torch.equal(a, b) for a, b in zip(*results, strict=True))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("row", [rows.MEAN, rows.MEAN + 2, rows.WXYZ])
def test_a_broken_gaussian_spoils_no_other(row, value):
    table = random_table(0, 40, 1)
    table[row, 7] = value
    assert all(x.isfinite().all() for x in picture_and_gradients(cpu.rasterise, table, None))


def test_no_gaussians_give_the_background():
    picture = render(torch.zeros(14, 0), CAMERA, background=(1, 0, 1))
    assert (picture.pixels() == [255, 0, 255]).all()


@pytest.mark.skipif(WIDE == LANES, reason="this CPU has only one width of vector")
def test_narrow_vectors_give_the_same_result(tmp_path):
    code = f"import torch, test_raster as t; torch.save(t.cut_off_result(), {str(tmp_path / 'result')!r})"
    avx2_only = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+f16c"}
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, env=os.environ | avx2_only, check=True)
    for wide, narrow in zip(cut_off_result(), torch.load(tmp_path / "result"), strict=True):
        assert (wide - narrow).norm() <= 1e-4 * wide.norm()


def cut_off_result():
    table = random_table(0, 2500, 1, 0.05).requires_grad_()
    colour = render(table, CAMERA, cutoff_sigmas=2.0).colour
    colour.square().sum().backward()
    return colour.detach(), table.grad


@pytest.mark.parametrize("side", [8, 32])
def test_each_tile_lists_the_boxes_over_it_in_order(side):
    rng = np.random.default_rng(side)
    width, height = 100, 70
    left, last_column = np.sort(rng.integers(0, width, (2, 5000)), axis=0)
    top, last_row = np.sort(rng.integers(0, height, (2, 5000)), axis=0)
    right, bottom = last_column + 1, last_row + 1
    right[::3] = 0  # not drawn

    pair_splats, tile_starts, _ = sort_into_tiles(np.array([left, right, top, bottom], np.float32), width, height, side)
    corners = itertools.product(range(0, height, side), range(0, width, side))
    for (y, x), listed in zip(corners, np.split(pair_splats, tile_starts[1:-1]), strict=True):
        overlaps = (left < x + side) & (right > x) & (top < y + side) & (bottom > y)
        assert np.array_equal(listed, np.flatnonzero(overlaps))
