"""Notes and progress on stderr: a bar on a terminal, and plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from sparsesplat.progress import listening, log

LINE_SECONDS = 10


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because a live bar replaces it.
        print("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr)


class _Bar:
    def __init__(self) -> None:
        self._task, self._progress = "", None

    def __call__(self, task: str, done: int, total: int) -> None:
        if task != self._task:
            from rich import console, progress

            self.close()
            columns = (
                progress.TextColumn(task),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
            )
            bar: Any = progress.Progress(
                *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._task, self._progress = task, bar
            bar.add_task(task, total=total, completed=done)
            bar.start()
        if self._progress:
            self._progress.update(0, completed=done, total=total)
        if done >= total:
            self.close()

    def close(self) -> None:
        if self._progress:
            self._progress.stop()
        self._task, self._progress = "", None


class _Lines:
    def __init__(self) -> None:
        self._task, self._first, self._start, self._last = "", 0, 0.0, 0.0

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        if task != self._task or done <= self._first:
            self._task, self._first, self._start, self._last = task, done, now, now
        elif now - self._last > LINE_SECONDS and done < total:
            self._last = now
            log.info(
                "%s: %d%%, %.0f s left.",
                task,
                100 * done // total,
                (now - self._start) * (total - done) / (done - self._first),
            )

    def close(self) -> None:
        pass


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    handler, level = _Notes(), log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    listener: _Bar | _Lines = _Bar() if sys.stderr.isatty() and not quiet else _Lines()
    try:
        with closing(listener), listening(listener):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
