"""Each command as one function. The command line is built from these signatures and docstrings.

Every function returns what its command prints with `--json`, and raises `SparsesplatError` where it would stop.
Notes go to the "sparsesplat" logger. Heavy packages are imported only when there is work to do.
"""

from pathlib import Path
from typing import Any

from sparsesplat.commands import chain, reading
from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.formats.names import as_stored
from sparsesplat.presets import DensifyMethod, ModelKind, PresetName
from sparsesplat.settings import (
    EXPORT_SUFFIXES,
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

Result = dict[str, Any]
Where = Path | str


def _path(where: Where | None) -> Path | None:
    """An input's path, as the file system spells it."""
    return None if where is None else as_stored(Path(where))


def _sfm_settings(
    source: Where,
    images: str | None,
    masks: Where | None,
    depths: Where | None,
    downscale: float | None,
    frames: int | None,
    baseline: float | None,
    seed: int,
) -> SfmSettings:
    paths = {"masks": _path(masks), "depths": _path(depths)}
    return SfmSettings(
        source=as_stored(Path(source)),
        images=images,
        downscale=downscale,
        frames=frames,
        baseline=baseline,
        seed=seed,
        **paths,
    )


def _guard(workspace: Where, *named: Where | None) -> Guard:
    return Guard(Workspace(workspace), list(filter(None, map(_path, named))))


def sfm(
    source: Where,
    *,
    images: str | None = None,
    masks: Where | None = None,
    depths: Where | None = None,
    downscale: float | None = None,
    frames: int | None = None,
    baseline: float | None = None,
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """Find the cameras of photos or a video, or import a posed dataset."""
    settings = _sfm_settings(source, images, masks, depths, downscale, frames, baseline, seed)
    return chain.build(Workspace(workspace), {"sfm": settings}, Compute(device, threads, force))["sfm"]


def densify(
    *,
    method: DensifyMethod | None = None,
    points: Where | None = None,
    views: Views = None,
    holdout: int | None = None,
    train_list: Where | None = None,
    test_list: Where | None = None,
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """Make the starting points from the training photos."""
    split = SplitOptions(views, holdout, _path(train_list), _path(test_list))
    settings = DensifySettings(method=method, points=_path(points), seed=seed)
    return chain.build(Workspace(workspace), {"densify": settings}, Compute(device, threads, force), split)["densify"]


def upsample(
    cloud: Where | None = None,
    *,
    output: Where | None = None,
    ratio: float = UpsampleSettings.ratio,
    method: UpsampleMethod = UpsampleSettings.method,
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """Make a point cloud denser and more even: a file, or else the workspace's starting points."""
    settings, compute = UpsampleSettings(ratio=float(ratio), method=method, seed=seed), Compute(device, threads, force)
    if cloud is None and output is None:
        return chain.build(Workspace(workspace), {"upsample": settings}, compute)["upsample"]
    if cloud is None or output is None:
        raise UsageError("Give both a cloud and -o, or neither, to upsample the workspace's points.")
    _guard(workspace, cloud).check([Path(output)])
    from sparsesplat.compute.threads import limit
    from sparsesplat.upsampling import upsample_file

    with limit(threads):
        return upsample_file(as_stored(Path(cloud)), Path(output), settings)


def train(
    *,
    model: ModelKind | None = None,
    preset: PresetName = "default",
    steps: int | None = None,
    background: str | None = None,
    views: Views = None,
    holdout: int | None = None,
    train_list: Where | None = None,
    test_list: Where | None = None,
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """Optimise the scene, after any earlier stage that is missing or stale."""
    space = Workspace(workspace)
    split = SplitOptions(views, holdout, _path(train_list), _path(test_list))
    settings = TrainSettings(model=model, preset=preset, steps=steps, background=background, seed=seed)
    report = space.root / REPORT
    had_report = report.exists()
    result = chain.build(space, {"train": settings}, Compute(device, threads, force), split)["train"]
    if had_report and not report.exists():  # it went with the model that it showed
        reading.reported(space, Compute(device, threads))
    return result


def run(
    source: Where,
    *,
    images: str | None = None,
    masks: Where | None = None,
    depths: Where | None = None,
    downscale: float | None = None,
    frames: int | None = None,
    baseline: float | None = None,
    method: DensifyMethod | None = None,
    points: Where | None = None,
    model: ModelKind | None = None,
    preset: PresetName = "default",
    steps: int | None = None,
    background: str | None = None,
    views: Views = None,
    holdout: int | None = None,
    train_list: Where | None = None,
    test_list: Where | None = None,
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """From photos to a splat: sfm, densify and train, then eval if photos are held out."""
    space = Workspace(workspace)
    split = SplitOptions(views, holdout, _path(train_list), _path(test_list))
    asked = {
        "sfm": _sfm_settings(source, images, masks, depths, downscale, frames, baseline, seed),
        "densify": DensifySettings(method=method, points=_path(points), seed=seed),
        "train": TrainSettings(model=model, preset=preset, steps=steps, background=background, seed=seed),
    }
    results = chain.build(space, asked, Compute(device, threads, force), split)
    if results["densify"]["test"]:
        results["eval"] = evaluate(workspace=workspace, device=device, threads=threads, seed=seed, force=force)
    else:
        reading.reported(space, Compute(device, threads, force))
    return results | {"report": {"output": str(space.root / REPORT)}}


def render(
    splat: Where | None = None,
    *,
    output: Where,
    split: SplitPart | None = None,
    cameras: Where | None = None,
    time: float | None = None,
    depth: bool = False,
    normals: bool = False,
    unseen: bool = False,
    spz_axes: SpzAxes = "ply",
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """Draw the scene from a split's cameras, from given ones, or along a fly-through."""
    settings = RenderSettings(
        split=split, cameras=_path(cameras), time=time, depth=depth, normals=normals, unseen=unseen
    )
    with reading.opened(_path(splat) or Workspace(workspace), Compute(device, threads), spz_axes) as scene:
        from sparsesplat.commands.render import render

        return render(scene, Path(output), settings, _guard(workspace, splat, cameras))


def evaluate(
    *,
    photos: Where | None = None,
    masks: Where | None = None,
    lpips: bool = False,
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """Score the scene against held-out photos."""
    settings = EvalSettings(photos=_path(photos), masks=_path(masks), lpips=lpips, seed=seed)
    return reading.scored(Workspace(workspace), settings, Compute(device, threads, force))


def mesh(
    *,
    output: Where,
    method: MeshMethod = MeshSettings.method,
    resolution: int | None = None,
    faces: int | None = None,
    upright: bool = False,
    time: float | None = None,
    sequence: bool = False,
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """Write a coloured surface."""
    check_suffix(Path(output), MESH_SUFFIXES)
    settings = MeshSettings(
        method=method, resolution=resolution, faces=faces, upright=upright, time=time, sequence=sequence
    )
    with reading.opened(Workspace(workspace), Compute(device, threads)) as scene:
        from sparsesplat.commands.mesh import mesh

        return mesh(scene, Path(output), settings, _guard(workspace))


def export(
    splat: Where | None = None,
    *,
    output: Where,
    crop: str | None = None,
    gaussians: int | None = None,
    upright: bool = False,
    time: float | None = None,
    sequence: bool = False,
    spz_axes: SpzAxes = "ply",
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """Write the splat for other viewers, or convert a splat file."""
    check_suffix(Path(output), EXPORT_SUFFIXES)
    settings = ExportSettings(
        crop=crop, gaussians=gaussians, upright=upright, time=time, sequence=sequence, spz_axes=spz_axes
    )
    with reading.opened(_path(splat) or Workspace(workspace), Compute(device, threads), spz_axes) as scene:
        from sparsesplat.commands.export import export

        return export(scene, Path(output), settings, _guard(workspace, splat))


def view(
    splat: Where | None = None, *, port: int = PORT, spz_axes: SpzAxes = "ply", workspace: Where = WORKSPACE
) -> Result:
    """Serve a browser viewer on this machine only. It follows training, and runs until the process ends."""
    if not 0 < port < 65536:
        raise UsageError(f"--port must be from 1 to 65535, not {port}.")
    if splat is None and not (space := Workspace(workspace)).exists:
        raise staleness.no_reconstruction(space)
    from sparsesplat.viewer import Viewer

    if splat is None:
        return {"url": Viewer(space, port).url}
    with reading.opened(as_stored(Path(splat)), Compute("cpu"), spz_axes) as scene:
        return {"url": Viewer(scene, port).url}


def status(*, workspace: Where = WORKSPACE) -> Result:
    """Show which stages are done, stale or missing, and the models that are kept."""
    return staleness.status(Workspace(workspace))


def demo(
    *,
    workspace: Where = WORKSPACE,
    device: Device = "auto",
    threads: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> Result:
    """Generate five photos of a small scene, and run everything on them."""
    from sparsesplat import synthetic

    space = Workspace(workspace)
    shared: dict[str, Any] = {"workspace": workspace, "device": device, "threads": threads, "seed": seed}
    folder, last = space.root / "demo", staleness.recorded(space, "sfm")
    if (last and last.source.parts[-2:] != ("demo", "images")) or (folder.exists() and not space.exists):
        raise SparsesplatError(f"{space.root} holds other work. Give the demo its own folder with -w.")
    with space.writing():
        synthetic.write_dataset(folder, synthetic.photo_shoot(synthetic.orbit(5)))
        (folder / "held-out.txt").write_text("001\n003\n")
    results = run(folder / "images", views="all", test_list=folder / "held-out.txt", force=force, **shared)
    return results | {
        "render": render(output=folder / "fly.mp4", **shared),
        "export": export(output=folder / "scene.html", **shared),
        "mesh": mesh(output=folder / "mesh.ply", **shared),
    }
