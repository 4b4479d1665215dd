"""No command destroys the user's files or a finished model, and none leaves rubbish for good."""

import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import QUICK
from test_cli import invoke
from test_deform import write_clip

from sparsesplat import api, files, synthetic
from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.formats.clouds import PointFile, write_cloud
from sparsesplat.formats.photos import write_png
from sparsesplat.formats.video import write_video
from sparsesplat.progress import listening
from sparsesplat.scratch import scratch_folder

BRIEF = {"preset": "fast", "steps": 2}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def exported(workspace, folder):
    api.export(workspace=workspace, output=folder / "exported.ply")
    return (folder / "exported.ply").read_bytes()


def point_at(workspace, stage, **paths):
    """Make a stage's record name other inputs, as if it had run on them."""
    record = json.loads((workspace / f"{stage}.json").read_text())
    record["settings"] |= {option: str(path) for option, path in paths.items()}
    (workspace / f"{stage}.json").write_text(json.dumps(record))


# These tests follow files and not quality, so the small scene stands in for the usual one throughout.


@pytest.fixture
def views(small_views):
    return small_views


@pytest.fixture
def shoot(small_shoot):
    return small_shoot


@pytest.fixture
def trained(small_trained):
    return small_trained


@pytest.fixture
def own(workspace, dataset):
    """A trained workspace whose source the test may change."""
    point_at(workspace, "sfm", source=dataset)
    return workspace


@pytest.fixture
def other_views(views):
    """Another scene, whose photos have the same names."""
    return [replace(view, pixels=view.pixels[..., ::-1]) for view in views]


def test_no_output_replaces_an_input(shoot, views, tmp_path):
    data = Path(shutil.copytree(shoot, tmp_path / "data"))
    for folder in ("depth", "normals"):
        (data / folder).mkdir()
    for view in views:
        np.save(data / "depth" / f"{view.name}.npy", synthetic.true_depth(view.camera))
        write_png(data / "normals" / f"{view.name}.png", view.alpha)  # masks, in a folder of an awkward name
    camera = views[2].camera
    points = camera.unproject(camera.pixel_grid(), synthetic.true_depth(camera))[::4, ::4].reshape(-1, 3)
    write_cloud(data / "scan-00000.ply", PointFile(points))
    shutil.copy(scan := data / "scan-00000.ply", data / "raw.ply")
    (data / "link.ply").symlink_to(scan)
    (tmp_path / "alias").symlink_to(data)
    shutil.copytree(shoot, data / "second")
    space = tmp_path / "w"
    api.run(data, depths=data / "depth", masks=data / "normals", points=scan, workspace=space, **BRIEF)
    api.export(workspace=space, output=data / "splat.ply")
    before = contents(data) | contents(space)
    for command, options in [
        (api.render, {"output": data / "images"}),
        (api.render, {"output": data, "split": "train", "depth": True}),
        (api.render, {"output": tmp_path / "alias", "split": "train", "normals": True}),
        (api.render, {"output": data / "second" / "images", "cameras": data / "second" / "transforms.json"}),
        (api.render, {"output": space / "images", "split": "train"}),
        (api.mesh, {"output": scan}),
        (api.mesh, {"output": data / "absent" / ".." / scan.name}),
        (api.export, {"output": data / "link.ply"}),
        (api.export, {"output": space / "report.html"}),
        (api.export, {"splat": data / "splat.ply", "output": tmp_path / "alias" / "splat.ply"}),
        (api.export, {"splat": data / "splat.ply", "output": scan}),
        (api.upsample, {"cloud": data / "raw.ply", "output": scan}),
        (api.sfm, {"source": space}),
        (api.sfm, {"source": space / "images"}),
        (api.sfm, {"source": data, "depths": space / "depths"}),
    ]:
        with pytest.raises(UsageError, match=r"Give -o another|another workspace"):
            command(workspace=space, **options)
    assert contents(data) | contents(space) == before
    for _ in range(2):  # its own earlier output is no input
        assert api.render(workspace=space, output=data / "renders", split="train", depth=True)["frames"] == 5


def test_inputs_stay_protected_after_a_move_and_after_other_settings(shoot, views, tmp_path):
    data = Path(shutil.copytree(shoot, tmp_path / "project" / "data"))
    shutil.copytree(data / "images", data / "images_4")
    camera = views[2].camera
    points = camera.unproject(camera.pixel_grid(), synthetic.true_depth(camera))[::4, ::4].reshape(-1, 3)
    write_cloud(data / "scan.ply", PointFile(points))
    api.run(data, points=data / "scan.ply", workspace=data.with_name("w"), **BRIEF)
    with pytest.raises(UsageError, match="holds the scene's photos"):  # at a size that was not read
        api.render(workspace=data.with_name("w"), output=data / "images_4")
    api.run(data, method="none", workspace=data.with_name("w"), **BRIEF)
    moved = data.parent.rename(tmp_path / "moved")
    with pytest.raises(UsageError, match="is the input"):
        api.export(workspace=moved / "w", output=moved / "data" / "scan.ply")
    with pytest.raises(UsageError, match="is the input"):
        api.render(workspace=moved / "w", output=moved / "data" / "images", split="train")


