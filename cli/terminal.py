"""Notes and progress on stderr: a bar on a terminal, and plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from sparsesplat.progress import listening, log

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BETWEEN_LINES = 10


class _Notes(logging.Handler):
    """Prints the library's log records."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # `sys.stderr` is looked up each time, because a live bar replaces it.
        print(prefix + record.getMessage(), file=sys.stderr)


class _Bar:
    """A progress listener that shows a bar for the current task, and removes it when the task ends."""

    def __init__(self) -> None:
        self._task = ""
        self._bar: Progress | None = None

    def __call__(self, task: str, done: int, total: int) -> None:
        if self._bar is None or task != self._task:
            self.close()
            self._task = task
            self._bar = _start_bar(task, done, total)
        (task_id,) = self._bar.task_ids
        self._bar.update(task_id, completed=done, total=total)
        if done >= total:
            self.close()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


def _start_bar(task: str, done: int, total: int) -> "Progress":
    from rich import console, progress  # late, since it is slow to import

    bar = progress.Progress(
        progress.TextColumn(task),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task(task, total=total, completed=done)
    bar.start()
    return bar


class _Lines:
    """A progress listener that logs a line now and then, with an estimate of the time left."""

    def __init__(self) -> None:
        self._task = ""
        self._done_at_start = 0  # a training that carries on from a checkpoint does not start at 0
        self._start_time = 0.0
        self._last_line_time = 0.0

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        is_starting = task != self._task or done <= self._done_at_start  # another task, or the same one afresh
        if is_starting:
            self._task = task
            self._done_at_start = done
            self._start_time = self._last_line_time = now
        elif now - self._last_line_time > SECONDS_BETWEEN_LINES and done < total:
            self._last_line_time = now
            seconds_per_step = (now - self._start_time) / (done - self._done_at_start)
            log.info("%s: %d%%, %.0f s left.", task, 100 * done // total, seconds_per_step * (total - done))

    def close(self) -> None:
        pass


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Show the library's notes and progress inside the block; if `quiet`, only its warnings."""
    handler = _Notes()
    level_before = log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    listener: _Bar | _Lines = _Bar() if sys.stderr.isatty() and not quiet else _Lines()
    try:
        with closing(listener), listening(listener):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level_before)
