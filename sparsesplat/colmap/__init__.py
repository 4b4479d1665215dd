"""Everything that uses pycolmap. It runs in a child interpreter, because beside torch it can crash.

Pass a function of this package to a `Colmap`, followed by its arguments:

    with Colmap() as colmap:
        pose = colmap(mapping.absolute_pose, lens, pixels, points, seed=0)

Arguments and results are pickled, so they must be our own types or arrays, never pycolmap's.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

from sparsesplat.colmap import failures, models
from sparsesplat.colmap.protocol import Call, Progress, Raised, Ready, Reply, Returned
from sparsesplat.compute import threads
from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import report_progress
from sparsesplat.scratch import scratch_folder

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

EXIT_SECONDS = 10  # how long a child that has closed its pipe is given to exit


class Colmap(AbstractContextManager["Colmap"]):
    """A running child interpreter. Leaving the `with` block ends it and deletes `scratch`, its temporary folder.

    What COLMAP prints is appended to `log_file`. `meanwhile` is other work for this process: it is run once, when
    the child first reports progress.
    """

    def __init__(self, log_file: Path | None = None, meanwhile: Callable[[], None] | None = None) -> None:
        self._meanwhile = meanwhile
        self._has_imported = False  # whether the child got as far as importing pycolmap
        self._cleanup = ExitStack()
        self.scratch = self._cleanup.enter_context(scratch_folder(Path(tempfile.gettempdir())))
        self._log_file = log_file or self.scratch / "colmap.log"
        with self._log_file.open("ab") as log:
            self._log_start = log.tell()  # in bytes; what comes before is from earlier runs
            # -P keeps the working folder off the child's import path.
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "sparsesplat.colmap.child"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self._child_environment(),
            )

    def __call__(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **keywords: Arguments.kwargs
    ) -> Result:
        """Run `function(*args, **keywords)` in the child. Its progress, result and errors arrive as if it ran here."""
        call = Call(function, args, keywords)
        self._send(call)
        while True:
            match self._receive(call):
                case Ready():
                    self._has_imported = True
                case Progress(task, done, total):
                    report_progress(task, done, total)
                    self._run_meanwhile()
                case Returned(value):
                    return value
                case Raised(error):
                    raise error

    def read_model(self, folder: Path) -> list[models.PosedImage]:
        """The images that have a pose in the COLMAP model in `folder`, which may be text or binary."""
        return self(models.read, folder, self.scratch)

    def __exit__(self, *exception: object) -> None:
        self._child.kill()
        with suppress(BrokenPipeError):
            self._child.communicate()
        self._cleanup.close()

    def _child_environment(self) -> dict[str, str]:
        return os.environ | {
            "OMP_NUM_THREADS": str(threads.count()),
            "OPENBLAS_NUM_THREADS": "1",
            "TMPDIR": str(self.scratch),  # so that the child's temporary files go even if it is killed
            "PYTHONPATH": os.pathsep.join(folder for folder in sys.path if folder),
        }

    def _send(self, call: Call) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):  # the child has died, and its replies say how far it came
            pickle.dump(call, self._child.stdin)
            self._child.stdin.flush()

    def _receive(self, call: Call) -> Reply:
        assert self._child.stdout
        try:
            return pickle.load(self._child.stdout)  # our own pipe, never a file
        except (EOFError, pickle.UnpicklingError):
            raise self._crash_error(call) from None

    def _run_meanwhile(self) -> None:
        work = self._meanwhile
        self._meanwhile = None
        if work:
            work()

    def _crash_error(self, call: Call) -> SparsesplatError:
        """An error that says when and why the child died, and what to do about it."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(EXIT_SECONDS)
        self._child.kill()
        status = self._child.wait()
        logged_error = failures.last_logged_error(self._log_file, self._log_start)
        when = f"in {call.name}" if self._has_imported else "while the pycolmap package was being imported"
        cause = failures.describe_exit(status)
        if logged_error:
            cause += f"; {logged_error}"
        sentences = [f"COLMAP stopped unexpectedly {when} ({cause})."]
        remedy = failures.remedy(status, logged_error, self._has_imported)
        if remedy:
            sentences.append(remedy)
        if self._log_file.parent != self.scratch:
            sentences.append(f"Its log is {self._log_file}.")
        return SparsesplatError(" ".join(sentences))
