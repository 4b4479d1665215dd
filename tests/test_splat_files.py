"""Exports against gsply, which we did not write; imports against other programs' files."""

import gzip
import io
import json
import struct
import zipfile
from dataclasses import replace

import gsply
import numpy as np
import pytest
import torch
import trimesh
from conftest import DATA, needs_data, opened, read_splat
from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from test_raster import CAMERA, random_table

from sparsesplat import api, synthetic
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.ply import read_ply, write_ply
from sparsesplat.formats.splats import load_splat, write_splat
from sparsesplat.geometry.gaussians import BASE_COLOURS, LOG_SCALES, LOGIT, MEANS, SH, WXYZS, is_drawable, row_count
from sparsesplat.geometry.rotations import FLIP_X, rotate_table
from sparsesplat.quality.scores import psnr
from sparsesplat.raster import render
from sparsesplat.raster.antialiasing import compensated

SUFFIXES = [".ply", ".compressed.ply", ".splat", ".spz", ".sog", ".glb"]
SPZ_FLAGS_OFFSET = 14  # bytes into the header
MEANS_AND_SCALES = slice(MEANS.start, LOG_SCALES.stop)


def some_table(degree, count=700):
    """Random Gaussians whose opacities and harmonics lie inside every format's range."""
    table = random_table(0, count, degree).numpy()
    table[LOGIT] = table[LOGIT].clip(-3, 3)
    table[SH:] = table[SH:].clip(-2, 2) * 0.4
    return table


def assert_alike(found, table):
    """Equal within the coarsest format's quantisation, in any order, and for the harmonics that both have."""
    _, nearest = KDTree(found[MEANS].T).query(table[MEANS].T)
    found = found[:, nearest]
    found_rotations = Rotation.from_quat(found[WXYZS].T, scalar_first=True)
    true_rotations = Rotation.from_quat(table[WXYZS].T, scalar_first=True)
    common_harmonics = slice(SH, min(len(found), len(table)))
    assert np.abs(found[MEANS] - table[MEANS]).max() < 0.01
    assert np.abs(found[LOG_SCALES] - table[LOG_SCALES]).max() < 0.04
    assert (found_rotations * true_rotations.inv()).magnitude().max() < 0.03
    assert np.abs(found[LOGIT] - table[LOGIT]).max() < 0.06
    assert np.abs(found[common_harmonics] - table[common_harmonics]).max() < 0.04


def from_gsply(data):
    """A table from what gsply has read."""
    count = len(data.means)
    higher = np.empty((count, 0)) if data.shN is None else np.reshape(data.shN, (count, -1))
    return np.column_stack([data.means, data.scales, data.quats, data.opacities, data.sh0, higher]).T


@pytest.mark.parametrize("degree", [0, 1, 3])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip(tmp_path, suffix, degree):
    table = some_table(degree)
    write_splat(tmp_path / f"a{suffix}", table)
    found = read_splat(tmp_path / f"a{suffix}")
    assert_alike(found, table)
    assert len(found) >= len(table) or suffix == ".splat"


@pytest.mark.parametrize(
    ("suffix", "reader"),
    [(".ply", "plyread"), (".compressed.ply", "plyread"), (".spz", "read_spz"), (".sog", "sogread")],
)
def test_an_independent_reader_agrees(tmp_path, suffix, reader):
    table = some_table(3)
    write_splat(tmp_path / f"a{suffix}", table)
    assert_alike(from_gsply(getattr(gsply, reader)(tmp_path / f"a{suffix}")), table)


def test_spz_version_4_from_an_independent_writer(tmp_path):
    table = some_table(3)
    write_splat(tmp_path / "a.ply", table)
    gsply.write_spz(tmp_path / "a.spz", gsply.plyread(tmp_path / "a.ply"), version=4)
    assert_alike(read_splat(tmp_path / "a.spz")[: row_count(0)], table[: row_count(0)])


def test_glb_opens_as_points_elsewhere(tmp_path):
    table = some_table(1)
    write_splat(tmp_path / "a.glb", table)
    assert np.array_equal(trimesh.load_scene(tmp_path / "a.glb").to_geometry().vertices, table[MEANS].T)


