"""Everything that uses pycolmap. It runs in a child interpreter, because beside torch it can crash.

The other modules of this package, except `failures`, are imported only there.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.colmap import failures
from sparsesplat.compute import threads
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.survey import Lens
from sparsesplat.progress import advance
from sparsesplat.scratch import scratch_folder

EXIT_SECONDS = 10  # for a child that has closed its pipe


class Colmap(AbstractContextManager["Colmap"]):
    """A running child. `colmap("module.function", ...)` calls a function of this package in it.

    `meanwhile` is work to do while waiting for the first long call.
    """

    def __init__(self, log_file: Path | None = None, meanwhile: Callable[[], None] | None = None) -> None:
        self._meanwhile = [meanwhile] if meanwhile else []
        self._has_imported = False
        self._cleanup = ExitStack()
        self.scratch = self._cleanup.enter_context(scratch_folder(Path(tempfile.gettempdir())))
        settings = {"OMP_NUM_THREADS": str(threads.count()), "OPENBLAS_NUM_THREADS": "1", "TMPDIR": str(self.scratch)}
        self._log_file = log_file or self.scratch / "colmap.log"
        with self._log_file.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "sparsesplat.colmap.child"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )

    def __call__(self, function: str, *args: Any, **keywords: Any) -> Any:
        assert self._child.stdin
        with suppress(BrokenPipeError):  # the child has died, and its replies say how far it came
            pickle.dump((function, args, keywords), self._child.stdin)
            self._child.stdin.flush()
        while True:
            kind, content = self._reply(function)
            if kind == "result":
                return content
            if kind == "error":
                raise content
            self._has_imported = True
            if kind == "progress":
                advance(*content)
                if self._meanwhile:
                    self._meanwhile.pop()()

    def read_model(self, folder: Path) -> list[tuple[str, Lens, np.ndarray]]:
        """Each placed image's name, lens and cam_from_world (4, 4), from a COLMAP model in text or binary."""
        return self("models.read", folder, self.scratch)

    def _reply(self, function: str) -> tuple[str, Any]:
        assert self._child.stdout
        try:
            return pickle.load(self._child.stdout)  # our own pipe, never a file
        except (EOFError, pickle.UnpicklingError):
            raise self._death(function) from None

    def _death(self, function: str) -> SparsesplatError:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(EXIT_SECONDS)
        self._child.kill()
        status = self._child.wait()
        words = failures.last_words(self._log_file, self._log_start)
        task = f"in {function}" if self._has_imported else "while the pycolmap package was being imported"
        cause = "; ".join(filter(None, [failures.ending(status), words]))
        sentences = [
            f"COLMAP stopped unexpectedly {task} ({cause}).",
            failures.remedy(status, words, self._has_imported),
        ]
        if self._log_file.parent != self.scratch:
            sentences.append(f"Its log is {self._log_file}.")
        return SparsesplatError(" ".join(filter(None, sentences)))

    def __exit__(self, *exception: Any) -> None:
        self._child.kill()
        with suppress(BrokenPipeError):
            self._child.communicate()
        self._cleanup.__exit__(*exception)
