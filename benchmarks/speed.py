"""Time and memory: a step beside OpenSplat's, rendering, and every command on a small and a large input."""

import os
import time
from pathlib import Path

import numpy as np
import torch
from common import blind_copy, row, timed
from peer import opensplat_step
from PIL import Image

from sparsesplat import api, synthetic
from sparsesplat.commands import reading
from sparsesplat.compute import threads
from sparsesplat.formats.clouds import PointFile, read_cloud, write_cloud
from sparsesplat.formats.video import write_video
from sparsesplat.raster import render
from sparsesplat.settings import Compute
from sparsesplat.workspace import Workspace

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+f16c"}


def _step(workspace: Path, *options: object, **environment: str) -> tuple[float, int]:
    """Its seconds, and the mean of the two runs' last Gaussian counts."""
    short, long = (
        timed("train", "-w", workspace, "--force", "--steps", n, *options, **environment) for n in (200, 1000)
    )
    return (long.seconds - short.seconds) / 800, (short.result["gaussians"] + long.result["gaussians"]) // 2


def step(data: Path, work: Path) -> None:
    """Set OPENSPLAT to its program for the ratios."""
    blind_copy(data / "scenes" / "fern", 3, work / "in")
    timed("run", work / "in", "-w", work / "warm", "--steps", 1)
    run = timed("run", work / "in", "-w", work / "w")
    mesh = timed("mesh", "-w", work / "w", "-o", work / "mesh.ply")
    ours, count = _step(work / "w")
    row("fern run: seconds, MB", run.seconds, run.megabytes, "its training", run.result["train"]["seconds"])
    row("its mesh: seconds, MB", mesh.seconds, mesh.megabytes)
    row("step: ms, Gaussians", 1000 * ours, count)
    if program := os.environ.get("OPENSPLAT"):
        same, usual = (opensplat_step(Path(program), work / "w", n) for n in (count, 60_000))
        row(
            "OpenSplat's step: ms",
            1000 * same,
            "ratio",
            same / ours,
            "at 60,000: ms",
            1000 * usual,
            "fern run, in those",
            run.seconds / usual,
        )
    row("up to date: seconds", timed("train", "-w", work / "w", "--steps", 200).seconds)


