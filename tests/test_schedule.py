"""The parts of the default schedule against known answers: its optimiser, evidence, splits and forgiveness."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from test_raster import CAMERA, STRAIGHT, random_table

from sparsesplat.geometry import gaussians as rows
from sparsesplat.raster import render
from sparsesplat.raster.chunks import CHUNK
from sparsesplat.raster.descent import BETA1, BETA2, Descent
from sparsesplat.raster.matte import matte
from sparsesplat.scene_models.schedule.evidence import measure_evidence
from sparsesplat.scene_models.schedule.start import morton_order
from sparsesplat.scene_models.splat.splats import split_apart
from sparsesplat.training.sparse_adam import SparseAdam
from sparsesplat.training.tones import Tones
from sparsesplat.training.transients import Transients

CPU = torch.device("cpu")


def descent_for(adam, degree):
    count = adam.values.shape[1]
    scales = torch.rand((4, count), generator=torch.Generator().manual_seed(0))
    rates = np.linspace(1e-4, 1e-3, rows.row_count(degree), dtype=np.float32)
    return Descent(adam.first_moments, adam.second_moments, rates, *scales)


@pytest.mark.parametrize(("degree", "drawn_degree"), [(0, 0), (3, 1), (3, 3)])
def test_descent_in_the_backward_pass_matches_a_step_after_it(degree, drawn_degree):
    start = random_table(0, CHUNK + 48, degree, size=0.03, logit=-2)
    keep = torch.arange(start.shape[1]) % 5 != 3
    weights = torch.randn((3, CAMERA.height, CAMERA.width), generator=torch.Generator().manual_seed(1))

    def trained(is_fused):
        adam = SparseAdam(start)
        descent = descent_for(adam, drawn_degree)
        for camera in (CAMERA, STRAIGHT, CAMERA):
            options = {"sh_degree": drawn_degree, "keep": keep, "descent": descent if is_fused else None}
            (render(adam.values, camera, **options).colour * weights).sum().backward()
            assert (adam.values.grad is None) == is_fused
            adam.apply_gradient(descent)
        return adam.values.detach() - start

    found, expected = trained(is_fused=True), trained(is_fused=False)
    for row in range(rows.row_count(drawn_degree)):
        assert (found[row] - expected[row]).norm() < 0.02 * expected[row].norm(), row
    assert not found[rows.row_count(drawn_degree) :].any()
    assert not found[:, ~keep].any()


def test_sparse_adam_is_adam_over_the_steps_that_show_a_gaussian():
    torch.manual_seed(0)
    adam = SparseAdam(torch.zeros(rows.row_count(0), 16))
    ones, zeros = torch.ones(16), torch.zeros(16)
    descent = Descent(adam.first_moments, adam.second_moments, np.ones(14, np.float32), ones, ones, zeros, zeros)
    plain = torch.zeros_like(adam.values, requires_grad=True)
    optimiser = torch.optim.Adam([plain], betas=(BETA1, BETA2), eps=0)
    for step in range(1, 6):
        plain.grad = torch.randn_like(plain)
        for gradient in (plain.grad.clone(), torch.zeros_like(plain)):
            adam.values.grad = gradient
            adam.apply_gradient(descent)
        optimiser.param_groups[0]["lr"] = (1 - BETA1**step) / (1 - BETA2**step) ** 0.5  # undoes its bias correction
        optimiser.step()
    torch.testing.assert_close(adam.values, plain, rtol=1e-4, atol=1e-5)


def test_a_table_of_part_vectors_is_not_updated_in_place():
    adam = SparseAdam(random_table(0, 17, 0))
    with pytest.raises(ValueError, match="multiples of 16"):
        render(adam.values, CAMERA, descent=descent_for(adam, 0))


def test_the_transmittance_cutoff_skips_only_what_barely_shows():
    table = random_table(0, 3000, 0, size=0.15)
    table[rows.BASE_COLOURS].clamp_(-0.5 / rows.SH_C0, 0.5 / rows.SH_C0)
    difference = render(table, CAMERA, cutoff_transmittance=0.02).colour - render(table, CAMERA).colour
    assert 0.002 < difference.abs().max() <= 0.02


def test_evidence_counts_the_photos_that_show_a_gaussian_from_apart():
    """The cameras are in a row and look along +z. Each sees 0.6 to either side at a depth of 1."""
    means = np.array([(0, 0, 2), (1.3, 0, 2), (0, 0, 400), (0, 0, -2)])
    scales = 0.01 * np.abs(means[:, [2, 2, 2]])
    table = rows.make_table(means, scales, np.eye(4)[[0, 0, 0, 0]], np.full(4, 0.2), np.zeros((4, 3)))
    cameras = [STRAIGHT.with_pose(np.eye(3), np.array([x, 0.2, 0])) for x in (-0.6, -0.3, 0.3, 0.6)]
    evidence = measure_evidence(torch.from_numpy(table), cameras)
    assert evidence.photos.tolist() == pytest.approx([4, 2, 1, 1], abs=0.1)
    assert evidence.is_hidden.tolist() == [False, False, False, True]


def moments_of(table):
    """Each Gaussian's mean (N, 3) and covariance (N, 3, 3)."""
    table = table.double().numpy()
    rotations = Rotation.from_quat(table[rows.WXYZS].T, scalar_first=True).as_matrix()
    axes = rotations * np.exp(table[rows.LOG_SCALES].T)[:, None]
    return table[rows.MEANS].T, axes @ axes.transpose(0, 2, 1)


