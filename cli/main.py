"""The `sparsesplat` command: each function of `sparsesplat.api`, with options made from its signature."""

import atexit
import gc
import inspect
import json
import signal
import sys
import time
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sparsesplat import api
from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.version import VERSION
from sparsesplat_cli import show
from sparsesplat_cli.memory import check_memory_limit
from sparsesplat_cli.options import JSON, QUIET, as_option
from sparsesplat_cli.terminal import reporting

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_TERMINATED = 128 + signal.SIGTERM
ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000

# Each command's function, and the arguments of the example in its help.
COMMANDS: dict[str, tuple[Callable[..., show.Result], str]] = {
    "demo": (api.demo, "-w demo"),
    "run": (api.run, "./photos"),
    "sfm": (api.sfm, "./photos --downscale 4"),
    "densify": (api.densify, "--views 3 --method apa"),
    "upsample": (api.upsample, "scan.ply -o dense.ply --ratio 4"),
    "train": (api.train, "--views 3 --preset best"),
    "render": (api.render, "-o fly.mp4"),
    "eval": (api.evaluate, "--photos ./new-photos"),
    "mesh": (api.mesh, "-o mesh.glb --faces 200000"),
    "export": (api.export, "-o scene.spz"),
    "view": (api.view, "--port 8080"),
    "status": (api.status, "-w workspace"),
}

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sparsesplat {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """A few photos to a 3D Gaussian splat, on a CPU. Start with: sparsesplat run ./photos"""


def _add_command(name: str, function: Callable[..., show.Result], example: str) -> None:
    """Register a command whose options are the function's parameters, and --json and --quiet."""

    def command(as_json: bool, quiet: bool, **options: Any) -> None:
        try:
            with reporting(quiet):
                if name != "status":  # which loads no heavy package, and so needs little memory
                    check_memory_limit()
                result = function(**options)
        except (SparsesplatError, OSError, MemoryError) as error:
            print(f"Error: {_explained(error)}", file=sys.stderr)
            raise typer.Exit(EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE) from None
        print(json.dumps(result) if as_json else show.as_text(name, result), flush=True)
        if name == "view":
            _serve_until_stopped()

    # typer reads a command's options from its signature, so it is given the function's.
    parameters = [as_option(name, parameter) for parameter in inspect.signature(function).parameters.values()]
    command.__signature__ = inspect.Signature([*parameters, JSON, QUIET])  # type: ignore[attr-defined]
    command.__annotations__ = {}
    summary = inspect.getdoc(function)
    app.command(name, help=summary, short_help=summary, epilog=f"Example: sparsesplat {name} {example}")(command)


def _serve_until_stopped() -> None:
    """The viewer works on its own threads. This one only waits for Ctrl-C or SIGTERM."""
    sys.stdout = sys.stderr  # whatever the server prints is not a result
    while True:
        time.sleep(60)


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Use a larger --downscale, fewer --views or --preset fast."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'A file cannot be used'}: {error.strerror}."
    return str(error)


for _name, (_function, _example) in COMMANDS.items():
    _add_command(_name, _function, _example)


def main() -> None:
    # Exiting unwinds the stack, so children are stopped and scratch folders removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_TERMINATED))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # The big packages make millions of lasting objects, and searching them for garbage would take half a second.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # hides them from the collection at exit too
    app()
