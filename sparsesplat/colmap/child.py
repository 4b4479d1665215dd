"""The loop of the child process in which pycolmap runs.

It unpickles a call from standard input, runs it, and pickles its progress and result to standard output.
"""

import importlib
import os
import pickle
import traceback

from packaging.version import Version

from sparsesplat.colmap.failures import OLDEST_PYCOLMAP, REINSTALL
from sparsesplat.colmap.protocol import Call, Progress, Raised, Ready, Reply, Returned
from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import listening

STDIN = 0
STDOUT = 1
STDERR = 2


def main() -> None:
    """Answer calls until the parent closes the pipe."""
    requests = os.fdopen(STDIN, "rb")
    replies = os.fdopen(os.dup(STDOUT), "wb")
    os.dup2(STDERR, STDOUT)  # whatever COLMAP prints goes to the log, and not among the replies

    def send(reply: Reply) -> None:
        replies.write(pickle.dumps(reply))
        replies.flush()

    def send_progress(task: str, done: int, total: int) -> None:
        send(Progress(task, done, total))

    import_problem = _import_pycolmap()  # before any call, so that the import overlaps the parent's own work
    send(Ready())
    with listening(send_progress):
        while requests.peek(1):  # waits for a call; empty once the pipe is closed
            call: Call = pickle.load(requests)
            try:
                if import_problem:
                    raise SparsesplatError(f"{import_problem} {REINSTALL}")
                send(Returned(call.function(*call.args, **call.keywords)))
            except Exception as error:
                send(Raised(_picklable_error(error, call)))


def _import_pycolmap() -> str | None:
    """Import pycolmap. Returns a sentence on what is wrong with the installed package, if anything is."""
    try:
        pycolmap = importlib.import_module("pycolmap")
    except Exception as error:
        traceback.print_exc()
        return f"The pycolmap package cannot be imported ({_in_one_line(error)})."
    package_folders = list(getattr(pycolmap, "__path__", []))
    place = package_folders[0] if package_folders else pycolmap.__file__
    if not hasattr(pycolmap, "Reconstruction"):
        return f"The pycolmap in {place} is not COLMAP's own, but another of that name, such as gsplat's examples use."
    version = getattr(pycolmap, "__version__", "0")
    if Version(version) < Version(OLDEST_PYCOLMAP):
        return f"The pycolmap in {place} is version {version}, and {OLDEST_PYCOLMAP} or later is needed."
    return None


def _picklable_error(error: Exception, call: Call) -> Exception:
    """An exception that can be unpickled without pycolmap. A lack of memory or of disk space keeps its type."""
    if isinstance(error, SparsesplatError):
        return error
    traceback.print_exc()
    if isinstance(error, MemoryError):
        return MemoryError()
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, error.strerror, error.filename)
    return SparsesplatError(f"COLMAP failed in {call.name} ({_in_one_line(error)}).")


def _in_one_line(error: Exception) -> str:
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}"


if __name__ == "__main__":
    main()
