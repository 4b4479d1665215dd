"""The one place that decides which photos train and which are held out."""

from collections.abc import Mapping
from typing import NamedTuple

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.photo_lists import read_photo_list
from sparsesplat.progress import list_names
from sparsesplat.settings import SplitOptions

PAPERS_HOLDOUT = 8  # papers on few-view synthesis hold out every eighth photo
MIN_TRAINING_PHOTOS = 2


class Split(NamedTuple):
    train: list[str]
    test: list[str]


def choose_split(
    roles: dict[str, str | None],
    options: SplitOptions,
    first_held_out: int = 0,
    files: Mapping[str, str | None] | None = None,
) -> Split:
    """The names of the photos to train on and to hold out. The user's options come before the dataset's own split.

    `roles` gives each photo's part in that split: "train", "test", "unused" or None. Where every n-th photo is held
    out, the first has the index `first_held_out`.

    The photos keep the order of `roles`, which is the workspace's: a clip's by time, and others' by name as text, as
    in the papers. `files` gives each photo's path in the input, by which a list can tell equal stems apart.
    """
    names = list(roles)
    count = None if options.views == "all" else options.views  # of training photos; None for as many as there are
    photos = {name: (files or {}).get(name) for name in names}
    candidates = names
    if options.test_list:
        test = read_photo_list(options.test_list, photos)
    elif options.holdout is not None:
        test = names[first_held_out :: options.holdout] if options.holdout else []
    elif any(roles.values()):
        test = [name for name in names if roles[name] == "test"]
        candidates = [name for name in names if roles[name] == "train"]
    else:
        test = _papers_test_photos(names, count, first_held_out)

    if options.train_list:
        train = read_photo_list(options.train_list, photos)
        if options.test_list and (both := sorted(set(test) & set(train))):
            raise SparsesplatError(f"{list_names(both)} cannot both train and be held out. Remove them from one list.")
        test = [name for name in test if name not in train]
    else:
        train = [name for name in candidates if name not in test]

    if len(train) < (count or MIN_TRAINING_PHOTOS):
        wanted = f"--views {count} asks for more" if count else f"at least {MIN_TRAINING_PHOTOS} are needed"
        raise SparsesplatError(
            f"The split leaves {len(train)} of {len(names)} photos to train on, and {wanted}. "
            "Hold out fewer, or add photos."
        )
    return Split(_evenly_spaced(train, count) if count else train, test)


def _papers_test_photos(names: list[str], count: int | None, first: int) -> list[str]:
    """Every eighth photo, if --views asks for `count` training photos and that leaves enough."""
    test = names[first::PAPERS_HOLDOUT]
    return test if count and len(names) - len(test) >= count else []


def _evenly_spaced(names: list[str], count: int) -> list[str]:
    """`count` of the names, including the first and last. `round` sends ties to even, as the papers' code does."""
    return [names[round(number * (len(names) - 1) / (count - 1))] for number in range(count)]
