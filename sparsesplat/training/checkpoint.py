"""Stopping training and carrying on later."""

import json
import signal
import threading
from abc import ABC
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Saved(ABC):  # noqa: B024
    """Its tensors, integers and random generators go into checkpoints, with those of its dicts and `Saved` members.

    All else about it must follow from its constructor's arguments.
    """

    def state(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, holder, key in _leaves(vars(self)):
            value = holder[key]
            if isinstance(value, np.random.Generator):
                value = json.dumps(value.bit_generator.state)
            found[name] = value.detach().cpu().numpy() if isinstance(value, Tensor) else value
        return found

    def restore(self, state: dict[str, np.ndarray]) -> None:
        for name, holder, key in _leaves(vars(self)):
            old = holder[key]
            if isinstance(old, np.random.Generator):
                old.bit_generator.state = json.loads(str(state[name]))
            elif isinstance(old, Tensor):
                holder[key] = torch.from_numpy(state[name]).to(old.device).requires_grad_(old.requires_grad)
            else:
                holder[key] = state[name].item()


def _leaves(holder: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any], str]]:
    for key, value in holder.items():
        if isinstance(value, Tensor | int | np.random.Generator):
            yield prefix + key, holder, key
        elif isinstance(value, Saved | dict):
            yield from _leaves(value if isinstance(value, dict) else vars(value), f"{prefix}{key}.")


@contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM wait in a list until the block ends, so that they never find the state half changed."""
    caught: list[int] = []
    held = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, lambda number, _: caught.append(number)) for number in held]
    try:
        yield caught
    finally:
        for number, handler in zip(held, before, strict=True):
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])
