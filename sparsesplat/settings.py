"""What can be asked of each stage, with the defaults and the limits."""

import math
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

from sparsesplat.errors import UsageError
from sparsesplat.model_kinds import ModelKind
from sparsesplat.presets import PRESETS, Colour, DensifyMethod, Preset, PresetName

Device = Literal["auto", "cpu", "cuda"]
MeshMethod = Literal["stereo", "fusion", "field"]
UpsampleMethod = Literal["eva", "mpu"]
SplitPart = Literal["test", "train"]
SpzAxes = Literal["ply", "rub"]  # as in a PLY file, or the specification's right, up, back
Views = int | Literal["all"] | None  # how many photos to train on

WORKSPACE = Path("workspace")
PORT = 8080
BASELINE = 4.3  # between a stereo endoscope's eyes: the da Vinci's, in millimetres
MESH_SUFFIXES = ".ply", ".obj", ".glb", ".stl"
EXPORT_SUFFIXES = ".ply", ".splat", ".spz", ".sog", ".glb", ".html"

MAX_PHOTOS = 1000
MAX_POINTS = 50_000_000
MAX_GAUSSIANS = 30_000_000
MAX_GRID_SAMPLES = 60_000_000  # in the volume that a mesh is made from
MAX_RENDER_PIXELS = 64_000_000
MAX_SEED = 2**31 - 1  # COLMAP takes a signed 32-bit one
MAX_PORT = 65535
MIN_MESH_RESOLUTION = 8
MIN_MESH_FACES = 4


def check_choice(option: str, value: Any, choices: Any) -> None:
    """`choices` is a `Literal` type. None, which leaves an option to its default, always passes."""
    if value is not None and value not in get_args(choices):
        raise UsageError(f"--{option} must be one of {', '.join(get_args(choices))}, not {value}.")


def check_suffix(output: Path, suffixes: tuple[str, ...]) -> None:
    if output.suffix.lower() not in suffixes:
        raise UsageError(f"Cannot write {output}: its name must end in one of {', '.join(suffixes)}.")


def check_at_least(option: str, value: float | None, least: float) -> None:
    if value is not None and not (math.isfinite(value) and value >= least):
        raise UsageError(f"--{option} must be at least {least}, not {value}.")


@dataclass(frozen=True)
class Compute:
    """How to do the work. None of this makes a finished stage stale."""

    device: Device = "auto"
    threads: int | None = None
    force: bool = False

    def __post_init__(self) -> None:
        check_choice("device", self.device, Device)
        check_at_least("threads", self.threads, 1)


@dataclass(frozen=True)
class StageSettings:
    """The options of a stage whose result is recorded. Every such stage has a seed."""

    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.seed <= MAX_SEED:
            raise UsageError(f"--seed must be from 0 to {MAX_SEED}, not {self.seed}.")

    def result_inputs(self) -> dict[str, Any]:
        """The choices that shape the result. Two sets of settings that agree in these have the same result."""
        return dict(vars(self))

    def to_json(self) -> dict[str, Any]:
        """Only what was chosen, so that an option added by an upgrade changes no record."""
        chosen = {name: value for name, value in vars(self).items() if value is not None}
        return {name: str(value.absolute()) if isinstance(value, Path) else value for name, value in chosen.items()}

    @classmethod
    def from_json(cls, chosen: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        paths = {field.name for field in fields(cls) if Path in (field.type, *get_args(field.type))}
        values: dict[str, Any] = {name: Path(value) if name in paths else value for name, value in chosen.items()}
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class SfmSettings(StageSettings):
    source: Path  # photos, a video or a dataset
    images: str | None = None  # the name of a dataset's picture folder
    masks: Path | None = None  # a folder of files named after the photos, and so is `depths`
    depths: Path | None = None
    downscale: float | None = None  # divides the photos' sides
    max_side: int | None = None  # pixels; in place of `downscale`, larger photos are reduced to this longer side
    frames: int | None = None  # to take from a video
    baseline: float | None = None  # between a stereo clip's eyes; it sets the unit of length

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least("downscale", self.downscale, 1)
        check_at_least("max-side", self.max_side, 1)
        if self.downscale and self.max_side:
            raise UsageError("--downscale and --max-side both choose the photos' size. Give one.")
        check_at_least("frames", self.frames, 2)
        check_at_least("baseline", self.baseline, 1e-9)


@dataclass(frozen=True)
class SplitOptions:
    """Which photos train and which are held out. An option left at None stays as it was recorded."""

    views: Views = None
    holdout: int | None = None  # K holds out every Kth photo, and 0 none
    train_list: Path | None = None  # a file with a photo's name on each line, and so is `test_list`
    test_list: Path | None = None

    def __post_init__(self) -> None:
        check_at_least("views", None if self.views == "all" else self.views, 2)
        if self.holdout is not None and (self.holdout < 0 or self.holdout == 1):
            raise UsageError("--holdout must be 0, to hold out nothing, or at least 2.")
        if self.holdout is not None and self.test_list:
            raise UsageError("--holdout and --test-list both choose the held-out photos. Give one.")


@dataclass(frozen=True, kw_only=True)
class DensifySettings(StageSettings):
    method: DensifyMethod | None = None  # None leaves the choice to the preset
    points: Path | None = None  # the user's own starting cloud
    preset: PresetName = "default"
    # The split, as in `SplitOptions`.
    views: int | None = None
    holdout: int | None = None
    train_list: Path | None = None
    test_list: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, DensifyMethod)
        if self.points and self.method:
            raise UsageError("--points and --method both choose the starting points. Give one.")

    def result_inputs(self) -> dict[str, Any]:
        """Presets that make the same cloud share a result.

        So the preset gives way to its method, and is named only if its other choices for `densify` are not the default.
        """
        preset = PRESETS[self.preset]
        method = None if self.points else self.method or preset.method
        starts_as_usual = preset.densify_choices() == Preset().densify_choices()
        return vars(self) | {"method": method, "preset": None if starts_as_usual else self.preset}

    def using_depth(self) -> Self:
        """For photos that come with depth maps, which then take the place of the preset's plain stereo."""
        is_left_to_stereo = not self.method and not self.points and PRESETS[self.preset].method == "stereo"
        return replace(self, method="depth") if is_left_to_stereo else self

    def with_split(self, split: SplitOptions) -> Self:
        """The training photos and the held-out ones are each chosen anew only if `split` has an option for them."""
        changes: dict[str, Any] = {}
        if split.views is not None or split.train_list:
            changes |= {"views": None if split.views == "all" else split.views, "train_list": split.train_list}
        if split.holdout is not None or split.test_list:
            changes |= {"holdout": split.holdout, "test_list": split.test_list}
        return replace(self, **changes)

    @property
    def split(self) -> SplitOptions:
        return SplitOptions(self.views, self.holdout, self.train_list, self.test_list)