@needs_data
def test_other_programs_files():
    ply, splat, spz = (read_splat(path) for path in sorted((DATA / "splats" / "three-splats").iterdir()))
    for other in (splat, rotate_table(spz, FLIP_X)):
        assert np.abs(np.sort(other[MEANS_AND_SCALES]) - np.sort(ply[MEANS_AND_SCALES])).max() < 0.04
    for name in ("donut.ply", "guitar.compressed.ply"):
        theirs = from_gsply(gsply.plyread(DATA / "splats" / name)).astype(np.float32)
        theirs[LOGIT] = theirs[LOGIT].clip(-20, 20)
        theirs = theirs[:, is_drawable(theirs)]
        ours = read_splat(DATA / "splats" / name)
        for rows in (MEANS, LOG_SCALES, SH):
            assert np.allclose(ours[rows], theirs[rows], atol=1e-3)


def test_rotating_scene_and_camera_together_changes_no_pixel():
    table = random_table(1, 300, 3).numpy()
    rotation = Rotation.random(rng=3).as_matrix()
    moved = CAMERA.with_pose(CAMERA.rotation @ rotation.T, rotation @ CAMERA.centre)
    before = render(torch.from_numpy(table), CAMERA).colour
    after = render(torch.from_numpy(rotate_table(table, rotation)), moved).colour
    assert (before - after).abs().mean() < 1e-4


def rendered_psnr(path, view, **options):
    picture = render(torch.from_numpy(read_splat(path)), view.camera, **options)
    return psnr(picture.pixels() / 255, view.pixels / 255)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_export_renders_as_the_model_does(trained, views, tmp_path, suffix):
    api.export(workspace=trained, output=tmp_path / f"a{suffix}")
    with opened(trained) as scene:
        exported_psnr = rendered_psnr(tmp_path / f"a{suffix}", views[1], background=scene.model.background)
    model_psnr = api.evaluate(workspace=trained)["views"][0]["psnr"]
    assert exported_psnr > model_psnr - 0.5


def test_upright_puts_the_floor_level_and_down_where_each_format_has_it(small_views, tmp_path):
    rotation = Rotation.from_rotvec([1.0, 0.4, 2]).as_matrix()
    tilted = []
    for view in small_views:
        camera = view.camera.with_pose(view.camera.rotation @ rotation.T, rotation @ view.camera.centre + 7)
        tilted.append(replace(view, camera=camera))
    synthetic.write_dataset(tmp_path / "d", tilted)
    api.run(tmp_path / "d", workspace=tmp_path / "w", preset="fast", steps=0)
    for suffix, down in ((".ply", 1), (".spz", 1), (".glb", -1)):
        api.export(workspace=tmp_path / "w", output=tmp_path / f"a{suffix}", upright=True)
        table = read_splat(tmp_path / f"a{suffix}")
        _x, y, _z = table[MEANS]
        red, green, blue = table[BASE_COLOURS]
        is_floor = (red > blue + 0.3) & (green > blue + 0.2)
        below_centre = y[is_floor] * down
        assert 0.1 < np.median(below_centre) < 1
        assert np.percentile(below_centre, 70) - np.percentile(below_centre, 30) < 0.12


