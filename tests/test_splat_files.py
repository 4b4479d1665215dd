"""Exports against gsply, which we did not write; imports against other programs' files."""

import json

import gsply
import numpy as np
import pytest
import torch
import trimesh
from conftest import DATA, needs_data, opened
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from test_raster import CAMERA, random_table

from sparsesplat import api
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.ply import read_ply, write_ply
from sparsesplat.formats.splats import read_splat, write_splat
from sparsesplat.geometry.gaussians import drawable
from sparsesplat.geometry.turning import FLIP_X, turned_table
from sparsesplat.quality.scores import psnr
from sparsesplat.raster import render

SUFFIXES = [".ply", ".compressed.ply", ".splat", ".spz", ".sog", ".glb"]


def some_table(degree, count=700):
    table = random_table(0, count, degree).numpy()
    table[10], table[11:] = table[10].clip(-3, 3), table[11:].clip(-2, 2) * 0.4
    return table


def assert_alike(found, table):
    found = found[:, KDTree(found[:3].T).query(table[:3].T)[1]]
    turns = [Rotation.from_quat(t[6:10].T, scalar_first=True) for t in (found, table)]
    assert np.abs(found[:3] - table[:3]).max() < 0.01 and np.abs(found[3:6] - table[3:6]).max() < 0.04
    assert (turns[0] * turns[1].inv()).magnitude().max() < 0.03 and np.abs(found[10] - table[10]).max() < 0.06
    assert np.abs(found[11 : len(table)] - table[11 : len(found)]).max() < 0.04


def from_gsply(data):
    higher = np.reshape(data.shN, (len(data.means), -1)) if data.shN is not None else np.empty((len(data.means), 0))
    return np.c_[data.means, data.scales, data.quats, data.opacities, data.sh0, higher].T


@pytest.mark.parametrize("degree", [0, 1, 3])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip(tmp_path, suffix, degree):
    write_splat(tmp_path / f"a{suffix}", table := some_table(degree))
    assert_alike(found := read_splat(tmp_path / f"a{suffix}"), table)
    assert len(found) >= len(table) or suffix == ".splat"


@pytest.mark.parametrize(
    ("suffix", "reader"),
    [(".ply", "plyread"), (".compressed.ply", "plyread"), (".spz", "read_spz"), (".sog", "sogread")],
)
def test_an_independent_reader_agrees(tmp_path, suffix, reader):
    write_splat(tmp_path / f"a{suffix}", table := some_table(3))
    assert_alike(from_gsply(getattr(gsply, reader)(tmp_path / f"a{suffix}")), table)


def test_spz_version_4_from_an_independent_writer(tmp_path):
    write_splat(tmp_path / "a.ply", table := some_table(3))
    gsply.write_spz(tmp_path / "a.spz", gsply.plyread(tmp_path / "a.ply"), version=4)
    assert_alike(read_splat(tmp_path / "a.spz")[:14], table[:14])


def test_glb_opens_as_points_elsewhere(tmp_path):
    write_splat(tmp_path / "a.glb", table := some_table(1))
    assert np.array_equal(trimesh.load_scene(tmp_path / "a.glb").to_geometry().vertices, table[:3].T)


@needs_data
def test_other_programs_files():
    ply, splat, spz = (read_splat(path) for path in sorted((DATA / "splats" / "three-splats").iterdir()))
    for other in (splat, turned_table(spz, FLIP_X)):
        assert np.abs(np.sort(other[:6]) - np.sort(ply[:6])).max() < 0.04
    for name in ("donut.ply", "guitar.compressed.ply"):
        theirs = from_gsply(gsply.plyread(DATA / "splats" / name)).astype(np.float32)
        theirs[10] = theirs[10].clip(-20, 20)
        assert np.allclose(
            read_splat(DATA / "splats" / name)[[0, 1, 2, 3, 4, 5, 11]],
            theirs[[0, 1, 2, 3, 4, 5, 11]][:, drawable(theirs)],
            atol=1e-3,
        )


def test_turning_scene_and_camera_together_changes_no_pixel():
    table, turn = random_table(1, 300, 3).numpy(), Rotation.random(rng=3).as_matrix()
    moved = CAMERA.placed(CAMERA.rotation @ turn.T, turn @ CAMERA.centre)
    pictures = [render(torch.from_numpy(t), c).colour for t, c in ((table, CAMERA), (turned_table(table, turn), moved))]
    assert (pictures[0] - pictures[1]).abs().mean() < 1e-4


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_export_renders_as_the_model_does(trained, views, tmp_path, suffix):
    api.export(workspace=trained, output=tmp_path / f"a{suffix}")
    with opened(trained) as scene:
        picture = render(
            torch.from_numpy(read_splat(tmp_path / f"a{suffix}")), views[1].camera, background=scene.model.background
        )
    assert (
        psnr(picture.pixels() / 255, views[1].pixels / 255) > api.evaluate(workspace=trained)["views"][0]["psnr"] - 0.5
    )


