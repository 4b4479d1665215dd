"""What each function of `sparsesplat.api` returns, and its command prints with `--json`.

They are plain dictionaries. These types tell editors and type checkers their keys.
"""

from typing import Literal, NotRequired, TypedDict


class OriginalFrame(TypedDict):
    """The coordinate frame that a dataset's point clouds may still be in, although its cameras have left it."""

    name: str  # of the transform, in the dataset
    world_from_original: list[list[float]]  # (3, 4)
    moved_cloud: str | None  # the file name of a cloud that the dataset has already moved


class SfmResult(TypedDict):
    seconds: float
    photos: int
    placed: int  # the photos that have a camera
    left_out: list[str]  # the names of the photos that have no camera
    poses: Literal["given", "estimated"]
    colours: Literal["as stored", "sRGB"]  # whether the photos were converted from their own colour profiles
    points: int  # triangulated matches; 0 if the poses were given
    # The results that version 0.2.0 recorded lack these two.
    depth_maps: NotRequired[int]  # how many were supplied
    original_frame: NotRequired[OriginalFrame | None]


class DensifyResult(TypedDict):
    seconds: float
    method: Literal["stereo", "apa", "depth", "none", "points"]
    points: int
    coarse_points: NotRequired[int]  # for `apa` and `none`: the features that three photos see
    train: list[str]  # the photos' names
    test: list[str]


class UpsampleResult(TypedDict):
    seconds: float  # without imports
    points: int
    method: Literal["eva", "mpu"]
    ratio: NotRequired[float]  # in a workspace
    output: NotRequired[str]  # for a file


class TrainResult(TypedDict):
    seconds: float
    gaussians: int
    steps: int
    device: Literal["cpu", "cuda"]
    model: str  # the path of the one file that holds the scene


class Scores(TypedDict):
    psnr: float  # in dB
    ssim: float
    lpips: NotRequired[float]
    depth_error: NotRequired[float]  # for a clip: the mean absolute error, in the world's units


class ViewScores(Scores):
    name: str
    size: list[int]  # width and height, in pixels


class SplitNames(TypedDict):
    train: list[str]
    test: list[str]


class EvalResult(Scores):
    """The scores at its top level are the means over the views."""

    lpips_backbone: NotRequired[str]
    views: list[ViewScores]
    split: SplitNames
    poses: str  # where the scored photos' cameras came from, in words
    masked: bool  # --masks was given, or the scene is a clip, whose hidden pixels are scored as black
    image_size: list[int]  # of the first view
    seed: int  # of the training
    version: str


class ReportResult(TypedDict):
    output: str


class RunResult(TypedDict):
    sfm: SfmResult
    densify: DensifyResult
    upsample: NotRequired[UpsampleResult]  # if `upsample` has been run on this capture
    train: TrainResult
    eval: NotRequired[EvalResult]  # if photos are held out
    report: ReportResult


class RenderResult(TypedDict):
    frames: int
    output: str


class WrittenFiles(TypedDict):
    """For a sequence, `output` is the first file, and the counts of a result are the last file's."""

    output: str
    files: int
    offset: list[float]  # add this to the written coordinates to get the world's


class ExportResult(WrittenFiles):
    gaussians: int


class MeshResult(WrittenFiles):
    vertices: int
    faces: int


class DemoResult(RunResult):
    render: RenderResult
    export: ExportResult
    mesh: MeshResult


class ViewResult(TypedDict):
    url: str


class StageStatus(TypedDict):
    state: Literal["done", "stale", "missing"]
    reason: str  # why it is stale; empty otherwise
    options: str  # as they would be typed


class KeptModel(TrainResult):
    """One of the trained models that a workspace holds."""

    options: str  # of its training, as they would be typed
    current: bool  # it is the result of the `train` stage as that now stands


class EarlierCapture(TypedDict):
    """Results that were set aside when the workspace was given other photos."""

    workspace: str  # the folder that now holds them
    source: str  # the path of their photos, video or dataset


class StatusResult(TypedDict):
    stages: dict[str, StageStatus]
    models: list[KeptModel]
    earlier: list[EarlierCapture]
