"""Checkpoints: the whole state of training as named arrays, from which a later command carries on exactly."""

import copy
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing
from sparsesplat.formats.arrays import read_arrays
from sparsesplat.progress import log
from sparsesplat.version import VERSION

FORMAT = 3  # increase it when a saved value changes its meaning but keeps its name and type
STAMP = f"{VERSION}, format {FORMAT}"  # only a checkpoint with the same stamp is read

State = dict[str, np.ndarray]  # by each value's path of attributes, such as "scene._adam.steps"
Saveable = Tensor | np.ndarray | np.generic | int | float | np.random.Generator


class CheckpointMismatchError(Exception):
    """A checkpoint's names or types are not those that the present code saves."""


class Checkpointed:
    """An object whose attributes all go into checkpoints, except those that it names in `not_checkpointed`.

    An attribute may be a tensor, an array, a number, a random generator, another `Checkpointed`, or a dict of these
    by name. Any other type is a `TypeError`. The constructor must set every attribute, but shapes may change.
    """

    # Attributes that the constructor makes again, or that last only for one step. Base classes' names count too.
    not_checkpointed: ClassVar[tuple[str, ...]] = ()

    def check_saveable(self) -> None:
        """Raise now the `TypeError` that `state` would. Nothing is copied."""
        list(_slots(self))

    def state(self) -> State:
        """Every saved value as an array. On the CPU, these are views of the tensors and not copies."""
        return {slot.path: _as_array(slot.value) for slot in _slots(self)}

    def restore(self, state: State) -> None:
        """Load what `state()` gave. If names or types differ, raise `CheckpointMismatchError` and change nothing."""
        slots = list(_slots(self))
        unmatched = state.keys() ^ {slot.path for slot in slots}
        if unmatched:
            raise CheckpointMismatchError(f"only one side has {min(unmatched)}")
        try:
            values = [_from_array(state[slot.path], like=slot.value) for slot in slots]
        except (KeyError, TypeError, ValueError) as error:
            raise CheckpointMismatchError(str(error)) from error
        for slot, value in zip(slots, values, strict=True):
            slot.assign(value)


def write_checkpoint(path: Path, state: State) -> None:
    """Replace the file in one move, so that a killed process leaves the last checkpoint whole."""
    with replacing(path) as draft:
        np.savez(draft, allow_pickle=False, version=STAMP, **state)


def read_checkpoint(path: Path) -> State | None:
    """The state in the file. None if the file is missing, damaged or from another version."""
    try:
        state = read_arrays(path)
    except FileNotFoundError:
        return None
    except SparsesplatError:
        log.info("The checkpoint is damaged, so training starts afresh.")
        return None
    if str(state.pop("version", None)) != STAMP:
        log.info("The checkpoint is from another version of sparsesplat, so training starts afresh.")
        return None
    return state


class _Slot(NamedTuple):
    """Where one saved value lives."""

    path: str  # its name in the checkpoint
    holder: dict[str, Any]  # an object's attributes, or a dict among them
    key: str  # its name in `holder`

    @property
    def value(self) -> Saveable:
        return self.holder[self.key]

    def assign(self, value: Saveable) -> None:
        old = self.value
        if isinstance(old, np.random.Generator) and isinstance(value, np.random.Generator):
            old.bit_generator.state = value.bit_generator.state  # in place, since several objects use one generator
        else:
            self.holder[self.key] = value


def _slots(owner: Checkpointed | dict[str, Any], prefix: str = "") -> Iterator[_Slot]:
    """A slot for every value to be saved in `owner`, at any depth. `prefix` is the path to `owner`, with a dot."""
    holder = owner if isinstance(owner, dict) else vars(owner)
    left_out: set[str] = set()
    for base in type(owner).__mro__:
        left_out.update(getattr(base, "not_checkpointed", ()))

    for key, value in holder.items():
        if key in left_out:
            continue
        path = prefix + key
        if isinstance(value, Checkpointed | dict):
            yield from _slots(value, f"{path}.")
        elif isinstance(value, Saveable):
            yield _Slot(path, holder, key)
        else:
            raise TypeError(
                f"a checkpoint cannot hold {path}, which is a {type(value).__name__}: "
                "make it an array, or name it in not_checkpointed"
            )


def _as_array(value: Saveable) -> np.ndarray:
    if isinstance(value, Tensor):
        return value.detach().cpu().numpy()
    if isinstance(value, np.random.Generator):
        return np.array(json.dumps(value.bit_generator.state))
    return np.asarray(value)


def _from_array(array: np.ndarray, like: Saveable) -> Saveable:
    """Undo `_as_array`, giving a new value of the same type as `like`, and on the same device."""
    if isinstance(like, np.random.Generator):
        generator = copy.deepcopy(like)
        generator.bit_generator.state = json.loads(str(array))
        return generator
    if isinstance(like, Tensor):
        tensor = torch.from_numpy(array)
        _require_type(tensor.dtype, like.dtype)
        return tensor.to(like.device).requires_grad_(like.requires_grad)
    if isinstance(like, np.ndarray):
        _require_type(array.dtype, like.dtype)
        return array
    number = array.item()
    if not isinstance(number, int | float):
        raise TypeError(f"{number!r} is not a number")
    return array.dtype.type(number) if isinstance(like, np.generic) else number


def _require_type(found: object, expected: object) -> None:
    if found != expected:
        raise TypeError(f"found {found} in place of {expected}")
