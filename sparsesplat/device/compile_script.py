"""Compiles a torch extension. Its one argument holds those of `torch.utils.cpp_extension.load`, as JSON.

It runs in an interpreter of its own, so that neither its output nor a crash on loading reaches the command.
"""

import json
import sys
from pathlib import Path

from filelock import FileLock
from torch.utils.cpp_extension import load


def main() -> None:
    """Build the extension and load it once. Any failure ends this interpreter with a status other than 0."""
    arguments = json.loads(sys.argv[1])
    folder = Path(arguments["build_directory"])
    # torch's lock is a plain file, which outlives a killed build. The system's lock ends with its holder.
    with FileLock(folder / "build.lock"):
        (folder / "lock").unlink(missing_ok=True)
        load(**arguments)


if __name__ == "__main__":
    main()
