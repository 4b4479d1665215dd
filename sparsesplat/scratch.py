"""Scratch folders that never outlast their use, even when the command that made them is killed.

Each has a lock file beside it. The lock is the system's and ends with its process, so a folder whose lock is free has
been abandoned, and the next command that works in the same place removes it.
"""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparsesplat.errors import SparsesplatError

PREFIX = ".sparsesplat-scratch-"
LONE_LOCK_SECONDS = 60  # a younger lock file with no folder may belong to a command that is about to make one
FULL_DISK_BYTES = 1 << 20  # a disk with less free space than this is taken to be the cause of a failure


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new, private folder in `parent`, removed when the block ends."""
    remove_abandoned(parent)
    folder = parent / f"{PREFIX}{secrets.token_hex(8)}"
    with _owning(folder):
        try:
            folder.mkdir(mode=0o700)
            yield folder
        except Exception:
            # COLMAP, SQLite, ffmpeg and NumPy each fail in their own way, and seldom say that this was why.
            if shutil.disk_usage(parent).free < FULL_DISK_BYTES:
                raise SparsesplatError(
                    f"No space left on the disk that holds {parent}. Free some, and run the command again."
                ) from None
            raise


def remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders in `parent` that no running command owns."""
    folders = {path.with_suffix("") for path in parent.glob(f"{PREFIX}*")}  # a lock file stands for its folder
    for folder in folders:
        with suppress(OSError):  # it is in use, or another user's
            if folder.is_dir() or time.time() - _lock_of(folder).stat().st_mtime > LONE_LOCK_SECONDS:
                with _owning(folder):
                    pass  # leaving the block removes the folder and its lock


def _lock_of(folder: Path) -> Path:
    return folder.with_suffix(".lock")


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    """Hold a scratch folder's lock for the block, and then remove the folder and the lock file.

    Raises `TimeoutError`, which is an `OSError`, if another process holds the lock.
    """
    from filelock import FileLock  # late, since commands that are up to date write nothing

    lock = _lock_of(folder)
    try:
        with FileLock(lock, timeout=0):
            try:
                yield
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    finally:
        if not folder.exists():
            with suppress(OSError):
                lock.unlink()