def test_crop_thin_and_convert(trained, views, tmp_path):
    api.export(workspace=trained, output=tmp_path / "box.ply", crop="-1,-1,-1,0,1,1")
    assert np.abs(read_splat(tmp_path / "box.ply")[0] + 0.5).max() <= 0.5
    with pytest.raises(SparsesplatError, match="No Gaussian lies inside"):
        api.export(workspace=trained, output=tmp_path / "none.ply", crop="50,50,50,51,51,51")
    budget = api.export(workspace=trained, output=tmp_path / "all.ply")["gaussians"] * 3 // 4
    assert api.export(workspace=trained, output=tmp_path / "few.ply", gaussians=budget)["gaussians"] == budget
    assert rendered_psnr(tmp_path / "few.ply", views[1]) > 26
    api.export(tmp_path / "all.ply", output=tmp_path / "a.glb")
    api.export(tmp_path / "a.glb", output=tmp_path / "back.ply")
    assert np.allclose(
        read_splat(tmp_path / "back.ply")[MEANS_AND_SCALES],
        read_splat(tmp_path / "all.ply")[MEANS_AND_SCALES],
        atol=1e-4,
    )
    with pytest.raises(SparsesplatError, match="is the input"):
        api.export(tmp_path / "all.ply", output=tmp_path / "all.ply")
    frame = {"file_path": "x", "w": 32, "h": 20, "fl_x": 30, "transform_matrix": np.diag([1, -1, -1, 1]).tolist()}
    (tmp_path / "c.json").write_text(json.dumps({"frames": [frame]}))
    assert api.render(tmp_path / "a.glb", cameras=tmp_path / "c.json", output=tmp_path / "out")["frames"] == 1


def test_spz_positions_never_wrap(tmp_path):
    table = some_table(0)
    table[MEANS] *= 3000
    table[LOG_SCALES] += 5
    write_splat(tmp_path / "a.spz", table)
    assert np.abs(np.sort(read_splat(tmp_path / "a.spz")[0]) - np.sort(table[0])).max() < 0.01
    table[0, 0] = 1e9
    with pytest.raises(SparsesplatError, match="more than SPZ can hold"):
        write_splat(tmp_path / "a.spz", table)


def test_unusual_ply_files(tmp_path, notes):
    table = some_table(3)
    write_splat(tmp_path / "a.ply", table)
    columns = read_ply(tmp_path / "a.ply", 1000)["vertex"]
    columns["x"][0] = np.nan
    columns["opacity"][1] = np.inf
    columns |= {f"f_rest_{n}": np.zeros(700, np.float32) for n in range(45, 72)}
    write_ply(
        tmp_path / "b.ply",
        {"vertex": {name: columns[name] for name in reversed(columns) if name not in ("nx", "scale_2")}},
    )
    found = read_splat(tmp_path / "b.ply")
    assert found.shape == (row_count(3), 699)
    assert np.array_equal(found[MEANS], table[MEANS, 1:])
    assert np.array_equal(found[LOG_SCALES][:2], table[LOG_SCALES][:2, 1:])
    first_axis, _, third_axis = found[LOG_SCALES]
    assert (third_axis < first_axis - 5).all()
    assert all(text in notes.text for text in ("Dropped 1 ", "thin third axis", "degree 4"))
    write_ply(tmp_path / "cloud.ply", {"vertex": {axis: columns[axis] for axis in "xyz"}})
    (tmp_path / "cut.ply").write_bytes((tmp_path / "a.ply").read_bytes()[:-9])
    (tmp_path / "empty.splat").touch()
    (tmp_path / "new.spz").write_bytes(b"NGSP\x09" + bytes(40))
    for name, cause in {
        "cloud.ply": "plain point cloud",
        "cut.ply": "cut off",
        "empty.splat": "no Gaussians",
        "new.spz": "of 9",
    }.items():
        with pytest.raises(SparsesplatError, match=cause):
            read_splat(tmp_path / name)


@pytest.mark.parametrize("suffix", [".ply", ".compressed.ply", ".spz", ".sog"])
@pytest.mark.parametrize("antialiased", [False, True])
def test_the_antialiasing_mark_is_kept(tmp_path, suffix, antialiased):
    path = tmp_path / f"a{suffix}"
    write_splat(path, some_table(0, 9), antialiased)
    assert load_splat(path).antialiased == antialiased
    if suffix == ".spz":
        is_marked = gzip.decompress(path.read_bytes())[SPZ_FLAGS_OFFSET] == 1
    else:
        is_marked = (b'"model": "antialiased"' if suffix == ".sog" else b"SplatRenderMode: mip\n") in path.read_bytes()
    assert is_marked == antialiased


