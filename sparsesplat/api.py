"""Each command as one function. The command line is built from these signatures and docstrings.

Every function returns what its command prints with `--json`, as a dictionary whose keys `sparsesplat.results` gives.
It raises `SparsesplatError` where the command would stop. An option means what the command's `--help` says.
Notes go to the "sparsesplat" logger. Heavy packages are imported only when there is work to do.
"""

from pathlib import Path
from typing import Any, cast

from sparsesplat.commands import chain, reading
from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.formats.names import as_stored
from sparsesplat.model_kinds import ModelKind
from sparsesplat.presets import PRESETS, DensifyMethod, PresetName
from sparsesplat.results import (
    DemoResult,
    DensifyResult,
    EvalResult,
    ExportResult,
    MeshResult,
    RenderResult,
    RunResult,
    SfmResult,
    StatusResult,
    TrainResult,
    UpsampleResult,
    ViewResult,
)
from sparsesplat.settings import (
    EXPORT_SUFFIXES,
    MAX_PORT,
    MESH_SUFFIXES,
    PORT,
    WORKSPACE,
    Compute,
    DensifySettings,
    Device,
    EvalSettings,
    ExportSettings,
    MeshMethod,
    MeshSettings,
    RenderSettings,
    SfmSettings,
    SplitOptions,
    SplitPart,
    SpzAxes,
    TrainSettings,
    UpsampleMethod,
    UpsampleSettings,
    Views,
    check_suffix,
)
from sparsesplat.workspace import REPORT, Workspace, staleness
from sparsesplat.workspace.guard import Guard

PathLike = Path | str


def _input_path(path: PathLike | None) -> Path | None:
    """An input's path, with each part spelled as on the disk if it was typed a little differently."""
    return None if path is None else as_stored(Path(path))


def _sfm_settings(
    source: PathLike,
    images: str | None,
    masks: PathLike | None,
    depths: PathLike | None,
    downscale: float | None,
    max_side: int | None,
    frames: int | None,
    baseline: float | None,
    seed: int,
) -> SfmSettings:
    return SfmSettings(
        source=as_stored(Path(source)),
        images=images,
        masks=_input_path(masks),
        depths=_input_path(depths),
        downscale=downscale,
        max_side=max_side,
        frames=frames,
        baseline=baseline,
        seed=seed,
    )


def _guard(workspace: PathLike, *named: PathLike | None) -> Guard:
    """A guard that refuses outputs which would replace the workspace's inputs, or the `named` inputs of this call."""
    named_paths = [as_stored(Path(path)) for path in named if path is not None]
    return Guard(Workspace(workspace), named_paths)


