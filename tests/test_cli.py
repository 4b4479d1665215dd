"""The command line's contract, and the examples."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints, is_typeddict

import pytest
import torch
from conftest import COMMAND, cli
from typer.testing import CliRunner

from sparsesplat import api, results
from sparsesplat.compute import threads
from sparsesplat_cli.main import COMMANDS, app

EXAMPLES = Path(__file__).parents[1] / "examples"


def invoke(*args):
    return CliRunner().invoke(app, list(map(str, args)))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_with_an_example(name):
    assert all(
        text in invoke(name, "--help").stdout for text in (f"Example: sparsesplat {name}", "--json", "--quiet", "-w")
    )


def test_help_and_up_to_date_stages_import_nothing_heavy(workspace):
    for args in (
        ["--version"],
        ["train", "-w", workspace, "--preset", "fast", "--steps", 90],
        ["eval", "-w", workspace],
    ):
        done = cli(*args, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and "typer" in imported and not imported & {"numpy", "torch", "numba", "cv2"}


def test_results_go_to_stdout_and_notes_to_stderr(trained):
    loud, quiet = invoke("eval", "-w", trained, "--json"), invoke("eval", "-w", trained, "--quiet")
    assert {"psnr", "ssim", "split", "image_size", "seed", "version"} <= json.loads(loud.stdout).keys()
    assert "Up to date" in loud.stderr and not quiet.stderr and "mean" in quiet.stdout
    assert "90 steps" in invoke("status", "-w", trained).stdout


@pytest.mark.parametrize(
    ("args", "code", "text"),
    [
        ("eval", 1, "Run: sparsesplat run PHOTOS"),
        ("train", 1, "Run: sparsesplat run PHOTOS"),
        ("view", 1, "Run: sparsesplat run PHOTOS"),
        ("sfm nowhere", 1, "nowhere does not exist"),
        ("train --views 1", 2, "at least 2"),
        ("train --background puce", 2, "--background"),
        ("train --preset quick", 2, "quick"),
        ("export -o a.fbx", 2, ".spz"),
        ("upsample a.ply", 2, "-o"),
    ],
)
def test_errors(tmp_path, monkeypatch, args, code, text):
    monkeypatch.chdir(tmp_path)
    done = invoke(*args.split())
    assert (done.exit_code, done.stdout) == (code, "") and text in done.stderr and not list(tmp_path.iterdir())


def test_the_readers_never_train_and_never_replace_photos(shoot, trained, tmp_path):
    invoke("sfm", shoot, "-w", tmp_path)
    assert "Run: sparsesplat train" in invoke("eval", "-w", tmp_path).stderr
    assert (
        "holds the scene's photos" in invoke("render", "-w", trained, "--split", "test", "-o", shoot / "images").stderr
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_stops_with_the_fix(small_workspace):
    assert "use --device cpu" in invoke("train", "-w", small_workspace, "--preset", "fast", "--device", "cuda").stderr


def test_running_out_of_memory_names_a_setting(workspace, monkeypatch):
    monkeypatch.setattr("sparsesplat.training.trainer.Trainer.step", lambda *_: bytearray(2**60))
    assert "--downscale" in invoke("train", "-w", workspace, "--preset", "fast").stderr


@pytest.mark.parametrize(("gigabytes", "code", "text"), [(1.3, 1, "Raise the limit to 4.8 GB"), (4, 0, "Warning")])
def test_a_memory_limit_is_named_before_libraries_abort_on_it(workspace, gigabytes, code, text):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (int(gigabytes * 1e9),) * 2)

    done = cli("train", "-w", workspace, "--preset", "fast", "--steps", 90, preexec_fn=limit)
    assert done.returncode == code and f"{gigabytes:.1f} GB (ulimit -v)" in done.stderr and text in done.stderr


def test_threads_follow_a_containers_quota():
    code = "from sparsesplat.compute import threads; print(threads.count())"
    limited = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"LOKY_MAX_CPU_COUNT": "1"})
    assert int(limited) == 1 <= threads.count()


def test_kernels_run_with_nowhere_to_cache(tmp_path):
    (tmp_path / "file").touch()
    code = "from sparsesplat.compute.lanes import aligned_empty; print(aligned_empty(2, 3).ctypes.data % 64)"
    found = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file")}
    )
    assert found.strip() == b"0"


def assert_has_type(value, kind):
    """For the types of `sparsesplat.results`."""
    if is_typeddict(kind):
        hints = get_type_hints(kind)
        assert kind.__required_keys__ <= value.keys() <= hints.keys(), kind
        for key in value:
            assert_has_type(value[key], hints[key])
    elif get_origin(kind) is Literal:
        assert value in get_args(kind)
    elif get_origin(kind) in (list, dict):
        assert isinstance(value, get_origin(kind))
        for item in value.values() if isinstance(value, dict) else value:
            assert_has_type(item, get_args(kind)[-1])
    elif value is None:
        assert type(None) in get_args(kind)
    else:
        assert isinstance(value, kind)


def test_the_demo_and_the_types_of_its_results(tmp_path):
    result = json.loads(cli("demo", "-w", tmp_path, "--json").stdout)
    assert_has_type(result, results.DemoResult)
    assert_has_type(api.status(workspace=tmp_path), results.StatusResult)
    assert_has_type(api.upsample(workspace=tmp_path, ratio=1), results.UpsampleResult)
    assert result["sfm"]["placed"] == 5 and result["eval"]["psnr"] > 35
    assert all(
        Path(result[stage]["output"]).stat().st_size > 10_000 for stage in ("render", "export", "mesh", "report")
    )


def test_the_python_example(small_shoot, tmp_path):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "api.py", small_shoot], cwd=tmp_path, text=True)
    assert float(printed.split()[0]) > 29 and (tmp_path / "scene.spz").exists()


def test_the_sweep_runs_in_parallel_and_a_second_make_does_nothing(small_shoot, tmp_path):
    variables = [
        f"DATA={small_shoot.parent}",
        f"SCENES={small_shoot.name}",
        "VIEWS=2",
        "SEEDS=0 1",
        "LAUNCH=env",
        f"SPARSESPLAT={COMMAND}",
        f"PYTHON={sys.executable}",
        "OPTIONS=--steps 20",
    ]
    command = ["make", "-f", EXAMPLES / "Makefile", "-j2", *variables]
    subprocess.run(command, cwd=tmp_path, check=True)
    scores = [json.loads(path.read_text())["result"]["psnr"] for path in tmp_path.glob("sweep/*/2/*/eval.json")]
    assert len(scores) == 2 and f"| {small_shoot.name} | 2 | 2 | {sum(scores) / 2:.2f} ± " in (
        tmp_path / "sweep" / "results.md"
    ).read_text("utf-8")
    assert subprocess.run([*command, "--question"], cwd=tmp_path, check=False).returncode == 0
