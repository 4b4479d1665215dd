"""Explaining why the child process that runs pycolmap died, from its exit status and its log."""

import re
import signal
from pathlib import Path

OLDEST_PYCOLMAP = "4.2.1"
REINSTALL = (
    f'Run: pip uninstall pycolmap, and then pip install "pycolmap>={OLDEST_PYCOLMAP},<5". '
    "If another program needs the present one, give sparsesplat an environment of its own."
)
_LOG_TAIL_BYTES = 20_000  # a fatal error is followed by no more than a stack trace
# In order: glog's fatal lines (F and the date), uncaught C++ exceptions, Python's, and libraries that abort.
_FATAL_ERROR = re.compile(r"^F\d{4}|what\(\):|^\w*(Error|Exception)\b|^(OpenBLAS|libgomp|OMP)\b")
_OUT_OF_MEMORY = re.compile(r"bad_alloc|MemoryError|allocat|Resource temporarily unavailable", re.IGNORECASE)
_USE_LESS_MEMORY = "Use a larger --downscale, fewer --threads or fewer photos."


def last_logged_error(log_file: Path, start: int) -> str:
    """The last line that tells of a failure, of those written from byte `start` on. Empty if there is none."""
    with log_file.open("rb") as log:
        log.seek(max(start, log_file.stat().st_size - _LOG_TAIL_BYTES))
        lines = log.read().decode(errors="replace").splitlines()
    errors = [line.strip() for line in lines if _FATAL_ERROR.search(line)]
    return errors[-1] if errors else ""


def describe_exit(status: int) -> str:
    """How a process with this exit status ended. A negative status is the signal that killed it."""
    if status >= 0:
        return f"exit status {status}"
    return signal.strsignal(-status) or f"signal {-status}"


def remedy(status: int, logged_error: str, has_imported: bool) -> str:
    """Advice, possibly empty, to follow the sentence that says how the child process died.

    `logged_error` is from `last_logged_error`. `has_imported` is whether the child had finished importing pycolmap.
    """
    if _OUT_OF_MEMORY.search(logged_error):
        return f"It ran out of memory. {_USE_LESS_MEMORY}"
    if hasattr(signal, "SIGKILL") and status == -signal.SIGKILL:
        return f"The system does that when memory runs out. {_USE_LESS_MEMORY}"
    if status == -signal.SIGILL:
        return "This build of pycolmap needs a newer processor. Build pycolmap from source on this machine."
    return "" if has_imported else REINSTALL
