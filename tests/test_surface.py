"""The opacity field against its closed form, and meshes against true surfaces."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from conftest import QUICK
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.special import expit
from test_raster import CAMERA, STRAIGHT, random_table
from test_upsampling import sphere

from sparsesplat import api, synthetic
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.photos import read_photo
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.camera_paths import ring_of_cameras
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, WXYZS, make_table
from sparsesplat.scene_models.gvkf import losses
from sparsesplat.settings import MeshSettings
from sparsesplat.surface.field import OpacityField, signed_distance
from sparsesplat.surface.mesh import extract_mesh


def blobs(means, scales, opacity=0.9, wxyz=(1, 0, 0, 0)):
    """A table of orange Gaussians that differ only in their means."""
    ones = np.ones((len(means), 1))
    return make_table(
        np.array(means, float),
        ones * np.broadcast_to(scales, 3),
        ones * wxyz,
        np.full(len(means), opacity),
        ones * [1, 0.5, 0],
    )


def plain_kernels(table, camera, points):
    """The 1D Gaussians along the rays to the points: their peaks, widths and peak alphas, each (points, Gaussians).

    Peaks and widths are fractions of the way from the camera to the point.
    """
    means = table[MEANS].T
    _, depths = camera.project(means)
    blur = 0.3 * (depths / camera.fx) ** 2
    scales = np.sqrt(np.exp(2 * table[LOG_SCALES]) + blur).T
    whitening = Rotation.from_quat(table[WXYZS].T, scalar_first=True).as_matrix().mT / scales[..., None]
    origins = np.einsum("gij,gj->gi", whitening, camera.centre - means)
    rays = np.einsum("gij,pj->pgi", whitening, points - camera.centre)
    peaks = -(origins * rays).sum(2) / (rays * rays).sum(2)
    widths = 1 / np.linalg.norm(rays, axis=2)
    alphas = expit(table[LOGIT]) * np.exp(-0.5 * np.square(origins + peaks[..., None] * rays).sum(2))
    return peaks, widths, alphas


def plain_opacity(peaks, widths, alphas):
    """At each point. A Gaussian holds its peak alpha once the ray has passed it."""
    sigmas_short_of_peak = np.minimum(1 - peaks, 0) / widths
    at_point = (alphas * np.exp(-0.5 * sigmas_short_of_peak**2)).clip(max=0.99)
    return 1 - np.prod(1 - np.where(at_point > 1 / 255, at_point, 0), 1)


def plain_median(peaks, alphas):
    """For each ray, the peak at which the transmittance falls to a half; NaN if it never does."""
    order = np.argsort(peaks, 1)
    sorted_alphas = np.take_along_axis(np.where(alphas > 1 / 255, alphas, 0), order, 1)
    is_past_half = np.cumprod(1 - sorted_alphas, 1) <= 0.5
    medians = np.sort(peaks, 1)[np.arange(len(peaks)), is_past_half.argmax(1)]
    return np.where(is_past_half.any(1), medians, np.nan)


def test_one_gaussian_has_the_closed_form():
    field = OpacityField(blobs([[0, 0, 2]], 0.2, 0.8), replace(STRAIGHT, fx=600, fy=600))
    *in_front, behind_camera = field.opacity(np.array([[0, 0, z] for z in (1, 1.6, 1.8, 2, 5, -1)]))
    assert in_front == pytest.approx(0.8 * np.exp([-12.5, -2, -0.5, 0, 0]), abs=1e-3)
    assert np.isnan(behind_camera)
    assert field.median_depth()[24, 35] == pytest.approx(2, abs=1e-3)
    assert signed_distance(np.array([0.4, 0.4626, 0.5])) == pytest.approx([0.255, 0, -0.15], abs=1e-3)


def test_the_kernels_match_a_plain_product():
    table = random_table(0, 1500, 0, size=0.04).numpy()
    _, mean_depths = CAMERA.project(table[MEANS].T)
    table = np.ascontiguousarray(table[:, mean_depths > 1.2])
    pixels = CAMERA.pixel_grid().reshape(-1, 2)
    depths = np.random.default_rng(0).uniform(1, 4, len(pixels))
    points = CAMERA.unproject(pixels, depths)
    peaks, widths, alphas = plain_kernels(table, CAMERA, points)
    field = OpacityField(table, CAMERA)
    assert np.abs(field.opacity(points) - plain_opacity(peaks, widths, alphas)).mean() < 1e-3
    expected = plain_median(peaks, alphas) * depths
    assert np.isclose(field.median_depth().ravel(), expected, 1e-3, equal_nan=True).mean() > 0.99


def test_the_papers_losses_have_known_values():
    side = np.linspace(-1.5, 1.5, 60)
    x, y = np.meshgrid(side, side)
    wall = np.c_[x.ravel(), y.ravel(), np.full(x.size, 2.0)]
    disc = 0.06, 0.06, 1e-3
    flat = torch.from_numpy(blobs(wall, disc))
    tilted = torch.from_numpy(blobs(wall, disc, wxyz=(np.cos(0.3), np.sin(0.3), 0, 0)))  # by 0.6 radians
    assert losses.normal_error(flat, STRAIGHT).mean() < 1e-3 and losses.distortion(flat, STRAIGHT).abs().max() < 1e-7
    assert losses.normal_error(tilted, STRAIGHT).mean() == pytest.approx(1 - np.cos(0.6), abs=0.01)
    layers = torch.from_numpy(np.c_[blobs([[0, 0, 1]], 9, 1 / 3), blobs([[0, 0, 2]], 9, 0.5)])  # of equal weight
    assert losses.distortion(layers, STRAIGHT)[24, 35] == pytest.approx((0.25 * 0.04 * 20 / 19.96) ** 2, rel=0.01)


@pytest.mark.parametrize("method", ["fusion", "field"])
def test_a_ball_of_gaussians_gives_a_ball_that_faces_out(method):
    table = blobs(0.3 * sphere(9000), 0.006)
    cameras = ring_of_cameras(Camera(150, 150, 200, 200, 75, 75, np.eye(4)))[::2]
    grey = np.full((150, 150, 3), 99, np.uint8)
    mesh = extract_mesh(table, [View("", camera, grey) for camera in cameras], MeshSettings(method=method))
    assert np.abs(np.linalg.norm(mesh.vertices, axis=1) - 0.3).mean() < 0.012 and mesh.area > 0.6 * 4 * np.pi * 0.09
    assert np.mean(np.sum(mesh.face_normals * mesh.triangles_center, 1) > 0) > 0.95 and mesh.is_winding_consistent
    assert max(map(len, trimesh.graph.connected_components(mesh.edges))) > 0.9 * len(mesh.vertices)
    assert (mesh.visual.vertex_colors[:, :3] == 99).all()


def test_the_scenes_mesh_lies_on_its_true_surface(trained, views, tmp_path):
    api.mesh(workspace=trained, output=tmp_path / "a.ply")
    mesh = trimesh.load_mesh(tmp_path / "a.ply")
    camera = views[2].camera
    true_over_found, _ = synthetic.trace(camera.centre, mesh.vertices - camera.centre)
    depth_errors = np.abs(true_over_found - 1)
    assert np.median(depth_errors) < 0.002 and mesh.area > 12

    true_maps = [view.camera.unproject(view.camera.pixel_grid(), synthetic.true_depth(view.camera)) for view in views]
    distances, _ = KDTree(np.reshape(true_maps, (-1, 3))).query(mesh.vertices)
    assert np.mean(distances > 0.1) < 0.05  # 0.1 is 3% of the cameras' distance

    pixels, depths = camera.project(mesh.vertices)
    shown = camera.contains(pixels, depths) & (depth_errors < 0.01)
    x, y = pixels[shown].astype(int).T
    assert np.abs(mesh.visual.vertex_colors[shown, :3].astype(int) - views[2].pixels[y, x]).mean() < 4


@pytest.mark.parametrize("suffix", [".obj", ".glb", ".stl"])
def test_formats_and_the_face_budget(trained, tmp_path, suffix):
    api.mesh(workspace=trained, output=tmp_path / f"a{suffix}", resolution=60, faces=3000)
    mesh = trimesh.load_mesh(tmp_path / f"a{suffix}")
    assert 2500 < len(mesh.faces) <= 3000
    _, (_, max_y, max_z) = mesh.bounds
    assert [max_y, max_z] == pytest.approx([synthetic.FLOOR_Y, synthetic.WALL_Z], abs=0.25)


@pytest.mark.parametrize("factor", [0.01, 100])
def test_a_scaled_scene_gives_the_same_mesh_scaled(small_trained, small_views, small_shoot, tmp_path, factor):
    synthetic.write_dataset(
        tmp_path / "d",
        [replace(v, camera=v.camera.with_pose(v.camera.rotation, factor * v.camera.centre)) for v in small_views],
    )
    api.run(tmp_path / "d", workspace=tmp_path / "w", test_list=small_shoot / "test.txt", **QUICK)
    plain, scaled = (
        trimesh.load_mesh(api.mesh(workspace=w, output=tmp_path / "a.ply", resolution=80)["output"])
        for w in (small_trained, tmp_path / "w")
    )
    assert scaled.area / factor**2 == pytest.approx(plain.area, rel=0.03)
    assert scaled.centroid / factor == pytest.approx(plain.centroid, abs=0.03)


def test_no_surface_and_too_fine_a_grid_write_nothing(trained, views, tmp_path, monkeypatch):
    with pytest.raises(SparsesplatError, match="No surface"):
        extract_mesh(blobs([[0, 0, 0]], 0.1, 0.1), views, MeshSettings())
    monkeypatch.setattr("sparsesplat.surface.grid.MAX_GRID_SAMPLES", 10_000)
    for resolution in (100, 100_000):
        with pytest.raises(SparsesplatError, match="--resolution"):
            api.mesh(workspace=trained, output=tmp_path / "a.ply", resolution=resolution)
    assert not list(tmp_path.iterdir())


def test_depth_normal_and_unseen_maps(trained, views, tmp_path):
    synthetic.write_dataset(tmp_path / "d", [replace(views[1], camera=views[1].camera.padded(80, 0))])
    api.render(
        workspace=trained,
        cameras=tmp_path / "d" / "transforms.json",
        output=tmp_path,
        depth=True,
        normals=True,
        unseen=True,
    )
    depth = np.load(tmp_path / "depth" / "001.npy")[:, 80:-80]
    assert np.median(np.abs(depth / synthetic.true_depth(views[1].camera) - 1)) < 0.01
    floor_normal = (read_photo(tmp_path / "normals" / "001.png")[160:175, 140:260] / 127.5 - 1).mean((0, 1))
    up_in_opengl_axes = views[1].camera.rotation @ [0, -1, 0] * [1, -1, -1]
    assert floor_normal / np.linalg.norm(floor_normal) == pytest.approx(up_in_opengl_axes, abs=0.25)
    unseen = read_photo(tmp_path / "unseen" / "001.png")[..., 0] > 0
    assert unseen[:, 120:-120].mean() < 0.03 and unseen[:, -15:].mean() > 0.5
