"""The one place that decides which photos train and which are held out."""

from collections.abc import Mapping
from typing import NamedTuple

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.photo_lists import read_photo_list
from sparsesplat.progress import listed
from sparsesplat.settings import SplitOptions

PAPERS_HOLDOUT = 8


class Split(NamedTuple):
    train: list[str]
    test: list[str]


def choose_split(
    roles: dict[str, str | None], options: SplitOptions, first: int = 0, files: Mapping[str, str | None] | None = None
) -> Split:
    """`roles` gives each photo's part in the dataset's own split, or None. Holding out starts at `first`.

    The photos keep the order of `roles`, which is the workspace's: a clip's by time, and others' by name as text, as
    in the papers. `files` gives each photo's path in the input, by which a list can tell equal stems apart.
    """
    names = list(roles)
    count = None if options.views == "all" else options.views
    photos = {name: (files or {}).get(name) for name in names}
    chosen = read_photo_list(options.train_list, photos) if options.train_list else None
    pool = names
    if options.test_list:
        test = read_photo_list(options.test_list, photos)
        if both := sorted(set(test) & set(chosen or [])):
            raise SparsesplatError(f"{listed(both)} cannot both train and be held out. Remove them from one list.")
    elif options.holdout is not None:
        test = names[first :: options.holdout] if options.holdout else []
    elif any(roles.values()):
        test = [name for name in names if roles[name] == "test"]
        pool = [name for name in names if roles[name] == "train"]
    else:
        test = names[first::PAPERS_HOLDOUT]
        test = test if count and len(names) - len(test) >= count else []
    train = [name for name in pool if name not in test] if chosen is None else chosen
    test = [name for name in test if name not in train]
    if len(train) < (count or 2):
        wanted = f"--views {count} asks for more" if count else "at least 2 are needed"
        raise SparsesplatError(
            f"The split leaves {len(train)} of {len(names)} photos to train on, and {wanted}. "
            "Hold out fewer, or add photos."
        )
    if count:  # `round` sends ties to even, as the papers' code does
        train = [train[round(n * (len(train) - 1) / (count - 1))] for n in range(count)]
    return Split(train, test)