def sfm(
    source: PathLike,
    *,
    images: str | None = None,
    masks: PathLike | None = None,
    depths: PathLike | None = None,
    downscale: float | None = None,
    max_side: int | None = None,
    frames: int | None = None,
    baseline: float | None = None,
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> SfmResult:
    """Find the cameras of photos or a video, or import a posed dataset."""
    settings = _sfm_settings(source, images, masks, depths, downscale, max_side, frames, baseline, seed)
    return chain.build(Workspace(workspace), {"sfm": settings}, Compute(device, threads, force))["sfm"]


def densify(
    *,
    method: DensifyMethod | None = None,
    points: PathLike | None = None,
    views: Views = None,
    holdout: int | None = None,
    train_list: PathLike | None = None,
    test_list: PathLike | None = None,
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> DensifyResult:
    """Make the starting points from the training photos."""
    split = SplitOptions(views, holdout, _input_path(train_list), _input_path(test_list))
    settings = DensifySettings(method=method, points=_input_path(points), seed=seed)
    return chain.build(Workspace(workspace), {"densify": settings}, Compute(device, threads, force), split)["densify"]


def upsample(
    cloud: PathLike | None = None,
    *,
    output: PathLike | None = None,
    ratio: float = UpsampleSettings.ratio,
    method: UpsampleMethod = UpsampleSettings.method,
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> UpsampleResult:
    """Make a point cloud denser and more even: a file, or else the workspace's starting points."""
    settings = UpsampleSettings(ratio=float(ratio), method=method, seed=seed)
    compute = Compute(device, threads, force)
    if cloud is None and output is None:
        return chain.build(Workspace(workspace), {"upsample": settings}, compute)["upsample"]
    if cloud is None or output is None:
        raise UsageError("Give both a cloud and -o, or neither, to upsample the workspace's points.")
    _guard(workspace, cloud).check([Path(output)])
    from sparsesplat.compute.threads import limit
    from sparsesplat.upsampling import upsample_file

    with limit(threads):
        return cast(UpsampleResult, upsample_file(as_stored(Path(cloud)), Path(output), settings))


def train(
    *,
    model: ModelKind | None = None,
    preset: PresetName = "default",
    steps: int | None = None,
    background: str | None = None,
    views: Views = None,
    holdout: int | None = None,
    train_list: PathLike | None = None,
    test_list: PathLike | None = None,
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> TrainResult:
    """Optimise the scene, after any earlier stage that is missing or stale."""
    space = Workspace(workspace)
    split = SplitOptions(views, holdout, _input_path(train_list), _input_path(test_list))
    settings = TrainSettings(model=model, preset=preset, steps=steps, background=background, seed=seed)
    report = space.root / REPORT
    had_report = report.exists()
    result = chain.build(space, {"train": settings}, Compute(device, threads, force), split)["train"]
    if had_report and not report.exists():  # training deleted the old model's report, so write a new one
        reading.reported(space, Compute(device, threads))
    return result


def run(
    source: PathLike,
    *,
    images: str | None = None,
    masks: PathLike | None = None,
    depths: PathLike | None = None,
    downscale: float | None = None,
    max_side: int | None = None,
    frames: int | None = None,
    baseline: float | None = None,
    method: DensifyMethod | None = None,
    points: PathLike | None = None,
    model: ModelKind | None = None,
    preset: PresetName = "default",
    steps: int | None = None,
    background: str | None = None,
    views: Views = None,
    holdout: int | None = None,
    train_list: PathLike | None = None,
    test_list: PathLike | None = None,
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> RunResult:
    """From photos to a splat: sfm, densify and train, then eval if photos are held out."""
    space = Workspace(workspace)
    split = SplitOptions(views, holdout, _input_path(train_list), _input_path(test_list))
    training = TrainSettings(model=model, preset=preset, steps=steps, background=background, seed=seed)
    if downscale is None and max_side is None:
        max_side = PRESETS[preset].max_side
    asked = {
        "sfm": _sfm_settings(source, images, masks, depths, downscale, max_side, frames, baseline, seed),
        "densify": DensifySettings(method=method, points=_input_path(points), seed=seed),
        "train": training,
    }
    results = chain.build(space, asked, Compute(device, threads, force), split)
    held_out_photos = results["densify"]["test"]
    if held_out_photos:
        results["eval"] = evaluate(workspace=workspace, device=device, threads=threads, seed=seed, force=force)
    else:
        reading.reported(space, Compute(device, threads, force))  # writes the report, with no scores
    results["report"] = {"output": str(space.root / REPORT)}
    return cast(RunResult, results)


def render(
    splat: PathLike | None = None,
    *,
    output: PathLike,
    split: SplitPart | None = None,
    cameras: PathLike | None = None,
    time: float | None = None,
    depth: bool = False,
    normals: bool = False,
    unseen: bool = False,
    spz_axes: SpzAxes = "ply",
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> RenderResult:
    """Draw the scene from a split's cameras, from given ones, or along a fly-through."""
    settings = RenderSettings(
        split=split, cameras=_input_path(cameras), time=time, depth=depth, normals=normals, unseen=unseen
    )
    with reading.opened(_input_path(splat) or Workspace(workspace), Compute(device, threads), spz_axes) as scene:
        from sparsesplat.commands.render import render

        return render(scene, Path(output), settings, _guard(workspace, splat, cameras))


def evaluate(
    *,
    photos: PathLike | None = None,
    masks: PathLike | None = None,
    lpips: bool = False,
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> EvalResult:
    """Score the scene against held-out photos."""
    settings = EvalSettings(photos=_input_path(photos), masks=_input_path(masks), lpips=lpips, seed=seed)
    return reading.scored(Workspace(workspace), settings, Compute(device, threads, force))


def mesh(
    *,
    output: PathLike,
    method: MeshMethod = MeshSettings.method,
    resolution: int | None = None,
    faces: int | None = None,
    upright: bool = False,
    time: float | None = None,
    sequence: bool = False,
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> MeshResult:
    """Write a coloured surface."""
    check_suffix(Path(output), MESH_SUFFIXES)
    settings = MeshSettings(
        method=method, resolution=resolution, faces=faces, upright=upright, time=time, sequence=sequence
    )
    with reading.opened(Workspace(workspace), Compute(device, threads)) as scene:
        from sparsesplat.commands.mesh import mesh

        return mesh(scene, Path(output), settings, _guard(workspace))


def export(
    splat: PathLike | None = None,
    *,
    output: PathLike,
    crop: str | None = None,
    gaussians: int | None = None,
    upright: bool = False,
    time: float | None = None,
    sequence: bool = False,
    spz_axes: SpzAxes = "ply",
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> ExportResult:
    """Write the splat for other viewers, or convert a splat file."""
    check_suffix(Path(output), EXPORT_SUFFIXES)
    settings = ExportSettings(
        crop=crop, gaussians=gaussians, upright=upright, time=time, sequence=sequence, spz_axes=spz_axes
    )
    with reading.opened(_input_path(splat) or Workspace(workspace), Compute(device, threads), spz_axes) as scene:
        from sparsesplat.commands.export import export

        return export(scene, Path(output), settings, _guard(workspace, splat))


def view(
    splat: PathLike | None = None, *, port: int = PORT, spz_axes: SpzAxes = "ply", workspace: PathLike = WORKSPACE
) -> ViewResult:
    """Serve a browser viewer on this machine only. It follows training, and runs until the process ends."""
    if not 1 <= port <= MAX_PORT:
        raise UsageError(f"--port must be from 1 to {MAX_PORT}, not {port}.")
    source = _input_path(splat) or Workspace(workspace)
    if isinstance(source, Workspace) and not source.exists:
        raise staleness.no_reconstruction(source)
    from sparsesplat.viewer.viewer import Viewer

    if isinstance(source, Workspace):
        return {"url": Viewer(source, port).url}
    with reading.opened(source, Compute("cpu"), spz_axes) as scene:
        return {"url": Viewer(scene, port).url}


def status(*, workspace: PathLike = WORKSPACE) -> StatusResult:
    """Show which stages are done, stale or missing, and the models that are kept."""
    return staleness.status(Workspace(workspace))


def demo(
    *,
    workspace: PathLike = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> DemoResult:
    """Generate five photos of a small scene, and run everything on them."""
    from sparsesplat import synthetic

    space = Workspace(workspace)
    folder = space.root / "demo"
    last_sfm_settings = staleness.recorded(space, "sfm")
    has_other_capture = last_sfm_settings is not None and last_sfm_settings.source.parts[-2:] != ("demo", "images")
    has_users_folder = folder.exists() and not space.exists
    if has_other_capture or has_users_folder:
        raise SparsesplatError(f"{space.root} holds other work. Give the demo its own folder with -w.")
    with space.writing():
        synthetic.write_dataset(folder, synthetic.photograph_views(synthetic.orbit(count=5)))
        (folder / "held-out.txt").write_text("001\n003\n")
    common: dict[str, Any] = {"workspace": workspace, "device": device, "threads": threads, "seed": seed}
    return {
        **run(folder / "images", views="all", test_list=folder / "held-out.txt", force=force, **common),
        "render": render(output=folder / "fly.mp4", **common),
        "export": export(output=folder / "scene.html", **common),
        "mesh": mesh(output=folder / "mesh.ply", **common),
    }
