"""What can be asked of each stage, with the defaults and the limits."""

import math
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

from sparsesplat.errors import UsageError
from sparsesplat.presets import PRESETS, Colour, DensifyMethod, ModelKind, Preset, PresetName

Device = Literal["auto", "cpu", "cuda"]
MeshMethod = Literal["stereo", "fusion", "field"]
UpsampleMethod = Literal["eva", "mpu"]
SplitPart = Literal["test", "train"]
SpzAxes = Literal["ply", "rub"]
Views = int | Literal["all"] | None

WORKSPACE, PORT = Path("workspace"), 8080
MESH_SUFFIXES = ".ply", ".obj", ".glb", ".stl"
EXPORT_SUFFIXES = ".ply", ".splat", ".spz", ".sog", ".glb", ".html"
MAX_PHOTOS = 1000
MAX_POINTS = 50_000_000
MAX_GAUSSIANS = 30_000_000
MAX_GRID_SAMPLES = 60_000_000
BASELINE = 4.3  # between a stereo endoscope's eyes: the da Vinci's, in millimetres
MAX_RENDER_PIXELS = 64_000_000


def check_choice(option: str, value: Any, choices: Any) -> None:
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
class Seeded:
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**31:
            raise UsageError(f"--seed must be from 0 to {2**31 - 1}, not {self.seed}.")

    def shaping(self) -> dict[str, Any]:
        """The choices that shape the result. Settings that agree in these share it."""
        return dict(vars(self))

    def to_json(self) -> dict[str, Any]:
        """Only what was chosen, so that an option added by an upgrade changes no record."""
        chosen = {name: value for name, value in vars(self).items() if value is not None}
        return {name: str(value.absolute()) if isinstance(value, Path) else value for name, value in chosen.items()}

    @classmethod
    def from_json(cls, chosen: dict[str, Any]) -> Self:
        paths = {field.name for field in fields(cls) if Path in (field.type, *get_args(field.type))}
        values: dict[str, Any] = {name: Path(value) if name in paths else value for name, value in chosen.items()}
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class SfmSettings(Seeded):
    source: Path
    images: str | None = None
    masks: Path | None = None
    depths: Path | None = None
    downscale: float | None = None
    frames: int | None = None
    baseline: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least("downscale", self.downscale, 1)
        check_at_least("frames", self.frames, 2)
        check_at_least("baseline", self.baseline, 1e-9)


@dataclass(frozen=True)
class SplitOptions:
    """Which photos train and which are held out. An option left at None stays as it was recorded."""

    views: Views = None
    holdout: int | None = None
    train_list: Path | None = None
    test_list: Path | None = None

    def __post_init__(self) -> None:
        check_at_least("views", None if self.views == "all" else self.views, 2)
        if self.holdout is not None and (self.holdout < 0 or self.holdout == 1):
            raise UsageError("--holdout must be 0, to hold out nothing, or at least 2.")
        if self.holdout is not None and self.test_list:
            raise UsageError("--holdout and --test-list both choose the held-out photos. Give one.")


@dataclass(frozen=True, kw_only=True)
class DensifySettings(Seeded):
    method: DensifyMethod | None = None  # None leaves the choice to the preset
    points: Path | None = None
    preset: PresetName = "default"
    views: int | None = None
    holdout: int | None = None
    train_list: Path | None = None
    test_list: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, DensifyMethod)
        if self.points and self.method:
            raise UsageError("--points and --method both choose the starting points. Give one.")

    def shaping(self) -> dict[str, Any]:
        preset = PRESETS[self.preset]
        method = None if self.points else self.method or preset.method
        plain = preset.start() == Preset().start()
        return vars(self) | {"method": method, "preset": None if plain else self.preset}

    def using_depth(self) -> Self:
        """For photos that come with depth maps, which then take the place of the preset's plain stereo."""
        is_left_to_stereo = not self.method and not self.points and PRESETS[self.preset].method == "stereo"
        return replace(self, method="depth") if is_left_to_stereo else self

    def with_split(self, split: SplitOptions) -> Self:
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
class UpsampleSettings(Seeded):
    ratio: float = 4.0
    method: UpsampleMethod = "eva"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least("ratio", self.ratio, 1)
        check_choice("method", self.method, UpsampleMethod)


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Seeded):
    model: ModelKind | None = None  # None leaves the choice to the preset, and so for the steps
    preset: PresetName = "default"
    steps: int | None = None
    background: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("model", self.model, ModelKind)
        check_choice("preset", self.preset, PresetName)
        check_at_least("steps", self.steps, 0)
        parse_colour(self.background)


@dataclass(frozen=True, kw_only=True)
class EvalSettings(Seeded):
    photos: Path | None = None
    masks: Path | None = None
    lpips: bool = False


def parse_colour(text: str | None) -> Colour | None:
    """From "white", "#rrggbb" and the like, or three numbers from 0 to 1 between commas."""
    if text is None:
        return None
    from PIL import ImageColor

    try:
        red, green, blue = (
            map(float, text.split(",")) if text[:1] in "01." else (c / 255 for c in ImageColor.getrgb(text))
        )
        if all(0 <= channel <= 1 for channel in (red, green, blue)):
            return red, green, blue
    except ValueError:
        pass
    raise UsageError(f"--background must be a name such as white, #rrggbb, or r,g,b from 0 to 1; not {text}.")


@dataclass(frozen=True, kw_only=True)
class Timed:
    time: float | None = None
    sequence: bool = False  # a file for each frame of the clip

    def __post_init__(self) -> None:
        if self.time is not None and not 0 <= self.time <= 1:
            raise UsageError(f"--time runs from 0, the first frame, to 1, the last; not {self.time}.")
        if self.time is not None and self.sequence:
            raise UsageError("--time and --sequence both choose the moments. Give one.")


@dataclass(frozen=True, kw_only=True)
class RenderSettings(Timed):
    split: SplitPart | None = None
    cameras: Path | None = None
    depth: bool = False
    normals: bool = False
    unseen: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("split", self.split, SplitPart)
        if self.split and self.cameras:
            raise UsageError("--split and --cameras both choose the cameras. Give one.")


@dataclass(frozen=True, kw_only=True)
class MeshSettings(Timed):
    method: MeshMethod = "stereo"
    resolution: int | None = None  # cells across a photo's longer side, at the scene's distance
    faces: int | None = None
    upright: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, MeshMethod)
        check_at_least("resolution", self.resolution, 8)
        check_at_least("faces", self.faces, 4)


@dataclass(frozen=True, kw_only=True)
class ExportSettings(Timed):
    crop: str | None = None
    gaussians: int | None = None
    upright: bool = False
    spz_axes: SpzAxes = "ply"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("spz-axes", self.spz_axes, SpzAxes)
        check_at_least("gaussians", self.gaussians, 1)
        self.box()

    def box(self) -> list[float] | None:
        if self.crop is None:
            return None
        with suppress(ValueError):
            if len(box := [float(number) for number in self.crop.split(",")]) == 6:
                return box
        raise UsageError(f"--crop takes a box's lowest and highest corners, as x,y,z,x,y,z; not {self.crop}.")
