"""The shipped networks on shapes with known surfaces, and clouds as scanners save them."""

import laspy
import numpy as np
import pytest
import torch
import trimesh
from conftest import DATA, needs_data
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from sparsesplat import api
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.clouds import PointFile, read_cloud, write_cloud
from sparsesplat.settings import UpsampleSettings
from sparsesplat.upsampling import NETWORKS, candidates, eva, mpu, upsample_points
from sparsesplat.upsampling.thinning import even_subset, farthest_points
from sparsesplat.upsampling.train.__main__ import train
from sparsesplat.upsampling.weights import load_weights

both_methods = pytest.mark.parametrize("method", ["eva", "mpu"])


def sphere(count):
    """Return (count, 3) evenly spread points on the unit sphere."""
    points = np.random.default_rng(0).normal(size=(12 * count, 3))
    return even_subset(points / np.linalg.norm(points, axis=1, keepdims=True), count)


def distances_from_sphere(points):
    return np.abs(np.linalg.norm(points, axis=1) - 1)


def upsampled(points, ratio=4, method="eva", network=None):
    return upsample_points(points, UpsampleSettings(ratio=ratio, method=method), network)


@given(seed=st.integers(0, 99), count=st.integers(1, 150))
def test_thinning_is_plain_farthest_point_sampling(seed, count):
    points = np.random.default_rng(seed).random((150, 3))
    chosen = farthest_points(points, count, spacings=np.ones(150), penalties=np.zeros(150))
    distances = np.linalg.norm(points[chosen, None] - points, axis=2)
    gaps_after_each_choice = np.minimum.accumulate(distances)
    farthest_after_each_choice = gaps_after_each_choice.argmax(1)
    assert chosen[1:].tolist() == farthest_after_each_choice[:-1].tolist()


@both_methods
@pytest.mark.parametrize("ratio", [1.3, 4, 16])
def test_points_are_even_and_on_the_surface(method, ratio):
    # The sphere is tiny and far from the origin, where float32 could not resolve it.
    points = upsampled(sphere(600) * 1e-3 + 5e3, ratio, method) * 1e3 - 5e6
    assert len(points) == round(600 * ratio)
    assert distances_from_sphere(points).mean() < 0.002
    gaps, _ = KDTree(points).query(points, [2])
    even_spacing = np.sqrt(4 * np.pi / len(points))
    assert gaps.min() > 0.5 * even_spacing


@both_methods
def test_the_learned_part_halves_the_error_on_a_cube(method):
    points = even_subset(np.asarray(trimesh.creation.box((2, 2, 2)).sample(9000, seed=0)), 700)
    zeroed = NETWORKS[method]()
    for parameter in zeroed.parameters():
        torch.nn.init.zeros_(parameter)

    def mean_error(network):
        largest_coordinates = np.abs(upsampled(points, 4, method, network)).max(1)
        return np.abs(largest_coordinates - 1).mean()

    assert mean_error(network=None) < 0.5 * mean_error(zeroed)


@both_methods
def test_contours_planes_and_lines_stay_what_they_are(method):
    angles = np.arange(60) * np.pi / 30
    contour = upsampled(np.c_[np.cos(angles), np.sin(angles), np.zeros(60)], 8, method)
    assert not contour[:, 2].any()
    assert distances_from_sphere(contour).mean() < 0.01

    tangents = [[1, 0, 1], [0, 1, 2]]
    normal = [1, 2, -1]
    plane = upsampled(np.random.default_rng(0).random((300, 2)) @ tangents, 4, method)
    assert np.abs(plane @ normal).max() < 1e-9

    diagonal = upsampled(np.arange(50.0)[:, None].repeat(3, 1), 4, method)
    assert np.ptp(diagonal, axis=1).max() < 1e-9


def test_no_points_appear_between_objects_or_at_the_seams_of_regions(monkeypatch):
    monkeypatch.setattr(candidates, "REGION_POINTS", 300)
    centre = np.array([1.15, 0, 0])
    points = upsampled(np.vstack([sphere(600) + centre, sphere(600) - centre]))
    mirrored_onto_one_sphere = np.abs(points) - centre
    assert distances_from_sphere(mirrored_onto_one_sphere).max() < 0.02


def test_scan_rings_fill_in():
    ring_gap = 0.2
    radii, angles = np.meshgrid(5 + ring_gap * np.arange(10), np.arange(200) * 0.004)
    heights = np.random.default_rng(0).normal(0, 0.002, radii.size)
    scan = np.c_[(radii * np.cos(angles)).ravel(), (radii * np.sin(angles)).ravel(), heights]
    x, y, z = upsampled(scan).T
    from_rings = np.abs((np.hypot(x, y) + ring_gap / 2) % ring_gap - ring_gap / 2)
    assert np.mean(from_rings > ring_gap / 4) > 0.35  # an even cover has half of its points there
    assert np.abs(z).mean() < 0.004