def test_upright_puts_the_floor_level_and_down_where_each_format_has_it(views, tmp_path):
    from dataclasses import replace

    from sparsesplat import synthetic

    turn = Rotation.from_rotvec([1.0, 0.4, 2]).as_matrix()
    synthetic.write_dataset(
        tmp_path / "d",
        [replace(v, camera=v.camera.placed(v.camera.rotation @ turn.T, turn @ v.camera.centre + 7)) for v in views],
    )
    api.run(tmp_path / "d", workspace=tmp_path / "w", preset="fast", steps=0)
    for suffix, down in ((".ply", 1), (".spz", 1), (".glb", -1)):
        api.export(workspace=tmp_path / "w", output=tmp_path / f"a{suffix}", upright=True)
        table = read_splat(tmp_path / f"a{suffix}")
        floor = table[1, (table[11] > table[13] + 0.3) & (table[12] > table[13] + 0.2)] * down
        assert 0.1 < np.median(floor) < 1 and np.subtract(*np.percentile(floor, [70, 30])) < 0.12


def test_crop_thin_and_convert(trained, views, tmp_path):
    api.export(workspace=trained, output=tmp_path / "box.ply", crop="-1,-1,-1,0,1,1")
    assert np.abs(read_splat(tmp_path / "box.ply")[0] + 0.5).max() <= 0.5
    with pytest.raises(SparsesplatError, match="No Gaussian lies inside"):
        api.export(workspace=trained, output=tmp_path / "none.ply", crop="50,50,50,51,51,51")
    budget = api.export(workspace=trained, output=tmp_path / "all.ply")["gaussians"] * 3 // 4
    assert api.export(workspace=trained, output=tmp_path / "few.ply", gaussians=budget)["gaussians"] == budget
    assert (
        psnr(
            render(torch.from_numpy(read_splat(tmp_path / "few.ply")), views[1].camera).pixels() / 255,
            views[1].pixels / 255,
        )
        > 26
    )
    api.export(tmp_path / "all.ply", output=tmp_path / "a.glb")
    api.export(tmp_path / "a.glb", output=tmp_path / "back.ply")
    assert np.allclose(read_splat(tmp_path / "back.ply")[:6], read_splat(tmp_path / "all.ply")[:6], atol=1e-4)
    with pytest.raises(SparsesplatError, match="is the input"):
        api.export(tmp_path / "all.ply", output=tmp_path / "all.ply")
    cameras = {
        "frames": [
            {"file_path": "x", "w": 32, "h": 20, "fl_x": 30, "transform_matrix": np.diag([1, -1, -1, 1]).tolist()}
        ]
    }
    (tmp_path / "c.json").write_text(json.dumps(cameras))
    assert api.render(tmp_path / "a.glb", cameras=tmp_path / "c.json", output=tmp_path / "out")["frames"] == 1


def test_spz_positions_never_wrap(tmp_path):
    table = some_table(0)
    table[:3] *= 3000
    table[3:6] += 5
    write_splat(tmp_path / "a.spz", table)
    assert np.abs(np.sort(read_splat(tmp_path / "a.spz")[0]) - np.sort(table[0])).max() < 0.01
    table[0, 0] = 1e9
    with pytest.raises(SparsesplatError, match="more than SPZ can hold"):
        write_splat(tmp_path / "a.spz", table)


def test_unusual_ply_files(tmp_path, notes):
    write_splat(tmp_path / "a.ply", table := some_table(3))
    columns = read_ply(tmp_path / "a.ply", 1000)["vertex"]
    columns["x"][0], columns["opacity"][1] = np.nan, np.inf
    columns |= {f"f_rest_{n}": np.zeros(700, np.float32) for n in range(45, 72)}
    write_ply(
        tmp_path / "b.ply",
        {"vertex": {name: columns[name] for name in reversed(columns) if name not in ("nx", "scale_2")}},
    )
    found = read_splat(tmp_path / "b.ply")
    assert found.shape == (59, 699) and np.array_equal(found[:5], table[:5, 1:]) and (found[5] < found[3] - 5).all()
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
