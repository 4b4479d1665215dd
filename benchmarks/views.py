"""New views of real scenes. The product is given the training photos only."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
from common import blind_copy, row, timed
from scipy.spatial.transform import Rotation

from sparsesplat import api
from sparsesplat.formats.photos import read_photo
from sparsesplat.quality import scores
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.views import read_cameras

LLFF = "fern", "flower", "room"


def score(
    scene: Path, frames: list[dict], work: Path, with_lpips: bool = False, splat: Path | None = None
) -> list[float]:
    """The mean scores of the model in `work`, or of a `splat` file, against the photos of `frames`."""
    (work / "cameras.json").write_text(json.dumps({"frames": frames}))
    api.render(splat, workspace=work / "w", cameras=work / "cameras.json", output=work / "out")
    found = []
    for path in (Path(frame["file_path"]) for frame in frames):
        pair = [read_photo(file, to_srgb=False) / np.float32(255) for file in (work / "out" / path.name, scene / path)]
        found.append([measure(*pair) for measure in (scores.psnr, scores.ssim, scores.lpips)[: 2 + with_lpips]])
    return np.mean(found, 0).tolist()


def posed(data: Path, work: Path, name: str, options: str = "", views: int = 3, with_lpips: bool = False) -> None:
    shutil.rmtree(work, ignore_errors=True)
    scene = data / "scenes" / name
    test = blind_copy(scene, views, work / "in")[1]
    run = timed("run", work / "in", "-w", work / "w", *options.split())
    start, model = run.result["densify"], run.result["train"]
    sizes = start.get("coarse_points", "-"), start["points"], model["gaussians"], Path(model["model"]).stat().st_size
    row(name, views, options, *score(scene, test, work, with_lpips), run.seconds, run.megabytes, *sizes)


def _header() -> None:
    row(
        "scene",
        "views",
        "options",
        "PSNR, SSIM and any LPIPS",
        "seconds",
        "MB",
        "coarse points",
        "points",
        "Gaussians",
        "bytes",
    )


def defaults(data: Path, work: Path) -> None:
    _header()
    for name in (*LLFF, "fern-quarter", "fountain"):
        posed(data, work, name, with_lpips=name in LLFF)
    posed(data, work, "kitchen", views=12)


def presets(data: Path, work: Path) -> None:
    _header()
    for options, name in (
        ("--preset fast", "fern"),
        *(("--preset best", name) for name in LLFF),
        ("--preset eap-gs", "fern-quarter"),
    ):
        posed(data, work, name, options)


def voxels(data: Path, work: Path) -> None:
    _header()
    for name, views in (("fern", 3), ("fountain", 3), ("kitchen", 12)):
        posed(data, work, name, "--model gvkf", views)


def starts(data: Path, work: Path) -> None:
    """One schedule from each kind of starting points, and from four times as many."""
    row("fern: method", "points", "PSNR", "SSIM", "upsampled: PSNR", "SSIM")
    for method in ("none", "apa", "stereo"):
        shutil.rmtree(work, ignore_errors=True)
        test = blind_copy(scene := data / "scenes" / "fern", 3, work / "in")[1]
        count = api.run(work / "in", workspace=work / "w", method=method)["densify"]["points"]
        plain = score(scene, test, work)
        api.upsample(workspace=work / "w")
        api.train(workspace=work / "w")
        row(method, count, *plain, *score(scene, test, work))


def photos_only(data: Path, work: Path) -> None:
    row("scene", "placed", "worst rotation, degrees", "PSNR", "SSIM", "seconds")
    for name in (*LLFF, "fountain"):
        shutil.rmtree(work, ignore_errors=True)
        train, test = blind_copy(scene := data / "scenes" / name, 3, work / "in")
        run = timed("run", work / "in" / "images", "-w", work / "w")
        (work / "new").mkdir()
        for frame in test:
            shutil.copy(scene / frame["file_path"], work / "new")
        found = [
            c.rotation for c in read_cameras(Workspace(work / "w"), [Path(frame["file_path"]).stem for frame in train])
        ]
        turns = [
            np.array(frame["transform_matrix"])[:3, :3] * [1, -1, -1] @ ours
            for frame, ours in zip(train, found, strict=True)
        ]
        worst = max(np.degrees(Rotation.from_matrix(a @ b.T).magnitude()) for a, b in itertools.combinations(turns, 2))
        result = api.evaluate(workspace=work / "w", photos=work / "new")
        row(name, run.result["sfm"]["placed"], worst, result["psnr"], result["ssim"], run.seconds)
