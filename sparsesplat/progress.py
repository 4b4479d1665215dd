"""How the library talks while it works: notes go to `logging`, progress to a callback."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[str, int, int], None]  # task, steps done, steps in all

log = logging.getLogger("sparsesplat")
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda task, done, total: None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of everything inside the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(task: str, done: int, total: int) -> None:
    """Tell the listener that `done` of a task's `total` steps are behind us."""
    _listener.get()(task, done, total)


def with_progress(task: str, items: Iterable[T], total: int) -> Iterator[T]:
    """The items, of which there are `total`, with the task's progress reported as each is used."""
    report_progress(task, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        report_progress(task, done, total)


def list_names(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, cut short when there are many."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
