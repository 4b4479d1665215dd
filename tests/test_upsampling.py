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
from sparsesplat.upsampling.thinning import farthest_points
from sparsesplat.upsampling.train.__main__ import train
from sparsesplat.upsampling.weights import load

both = pytest.mark.parametrize("method", ["eva", "mpu"])


def even(points, count):
    return points[farthest_points(points, count, np.ones(len(points)), np.zeros(len(points)))]


def sphere(count):
    points = np.random.default_rng(0).normal(size=(12 * count, 3))
    return even(points / np.linalg.norm(points, axis=1, keepdims=True), count)


def upsampled(points, ratio=4, method="eva", network=None):
    return upsample_points(points, UpsampleSettings(ratio=ratio, method=method), network)


@given(seed=st.integers(0, 99), count=st.integers(1, 150))
def test_thinning_is_plain_farthest_point_sampling(seed, count):
    points = np.random.default_rng(seed).random((150, 3))
    chosen = farthest_points(points, count, np.ones(150), np.zeros(150))
    gaps = np.minimum.accumulate(np.linalg.norm(points[chosen, None] - points, axis=2))
    assert chosen[1:].tolist() == gaps.argmax(1)[:-1].tolist()


@both
@pytest.mark.parametrize("ratio", [1.3, 4, 16])
def test_points_are_even_and_on_the_surface(method, ratio):
    points = upsampled(sphere(600) * 1e-3 + 5e3, ratio, method) * 1e3 - 5e6
    gaps = KDTree(points).query(points, [2])[0]
    assert len(points) == round(600 * ratio) and np.abs(np.linalg.norm(points, axis=1) - 1).mean() < 0.002
    assert gaps.min() > 0.5 * np.sqrt(4 * np.pi / len(points))


@both
def test_the_learned_part_halves_the_error_on_a_cube(method):
    points, blank = even(np.asarray(trimesh.creation.box((2, 2, 2)).sample(9000, seed=0)), 700), NETWORKS[method]()
    for parameter in blank.parameters():
        torch.nn.init.zeros_(parameter)
    ours, plain = (np.abs(np.abs(upsampled(points, 4, method, network)).max(1) - 1).mean() for network in (None, blank))
    assert ours < 0.5 * plain


@both
def test_contours_planes_and_lines_stay_what_they_are(method):
    angles = np.arange(60) * np.pi / 30
    contour = upsampled(np.c_[np.cos(angles), np.sin(angles), 0 * angles], 8, method)
    assert not contour[:, 2].any() and np.abs(np.linalg.norm(contour, axis=1) - 1).mean() < 0.01
    plane = upsampled(np.random.default_rng(0).random((300, 2)) @ [[1, 0, 1], [0, 1, 2]], 4, method)
    assert np.abs(plane @ [1, 2, -1]).max() < 1e-9
    assert np.ptp(upsampled(np.arange(50.0)[:, None].repeat(3, 1), 4, method), axis=1).max() < 1e-9


def test_no_points_appear_between_objects_or_at_the_seams_of_blocks(monkeypatch):
    monkeypatch.setattr(candidates, "BLOCK", 300)
    points = upsampled(np.vstack([sphere(600) + np.array([1.15, 0, 0]), sphere(600) - np.array([1.15, 0, 0])]))
    assert np.abs(np.linalg.norm(np.abs(points) - [1.15, 0, 0], axis=1) - 1).max() < 0.02


def test_scan_rings_fill_in():
    radii, angles = np.meshgrid(5 + 0.2 * np.arange(10), np.arange(200) * 0.004)
    heights = np.random.default_rng(0).normal(0, 0.002, radii.size)
    points = upsampled(np.c_[(radii * np.cos(angles)).ravel(), (radii * np.sin(angles)).ravel(), heights])
    from_rings = np.abs((np.hypot(*points.T[:2]) + 0.1) % 0.2 - 0.1)
    assert np.mean(from_rings > 0.05) > 0.35 and np.abs(points[:, 2]).mean() < 0.004


