"""The messages between a `Colmap` and its child interpreter. They are pickled through the child's standard streams.

The child sends `Ready` once. It answers each `Call` with any number of `Progress`, and then a `Returned` or a `Raised`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Call(NamedTuple):
    """A function to run in the child. Pickle sends only its module and name, so it cannot be a lambda."""

    function: Callable[..., object]
    args: tuple[object, ...]
    keywords: dict[str, object]

    @property
    def name(self) -> str:
        """For messages, such as "mapping.triangulate"."""
        module = self.function.__module__.removeprefix(f"{__package__}.")
        return f"{module}.{self.function.__name__}"


class Ready(NamedTuple):
    """The child has tried to import pycolmap without crashing, though the import may have failed."""


class Progress(NamedTuple):
    """The arguments of a `progress.report_progress` in the child."""

    task: str
    done: int
    total: int


class Returned(NamedTuple):
    """The call's result."""

    value: Any  # of the type that the called function returns


class Raised(NamedTuple):
    """The exception for the parent to raise."""

    error: Exception


Reply = Ready | Progress | Returned | Raised
