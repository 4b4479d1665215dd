"""gsplat's CUDA extension: compiled once, and kept in the user's cache folder with the record of any failure.

gsplat would compile it on first use. But its build prints to stdout, needs ninja on the path, gives MSVC a flag that
only GCC takes, and can report a missing library in place of the real fault. So we compile the module here, and hand it
to gsplat as `gsplat.csrc`, which is where a prebuilt wheel has it.
"""

import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_cache_path

from sparsesplat.compute import threads
from sparsesplat.compute.memory import GpuMemoryError, plain_memory_errors
from sparsesplat.files import digest
from sparsesplat.progress import log
from sparsesplat.version import VERSION

MODULE = "gsplat_cuda"  # the name of the compiled library
COMPILE_SCRIPT = Path(__file__).with_name("compile_script.py")
COMPILE_SECONDS = (
    1200.0  # an estimate for the whole build without parallel jobs: 29 files that each include torch's headers
)
MAX_COMPILE_JOBS = 4  # each takes a few GB of memory

# How GCC, MSVC, nvcc and the shell report a fault. The last line of a failed build only says that it stopped.
COMPILER_COMPLAINT = re.compile(r"\berror( [A-Z]+\d+)? ?:|\bfatal +:|: not found|\bKilled\b")


class GpuError(Exception):
    """Why the GPU cannot be used, as a clause with no full stop."""


class Extension:
    """The extension for the installed Python, torch and gsplat, and for this GPU."""

    def __init__(self) -> None:
        with _as_gpu_errors():
            import gsplat
            from torch.utils.cpp_extension import CUDA_HOME, LIB_EXT

            # gsplat looks for `csrc` before it compiles. A prebuilt wheel has it, and `load` supplies it.
            self._is_supplied = hasattr(gsplat, "csrc") or importlib.util.find_spec("gsplat.csrc") is not None
            capability = torch.cuda.get_device_capability()
        versions = sys.implementation.cache_tag, torch.__version__, torch.version.cuda, version("gsplat"), capability
        self._toolkit = Path(CUDA_HOME).resolve() if CUDA_HOME else None
        self._folder = self._writable_folder(user_cache_path("sparsesplat") / f"gsplat-{digest(versions)}")
        self._library = self._folder / f"{MODULE}{LIB_EXT}"
        self._complete_marker = self._folder / "complete"  # a killed linker leaves a partial library
        self._failure_record = self._folder / f"failure-{digest([str(self._toolkit), VERSION])}.txt"

    def _writable_folder(self, preferred: Path) -> Path:
        """`preferred` if it can be written to, and otherwise a temporary folder that lasts as long as this object."""
        with suppress(OSError):
            preferred.mkdir(parents=True, exist_ok=True)
        if os.access(preferred, os.W_OK):
            return preferred
        self._scratch = tempfile.TemporaryDirectory(prefix="sparsesplat-", ignore_cleanup_errors=True)
        return Path(self._scratch.name)

    def compile_seconds(self) -> float:
        """About how long `load` will take to compile; 0 if it need not."""
        return 0.0 if self._is_compiled() else COMPILE_SECONDS / _compile_jobs()

    def require_compiler(self) -> None:
        """Raise `GpuError` if the extension has yet to be compiled, and there is nothing to compile it with."""
        if self._is_compiled():
            return
        if not self._toolkit or not any(self._toolkit.glob("bin/nvcc*")):
            raise GpuError("gsplat needs the CUDA toolkit, and its compiler nvcc is not on PATH or in CUDA_HOME")

    def load(self) -> None:
        """Compile it if need be, and give it to gsplat."""
        import gsplat

        if self._is_supplied:
            return
        if not self._is_compiled():
            self._compile(build_recipe(Path(gsplat.__file__).parent / "cuda", is_msvc=sys.platform == "win32"))
        spec = importlib.util.spec_from_file_location(MODULE, self._library)
        assert spec and spec.loader
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except ImportError:
            self._library.unlink()  # so that the next try makes a new one
            raise
        gsplat.csrc = module

    def past_failure(self) -> str | None:
        """What went wrong in the last try with these versions and this toolkit, if anything did."""
        try:
            return self._failure_record.read_text("utf-8")
        except FileNotFoundError:
            return None

    @contextmanager
    def remembering_failure(self) -> Iterator[None]:
        """Raise the block's errors as `GpuError`, and record them for `past_failure`. Success clears the record.

        An interruption or a lack of memory says nothing about the next try, so it passes through unrecorded.
        """
        try:
            with _as_gpu_errors(self._folder / "error.log"):
                yield
        except GpuError as error:
            with suppress(OSError):
                self._failure_record.write_text(str(error), "utf-8")
            raise
        self._failure_record.unlink(missing_ok=True)

    def _is_compiled(self) -> bool:
        return self._is_supplied or (self._complete_marker.exists() and self._library.exists())

    def _compile(self, recipe: dict[str, Any]) -> None:
        """Build the library from a `build_recipe`, in a child interpreter. A failure is a `GpuError`."""
        import ninja

        log.info("Compiling gsplat for this GPU. This takes minutes, once; --device cpu skips it.")
        self._complete_marker.unlink(missing_ok=True)
        search_path = os.pathsep.join(filter(None, [ninja.BIN_DIR, os.environ.get("PATH")]))
        environment = {"MAX_JOBS": str(_compile_jobs()), **os.environ, "PATH": search_path}
        arguments = recipe | {"name": MODULE, "build_directory": str(self._folder)}
        status, output = _run([sys.executable, "-P", str(COMPILE_SCRIPT), json.dumps(arguments)], environment)
        if status:
            build_log = self._folder / "build.log"
            build_log.write_text(output, "utf-8")
            raise GpuError(f"gsplat did not compile ({_cause(output)}). The whole log is in {build_log}")
        self._complete_marker.touch()


