"""Limits on a process's memory, as `ulimit` and cluster schedulers set them.

Native libraries that meet such a limit often abort without a word, so the user is told of it before they load.
"""

import sys
from typing import NamedTuple

from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import log

GIGABYTE = 10**9
AMPLE_FACTOR = 3  # times the smallest run's memory; a large scene or many threads may meet a lower limit


class Limit(NamedTuple):
    command: str  # the shell command that sets it, such as "ulimit -v"
    gigabytes: float
    least_gigabytes: float  # what the smallest run takes, most of it for loading the libraries

    def __str__(self) -> str:
        return f"This process's memory is limited to {self.gigabytes:.1f} GB ({self.command})"


def tight_limit() -> Limit | None:
    """The limit that a command is most likely to meet, if there is one."""
    if sys.platform == "win32":
        return None
    import resource

    limits = [
        Limit(command, allowed / GIGABYTE, least_gigabytes)
        for command, kind, least_gigabytes in (
            ("ulimit -v", resource.RLIMIT_AS, 1.6),
            ("ulimit -d", resource.RLIMIT_DATA, 0.6),
        )
        if (allowed := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    ]
    tight = [limit for limit in limits if limit.gigabytes < AMPLE_FACTOR * limit.least_gigabytes]
    return min(tight, key=lambda limit: limit.gigabytes / limit.least_gigabytes, default=None)


def check_memory_limit() -> None:
    """Raise an error if a limit is too low for any run, and warn if it may be too low for a large one."""
    limit = tight_limit()
    if limit is None:
        return
    if limit.gigabytes < limit.least_gigabytes:
        raise SparsesplatError(
            f"{limit}, and even the smallest run needs {limit.least_gigabytes} GB. "
            f"Raise the limit to {AMPLE_FACTOR * limit.least_gigabytes:.1f} GB or more."
        )
    log.warning("%s. If the command ends abruptly, raise the limit, or lower --threads.", limit)
