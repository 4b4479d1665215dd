"""Stale stages, interruptions, locks and stored formats: nothing is lost, and nothing half done counts."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
from conftest import QUICK, cli, opened
from PIL import Image

from sparsesplat import api, files
from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import listening
from sparsesplat.settings import SplitOptions
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.split import choose_split

# The command line, without the wait for its first checkpoint.
WITH_EARLY_CHECKPOINTS = """
from sparsesplat.commands import train
train.CHECKPOINT_SECONDS = 0.1
from sparsesplat_cli.main import main
main()
"""


def states(workspace):
    return {stage: entry["state"] for stage, entry in api.status(workspace=workspace)["stages"].items()}


def test_a_moved_workspace_is_up_to_date_and_touches_its_record(workspace, notes):
    before = (workspace / "train.json").stat().st_mtime_ns
    result = api.train(workspace=workspace, threads=1, **QUICK)
    assert "Running" not in notes.text and Path(result["model"]).is_relative_to(workspace)
    assert (workspace / "train.json").stat().st_mtime_ns > before


def test_each_set_of_settings_keeps_its_model(workspace, notes):
    first = api.train(workspace=workspace, **QUICK)
    api.train(workspace=workspace, preset="fast", steps=2)
    assert [
        (m["steps"], m["current"]) for m in sorted(api.status(workspace=workspace)["models"], key=lambda m: m["steps"])
    ] == [(2, True), (90, False)]
    notes.clear()
    assert api.train(workspace=workspace, **QUICK) == first and "Running" not in notes.text


def test_only_content_makes_stages_stale_and_outputs_are_never_input(small_shoot, tmp_path):
    dataset = Path(shutil.copytree(small_shoot, tmp_path / "dataset"))
    inside, photo = dataset / "images" / "workspace", dataset / "images" / "002.png"
    api.run(dataset, workspace=inside, method="none", preset="fast", steps=1)
    (inside / "images" / "notes.txt").write_text("mine")
    photo.write_bytes(photo.read_bytes())
    assert states(inside) == {"sfm": "done", "densify": "done", "train": "done", "eval": "missing"}
    Image.open(photo).point(lambda x: x - 1).save(photo)
    assert states(inside) == {"sfm": "stale", "densify": "stale", "train": "stale", "eval": "missing"}
    assert "edited: images/002.png" in api.status(workspace=inside)["stages"]["train"]["reason"]
    assert api.sfm(dataset, workspace=inside)["placed"] == 5 and (inside / "images" / "notes.txt").exists()


@pytest.mark.parametrize("options", [{}, {"model": "gvkf"}, {"preset": "best"}, {"preset": "eap-gs", "steps": 120}])
def test_interrupted_training_carries_on_exactly(small_workspace, options):
    options = {"workspace": small_workspace, "preset": "fast", "steps": 40} | options
    unbroken, seen = Path(api.train(**options)["model"]).read_bytes(), []

    def interrupt(task, done, total):
        seen.extend([done] * (task == "Training"))
        if task == "Training" and done % 17 == 0:
            raise KeyboardInterrupt

    for _ in range(options["steps"] // 17):
        with listening(interrupt), pytest.raises(KeyboardInterrupt):
            api.train(force=True, **options)
    assert seen == list(range(1, len(seen) + 1))
    model = Path(api.train(force=True, **options)["model"])
    assert model.read_bytes() == unbroken and not list(model.parent.glob("checkpoint*"))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_signals_lose_nothing_and_a_second_writer_is_refused(small_workspace, number, code):
    options = ["-w", small_workspace, "--preset", "fast", "--steps", "1000000", "--threads", "1"]
    command = [sys.executable, "-c", WITH_EARLY_CHECKPOINTS, "train", *options]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as child:
        try:
            while not list(small_workspace.glob("models/*/live.npz")) and child.poll() is None:
                time.sleep(0.1)
            with pytest.raises(SparsesplatError, match=f"process {child.pid}"):
                api.train(workspace=small_workspace, **QUICK)
        finally:
            child.send_signal(number)
        said = child.communicate()[1]
    assert child.returncode == code and "Traceback" not in said and (code < 0 or "carries on" in said)
    assert np.load(next(small_workspace.glob("models/*/checkpoint.npz")))["done"] > 0
    assert states(small_workspace)["train"] == "done" and api.train(workspace=small_workspace, **QUICK)["steps"] == 90


def test_a_full_disk_keeps_the_last_good_model(small_workspace, monkeypatch):
    model = Path(api.train(workspace=small_workspace, **QUICK)["model"])
    before = model.read_bytes()

    def full(path, **_):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises((OSError, SparsesplatError), match="No space left"):
        api.train(workspace=small_workspace, force=True, **QUICK)
    assert model.read_bytes() == before and states(small_workspace)["train"] == "done"


def test_a_stage_cut_off_while_it_commits_is_not_done(workspace, monkeypatch):
    def cut_off(draft, path):
        raise KeyboardInterrupt

    monkeypatch.setattr("sparsesplat.workspace.move_into_place", cut_off)
    with pytest.raises(KeyboardInterrupt):
        api.densify(workspace=workspace, method="none")
    assert api.status(workspace=workspace)["stages"]["densify"] == {
        "state": "stale",
        "reason": "it was interrupted",
        "options": ANY,
    }


def test_an_unwritable_output_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SparsesplatError, match=r"Cannot write .*file"), files.replacing(tmp_path / "file" / "out.ply"):
        pass


def test_other_folders_and_newer_formats_are_refused(dataset, workspace):
    before = sorted(dataset.rglob("*"))
    assert "not a workspace" in cli("sfm", dataset, "-w", dataset).stderr and sorted(dataset.rglob("*")) == before
    (workspace / "workspace.json").write_text(json.dumps({"format": 2, "version": "9.0"}))
    with pytest.raises(SparsesplatError, match=r"9\.0.*upgrade"):
        Workspace(workspace)


def test_a_model_is_never_unpickled(workspace):
    np.savez(api.train(workspace=workspace, **QUICK)["model"], format=1, kind="splat", table=np.array([{}]))
    with pytest.raises(SparsesplatError, match="damaged"), opened(workspace):
        pass


@pytest.mark.parametrize("name", ["splat", "gvkf", "curves", "network"])
def test_format_1_still_opens(tmp_path, name):
    """The archive was written by version 0.1.0, with its scores. Never regenerate it."""
    with zipfile.ZipFile(Path(__file__).parent / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    assert set(states(tmp_path / name).values()) == {"done"}
    recorded = api.evaluate(workspace=tmp_path / name)["psnr"]
    assert api.evaluate(workspace=tmp_path / name, force=True)["psnr"] == pytest.approx(recorded, abs=0.02)


@pytest.mark.parametrize(
    ("photos", "expected"),
    [(20, [1, 10, 19]), (42, [1, 21, 41]), (62, [1, 30, 61]), (26, [1, 12, 25]), (55, [1, 28, 54])],
)
def test_the_split_is_the_papers(photos, expected):
    split = choose_split(dict.fromkeys(f"{n:03d}" for n in range(photos)), SplitOptions(views=3))
    assert list(map(int, split.train)) == expected and list(map(int, split.test)) == list(range(0, photos, 8))


def test_lists_as_people_save_them(tmp_path):
    (tmp_path / "list.txt").write_bytes('\ufeff# held out\r\n"images\\b c.JPG"\r\n\r\nd.e\r\n'.encode())
    roles = dict.fromkeys(["a", "b c", "d.e", "f"])
    assert choose_split(roles, SplitOptions(test_list=tmp_path / "list.txt")) == (["a", "f"], ["b c", "d.e"])
    assert choose_split(dict.fromkeys("abc"), SplitOptions(views=3)) == (["a", "b", "c"], [])
