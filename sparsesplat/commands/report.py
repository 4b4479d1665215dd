"""One HTML file that shows how good the model is, and where it is guessing. `pages/report.html` is its template."""

from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sparsesplat.commands import advice
from sparsesplat.commands.report_pictures import TINTS, Comparison, clip_coverage, comparison, photo_coverage
from sparsesplat.commands.scene import ClipScene, Scene
from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.camera import View, are_cut_out
from sparsesplat.geometry.gaussians import MEANS
from sparsesplat.geometry.rotations import levelling_rotation
from sparsesplat.model import Model
from sparsesplat.pages import write_page
from sparsesplat.quality.consistency import PHOTO_SIDE_PIXELS, DepthCheck, Evidence, Photo
from sparsesplat.stereo.exposure import apply_gains
from sparsesplat.version import VERSION
from sparsesplat.workspace import LOSSES
from sparsesplat.workspace.start import read_start
from sparsesplat.workspace.views import read_views

T = TypeVar("T")

MAX_CHECKED_PHOTOS = 24  # training photos whose depth is checked
MAX_EXAMPLES = 3  # of those, the ones that are shown and that the fit is judged by
MAX_SCORED_VIEWS = 6  # of the views that `eval` scored, the ones that are shown
TIMED_STAGES = "sfm", "densify", "upsample", "train"

MIN_STEPS_PER_LOSS_POINT = 6  # single steps are too noisy to plot
MAX_LOSS_POINTS = 100

# The plan shows the scene from above, in coordinates from -1 to 1.
MAX_PLAN_POINTS = 2000
PLAN_MARGIN = 1.3  # the plan's half width, as a multiple of the cameras' extent: their largest |x| or |y|
MIN_PLAN_EXTENT = 0.5  # the least value for that extent, in local units
POINTER_LENGTH = 0.12  # of the line along a camera's optical axis
SVG_DECIMALS = 3


class CameraMark(NamedTuple):
    """A camera on the plan."""

    name: str
    trains: bool  # whether its photo was trained on
    centre: np.ndarray  # (2,), in the plan's coordinates
    pointer_end: np.ndarray  # (2,): the end of the line that shows where it looks


class Plan(NamedTuple):
    """The scene from above, with x to the right and y down the page."""

    points: list[list[float]]  # the (x, y) of some of the Gaussians
    cameras: list[CameraMark]


def write_report(
    output: Path, scene: Scene, views: list[View] | None = None, scores: dict[str, Any] | None = None
) -> None:
    """Write the page for the `views` that `eval` gave these `scores`, or else for some that were trained on."""
    model = scene.model
    is_clip = isinstance(scene, ClipScene)
    checked_names = _evenly_spaced(list(scene.training), MAX_CHECKED_PHOTOS)
    example_names = _evenly_spaced(checked_names, MAX_EXAMPLES)
    check, examples = _check_photos(scene, checked_names, example_names)
    is_cut_out = are_cut_out(examples)

    detail_fraction, comparisons = _judge_examples(model, examples, is_cut_out, with_comparisons=not views)
    if views:
        comparisons = _compare_scored(model, _evenly_spaced(views, MAX_SCORED_VIEWS), scores, is_cut_out)
    fit_warning = advice.about_fit(scene, detail_fraction, is_clip)

    confirmed_fraction = None
    depth_advice = []
    if is_clip:
        coverage = parallel_map(lambda view: clip_coverage(model, view, check), examples)
    else:
        assert check  # only a moving model has none, and only a clip's model can move
        coverage = parallel_map(lambda view: photo_coverage(model, view, check, is_cut_out), examples)
        confirmed_fraction = check.fractions()[Evidence.CONFIRMED]
        if not fit_warning:  # the depth of a model that does not fit says nothing about the photos
            depth_advice = advice.about_depth(scene, check)

    losses = _mean_losses(scene)
    results = {stage: scene.result(stage) for stage in TIMED_STAGES}
    write_page(
        output,
        "report.html",
        title=scene.title,
        train=results["train"],
        sfm=results["sfm"],
        photos=len(scene.training),
        checked=len(checked_names),
        scores=scores,
        is_clip=is_clip,
        tints={evidence.name: tint for evidence, tint in TINTS.items()},
        coverage=list(zip(example_names, coverage, strict=True)),
        confirmed=confirmed_fraction,
        misfit=fit_warning,
        advice=depth_advice,
        views=comparisons,
        plan=_plan(scene, views or []),
        losses=losses,
        curve=_loss_curve(losses),
        times={stage: result["seconds"] for stage, result in results.items() if result},
        version=VERSION,
    )


