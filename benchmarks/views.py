"""New views of real scenes. The product is given the training photos only.

In the scratch folder `work`, `in` holds those photos, `w` is the workspace and `out` holds the renders.
"""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
from common import Entry, blind_copy, row, timed
from scipy.spatial.transform import Rotation

from sparsesplat import api
from sparsesplat.formats.photos import read_photo
from sparsesplat.quality import scores
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.views import read_cameras

LLFF = "fern", "flower", "room"
FEW_VIEWS = 3  # training photos, as in the papers on few views
KITCHEN_VIEWS = 12  # the papers give more to a scene that is seen from all round
LLFF_VIEWS = 6, 9
GARDEN_VIEWS = 12, 24
ALL_GARDEN_VIEWS = 161
OPENGL_TO_OPENCV = [1, -1, -1]  # flips a transforms.json camera's y and z axes to ours


def defaults(data: Path, work: Path) -> None:
    """The default settings on every scene."""
    _print_header()
    for name in (*LLFF, "fern-quarter", "fountain"):
        _run_posed(data, work, name, with_lpips=name in LLFF)
    _run_posed(data, work, "kitchen", views=KITCHEN_VIEWS)


def more_photos(data: Path, work: Path) -> None:
    """The default settings on more of each LLFF scene's photos."""
    _print_header()
    for views, name in itertools.product(LLFF_VIEWS, LLFF):
        _run_posed(data, work, name, views=views)


def garden(data: Path, work: Path) -> None:
    """A whole outdoor capture, and parts of it."""
    _print_header()
    for views in GARDEN_VIEWS:
        _run_posed(data, work, "garden", views=views)
    _run_posed(data, work, "garden", "--downscale 1", ALL_GARDEN_VIEWS)


def cut_out(data: Path, work: Path) -> None:
    """Blender's lego from the papers' eight views."""
    lego = data / "lego"
    options = "--downscale", 2, "--train-list", lego / "eight.txt", "--background", "white"
    run = timed("run", lego, "-w", work, *options)
    row("lego", "PSNR", run.result["eval"]["psnr"], "SSIM", run.result["eval"]["ssim"], "seconds", run.seconds)


def presets(data: Path, work: Path) -> None:
    """The other presets of the plain model."""
    _print_header()
    _run_posed(data, work, "fern", "--preset fast")
    for views, name in itertools.product((FEW_VIEWS, *LLFF_VIEWS), LLFF):
        _run_posed(data, work, name, "--preset best", views)
    _run_posed(data, work, "fern-quarter", "--preset eap-gs")


def voxels(data: Path, work: Path) -> None:
    """GVKF's voxel model."""
    _print_header()
    for name, views in (("fern", FEW_VIEWS), ("fountain", FEW_VIEWS), ("kitchen", KITCHEN_VIEWS)):
        _run_posed(data, work, name, "--model gvkf", views)


def starts(data: Path, work: Path) -> None:
    """The default training from each kind of starting points, as they are and upsampled to four times as many."""
    row("fern: method", "points", "PSNR", "SSIM", "upsampled: PSNR", "SSIM")
    scene = data / "scenes" / "fern"
    for method in ("none", "apa", "stereo"):
        shutil.rmtree(work, ignore_errors=True)
        split = blind_copy(scene, FEW_VIEWS, work / "in")
        result = api.run(work / "in", workspace=work / "w", method=method)
        plain_scores = score(scene, split.test, work)
        api.upsample(workspace=work / "w")
        api.train(workspace=work / "w")
        upsampled_scores = score(scene, split.test, work)
        row(method, result["densify"]["points"], *plain_scores, *upsampled_scores)


def photos_only(data: Path, work: Path) -> None:
    """Runs that are given no cameras. The held-out photos' cameras are then fitted to the trained scene."""
    row("scene", "placed", "worst rotation, degrees", "PSNR", "SSIM", "seconds")
    for name in (*LLFF, "fountain"):
        shutil.rmtree(work, ignore_errors=True)
        scene = data / "scenes" / name
        split = blind_copy(scene, FEW_VIEWS, work / "in")
        run = timed("run", work / "in" / "images", "-w", work / "w")
        rotation_error = worst_relative_rotation(split.train, work / "w")

        (work / "new").mkdir()
        for entry in split.test:
            shutil.copy(scene / entry["file_path"], work / "new")
        result = api.evaluate(workspace=work / "w", photos=work / "new")
        row(name, run.result["sfm"]["placed"], rotation_error, result["psnr"], result["ssim"], run.seconds)


def score(
    scene: Path, entries: list[Entry], work: Path, with_lpips: bool = False, splat: Path | None = None
) -> list[float]:
    """The mean PSNR, SSIM and perhaps LPIPS of the model in `work`, or of a `splat` file, on these photos."""
    (work / "cameras.json").write_text(json.dumps({"frames": entries}))
    api.render(splat, workspace=work / "w", cameras=work / "cameras.json", output=work / "out")

    measures = [scores.psnr, scores.ssim]
    if with_lpips:
        measures.append(scores.lpips)
    by_photo = []
    for entry in entries:
        path = Path(entry["file_path"])
        render = read_photo(work / "out" / f"{path.stem}.png", to_srgb=False) / np.float32(255)
        photo = read_photo(scene / path, to_srgb=False) / np.float32(255)
        by_photo.append([measure(render, photo) for measure in measures])
    return np.mean(by_photo, axis=0).tolist()


def _print_header() -> None:
    """The names of the columns that `_run_posed` prints."""
    sizes = "coarse points", "points", "Gaussians", "bytes"
    row("scene", "views", "options", "PSNR, SSIM and any LPIPS", "seconds", "MB", *sizes)


def _run_posed(
    data: Path, work: Path, name: str, options: str = "", views: int = FEW_VIEWS, with_lpips: bool = False
) -> None:
    """Train on `views` photos of a scene with their given cameras, and print the scores, costs and sizes."""
    shutil.rmtree(work, ignore_errors=True)
    scene = data / "scenes" / name
    split = blind_copy(scene, views, work / "in")
    run = timed("run", work / "in", "-w", work / "w", *options.split())

    densify = run.result["densify"]
    train = run.result["train"]
    model_bytes = Path(train["model"]).stat().st_size
    sizes = densify.get("coarse_points", "-"), densify["points"], train["gaussians"], model_bytes
    row(name, views, options, *score(scene, split.test, work, with_lpips), run.seconds, run.megabytes, *sizes)


def worst_relative_rotation(entries: list[Entry], workspace: Path) -> float:
    """The largest error, in degrees, of the rotation between two of the workspace's cameras, against the dataset's."""
    cameras = read_cameras(Workspace(workspace), [Path(entry["file_path"]).stem for entry in entries])
    # Each camera implies a rotation from our world to the dataset's. With no error, these would all agree.
    alignments = []
    for entry, camera in zip(entries, cameras, strict=True):
        dataset_from_cam = np.array(entry["transform_matrix"])[:3, :3] * OPENGL_TO_OPENCV
        alignments.append(dataset_from_cam @ camera.rotation)
    angles = [Rotation.from_matrix(a @ b.T).magnitude() for a, b in itertools.combinations(alignments, 2)]
    return np.degrees(max(angles))
