"""When the GPU is taken, and what happens when it does not work. A C++ file stands in for gsplat's CUDA sources."""

import importlib
import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path

import gsplat
import numpy as np
import pytest
import reference
import torch
from filelock import FileLock
from pretend_gpu import CUDA, gpu_fixture  # noqa: F401
from torch.utils import cpp_extension

from sparsesplat import api, device, raster
from sparsesplat.compute import threads
from sparsesplat.device import agreement, extension
from sparsesplat.device.workload import Workload, training_workload
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.presets import PRESETS
from sparsesplat.training import loss

TWO_MINUTES = Workload(steps=1200, step_seconds=0.2)  # on two threads
TWO_HOURS = Workload(steps=72_000, step_seconds=0.2)
EMPTY_MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gsplat_cuda", "the stand-in"};
PyMODINIT_FUNC PyInit_gsplat_cuda() { return PyModule_Create(&definition); }
"""
needs_compiler = pytest.mark.skipif(
    not (shutil.which("c++") and Path(sysconfig.get_path("include"), "Python.h").exists()),
    reason="needs a C++ compiler and Python's headers",
)


def chosen(gpu, wanted, workload=TWO_HOURS):
    with gpu, threads.limit(2), device.using(wanted, workload) as found:
        return found.type


@pytest.fixture
def source(gpu, monkeypatch, tmp_path):
    """Leaves gsplat to be compiled from the file returned, in an environment that is not activated."""
    (tmp_path / "toolkit" / "bin").mkdir(parents=True)
    (tmp_path / "toolkit" / "bin" / "nvcc").touch()
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", str(tmp_path / "toolkit"))
    monkeypatch.delattr(gsplat, "csrc")
    (tmp_path / "ninja").write_text("#!/bin/sh\nexit 127\n")  # hides any that the system has
    (tmp_path / "ninja").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    path = tmp_path / "module.cpp"
    monkeypatch.setattr(extension, "build_recipe", lambda *_, **__: {"sources": [str(path)]})
    return path


def test_auto_does_not_ask_cuda_about_small_jobs(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: pytest.fail("CUDA was asked"))
    assert api.train(workspace=workspace, preset="fast", steps=5)["device"] == "cpu"
    api.export(workspace=workspace, output=tmp_path / "scene.ply")


def test_auto_trains_on_the_gpu_when_steps_are_slow(gpu, workspace, monkeypatch):
    monkeypatch.setattr("sparsesplat.device.workload.SECONDS_PER_PIXEL", 1.0)
    with gpu:
        assert api.train(workspace=workspace, preset="fast", steps=5)["device"] == "cuda"


@pytest.mark.parametrize(
    ("preset", "photos", "scale", "gaussians", "when_compiled", "at_first"),
    [
        ("default", 3, 1, 92_000, False, False),
        ("default", 3, 2, 200_000, False, False),
        ("default", 100, 2, 800_000, True, False),
        ("default", 1000, 2, 2_000_000, True, True),
        ("surgical-gaussian", 50, 1, 50_000, True, True),
    ],
)
def test_the_gpu_pays_only_for_long_training(preset, photos, scale, gaussians, when_compiled, at_first):
    camera = Camera(504 * scale, 378 * scale, 400, 400, 0, 0, np.eye(4))
    cloud = Cloud(*[np.zeros(gaussians, np.uint8)] * len(Cloud.__dataclass_fields__))
    steps = PRESETS[preset].steps_for(photos, is_clip=False)
    workload = training_workload(cloud, [View("", camera, None)] * photos, PRESETS[preset], steps)
    with threads.limit(2):
        assert workload.gains_from_gpu() == when_compiled
        assert workload.gains_from_gpu(extension.COMPILE_SECONDS / 2) == at_first


def test_the_check_passes_an_independent_rasteriser(monkeypatch):
    found = agreement._rasteriser_results(torch.device("cpu"))
    monkeypatch.setattr(gsplat, "rasterization", reference.rasterization)
    monkeypatch.setattr(raster.cpu, "rasterise", raster.cuda.rasterise)
    for name, expected in agreement._rasteriser_results(torch.device("cpu")).items():
        assert (found[name] - expected).norm() < agreement.TOLERANCE / 10 * expected.norm(), name


def wrong_picture(arguments):
    arguments["colors"] = arguments["colors"].flip(2)


def wrong_gradient(arguments):
    arguments["quats"] = 2 * arguments["quats"].detach() - arguments["quats"]


def nan_gradient(arguments):
    arguments["scales"].register_hook(lambda gradient: gradient * np.nan)


def old_gpu(arguments):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAdvice on debugging")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (wrong_picture, "picture differed"),
        (wrong_gradient, "gradient of the rotations differed"),
        (nan_gradient, "gradient of the scales differed"),
        (old_gpu, "no kernel image"),
    ],
)
def test_a_faulty_gpu_is_refused_and_only_cuda_tries_it_again(gpu, monkeypatch, notes, fault, words):
    calls = []

    def faulty(**arguments):
        calls.append(fault)
        fault(arguments)
        return gpu.rasterization(**arguments)

    monkeypatch.setattr(gsplat, "rasterization", faulty)
    for _ in range(2):
        notes.clear()
        assert chosen(gpu, "auto") == "cpu"
        assert words in notes.text
    assert len(calls) == 1
    with pytest.raises(SparsesplatError, match=f"{words}.*--device cpu"):
        chosen(gpu, "cuda")
    monkeypatch.setattr(gsplat, "rasterization", gpu.rasterization)
    assert [chosen(gpu, wanted) for wanted in ("auto", "cuda", "auto")] == ["cpu", "cuda", "cuda"]


def test_a_failure_is_forgotten_with_another_torch(gpu, monkeypatch):
    monkeypatch.setattr(gsplat, "rasterization", lambda **arguments: old_gpu(arguments))
    assert chosen(gpu, "auto") == "cpu"
    monkeypatch.setattr(gsplat, "rasterization", gpu.rasterization)
    monkeypatch.setattr(torch.version, "cuda", "99.0")
    assert chosen(gpu, "auto") == "cuda"


def test_a_full_gpu_is_passed_over_only_while_it_is_full(gpu, monkeypatch, notes):
    def full(**_):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(gsplat, "rasterization", full)
    assert chosen(gpu, "auto") == "cpu"
    assert "memory is full" in notes.text
    monkeypatch.setattr(gsplat, "rasterization", gpu.rasterization)
    assert chosen(gpu, "auto") == "cuda"


def test_a_prebuilt_gsplat_needs_no_cache_folder(gpu, tmp_path):
    (tmp_path / "cache").touch()
    assert chosen(gpu, "auto") == "cuda"


def test_the_loss_is_kept_from_tf32_and_the_check_would_notice(gpu, monkeypatch):
    with gpu:
        assert agreement.relative_errors(CUDA)["gradient of the loss"] < agreement.TOLERANCE / 10
    assert torch.backends.cudnn.allow_tf32
    monkeypatch.setattr(loss, "_with_torch", loss._with_torch.__wrapped__)
    with pytest.raises(SparsesplatError, match="loss differed"):
        chosen(gpu, "cuda")


def test_a_missing_toolkit_is_named(gpu, source, monkeypatch):
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", None)
    assert chosen(gpu, "auto") == "cpu"
    with pytest.raises(SparsesplatError, match="nvcc"):
        chosen(gpu, "cuda")


@needs_compiler
def test_a_build_fails_with_its_cause_then_succeeds_once_and_for_all(gpu, source, tmp_path, monkeypatch, notes, capfd):
    assert chosen(gpu, "auto", TWO_MINUTES) == "cpu"
    assert "Compiling gsplat" not in notes.text

    source.write_text("#include <absent_header.h>\n")
    for _ in range(2):
        assert chosen(gpu, "auto") == "cpu"
        assert "absent_header.h" in notes.messages[-1]
    assert notes.text.count("Compiling gsplat") == 1
    (build_log,) = (tmp_path / "cache").glob("*/build.log")
    assert str(build_log) in notes.messages[-1]

    source.write_text(EMPTY_MODULE)
    build_log.with_name("lock").touch()  # as a killed build leaves it
    assert chosen(gpu, "cuda") == "cuda"

    del gsplat.csrc  # as in the next command
    assert chosen(gpu, "auto", TWO_MINUTES) == "cuda"
    assert notes.text.count("Compiling gsplat") == 2
    try:
        assert importlib.import_module("gsplat.cuda._backend")._C.__doc__ == "the stand-in"
    finally:
        sys.modules.pop("gsplat.cuda._backend", None)
    assert not capfd.readouterr().out


@pytest.mark.parametrize(
    "line",
    [
        "cl : Command line error D8021 : invalid numeric argument '/Wno-attributes'",
        "nvcc fatal   : Unsupported gpu architecture 'compute_120'",
        "host_config.h:143:2: error: #error -- unsupported GNU version!",
        "/bin/sh: 1: c++: not found",
    ],
)
def test_the_compilers_own_words_are_the_cause(line):
    output = f"subprocess.CalledProcessError: Command returned 1\n[1/30] nvcc -c a.cu\n{line}\nninja: build stopped.\n"
    assert extension._cause(output) == line


def test_the_recipe_covers_gsplats_sources_and_gives_msvc_its_own_flags():
    folder = Path(gsplat.__file__).parent / "cuda"
    recipe = extension.build_recipe(folder, is_msvc=True)
    sources = [path for path in folder.rglob("*") if path.suffix in (".cu", ".cpp") and "third_party" not in path.parts]
    assert recipe["sources"] == sorted(map(str, sources))
    for header in ("Ops.h", "glm/glm.hpp"):
        assert any(Path(include, header).exists() for include in recipe["extra_include_paths"])
    assert all(flag.startswith("/") for flag in recipe["extra_cflags"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_an_interrupted_build_stops_its_compilers(tmp_path):
    lock = tmp_path / "held"
    compiler = f"""
import filelock, os, signal, time
with filelock.FileLock({str(lock)!r}):
    os.kill({os.getpid()}, signal.SIGUSR1)
    time.sleep(60)
"""
    build = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {compiler!r}])"
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            extension._run([sys.executable, "-c", build], dict(os.environ))
    finally:
        signal.signal(signal.SIGUSR1, before)
    with FileLock(lock, timeout=10):
        pass
