"""Time and memory: a step beside OpenSplat's, rendering, and every command on a small and a large input.

In the scratch folder `work`, `in` holds the input and `w` is the workspace.
"""

import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from common import Run, blind_copy, row, timed
from peer import opensplat_step
from PIL import Image

from sparsesplat import api, synthetic
from sparsesplat.commands import reading
from sparsesplat.compute import threads
from sparsesplat.formats.clouds import PointFile, read_cloud, write_cloud
from sparsesplat.formats.video import write_video
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, MEANS
from sparsesplat.raster import render
from sparsesplat.settings import Compute
from sparsesplat.workspace import Workspace

# Environment variables that make Numba compile for a processor without AVX-512.
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+f16c"}

FERN_VIEWS = 3
SHORT_STEPS = 200  # a step's time is the difference between two runs, which cancels the start-up
LONG_STEPS = 1000
REFERENCE_GAUSSIANS = 60_000  # OpenSplat's step at this size is the unit in which a whole run is stated
STEP_ROUNDS = 3
RUN_ROUNDS = 5
TIMED_RENDERS = 10

ORBIT_FRAMES = 150  # of the generated scene
ORBIT_SIZE = 240, 180
ORBIT_DEGREES = 100
ORBIT_FRAME_RATE = 30

SCAN_SEPARATION = 200.0  # metres along each axis, so that the copies of a LiDAR scan do not overlap
LARGE_PHOTOS = 12
LARGE_PHOTO_SIZE = 4256, 2830  # 12 megapixels
JPEG_QUALITY = 92


class Step(NamedTuple):
    """The cost of one training step."""

    seconds: float
    gaussians: int  # the mean of the counts at the ends of the two runs


class Call(NamedTuple):
    """A command, in a form that suits both the command line and the Python API."""

    name: str
    sources: list[Path]
    options: dict[str, object]


def step(data: Path, work: Path) -> None:
    """The default run on fern, and one of its training steps. Set OPENSPLAT to its program for the ratios."""
    blind_copy(data / "scenes" / "fern", FERN_VIEWS, work / "in")
    timed("run", work / "in", "-w", work / "warm", "--steps", 1)  # compiles the kernels
    run = timed("run", work / "in", "-w", work / "w")
    mesh = timed("mesh", "-w", work / "w", "-o", work / "mesh.ply")
    ours = _time_step(work / "w")
    row("fern run: seconds, MB", run.seconds, run.megabytes, "its training", run.result["train"]["seconds"])
    row("its mesh: seconds, MB", mesh.seconds, mesh.megabytes)
    row("step: ms, Gaussians", 1000 * ours.seconds, ours.gaussians)

    program = os.environ.get("OPENSPLAT")
    if program:
        same_size = opensplat_step(Path(program), work / "w", ours.gaussians)
        reference = opensplat_step(Path(program), work / "w", REFERENCE_GAUSSIANS)
        step_cells = "OpenSplat's step: ms", 1000 * same_size, "ratio", same_size / ours.seconds
        run_cells = f"at {REFERENCE_GAUSSIANS:,}: ms", 1000 * reference, "fern run, in those", run.seconds / reference
        row(*step_cells, *run_cells)
    row("up to date: seconds", timed("train", "-w", work / "w", "--steps", SHORT_STEPS).seconds)


def _time_step(workspace: Path, *options: object, **environment: str) -> Step:
    """Train the workspace's model for a short run and a long one, with these options and environment variables."""
    short = timed("train", "-w", workspace, "--force", "--steps", SHORT_STEPS, *options, **environment)
    long = timed("train", "-w", workspace, "--force", "--steps", LONG_STEPS, *options, **environment)
    return Step(
        seconds=(long.seconds - short.seconds) / (LONG_STEPS - SHORT_STEPS),
        gaussians=(short.result["gaussians"] + long.result["gaussians"]) // 2,
    )