def machine(data: Path, work: Path) -> None:
    blind_copy(data / "scenes" / "fern", 3, work / "in")
    command = "run", work / "in", "-w", work / "w", "--steps", 1, "--force"
    cold, warm = (timed(*command, **AVX2, NUMBA_CACHE_DIR=str(work / "cache")).seconds for _ in range(2))
    timed(*command)
    cases = (2, {}), (1, {}), (2, AVX2 | {"NUMBA_CACHE_DIR": str(work / "cache")})
    rounds = [[_step(work / "w", "--threads", count, **cpu)[0] for count, cpu in cases] for _ in range(3)]
    both, one, narrow = np.median(rounds, axis=0).tolist()
    row("compiling: seconds", cold - warm, "a step: one thread over two", one / both, "AVX2 over native", narrow / both)
    with reading.opened(Workspace(work / "w"), Compute()) as scene:
        table, camera = scene.model.table(), scene.model.frame.local_camera(next(iter(scene.training.values())))
        # Each Gaussian becomes a cluster of small ones.
        many = table[:, torch.arange(1_000_000) * table.shape[1] // 1_000_000]
        many[:3] += torch.randn(3, 1_000_000, generator=torch.Generator().manual_seed(0)) * many[3:6].amin(0).exp()
        many[3:6] -= 0.5 * np.log(1_000_000 / table.shape[1])
        for name, drawn, lens in (
            ("fern", table, camera),
            ("a million at 1920x1080", many, camera.resized(1920, 1080)),
        ):
            render(drawn, lens)
            start = time.perf_counter()
            for _ in range(10):
                render(drawn, lens).pixels()
            row(f"{name}: frames a second", 10 / (time.perf_counter() - start))


def whole_run(data: Path, work: Path) -> None:
    """Medians of five rounds, which also leave out any compiling."""
    blind_copy(data / "scenes" / "fern", 3, work / "in")
    cases = {
        "default": ((), {}),
        "fast": (("--preset", "fast"), {}),
        "one thread": (("--threads", 1), {}),
        "AVX2": ((), AVX2),
    }
    command = "run", work / "in", "-w", work / "w", "--force"
    rounds = [[timed(*command, *options, **cpu).seconds for options, cpu in cases.values()] for _ in range(5)]
    for name, seconds in zip(cases, medians := np.median(rounds, axis=0).tolist(), strict=True):
        row(f"fern, {name}: seconds, and over the default's", seconds, seconds / medians[0])


def commands(data: Path, work: Path) -> None:
    """On the generated scene, which nothing was tuned on. The large inputs are ten times the small ones."""
    row("command", "small: seconds", "in Python", "MB", "large: seconds", "MB", "ratio")
    with threads.limit(None):
        views = synthetic.photo_shoot(synthetic.orbit(150, 240, 180, degrees=100))
    for name, frames, photos in (("small", views[60:90:2], views[60:90:6]), ("large", views, views[::3])):
        synthetic.write_dataset(work / name, photos)
        write_video(work / name / "walk.mp4", (view.pixels for view in frames), (240, 180), 30)

    def calls(folder: Path) -> list[tuple[str, list[Path], dict]]:
        return [
            ("sfm", [folder / "walk.mp4"], {}),
            ("sfm", [folder / "images"], {}),
            ("densify", [], {"holdout": 5}),
            ("train", [], {}),
            ("eval", [], {}),
            ("render", [], {"output": folder / "out", "split": "train"}),
            ("mesh", [], {"output": folder / "mesh.ply"}),
            ("export", [], {"output": folder / "scene.sog"}),
        ]

    def on_the_command_line(size: str, name: str, sources: list[Path], options: dict) -> tuple[float, float]:
        flags = [part for key, value in options.items() for part in (f"--{key}", value)]
        return timed(name, *sources, *flags, "-w", work / size / "w")[1:]

    for (name, sources, options), large in zip(calls(work / "small"), calls(work / "large"), strict=True):
        (seconds, megabytes) = on_the_command_line("small", name, sources, options)
        (more, most) = on_the_command_line("large", *large)
        for _ in range(2 if name in ("sfm", "train") else 1):  # so that imports are left out
            start = time.perf_counter()
            getattr(api, name.replace("eval", "evaluate"))(
                *sources, **options, workspace=work / "small" / "w", force=True
            )
        row(
            " ".join([name, *(path.name for path in sources)]),
            seconds,
            time.perf_counter() - start,
            megabytes,
            more,
            most,
            more / seconds,
        )


def kitchen(data: Path, work: Path) -> None:
    row("kitchen: photos", "seconds", "MB")
    for views in (5, 50):
        options = "--holdout", 0, "--views", views
        row(views, *timed("run", data / "scenes" / "kitchen", "-w", work / f"{views}", *options)[1:])


def large(data: Path, work: Path) -> None:
    scan = read_cloud(data / "scans" / "kitti-000000.bin")
    (work / "photos").mkdir(parents=True)
    for copies in (1, 10):
        write_cloud(work / "in.ply", PointFile(np.concatenate([scan.points + 200.0 * n for n in range(copies)])))
        run = timed("upsample", work / "in.ply", "-o", work / "out.ply")
        row(f"upsample, {copies} LiDAR scans: seconds, MB", run.result["seconds"], run.megabytes)
    for path in sorted((data / "captures" / "banana").iterdir())[:12]:
        with Image.open(path) as photo:
            photo.resize((4256, 2830)).save(work / "photos" / path.name, "JPEG", exif=photo.getexif(), quality=92)
    row(
        "twelve 12-megapixel photos, one step: seconds, MB",
        *timed("run", work / "photos", "-w", work / "w", "--steps", 1)[1:],
    )