def test_renders_are_kept_out_of_folders_that_are_searched_for_photos(workspace, shoot, tmp_path):
    shutil.copytree(shoot / "images", tmp_path / "day 1")
    point_at(workspace, "sfm", source=tmp_path)
    with pytest.raises(UsageError, match="searched for them"):
        api.render(workspace=workspace, output=tmp_path / "renders", split="test")
    assert api.render(workspace=workspace, output=workspace / "renders", split="test")["frames"] == 2


def test_a_video_is_not_rendered_over(workspace, views, tmp_path, monkeypatch):
    write_video(video := tmp_path / "walk.mp4", [view.pixels for view in views], views[0].camera.size, 30)
    point_at(workspace, "sfm", source=video)
    before = video.read_bytes()
    monkeypatch.chdir(tmp_path)
    done = invoke("render", "-o", "walk.mp4")
    assert done.exit_code == 2 and "walk.mp4 is the input" in done.stderr and video.read_bytes() == before


@pytest.mark.parametrize("folder", ["second", "dataset"])
def test_a_second_capture_keeps_the_first_and_inherits_nothing(own, dataset, other_views, tmp_path, notes, folder):
    api.densify(workspace=own, method="none")
    api.upsample(workspace=own, ratio=2)
    api.train(workspace=own, **BRIEF)
    model = exported(own, tmp_path)
    psnr = api.evaluate(workspace=own)["psnr"]
    models = len(api.status(workspace=own)["models"])
    (own / "images" / "notes.txt").write_text("mine")
    shutil.rmtree(dataset)
    synthetic.write_dataset(tmp_path / folder, other_views)

    result = api.run(tmp_path / folder, workspace=own, **BRIEF)
    assert "upsample" not in result and result["densify"]["test"] == [] and result["densify"]["method"] == "stereo"
    status = api.status(workspace=own)
    first = own / "earlier" / "dataset"
    assert f"-w {first}" in notes.text and [capture["workspace"] for capture in status["earlier"]] == [str(first)]
    assert len(status["models"]) == 1 and status["stages"]["eval"]["state"] == "missing"
    assert (own / "images" / "notes.txt").read_text() == "mine"
    assert exported(first, tmp_path) == model and len(api.status(workspace=first)["models"]) == models == 2
    assert api.evaluate(workspace=first, force=True)["psnr"] == psnr
    assert api.status(workspace=first)["stages"]["train"]["state"] == "done"  # so `train` there cannot fetch the second


def test_a_capture_is_kept_even_if_its_record_was_deleted(workspace, shoot, other_views, tmp_path):
    model = exported(workspace, tmp_path)
    (workspace / "sfm.json").unlink()
    synthetic.write_dataset(tmp_path / "second", other_views)
    api.sfm(tmp_path / "second", workspace=workspace)
    assert exported(workspace / "earlier" / shoot.name, tmp_path) == model


def test_a_second_capture_that_fails_changes_nothing(workspace, views, tmp_path):
    (tmp_path / "one").mkdir()
    write_png(tmp_path / "one" / "a.png", 255 - views[0].pixels)
    before = api.status(workspace=workspace)
    with pytest.raises(SparsesplatError, match="At least 2"):
        api.run(tmp_path / "one", workspace=workspace)
    assert api.status(workspace=workspace) == before


def test_a_clip_follows_upsampled_photos(workspace, shoot, tmp_path):
    api.upsample(workspace=workspace, ratio=1)
    assert api.run(write_clip(tmp_path / "clip", 5), workspace=workspace, steps=2)["train"]["steps"] == 2
    assert api.export(workspace=workspace / "earlier" / shoot.name, output=tmp_path / "a.ply")["gaussians"] > 1000


@pytest.mark.parametrize("has_list", [True, False])  # version 0.2.0 kept no list of the files
def test_more_or_fewer_photos_are_the_same_capture(views, tmp_path, has_list):
    space = tmp_path / "w"
    (tmp_path / "photos").mkdir()
    for view in views[:3]:
        write_png(tmp_path / "photos" / f"{view.name}.png", view.pixels)
    api.sfm(tmp_path / "photos", workspace=space)
    api.densify(workspace=space, method="none", holdout=3)
    if not has_list:
        (space / "sources.json").unlink()
    write_png(tmp_path / "photos" / "002.png", views[2].pixels[..., [0, 1, 1]])
    write_png(tmp_path / "photos" / "003.png", views[3].pixels)
    reason = api.status(workspace=space)["stages"]["sfm"]["reason"]
    assert reason.endswith("has changed (added: 003.png; edited: 002.png)" if has_list else "has changed")
    assert api.densify(workspace=space, method="none")["test"] == ["000", "003"]
    moved = (tmp_path / "photos").rename(tmp_path / "moved")
    (moved / "000.png").unlink()
    assert api.run(moved, workspace=space, method="none", **BRIEF)["densify"]["test"] == ["001"]
    assert api.status(workspace=space)["earlier"] == []