def test_the_papers_sizes_run():
    assert eva.PAPER.features.channels() == 480 and mpu.PAPER.features.channels() == 264
    for network in (eva.Eva(eva.PAPER), mpu.Mpu(mpu.PAPER)):
        points = upsampled(sphere(100), network=network)
        assert points.shape == (400, 3) and np.isfinite(points).all()


@both
def test_the_training_command_writes_weights(tmp_path, method):
    train(method, tmp_path / "w.npz", steps=9)
    torch.manual_seed(0)
    fresh, learned = NETWORKS[method](), load(NETWORKS[method](), tmp_path / "w.npz")
    assert not torch.equal(list(fresh.parameters())[-1], list(learned.parameters())[-1])


@pytest.mark.parametrize("suffix", [".ply", ".xyz", ".pcd", ".las", ".laz"])
def test_files_keep_their_frame_colour_and_intensity(tmp_path, suffix):
    origin, points = np.array([636_000, 4_849_000, 400]), sphere(300)
    shades = (127 + 127 * points).round().astype(np.uint8)
    write_cloud(tmp_path / f"a{suffix}", PointFile(points + origin, shades, shades[:, 0] * np.uint16(200)))
    assert api.upsample(tmp_path / f"a{suffix}", output=tmp_path / f"b{suffix}", ratio=2.5)["points"] == 750
    cloud = read_cloud(tmp_path / f"b{suffix}")
    assert np.abs(np.linalg.norm(cloud.points - origin, axis=1) - 1).max() < 0.02
    assert np.abs(cloud.colours - (127 + 127 * (cloud.points - origin))).mean() < 5
    assert np.abs(cloud.intensity / 200 - cloud.colours[:, 0]).max() < 1
    if suffix in (".ply", ".las"):
        other = trimesh.load(tmp_path / "b.ply").vertices if suffix == ".ply" else laspy.read(tmp_path / "b.las").xyz
        assert np.array_equal(other, cloud.points)


def test_unusual_clouds(tmp_path):
    header = "ply\nformat {} 1.0\nelement vertex 2\n" + "".join(
        f"property double {name}\n" for name in ("z", "extra", "y", "x", "red", "green", "blue")
    )
    rows = np.array([[3, 9, 2, 1, 1, 0.5, 0], [6, 9, 5, 4, 0, 0, 1]])
    (tmp_path / "big.ply").write_bytes(
        f"{header.format('binary_big_endian')}end_header\n".encode() + rows.astype(">f8").tobytes()
    )
    faces = (
        "element face 1\nproperty list uchar int vertex_indices\nend_header\n3 9 2 1 1 0.5 0\n6 9 5 4 0 0 1\n3 0 1 1\n"
    )
    (tmp_path / "mesh.ply").write_text(header.format("ascii") + faces, newline="\r\n")
    (tmp_path / "sheet.xyz").write_text("X,Y,Z,R,G,B\n1,2,3,255,128,0\n\n4,5,6,0,0,255\n", "utf-8-sig")
    (tmp_path / "named.xyz").write_text(
        '"b";"g";"r";"z";"y";"x";"note"\n"0";"128";"255";"3";"2";"1";"ok"\n255;0;0;6;5;4;no\n'
    )
    for path in tmp_path.iterdir():
        cloud = read_cloud(path)
        assert (cloud.points.tolist(), cloud.colours.tolist()) == ([[1, 2, 3], [4, 5, 6]], [[255, 128, 0], [0, 0, 255]])


@needs_data
@pytest.mark.parametrize(
    ("name", "count"),
    [("lamppost.pcd", 1771), ("room_scan1.pcd", 112_586), ("kitti-000000.bin", 115_384), ("autzen_trim.laz", 110_000)],
)
def test_real_scans_are_read(name, count):
    assert len(read_cloud(DATA / "scans" / name).points) == count


def test_bad_input(tmp_path, notes):
    source, target = tmp_path / "a.xyz", tmp_path / "b.xyz"
    np.savetxt(source, np.vstack([sphere(50), sphere(50)[:3], [np.nan] * 3]))
    assert (
        api.upsample(source, output=target)["points"] == 200
        and "1 points with NaN" in notes.text
        and "3 duplicate" in notes.text
    )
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