def test_the_papers_sizes_run():
    assert eva.PAPER.features.channels() == 480
    assert mpu.PAPER.features.channels() == 264
    for network in (eva.Eva(eva.PAPER), mpu.Mpu(mpu.PAPER)):
        points = upsampled(sphere(100), network=network)
        assert points.shape == (400, 3)
        assert np.isfinite(points).all()


@pytest.mark.parametrize(("method", "steps"), [("eva", 3), ("mpu", 9)])  # MPU must reach its last stage
def test_the_training_command_writes_weights(tmp_path, method, steps):
    train(method, tmp_path / "w.npz", steps=steps)
    torch.manual_seed(0)
    fresh = NETWORKS[method]()
    learned = load_weights(NETWORKS[method](), tmp_path / "w.npz")
    assert not torch.equal(list(fresh.parameters())[-1], list(learned.parameters())[-1])


@pytest.mark.parametrize("suffix", [".ply", ".xyz", ".pcd", ".las", ".laz"])
def test_files_keep_their_frame_colour_and_intensity(tmp_path, suffix):
    source = tmp_path / f"a{suffix}"
    target = tmp_path / f"b{suffix}"
    origin = np.array([636_000, 4_849_000, 400])  # map coordinates
    points = sphere(300)
    colours = (127 + 127 * points).round().astype(np.uint8)
    intensity = colours[:, 0] * np.uint16(200)
    write_cloud(source, PointFile(points + origin, colours, intensity))

    assert api.upsample(source, output=target, ratio=2.5)["points"] == 750
    cloud = read_cloud(target)
    assert distances_from_sphere(cloud.points - origin).max() < 0.02
    assert np.abs(cloud.colours - (127 + 127 * (cloud.points - origin))).mean() < 5
    assert np.abs(cloud.intensity / 200 - cloud.colours[:, 0]).max() < 1
    if suffix == ".ply":
        assert np.array_equal(trimesh.load(target).vertices, cloud.points)
    if suffix == ".las":
        assert np.array_equal(laspy.read(target).xyz, cloud.points)


def ply_vertex_header(encoding):
    """The start of a PLY file of two vertices, with reversed coordinates, an unknown property and colours in 0 to 1."""
    names = ("z", "extra", "y", "x", "red", "green", "blue")
    properties = "".join(f"property double {name}\n" for name in names)
    return f"ply\nformat {encoding} 1.0\nelement vertex 2\n{properties}"


def test_unusual_clouds(tmp_path):
    rows = np.array([[3, 9, 2, 1, 1, 0.5, 0], [6, 9, 5, 4, 0, 0, 1]])
    big_endian_header = ply_vertex_header("binary_big_endian") + "end_header\n"
    (tmp_path / "big.ply").write_bytes(big_endian_header.encode() + rows.astype(">f8").tobytes())

    mesh_header = ply_vertex_header("ascii") + "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    mesh_body = "3 9 2 1 1 0.5 0\n6 9 5 4 0 0 1\n3 0 1 1\n"
    (tmp_path / "mesh.ply").write_text(mesh_header + mesh_body, newline="\r\n")

    (tmp_path / "spreadsheet.xyz").write_text("X,Y,Z,R,G,B\n1,2,3,255,128,0\n\n4,5,6,0,0,255\n", "utf-8-sig")
    quoted = '"b";"g";"r";"z";"y";"x";"note"\n"0";"128";"255";"3";"2";"1";"ok"\n255;0;0;6;5;4;no\n'
    (tmp_path / "named.xyz").write_text(quoted)

    for path in tmp_path.iterdir():
        cloud = read_cloud(path)
        assert cloud.points.tolist() == [[1, 2, 3], [4, 5, 6]]
        assert cloud.colours.tolist() == [[255, 128, 0], [0, 0, 255]]


@needs_data
@pytest.mark.parametrize(
    ("name", "count"),
    [("lamppost.pcd", 1771), ("room_scan1.pcd", 112_586), ("kitti-000000.bin", 115_384), ("autzen_trim.laz", 110_000)],
)
def test_real_scans_are_read(name, count):
    assert len(read_cloud(DATA / "scans" / name).points) == count


def test_bad_input(tmp_path, notes):
    source = tmp_path / "a.xyz"
    target = tmp_path / "b.xyz"
    duplicates = sphere(50)[:3]
    np.savetxt(source, np.vstack([sphere(50), duplicates, [np.nan] * 3]))
    assert api.upsample(source, output=target)["points"] == 200
    assert "1 points with NaN" in notes.text
    assert "3 duplicate" in notes.text

    for options, cause in (
        ({"ratio": 0.5}, "at least 1"),
        ({"ratio": 1e7}, "the limit"),
        ({"ratio": 17, "method": "mpu"}, "up to --ratio 16"),
        ({"output": source}, "is the input"),
    ):
        with pytest.raises(SparsesplatError, match=cause):
            api.upsample(source, **{"output": target} | options)
    with pytest.raises(SparsesplatError, match="at least 20"):
        upsampled(sphere(5))