def _evenly_spaced(items: list[T], count: int) -> list[T]:
    """At most `count` of the items, from the first to the last."""
    indices = np.linspace(0, len(items) - 1, count).round().astype(int)
    return [items[index] for index in np.unique(indices)]


def _check_photos(scene: Scene, names: list[str], example_names: list[str]) -> tuple[DepthCheck | None, list[View]]:
    """A check of the model's depth against the training photos `names`, and the views of `example_names`.

    The views have their training exposure. A moving model gets no check, since its frames show different moments.
    """
    model = scene.model

    def reduced(view: View) -> Photo:
        return Photo.of(view, model.surface_depth(view.camera.reduced_to(PHOTO_SIDE_PIXELS)))

    if model.moves:
        views = read_views(scene.workspace, example_names)
        check = None
    else:
        views = read_views(scene.workspace, names)
        check = DepthCheck(dict(zip(names, parallel_map(reduced, views), strict=True)))
    start = read_start(scene.workspace, upsampled=False)
    gains = dict(zip(start.split.train, start.gains, strict=True))
    return check, [apply_gains(view, gains[view.name]) for view in views if view.name in example_names]


def _judge_examples(
    model: Model, examples: list[View], is_cut_out: bool, with_comparisons: bool
) -> tuple[float, list[Comparison]]:
    """The mean fraction of the examples' fine detail that the model reproduces, and their comparisons if asked for.

    A comparison shows a photo beside the model's picture of it. `is_cut_out` says that transparency is empty space.
    """

    def judge(view: View) -> tuple[float, Comparison | None]:
        picture = model.render(view.camera, with_depth=with_comparisons)
        detail = advice.detail_reproduced(view, picture.pixels(), model.background)
        if with_comparisons:
            return detail, comparison(model, view, picture, known_psnr=None, is_cut_out=is_cut_out)
        return detail, None

    details, comparisons = zip(*parallel_map(judge, examples), strict=True)
    return float(np.mean(details)), [row for row in comparisons if row]


def _compare_scored(
    model: Model, views: list[View], scores: dict[str, Any] | None, is_cut_out: bool
) -> list[Comparison]:
    """The comparisons of scored views. They quote `eval`'s PSNR, which may have used masks of its own."""
    known_psnrs = {row["name"]: row["psnr"] for row in scores["views"]} if scores else {}

    def compare(view: View) -> Comparison:
        picture = model.render(view.camera, with_depth=True)
        return comparison(model, view, picture, known_psnrs.get(view.name), is_cut_out)

    return list(parallel_map(compare, views))


def _mean_losses(scene: Scene) -> list[float]:
    """The training loss, averaged over equal runs of steps."""
    model_path = scene.workspace.root / scene.result("train")["model"]
    losses = np.load(model_path.with_name(LOSSES))
    if not len(losses):
        return []
    point_count = np.clip(len(losses) // MIN_STEPS_PER_LOSS_POINT, 1, MAX_LOSS_POINTS)
    return [float(run.mean()) for run in np.array_split(losses, point_count)]


def _loss_curve(losses: list[float]) -> list[list[float]]:
    """Each loss as an (x, y) in 0..1. SVG's y runs down, so the highest loss is at 0, and a loss of zero at 1."""
    x = np.linspace(0, 1, len(losses))
    y = 1 - np.array(losses) / max(losses, default=1)
    return np.c_[x, y].round(SVG_DECIMALS).tolist()


def _plan(scene: Scene, scored: list[View]) -> Plan:
    """The training and scored cameras, and some of the Gaussians, from above."""
    right, _, ahead = levelling_rotation(np.array([camera.rotation for camera in scene.training.values()]))
    onto_page = np.stack([right, -ahead], axis=1)  # (3, 2); the cameras' heading is up the page
    cameras = [*scene.training.values(), *(view.camera for view in scored)]
    names = [*scene.training, *(view.name for view in scored)]
    centres = scene.model.local_frame.to_local(np.array([camera.centre for camera in cameras])) @ onto_page
    half_width = PLAN_MARGIN * max(np.abs(centres).max(), MIN_PLAN_EXTENT)

    marks = []
    for number, (name, camera, centre) in enumerate(zip(names, cameras, centres / half_width, strict=True)):
        pointer_end = centre + POINTER_LENGTH * camera.forward @ onto_page
        trains = number < len(scene.training)
        marks.append(CameraMark(name, trains, centre.round(SVG_DECIMALS), pointer_end.round(SVG_DECIMALS)))

    means = scene.model.table()[MEANS].T.cpu().numpy()
    stride = len(means) // MAX_PLAN_POINTS + 1
    points = means[::stride] @ onto_page / half_width
    return Plan(points.round(SVG_DECIMALS).tolist(), marks)