def test_a_finished_model_is_used_after_its_photos_change(own, dataset, views, tmp_path, notes):
    model = exported(own, tmp_path)
    assert "stale" not in notes.text
    write_png(dataset / "images" / "002.png", views[2].pixels // 2)
    assert exported(own, tmp_path) == model
    assert "(edited: images/002.png). To renew it, run: sparsesplat train --preset fast --steps 90" in notes.text
    (dataset / "transforms.json").write_text("{")
    assert exported(own, tmp_path) == model and "not valid JSON" in notes.text
    with pytest.raises(UsageError):
        api.render(workspace=own, output=dataset / "images")


def test_an_emptied_folder_counts_as_gone_unless_it_is_asked_for(own, dataset):
    shutil.rmtree(dataset / "images")
    assert api.train(workspace=own, **QUICK)["steps"] == 90
    with pytest.raises(SparsesplatError, match="None of the pictures"):
        api.run(dataset, workspace=own)


def test_a_finished_model_keeps_its_cameras_and_split_until_the_next_is_finished(workspace, shoot, tmp_path, notes):
    model = exported(workspace, tmp_path)
    scores = api.evaluate(workspace=workspace)

    def interrupt(task, done, total):
        if task == "Training":
            raise KeyboardInterrupt

    api.sfm(shoot, workspace=workspace, downscale=2)
    with listening(interrupt), pytest.raises(KeyboardInterrupt):
        api.train(workspace=workspace, holdout=0, **BRIEF)
    assert exported(workspace, tmp_path) == model and "an earlier stage has been run again" in notes.text
    with pytest.raises(UsageError, match="workspace's own files"):
        api.export(workspace=workspace, output=workspace / "last-finished" / "mine.ply")
    again = api.evaluate(workspace=workspace, force=True)
    assert (again["psnr"], again["split"]) == (scores["psnr"], scores["split"])
    api.train(workspace=workspace, **BRIEF)
    assert exported(workspace, tmp_path) != model and not (workspace / "last-finished").exists()


def test_a_released_workspace_is_kept_whole_when_another_capture_comes(shoot, tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    psnr = api.evaluate(workspace=tmp_path / "curves")["psnr"]
    api.sfm(shoot, workspace=tmp_path / "curves")
    (first,) = api.status(workspace=tmp_path / "curves")["earlier"]
    assert {stage["state"] for stage in api.status(workspace=first["workspace"])["stages"].values()} == {"done"}
    assert api.evaluate(workspace=first["workspace"], force=True)["psnr"] == pytest.approx(psnr, abs=0.02)


def test_the_report_follows_the_current_model(workspace):
    score = f"{api.evaluate(workspace=workspace)['psnr']:.2f} dB"
    assert score in (workspace / "report.html").read_text("utf-8")
    api.train(workspace=workspace, **BRIEF)
    report = (workspace / "report.html").read_text("utf-8")
    assert score not in report and "for 2 steps" in report


def test_what_a_killed_command_leaves_is_removed_and_what_a_running_one_has_is_not(workspace, tmp_path):
    code = """
import contextlib, pathlib, sys
from sparsesplat.files import replacing
with contextlib.ExitStack() as stack:
    for path in sys.argv[1:]:
        stack.enter_context(replacing(pathlib.Path(path))).write_text("half")
    print(flush=True)
    input()
"""
    outputs = tmp_path / "out" / "a.ply", workspace / "eval.json", next(workspace.glob("models/*")) / "checkpoint.npz"
    before = set(tmp_path.rglob("*")) | {tmp_path / "out", tmp_path / "out" / "b.json"}

    def carry_on():
        files.write_json(tmp_path / "out" / "b.json", {})
        api.train(workspace=workspace, **QUICK)

    with subprocess.Popen(
        [sys.executable, "-c", code, *outputs], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        carry_on()
        assert list(contents(tmp_path).values()).count(b"half") == 3
        child.kill()
    carry_on()
    assert set(tmp_path.rglob("*")) == before


def test_a_full_disk_is_named_however_a_library_fails(tmp_path, monkeypatch):
    with pytest.raises(RuntimeError), scratch_folder(tmp_path):
        raise RuntimeError("SQLite error")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(SparsesplatError, match="No space left on the disk"), scratch_folder(tmp_path):
        raise RuntimeError("SQLite error")
    assert not list(tmp_path.iterdir())