def test_other_antialiasing_marks_and_formats_without_one(tmp_path, notes):
    write_splat(tmp_path / "a.ply", some_table(0, 9))
    elements = read_ply(tmp_path / "a.ply", 9)
    write_ply(tmp_path / "b.ply", elements, ["Postshot v1.1", "postshot.anti_aliasing=1"])
    write_ply(tmp_path / "c.ply", elements, ["postshot.anti_aliasing=1", "SplatRenderMode: default"])
    assert load_splat(tmp_path / "b.ply").antialiased and not load_splat(tmp_path / "c.ply").antialiased
    write_splat(tmp_path / "a.splat", some_table(0, 9), antialiased=True)
    assert "cannot say that a scene is antialiased" in notes.text


def test_antialiased_opacities_are_gsplats():
    table = random_table(0, 300, 0)
    table[LOG_SCALES] -= 1.5
    covariances, _ = _quat_scale_to_covar_preci(table[WXYZS].T, table[LOG_SCALES].T.exp(), compute_preci=False)
    pose, lens = (table.new_tensor(matrix)[None] for matrix in (CAMERA.cam_from_world, CAMERA.intrinsic_matrix))
    _, centres, depths, _, factors = _fully_fused_projection(
        table[MEANS].T, covariances, pose, lens, CAMERA.width, CAMERA.height, calc_compensations=True
    )
    seen = torch.from_numpy(CAMERA.contains(centres[0].numpy(), depths[0].numpy()))
    assert seen.sum() > 50 and factors[0, seen].min() < 0.5
    expected = table[LOGIT].sigmoid() * factors[0]
    assert torch.allclose(compensated(table, CAMERA)[LOGIT].sigmoid()[seen], expected[seen], atol=1e-4)


def with_spz_extensions(path, records):
    """The same file with extension records, which follow the Gaussians in version 3 and the header in version 4."""
    data = bytearray(path.read_bytes())
    is_gzip = not data.startswith(b"NGSP")
    if is_gzip:
        data = bytearray(gzip.decompress(data)) + records
    else:
        data[16:20] = struct.pack("<I", 32 + len(records))
        data[32:32] = records
    data[SPZ_FLAGS_OFFSET] |= 2
    path.write_bytes(gzip.compress(data) if is_gzip else data)
    return path


# Where Niantic's library puts the stored point (1, 2, 3) when asked for PLY's axes.
@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(
    ("number", "expected"), [(4, [1, -2, -3]), (6, [1, 2, 3]), (8, [1, -2, 3]), (10, [1, -3, -2]), (12, [1, -3, 2])]
)
def test_spz_is_turned_from_the_axes_that_it_states(tmp_path, version, number, expected):
    table = some_table(3, 200)
    table[MEANS, 0] = 1, 2, 3
    write_splat(tmp_path / "a.ply", table)
    gsply.write_spz(tmp_path / "a.spz", gsply.plyread(tmp_path / "a.ply"), version=version)
    stored = load_splat(tmp_path / "a.spz")
    orbit_limits = struct.pack("<IIfff", 0xADBE0002, 12, 0, 1, 2)
    found = load_splat(
        with_spz_extensions(tmp_path / "a.spz", orbit_limits + struct.pack("<III", 0xADBE0003, 4, number))
    )
    assert found.states_axes and not stored.states_axes
    assert found.table[MEANS, 0].tolist() == expected

    # A camera that is moved with the scene sees the same picture, flipped if the axes were mirrored.
    ply_from_file = np.sign(expected)[:, None] * np.eye(3)[np.abs(expected) - 1]
    handedness = np.linalg.det(ply_from_file)
    camera = replace(CAMERA, cx=CAMERA.width / 2)
    moved = camera.with_pose(
        np.diag([handedness, 1, 1]) @ camera.rotation @ ply_from_file.T, ply_from_file @ camera.centre
    )
    before = render(torch.from_numpy(stored.table), camera).colour
    after = render(torch.from_numpy(found.table), moved).colour
    assert (before - (after if handedness > 0 else after.flip(2))).abs().mean() < 1e-4


