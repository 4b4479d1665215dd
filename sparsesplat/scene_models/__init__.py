"""The scene models: the kinds of scene that the trainer can fit to photos, and how each is read back from its file.

To add one, write a module in this package that sets `DEFINITION` to a `Definition`, and add that module's name to
`sparsesplat.model_kinds.ModelKind`.

Those modules are imported only when they are needed. The ones that come with sparsesplat import the rest of their code
inside their functions, so that reading a model loads nothing that only training, or another model, needs.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, get_args

from sparsesplat.errors import SparsesplatError
from sparsesplat.model_kinds import ModelKind
from sparsesplat.presets import Preset

if TYPE_CHECKING:
    from torch import Tensor

    from sparsesplat.geometry.cloud import Cloud
    from sparsesplat.training.plan import Plan
    from sparsesplat.training.scene_model import SceneModel


class StoredKind(NamedTuple):
    """One value of "kind" in a model's file, and how to read the arrays that come with it."""

    # From the stored arrays and a time from 0 to 1, to the table (rows, N) of the Gaussians in the local frame.
    table_at: Callable[[dict[str, "Tensor"], float], "Tensor"]
    # Whether the table depends on the time. Only a model of a clip may, and its arrays must then include "seen",
    # (N,) bool: which Gaussians stand for a surface that some frame shows.
    moves: bool = False
    is_compressed: bool = False  # whether the arrays gain enough from zip compression to be worth its time


class Definition(NamedTuple):
    """All that the rest of sparsesplat knows about one choice of `--model`."""

    # Makes the scene model from a cloud in the local frame. The training plan may choose among several classes.
    create: Callable[["Cloud", "Plan"], "SceneModel"]
    stored_kinds: dict[str, StoredKind]  # by the "kind" that those classes give in `SceneModel.arrays`
    needs_clip: bool = False  # whether it refuses photos of a still scene


def choose_model(asked: ModelKind | None, preset: Preset, is_clip: bool) -> Definition:
    """The model that `--model` asks for, else the preset's, else the one that suits the input.

    Raises `SparsesplatError` if that model cannot use the input.
    """
    default: ModelKind = "deformable" if is_clip else "splat"
    name = asked or preset.model or default
    definition = _definition(name)
    if definition.needs_clip and not is_clip:
        raise SparsesplatError(
            f"The {name} model needs a clip: one pose repeated, with tool masks, as in EndoNeRF's layout."
        )
    return definition


def stored_kind(kind: str) -> StoredKind | None:
    """How to read a file with this "kind". None if no model stores it."""
    for name in get_args(ModelKind):
        stored_kinds = _definition(name).stored_kinds
        if kind in stored_kinds:
            return stored_kinds[kind]
    return None


def _definition(name: ModelKind) -> Definition:
    return import_module(f"{__name__}.{name}").DEFINITION