def test_two_children_have_their_parents_mean_and_covariance():
    parents = random_table(0, 20, 0)
    means, covariances = moments_of(parents)
    child_means, child_covariances = moments_of(split_apart(parents.repeat_interleave(2, 1)))
    offsets = (child_means[::2] - child_means[1::2]) / 2
    assert (child_means[::2] + child_means[1::2]) / 2 == pytest.approx(means, abs=1e-6)
    assert child_covariances[::2] + offsets[:, None] * offsets[..., None] == pytest.approx(covariances, abs=1e-6)
    assert (np.linalg.norm(offsets, axis=1) > 0.01).all()


def test_morton_order_fills_one_octant_after_another():
    lattice = np.indices((4, 4, 4)).reshape(3, -1).T
    points = np.random.default_rng(0).permutation(lattice) ** 5  # crowded at one corner
    octants = (points[morton_order(points)] > 1) @ [1, 2, 4]
    assert octants.tolist() == np.arange(8).repeat(8).tolist()


def test_a_broad_error_is_discounted_and_a_thin_or_general_one_is_not():
    torch.manual_seed(0)
    scene = torch.rand(3, 240, 320)
    with_stranger, with_wire = scene.clone(), scene.clone()
    with_stranger[:, 100:200, 60:110] = 1
    with_wire[:, :, 200:206] = 1
    transients = Transients(3, CPU)
    gradients = torch.ones(3, *scene.shape)
    for number, photo in enumerate([with_stranger, with_wire, scene + 0.2]):
        transients.review(number, scene, photo)
        transients.discount(number, gradients[number])
    assert (gradients[0, :, 100:200, 60:110] < 0.05).all()
    assert (gradients[0, :, :, 130:] == 1).all()
    assert (gradients[1:] == 1).all()

    transients.review(0, with_stranger, with_stranger)  # it was real, and has been learnt
    gradient = torch.ones_like(scene)
    transients.discount(0, gradient)
    assert (gradient == 1).all()


def test_tones_undo_flare_and_leave_white_and_alpha():
    scene = torch.linspace(0, 1, 160).expand(3, 120, 160)
    flares = torch.tensor([[0.06, 0.04, 0.02], [-0.06, -0.04, -0.02]])[..., None, None]
    photos = scene + flares * (1 - scene)
    tones = Tones(2, CPU)
    for number in [0, 1] * 40:
        tones.review(number, scene, tones.corrected(number, photos[number]))
    alpha = torch.full((1, 120, 160), 0.5)
    for number, photo in enumerate(photos):
        corrected = tones.corrected(number, torch.cat([photo, alpha]))
        assert (corrected[:3] - scene).abs().max() < 0.006
        assert (corrected[:3, :, -1] == 1).all()
        assert (corrected[3] == 0.5).all()


def test_a_matte_table_looks_the_same_from_where_it_was_seen():
    table = random_table(0, 203, 2)
    flat = torch.from_numpy(matte(table.numpy(), [CAMERA]))
    torch.testing.assert_close(render(flat, CAMERA).colour, render(table, CAMERA).colour)
    assert (render(table, CAMERA, sh_degree=0).colour - render(table, CAMERA).colour).abs().mean() > 0.05
