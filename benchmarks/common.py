"""What the benchmarks share: timing a command, cutting a dataset down, and printing rows."""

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


class Run(NamedTuple):
    result: dict[str, Any]
    seconds: float
    megabytes: float  # the peak of the largest process; on Linux, never below that of the benchmark itself


def timed(*args: object, **environment: str) -> Run:
    start = time.perf_counter()
    command = [COMMAND, *map(str, args), "--json", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"sparsesplat {args[0]} failed")
    return Run(
        json.loads(printed),
        time.perf_counter() - start,
        usage.ru_maxrss / (1024 if sys.platform == "linux" else 1024**2),
    )


def blind_copy(scene: Path, views: int, folder: Path) -> tuple[list[dict], list[dict]]:
    """Put only the training photos and their cameras in `folder`. Returns the training and held-out frames."""
    content = json.loads((scene / "transforms.json").read_text())
    frames, pool = {frame["file_path"]: frame for frame in content["frames"]}, content["train_filenames"]
    train = [frames[pool[round(n)]] for n in np.linspace(0, len(pool) - 1, views)]
    (folder / "images").mkdir(parents=True)
    for frame in train:
        shutil.copyfile(scene / frame["file_path"], folder / frame["file_path"])
    (folder / "transforms.json").write_text(json.dumps({"frames": train}))
    return train, [frames[name] for name in content["test_filenames"]]


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
