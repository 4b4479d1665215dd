"""Whole runs on the generated scene. On its held-out views, the nearest training photo scores 21.6 dB and SSIM 0.55."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import QUICK, degrees_between, opened, read_splat
from PIL import Image
from test_photos import exif

from sparsesplat import api, synthetic
from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.formats.clouds import PointFile, write_cloud
from sparsesplat.formats.photos import read_photo, with_alpha
from sparsesplat.presets import PRESETS
from sparsesplat.quality.scores import psnr
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.start import read_start
from sparsesplat.workspace.views import read_cameras

GOOD = 32


def rerun(folder, views, **options):
    synthetic.write_dataset(folder / "data", views)
    (folder / "test.txt").write_text("001\n003\n")
    return api.run(folder / "data", workspace=folder / "w", test_list=folder / "test.txt", **QUICK | options)


def table(workspace):
    with opened(workspace) as scene:
        return scene.model.table().numpy()


def test_known_cameras_give_good_new_views(trained, views, tmp_path):
    scores = api.evaluate(workspace=trained)
    assert scores["psnr"] > GOOD and scores["ssim"] > 0.93
    assert scores["split"] == {"train": ["000", "002", "004"], "test": ["001", "003"]}
    api.render(workspace=trained, split="test", output=tmp_path)
    assert psnr(read_photo(tmp_path / "001.png") / 255, views[1].pixels / 255) == pytest.approx(
        scores["views"][0]["psnr"], abs=1e-3
    )


def test_stereo_finds_the_true_depths(trained, views):
    start, camera = read_start(Workspace(trained), upsampled=False), views[2].camera
    points = start.local_frame.to_world(start.cloud.points[start.cloud.kinds == 0])
    points = points[camera.contains(*camera.project(points))]
    assert np.median(np.abs(synthetic.trace(camera.centre, points - camera.centre)[0] - 1)) < 0.003


def test_held_out_noise_changes_nothing_and_neither_do_the_threads(trained, views, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, views[0].pixels.shape, np.uint8)
    rerun(tmp_path, [replace(view, pixels=noise) if n % 2 else view for n, view in enumerate(views)], threads=1)
    assert np.array_equal(table(tmp_path / "w"), table(trained))


def test_another_seed_gives_another_model(small_workspace, small_trained):
    api.train(workspace=small_workspace, seed=1, **QUICK)
    assert not np.array_equal(table(small_workspace), table(small_trained))


def test_photos_alone(shoot, views, tmp_path):
    for name, part in (("000", "in"), ("002", "in"), ("004", "in"), ("001", "new")):
        (tmp_path / part).mkdir(exist_ok=True)
        (tmp_path / part / f"{name}.png").write_bytes((shoot / "images" / f"{name}.png").read_bytes())
    result = api.run(tmp_path / "in", workspace=tmp_path / "w", **QUICK)
    assert result["sfm"]["placed"] == 3 and "eval" not in result and Path(result["report"]["output"]).is_file()
    with opened(tmp_path / "w") as scene:
        first, _, last = scene.training.values()
    assert (
        degrees_between(last.rotation @ first.rotation.T, views[4].camera.rotation @ views[0].camera.rotation.T) < 0.3
    )
    assert first.fx == pytest.approx(240, rel=0.03)
    assert abs(first.rotation[0, 1]) < 0.03 and first.rotation[1, 1] > 0.8  # level, with down as +y
    with pytest.raises(SparsesplatError, match="No photos are held out"):
        api.evaluate(workspace=tmp_path / "w")
    scores = api.evaluate(workspace=tmp_path / "w", photos=tmp_path / "new")
    assert scores["psnr"] > GOOD - 1 and "frozen" in scores["poses"]
    Image.effect_noise((240, 180), 60).save(tmp_path / "new" / "cat.png")
    with pytest.raises(SparsesplatError, match=r"Could not place cat\.png"):
        api.evaluate(workspace=tmp_path / "w", photos=tmp_path / "new")


def test_map_coordinates_cost_no_quality(small_views, small_trained, tmp_path):
    origin = np.array([636_000.0, 4_849_000, 120])
    moved = [
        replace(v, camera=v.camera.with_pose(v.camera.rotation, origin + 10 * v.camera.centre)) for v in small_views
    ]
    near_origin = api.evaluate(workspace=small_trained)["psnr"]
    assert rerun(tmp_path, moved)["eval"]["psnr"] == pytest.approx(near_origin, abs=0.7)
    offset = api.export(workspace=tmp_path / "w", output=tmp_path / "a.ply")["offset"]
    assert np.linalg.norm(np.median(read_splat(tmp_path / "a.ply")[:3], axis=1) + offset - origin) < 20


def test_exposure_is_evened_out(small_views, tmp_path):
    gains = [0.8, 1, 1, 1, 1.25]
    dim = [
        replace(v, pixels=(v.pixels * 0.75 * gain).round().astype(np.uint8))
        for v, gain in zip(small_views, gains, strict=True)
    ]
    assert rerun(tmp_path, dim)["eval"]["psnr"] > GOOD
    assert read_start(Workspace(tmp_path / "w"), False).gains[:, 1] == pytest.approx([1.25, 1, 0.8], abs=0.02)


def test_a_cut_out_object_leaves_empty_space_and_no_dark_fringe(small_views, tmp_path):
    def cut_out(view):
        things = synthetic.trace(view.camera.centre, view.camera.rays(view.camera.pixel_grid()).reshape(-1, 3))[1]
        return replace(view, pixels=with_alpha(view.pixels, (things.reshape(view.alpha.shape) > 1) * np.uint8(255)))

    cut = list(map(cut_out, small_views))
    assert rerun(tmp_path, cut, background="white")["eval"]["psnr"] > 26
    with opened(tmp_path / "w") as scene:
        assert scene.model.render(cut[1].camera).alpha[cut[1].alpha == 0].mean() < 0.02


# The starts from features alone need the larger photos, which have more of them.
@pytest.mark.parametrize(
    ("scene", "start", "training", "least_psnr", "least_ssim"),
    [
        ("workspace", {"method": "none"}, {"steps": 200}, 27, 0.8),
        ("workspace", {}, {"preset": "eap-gs", "steps": 200}, 24, 0.73),  # seeds give 24.8 to 25.6 dB
        ("small_workspace", {}, {"preset": "best", "steps": 160}, GOOD, 0.93),
        ("small_workspace", {}, {"preset": "gvkf", "steps": 60}, 34, 0.94),
        ("workspace", {"method": "none"}, {"model": "gvkf", "steps": 200}, 24, 0.7),
    ],
)
def test_other_starts_and_presets(request, scene, start, training, least_psnr, least_ssim):
    workspace = request.getfixturevalue(scene)
    if start:
        api.densify(workspace=workspace, **start)
    result = api.train(workspace=workspace, **training)
    densified = json.loads((workspace / "densify.json").read_text())["result"]
    scores = api.evaluate(workspace=workspace)
    assert result["steps"] == training["steps"] and scores["psnr"] > least_psnr and scores["ssim"] > least_ssim
    if start:
        assert densified["method"] == "none" and result["gaussians"] > 3 * densified["points"]
    if training.get("preset") == "eap-gs":
        assert densified["method"] == "apa" and densified["points"] > 3 * densified["coarse_points"]


def test_voxels_match_plain_splats_in_a_fraction_of_the_bytes(small_workspace):
    plain, score = api.train(workspace=small_workspace, **QUICK), api.evaluate(workspace=small_workspace)["psnr"]
    voxels = api.train(workspace=small_workspace, model="gvkf", **QUICK)
    assert api.evaluate(workspace=small_workspace)["psnr"] > score - 1
    assert Path(voxels["model"]).stat().st_size < 16 * plain["gaussians"]


def test_the_users_own_cloud(small_workspace, small_views, tmp_path, notes):
    camera = small_views[2].camera
    points = camera.unproject(camera.pixel_grid(), synthetic.true_depth(camera))[::3, ::3].reshape(-1, 3)
    write_cloud(tmp_path / "own.ply", PointFile(points))
    assert api.densify(workspace=small_workspace, points=tmp_path / "own.ply")["points"] == len(points)
    assert "has no colours" in notes.text
    write_cloud(tmp_path / "elsewhere.ply", PointFile(points - 500))
    with pytest.raises(SparsesplatError, match="fall inside a training photo"):
        api.densify(workspace=small_workspace, points=tmp_path / "elsewhere.ply")


def test_training_starts_from_the_upsampled_cloud(workspace):
    api.densify(workspace=workspace, method="none")
    count = len(np.unique(read_start(Workspace(workspace), upsampled=False).cloud.points, axis=0))
    assert api.upsample(workspace=workspace, ratio=2.5)["points"] == round(2.5 * count)
    assert api.train(workspace=workspace, steps=0)["gaussians"] == round(2.5 * count)


@pytest.mark.parametrize("kind", ["metric", "relative", "inverse"])
def test_supplied_depth(small_shoot, small_views, tmp_path, notes, kind):
    (tmp_path / "depth").mkdir()
    for n, view in enumerate(small_views):
        true = synthetic.true_depth(view.camera)
        if kind == "metric":
            Image.fromarray((1000 * true).astype(np.uint16)).save(tmp_path / "depth" / f"{view.name}.png")
        else:
            np.save(
                tmp_path / "depth" / f"{view.name}.npy", (2 + n) * true ** (1 if kind == "relative" else -1) + 3 * n + 1
            )
    api.run(small_shoot, depths=tmp_path / "depth", workspace=tmp_path / "w", views=3, **QUICK)
    assert f"depth is {kind}" in notes.text
    with opened(tmp_path / "w") as scene:
        assert (
            np.nanmedian(
                np.abs(scene.model.depths(small_views[1].camera) / synthetic.true_depth(small_views[1].camera) - 1)
            )
            < 0.006
        )


def test_supplied_depth_is_used_unless_another_method_is_chosen(shoot, views, tmp_path, notes):
    (tmp_path / "depth").mkdir()
    for view in views:
        np.save(tmp_path / "depth" / f"{view.name}.npy", synthetic.true_depth(view.camera))
    api.sfm(shoot, depths=tmp_path / "depth", downscale=2, workspace=tmp_path / "w")
    for method, used in ((None, "depth"), ("stereo", "stereo"), (None, "depth")):
        assert api.densify(workspace=tmp_path / "w", method=method, views=2)["method"] == used
        assert api.status(workspace=tmp_path / "w")["stages"]["densify"]["state"] == "done"


def test_a_scene_with_z_up_is_exported_with_a_hint_of_upright(small_views, small_trained, tmp_path, notes):
    z_up = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # from a world whose down is +y
    turned = [
        replace(v, camera=v.camera.with_pose(v.camera.rotation @ z_up.T, z_up @ v.camera.centre)) for v in small_views
    ]
    rerun(tmp_path, turned, method="none", steps=1)
    api.export(workspace=small_trained, output=tmp_path / "level.spz")
    api.export(workspace=tmp_path / "w", output=tmp_path / "page.html")
    api.export(workspace=tmp_path / "w", output=tmp_path / "levelled.spz", upright=True)
    assert "--upright" not in notes.text
    api.export(workspace=tmp_path / "w", output=tmp_path / "a.spz")
    assert re.search(r"tilted by about (8\d|9\d) degrees. Add --upright", notes.text)


def test_the_masks_of_scores_are_turned_with_their_photos(small_views, tmp_path):
    mask = np.zeros((90, 120), bool)
    mask[20:45, 25:100] = True
    for folder in ("photos", "upright", "stored"):
        (tmp_path / folder).mkdir()
    for view in small_views[:3]:
        Image.fromarray(np.rot90(view.pixels)).save(tmp_path / "photos" / f"{view.name}.png", exif=exif(6))
    Image.fromarray(mask).save(tmp_path / "upright" / "000.png")
    Image.fromarray(np.rot90(mask)).save(tmp_path / "stored" / "000.png")
    whole = api.run(tmp_path / "photos", workspace=tmp_path / "w", holdout=3, preset="fast", steps=2)["eval"]["psnr"]
    upright, stored = (
        api.evaluate(workspace=tmp_path / "w", masks=tmp_path / f)["psnr"] for f in ("upright", "stored")
    )
    assert stored == upright != whole


def test_masks_choose_what_is_scored(workspace, views, tmp_path):
    mask = np.zeros((180, 240), bool)
    mask[40:90, 50:200] = True
    for name in ("001", "003"):
        Image.fromarray(mask).save(tmp_path / f"{name}.png")
    (tmp_path / "masks").mkdir()
    for path in tmp_path.glob("*.png"):
        path.rename(tmp_path / "masks" / path.name)
    with opened(workspace) as scene:
        expected = psnr(scene.model.render(views[1].camera).pixels()[mask] / 255, views[1].pixels[mask] / 255)
    assert api.evaluate(workspace=workspace, masks=tmp_path / "masks")["views"][0]["psnr"] == pytest.approx(
        expected, abs=1e-3
    )


def test_the_best_preset_takes_larger_photos_unless_an_option_sets_their_size(small_shoot, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "best", replace(PRESETS["best"], max_side=100))
    for options, width in [({}, 100), ({"max_side": 80}, 80), ({"downscale": 1}, 120)]:
        api.run(small_shoot, workspace=tmp_path / "w", preset="best", steps=0, **options)
        assert read_cameras(Workspace(tmp_path / "w"), ["000"])[0].width == width
    with pytest.raises(UsageError, match="Give one"):
        api.sfm(small_shoot, workspace=tmp_path / "w", downscale=2, max_side=80)
