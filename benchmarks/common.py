"""What the benchmarks have in common: timing a command, cutting a dataset down, and printing rows."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

COMMAND = Path(sys.executable).with_name("sparsesplat")
MAXRSS_PER_MEGABYTE = 1024 if sys.platform == "linux" else 1024**2  # Linux counts kilobytes, and macOS bytes

Entry = dict[str, Any]  # one of the "frames" of a transforms.json: a photo's path and its camera


class Run(NamedTuple):
    """A finished command."""

    result: dict[str, Any]  # what --json printed
    seconds: float  # of wall time, start-up included
    megabytes: float  # the peak of the largest process; on Linux, never below that of the benchmark itself


class Split(NamedTuple):
    """A scene's training photos and its held-out ones."""

    train: list[Entry]
    test: list[Entry]


def timed(*args: object, **environment: str) -> Run:
    """Run `sparsesplat` with these arguments and extra environment variables. If it fails, the benchmark exits."""
    start = time.perf_counter()
    command = [COMMAND, *map(str, args), "--json", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"sparsesplat {args[0]} failed")
    return Run(json.loads(printed), seconds, megabytes=usage.ru_maxrss / MAXRSS_PER_MEGABYTE)


def blind_copy(scene: Path, views: int, folder: Path) -> Split:
    """Make a dataset in `folder` from `views` of the scene's training photos, evenly spaced, and their cameras.

    The held-out photos are not copied, so that nothing can be learned from them.
    """
    listing = json.loads((scene / "transforms.json").read_text())
    by_path = {entry["file_path"]: entry for entry in listing["frames"]}
    available = listing["train_filenames"]
    train = [by_path[available[round(position)]] for position in np.linspace(0, len(available) - 1, views)]
    test = [by_path[path] for path in listing["test_filenames"]]

    (folder / "images").mkdir(parents=True)
    for entry in train:
        shutil.copyfile(scene / entry["file_path"], folder / entry["file_path"])
    (folder / "transforms.json").write_text(json.dumps({"frames": train}))
    return Split(train, test)


def row(*cells: object) -> None:
    """Print a row of a Markdown table, with floats to four significant digits."""
    texts = [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)
