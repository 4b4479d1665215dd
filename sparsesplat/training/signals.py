"""Putting off Ctrl-C and SIGTERM, so that they never find the state of training half changed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """Hold back both signals inside the block, and raise the first that arrived once it ends.

    Yields the list of those that have arrived, so that a long block can end early.
    """
    arrived: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()  # no other may set handlers
    held_signals = [signal.SIGINT, signal.SIGTERM] if is_main_thread else []
    old_handlers = {}
    for number in held_signals:
        old_handlers[number] = signal.signal(number, lambda caught, _: arrived.append(caught))
    try:
        yield arrived
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
    if arrived:
        signal.raise_signal(arrived[0])
