"""The child interpreter's loop: take a call from standard input, and send back progress and the result.

Each reply is a kind and its content: "ready" once pycolmap has been tried, then any "progress", and for each call a
"result" or an "error" to raise.
"""

import importlib
import os
import pickle
import traceback
from typing import Any

from packaging.version import Version

from sparsesplat.colmap.failures import OLDEST_PYCOLMAP, REINSTALL
from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import listening


def main() -> None:
    requests = os.fdopen(0, "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever COLMAP prints goes to the log

    def send(kind: str, content: Any) -> None:
        replies.write(pickle.dumps((kind, content)))
        replies.flush()

    problem = _import_pycolmap()  # while the parent is still busy
    send("ready", None)
    with listening(lambda *progress: send("progress", progress)):
        while requests.peek(1):
            name, args, keywords = pickle.load(requests)
            try:
                if problem:
                    raise SparsesplatError(f"{problem} {REINSTALL}")
                module, function = name.split(".")
                send("result", getattr(importlib.import_module(f"{__package__}.{module}"), function)(*args, **keywords))
            except Exception as error:
                send("error", _for_the_parent(error, name))


def _import_pycolmap() -> str | None:
    """What is wrong with the installed package, if anything."""
    try:
        pycolmap = importlib.import_module("pycolmap")
    except Exception as error:
        traceback.print_exc()
        return f"The pycolmap package cannot be imported ({_described(error)})."
    place = next(iter(getattr(pycolmap, "__path__", [])), pycolmap.__file__)
    if not hasattr(pycolmap, "Reconstruction"):
        return f"The pycolmap in {place} is not COLMAP's own, but another of that name, such as gsplat's examples use."
    version = getattr(pycolmap, "__version__", "0")
    if Version(version) < Version(OLDEST_PYCOLMAP):
        return f"The pycolmap in {place} is version {version}, and {OLDEST_PYCOLMAP} or later is needed."
    return None


def _for_the_parent(error: Exception, function: str) -> Exception:
    """An exception that can be unpickled without pycolmap. A lack of memory or of disk space keeps its type."""
    if isinstance(error, SparsesplatError):
        return error
    traceback.print_exc()
    if isinstance(error, MemoryError):
        return MemoryError()
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, error.strerror, error.filename)
    return SparsesplatError(f"COLMAP failed in {function} ({_described(error)}).")


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


if __name__ == "__main__":
    main()