def build_recipe(source: Path, is_msvc: bool) -> dict[str, Any]:
    """The arguments of `torch.utils.cpp_extension.load` for gsplat's `cuda` folder."""
    sources = [*source.glob("csrc/*.cu"), *source.glob("csrc/*.cpp"), source / "ext.cpp"]
    cuda_flags = ["-O3", "--use_fast_math"]
    if is_msvc:
        cuda_flags += ["-DWIN32_LEAN_AND_MEAN", "-allow-unsupported-compiler"]  # as in gsplat's own Windows wheels
    return {
        "sources": sorted(map(str, sources)),
        "extra_include_paths": [str(source / "include"), str(source / "csrc" / "third_party" / "glm")],
        "extra_cflags": ["/O2"] if is_msvc else ["-O3", "-Wno-attributes"],
        "extra_cuda_cflags": cuda_flags,
    }


def _compile_jobs() -> int:
    return min(threads.count(), MAX_COMPILE_JOBS)


def _run(command: list[str], environment: dict[str, str]) -> tuple[int, str]:
    """A command's exit status, and all that it and its children print. If we are interrupted, they all stop."""
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as child:
        try:
            output, _ = child.communicate()
        except BaseException:
            if sys.platform == "win32":
                child.terminate()
            else:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGTERM)
            raise
    return child.returncode, output


def _cause(output: str) -> str:
    """The first line of a failed build's output that reports a fault, or else its last line."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    complaints = [line for line in lines if COMPILER_COMPLAINT.search(line)]
    if complaints:
        return complaints[0]
    return lines[-1] if lines else "the compiler was killed"


@contextmanager
def _as_gpu_errors(error_log: Path | None = None) -> Iterator[None]:
    """Raise the block's errors as `GpuError`, except for a lack of memory. The traceback goes to `error_log`.

    Drivers, compilers and loaders fail with too many types of error to list.
    """
    try:
        with plain_memory_errors():
            yield
    except (GpuError, GpuMemoryError, MemoryError):
        raise
    except Exception as error:
        first_line, _, _ = str(error).strip().partition("\n")
        message = f"gsplat does not run here ({type(error).__name__}: {first_line})"
        if error_log:
            with suppress(OSError):
                error_log.write_text(traceback.format_exc(), "utf-8")
                message += f". The whole error is in {error_log}"
        raise GpuError(message) from error
