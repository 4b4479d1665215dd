"""The child interpreter's loop: take a call from standard input, and send back progress and the result."""

import importlib
import os
import pickle
from typing import Any

from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import listening


def main() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever COLMAP prints goes to the log
    importlib.import_module("pycolmap")  # while the parent is still busy

    def send(kind: str, content: Any) -> None:
        pickle.dump((kind, content), replies)
        replies.flush()

    with listening(lambda *progress: send("progress", progress)):
        while requests.peek(1):
            name, args, keywords = pickle.load(requests)
            module, function = name.split(".")
            try:
                send("result", getattr(importlib.import_module(f"{__package__}.{module}"), function)(*args, **keywords))
            except SparsesplatError as error:
                send("error", str(error))


if __name__ == "__main__":
    main()