def machine(data: Path, work: Path) -> None:
    """The time to compile, what a second thread and AVX-512 gain in a step, and the speed of rendering."""
    blind_copy(data / "scenes" / "fern", FERN_VIEWS, work / "in")
    command = "run", work / "in", "-w", work / "w", "--steps", 1, "--force"
    avx2 = AVX2 | {"NUMBA_CACHE_DIR": str(work / "cache")}  # the cache starts empty
    cold = timed(*command, **avx2)
    warm = timed(*command, **avx2)
    compiling = cold.seconds - warm.seconds
    timed(*command)  # compiles the native kernels

    rounds = []
    for _ in range(STEP_ROUNDS):
        two_threads = _time_step(work / "w", "--threads", 2).seconds
        one_thread = _time_step(work / "w", "--threads", 1).seconds
        avx2_only = _time_step(work / "w", "--threads", 2, **avx2).seconds
        rounds.append((two_threads, one_thread, avx2_only))
    two_threads, one_thread, avx2_only = np.median(rounds, axis=0).tolist()
    ratios = "a step: one thread over two", one_thread / two_threads, "AVX2 over native", avx2_only / two_threads
    row("compiling: seconds", compiling, *ratios)

    with reading.opened(Workspace(work / "w"), Compute()) as scene:
        table = scene.model.table()
        camera = scene.model.local_frame.camera_to_local(next(iter(scene.training.values())))
        million = _subdivided(table, 1_000_000)
        row("fern: frames a second", _frame_rate(table, camera))
        row("a million at 1920x1080: frames a second", _frame_rate(million, camera.resized(1920, 1080)))


