"""The one place that decides which photos train and which are held out."""

from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import listed
from sparsesplat.settings import SplitOptions

PAPERS_HOLDOUT = 8


class Split(NamedTuple):
    train: list[str]
    test: list[str]


def choose_split(roles: dict[str, str | None], options: SplitOptions, first: int = 0) -> Split:
    """`roles` gives each photo's part in the dataset's own split, or None. Holding out starts at `first`."""
    names, count = sorted(roles), None if options.views == "all" else options.views
    chosen = _read_list(options.train_list, names) if options.train_list else None
    pool = names
    if options.test_list:
        test = _read_list(options.test_list, names)
        if both := sorted(set(test) & set(chosen or [])):
            raise SparsesplatError(f"{listed(both)} cannot both train and be held out. Remove them from one list.")
    elif options.holdout is not None:
        test = names[first :: options.holdout] if options.holdout else []
    elif any(roles.values()):
        test, pool = ([name for name in names if roles[name] == role] for role in ("test", "train"))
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


def _read_list(path: Path, names: list[str]) -> list[str]:
    """One photo to a line, with or without its folder and suffix."""
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except UnicodeError:
        raise SparsesplatError(
            f"{path} is not UTF-8 text. Save it as UTF-8, with one photo's name on each line."
        ) from None
    files = [PureWindowsPath(line.strip('"')) for line in lines if line and not line.startswith("#")]
    wanted = {file.name if file.name in names else file.stem: file.name for file in files}
    if unknown := [written for name, written in wanted.items() if name not in names]:
        raise SparsesplatError(
            f"{path} names photos that the workspace does not have: {listed(unknown)}. It has {listed(names, 4)}."
        )
    return sorted(wanted)
