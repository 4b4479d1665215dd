"""Everything that uses pycolmap. It runs in a child interpreter, because beside torch it can crash.

The other modules of this package are imported only there.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from sparsesplat.compute import threads
from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import advance


class Colmap(AbstractContextManager["Colmap"]):
    """A running child. `colmap("module.function", ...)` calls a function of this package in it.

    `meanwhile` is work to do while waiting for the first long call.
    """

    def __init__(self, log_file: Path | None = None, meanwhile: Callable[[], None] | None = None) -> None:
        self._log_file, self._meanwhile = log_file, [meanwhile] if meanwhile else []
        self._scratch = tempfile.TemporaryDirectory(prefix="sparsesplat-", ignore_cleanup_errors=True)
        self.scratch = Path(self._scratch.name)
        settings = {"OMP_NUM_THREADS": str(threads.count()), "OPENBLAS_NUM_THREADS": "1"}
        with Path(log_file or os.devnull).open("ab") as log:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "sparsesplat.colmap.child"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )

    def __call__(self, function: str, *args: Any, **keywords: Any) -> Any:
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump((function, args, keywords), self._child.stdin)
            self._child.stdin.flush()
            while (message := pickle.load(self._child.stdout))[0] == "progress":  # our own pipe, never a file
                advance(*message[1])
                if self._meanwhile:
                    self._meanwhile.pop()()
        except (EOFError, BrokenPipeError):
            where = f"; its log is {self._log_file}" if self._log_file else ""
            raise SparsesplatError(f"COLMAP stopped unexpectedly in {function}{where}.") from None
        if message[0] == "error":
            raise SparsesplatError(message[1])
        return message[1]

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        with suppress(BrokenPipeError):
            self._child.communicate()
        self._scratch.cleanup()