def test_unknown_spz_extensions(tmp_path, notes):
    write_splat(tmp_path / "a.spz", some_table(0, 9))
    assert not load_splat(with_spz_extensions(tmp_path / "a.spz", struct.pack("<IIH", 0x12340001, 2, 7))).states_axes
    assert "0x12340001" in notes.text
    with pytest.raises(SparsesplatError, match="unknown coordinate system, number 17"):
        load_splat(with_spz_extensions(tmp_path / "a.spz", struct.pack("<III", 0xADBE0003, 4, 17)))


def test_linear_opacity_in_ply(tmp_path, notes):
    write_splat(tmp_path / "a.ply", some_table(0, 3))
    columns = read_ply(tmp_path / "a.ply", 3)["vertex"]
    del columns["opacity"]
    write_ply(tmp_path / "b.ply", {"vertex": columns | {"opacity_linear": np.float32([0.5, 0.25, 1.4])}})
    assert np.allclose(read_splat(tmp_path / "b.ply")[LOGIT], [0, -np.log(3), 20])
    assert "1 Gaussians of b.ply have an opacity above 1" in notes.text


def test_sog_version_3(tmp_path):
    """One Gaussian, turned 64/127 of a half turn about y, with a palette label that needs its third byte."""
    centroids = np.zeros((1025, 64 * 3, 4), np.uint8)
    centroids[1024, 3:6, :3] = np.arange(9).reshape(3, 3)
    pictures = {
        "low": [[[255, 0, 0, 255]]],
        "high": [[[255, 0, 0, 255]]],
        "scales": [[[0, 1, 2, 255]]],
        "quats": [[[128, 192, 128, 255]]],
        "sh0": [[[3, 4, 5, 102]]],
        "centroids": centroids,
        "labels": [[[1, 0, 1, 255]]],
    }
    codebook = (np.arange(256) / 8).tolist()
    meta = {
        "version": 3,
        "count": 1,
        "means": {"mins": [0, 0, -np.log(3)], "maxs": [np.log(2), 1, 1], "files": ["low", "high"]},
        "scales": {"codebook": codebook, "files": ["scales"]},
        "quats": {"files": ["quats"]},
        "sh0": {"codebook": codebook, "files": ["sh0"]},
        "shN": {"count": 65538, "bands": 1, "codebook": codebook, "files": ["centroids", "labels"]},
    }
    with zipfile.ZipFile(tmp_path / "a.sog", "w") as archive:
        archive.writestr("meta.json", json.dumps(meta))
        for name, pixels in pictures.items():
            content = io.BytesIO()
            Image.fromarray(np.uint8(pixels)).save(content, "WEBP", lossless=True, exact=True)
            archive.writestr(name, content.getvalue())
    found = read_splat(tmp_path / "a.sog")[:, 0]
    half_angle = np.pi / 2 * 64 / 127
    assert np.allclose(found[MEANS_AND_SCALES], [1, 0, -2, 0, 1 / 8, 2 / 8])
    assert np.allclose(found[WXYZS], [np.cos(half_angle), 0, np.sin(half_angle), 0])
    assert np.isclose(found[LOGIT], -np.log(3))
    assert np.allclose(8 * found[SH:], [3, 4, 5, *range(9)])


def test_commands_honour_what_a_file_says_of_itself(tmp_path):
    table = some_table(0)
    table[LOG_SCALES] = -6
    write_splat(tmp_path / "plain.spz", table)
    write_splat(tmp_path / "a.spz", table, antialiased=True)
    with_spz_extensions(tmp_path / "a.spz", struct.pack("<III", 0xADBE0003, 4, 4))  # right, up and back
    for spz_axes in ("ply", "rub"):
        api.export(tmp_path / "a.spz", output=tmp_path / "a.ply", spz_axes=spz_axes)
        assert load_splat(tmp_path / "a.ply").antialiased
        assert_alike(read_splat(tmp_path / "a.ply"), rotate_table(table, FLIP_X))
    coverage = {}
    for name in ("plain.spz", "a.spz"):
        with opened(tmp_path / name) as scene:
            coverage[name] = scene.model.render(scene.training["0"]).alpha.sum()
    assert 0 < coverage["a.spz"] < 0.7 * coverage["plain.spz"]