@dataclass(frozen=True, kw_only=True)
class UpsampleSettings(StageSettings):
    ratio: float = 4.0  # points made for each point given
    method: UpsampleMethod = "eva"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least("ratio", self.ratio, 1)
        check_choice("method", self.method, UpsampleMethod)


@dataclass(frozen=True, kw_only=True)
class TrainSettings(StageSettings):
    model: ModelKind | None = None  # None leaves the choice to the preset, and so for the steps
    preset: PresetName = "default"
    steps: int | None = None
    background: str | None = None  # as `parse_colour` takes it

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("model", self.model, ModelKind)
        check_choice("preset", self.preset, PresetName)
        check_at_least("steps", self.steps, 0)
        parse_colour(self.background)


@dataclass(frozen=True, kw_only=True)
class EvalSettings(StageSettings):
    photos: Path | None = None  # a folder of new photos to score
    masks: Path | None = None
    lpips: bool = False


def parse_colour(text: str | None) -> Colour | None:
    """From "white", "#rrggbb" and the like, or three numbers from 0 to 1 between commas."""
    if text is None:
        return None
    from PIL import ImageColor

    with suppress(ValueError):
        if text.startswith(("0", "1", ".")):
            red, green, blue = map(float, text.split(","))
        else:
            red, green, blue = (level / 255 for level in ImageColor.getrgb(text))
        if all(0 <= channel <= 1 for channel in (red, green, blue)):
            return red, green, blue
    raise UsageError(f"--background must be a name such as white, #rrggbb, or r,g,b from 0 to 1; not {text}.")


@dataclass(frozen=True, kw_only=True)
class TimeSettings:
    """Which moments of a clip to write."""

    time: float | None = None
    sequence: bool = False  # a file for each frame of the clip

    def __post_init__(self) -> None:
        if self.time is not None and not 0 <= self.time <= 1:
            raise UsageError(f"--time runs from 0, the first frame, to 1, the last; not {self.time}.")
        if self.time is not None and self.sequence:
            raise UsageError("--time and --sequence both choose the moments. Give one.")


@dataclass(frozen=True, kw_only=True)
class RenderSettings(TimeSettings):
    split: SplitPart | None = None
    cameras: Path | None = None  # a transforms.json
    # Which maps to write beside the pictures.
    depth: bool = False
    normals: bool = False
    unseen: bool = False  # a mask of what no photo saw

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("split", self.split, SplitPart)
        if self.split and self.cameras:
            raise UsageError("--split and --cameras both choose the cameras. Give one.")


@dataclass(frozen=True, kw_only=True)
class MeshSettings(TimeSettings):
    method: MeshMethod = "stereo"
    resolution: int | None = None  # cells across a photo's longer side, at the scene's distance
    faces: int | None = None
    upright: bool = False  # centre and level the scene

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, MeshMethod)
        check_at_least("resolution", self.resolution, MIN_MESH_RESOLUTION)
        check_at_least("faces", self.faces, MIN_MESH_FACES)


class Box(NamedTuple):
    """Two opposite corners, each as x, y and z."""

    lowest: tuple[float, float, float]
    highest: tuple[float, float, float]


@dataclass(frozen=True, kw_only=True)
class ExportSettings(TimeSettings):
    crop: str | None = None
    gaussians: int | None = None  # the most to keep
    upright: bool = False  # centre and level the scene
    spz_axes: SpzAxes = "ply"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("spz-axes", self.spz_axes, SpzAxes)
        check_at_least("gaussians", self.gaussians, 1)
        self.box()  # so that a bad one stops the command before any work

    def box(self) -> Box | None:
        """The box of --crop."""
        if self.crop is None:
            return None
        with suppress(ValueError):
            x0, y0, z0, x1, y1, z1 = map(float, self.crop.split(","))
            return Box((x0, y0, z0), (x1, y1, z1))
        raise UsageError(f"--crop takes a box's lowest and highest corners, as x,y,z,x,y,z; not {self.crop}.")