def _subdivided(table: torch.Tensor, count: int) -> torch.Tensor:
    """A table of `count` Gaussians, in which each of the given ones has become a cluster of the same total area."""
    original_count = table.shape[1]
    copies = table[:, torch.arange(count) * original_count // count]
    jitter = torch.randn(3, count, generator=torch.Generator().manual_seed(0))
    copies[MEANS] += jitter * copies[LOG_SCALES].amin(0).exp()
    copies[LOG_SCALES] -= 0.5 * np.log(count / original_count)
    return copies


def _frame_rate(table: torch.Tensor, camera: Camera) -> float:
    """Renders a second of a table of Gaussians, after one render to warm up."""
    render(table, camera)
    start = time.perf_counter()
    for _ in range(TIMED_RENDERS):
        render(table, camera).pixels()
    return TIMED_RENDERS / (time.perf_counter() - start)


def whole_run(data: Path, work: Path) -> None:
    """Variants of the run on fern. Each time is the median of several rounds, which also leaves out any compiling."""
    blind_copy(data / "scenes" / "fern", FERN_VIEWS, work / "in")
    command = "run", work / "in", "-w", work / "w", "--force"
    seconds = {"default": [], "fast": [], "one thread": [], "AVX2": []}
    for _ in range(RUN_ROUNDS):
        seconds["default"].append(timed(*command).seconds)
        seconds["fast"].append(timed(*command, "--preset", "fast").seconds)
        seconds["one thread"].append(timed(*command, "--threads", 1).seconds)
        seconds["AVX2"].append(timed(*command, **AVX2).seconds)

    default = np.median(seconds["default"])
    for name, times in seconds.items():
        median = np.median(times)
        row(f"fern, {name}: seconds, and over the default's", median, median / default)


def commands(data: Path, work: Path) -> None:
    """Every command on the generated scene, which nothing was tuned on. The large input is ten times the small one."""
    row("command", "small: seconds", "in Python", "MB", "large: seconds", "MB", "ratio")
    small_folder = work / "small"
    large_folder = work / "large"
    _write_generated_inputs(small_folder, large_folder)
    for small_call, large_call in zip(_calls(small_folder), _calls(large_folder), strict=True):
        small = _time_on_command_line(small_call, small_folder / "w")
        large = _time_on_command_line(large_call, large_folder / "w")
        in_python = _time_in_python(small_call, small_folder / "w")
        label = " ".join([small_call.name, *(path.name for path in small_call.sources)])
        ratio = large.seconds / small.seconds
        row(label, small.seconds, in_python, small.megabytes, large.seconds, large.megabytes, ratio)


def _write_generated_inputs(small_folder: Path, large_folder: Path) -> None:
    """Write a video and photos of the generated scene: 15 frames and 5 photos, and 150 frames and 50 photos."""
    with threads.limit(None):
        orbit = synthetic.photograph_views(synthetic.orbit(ORBIT_FRAMES, *ORBIT_SIZE, degrees=ORBIT_DEGREES))
    middle_fifth = orbit[2 * ORBIT_FRAMES // 5 : 3 * ORBIT_FRAMES // 5]
    for folder, frames in ((small_folder, middle_fifth[::2]), (large_folder, orbit)):
        synthetic.write_dataset(folder, frames[::3])
        write_video(folder / "walk.mp4", (view.pixels for view in frames), ORBIT_SIZE, ORBIT_FRAME_RATE)


def _calls(folder: Path) -> list[Call]:
    """The whole pipeline on the inputs in `folder`, in order."""
    return [
        Call("sfm", [folder / "walk.mp4"], {}),
        Call("sfm", [folder / "images"], {}),
        Call("densify", [], {"holdout": 5}),
        Call("train", [], {}),
        Call("eval", [], {}),
        Call("render", [], {"output": folder / "out", "split": "train"}),
        Call("mesh", [], {"output": folder / "mesh.ply"}),
        Call("export", [], {"output": folder / "scene.sog"}),
    ]


def _time_on_command_line(call: Call, workspace: Path) -> Run:
    flags = []
    for name, value in call.options.items():
        flags += [f"--{name}", value]
    return timed(call.name, *call.sources, *flags, "-w", workspace)


def _time_in_python(call: Call, workspace: Path) -> float:
    """The seconds that the call takes in this process, without imports."""
    function = api.evaluate if call.name == "eval" else getattr(api, call.name)
    if call.name in ("sfm", "train"):  # their first calls import the heavy packages
        function(*call.sources, **call.options, workspace=workspace, force=True)
    start = time.perf_counter()
    function(*call.sources, **call.options, workspace=workspace, force=True)
    return time.perf_counter() - start


def kitchen(data: Path, work: Path) -> None:
    """A whole run on 5 real photos, and on 50."""
    row("kitchen: photos", "seconds", "MB")
    for views in (5, 50):
        run = timed("run", data / "scenes" / "kitchen", "-w", work / str(views), "--holdout", 0, "--views", views)
        row(views, run.seconds, run.megabytes)


def large(data: Path, work: Path) -> None:
    """Large inputs: one and ten LiDAR scans to upsample, and photos of a modern camera's size."""
    (work / "photos").mkdir(parents=True)
    scan = read_cloud(data / "scans" / "kitti-000000.bin")
    for copies in (1, 10):
        points = np.concatenate([scan.points + SCAN_SEPARATION * index for index in range(copies)])
        write_cloud(work / "in.ply", PointFile(points))
        run = timed("upsample", work / "in.ply", "-o", work / "out.ply")
        row(f"upsample, {copies} LiDAR scans: seconds, MB", run.result["seconds"], run.megabytes)

    for path in sorted((data / "captures" / "banana").iterdir())[:LARGE_PHOTOS]:
        with Image.open(path) as photo:
            enlarged = photo.resize(LARGE_PHOTO_SIZE)
            enlarged.save(work / "photos" / path.name, "JPEG", exif=photo.getexif(), quality=JPEG_QUALITY)
    run = timed("run", work / "photos", "-w", work / "w", "--steps", 1)
    row("twelve 12-megapixel photos, one step: seconds, MB", run.seconds, run.megabytes)
