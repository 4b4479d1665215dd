"""The user's files that a stage reads, and their digests. Nothing heavy is imported."""

from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import Listing, digest, list_digests
from sparsesplat.formats.discover import VIDEO_SUFFIXES, discover
from sparsesplat.formats.listing import PHOTO_SUFFIXES, pictures_in
from sparsesplat.settings import DensifySettings, StageSettings
from sparsesplat.workspace import Record, Workspace
from sparsesplat.workspace.ledger import Content


class InputFiles(NamedTuple):
    """The files that one option's path stands for."""

    root: Path  # in a digest, their names are relative to this
    files: list[Path]
    searched: Path | None = None  # the folder that was searched with all its subfolders, if any


@dataclass(frozen=True)
class Fingerprint:
    """All that shapes a stage's result, apart from the stages before it."""

    inputs: dict[str, Any]  # the settings, with each path replaced by a digest of its content
    sources: Listing  # (name, digest) for each file of `sfm`'s input; empty for other stages, or if those have gone
    files: dict[Path, str]  # every file that was read, with its digest

    def contents(self) -> list[Content]:
        """The size and digest of each file that still exists."""
        return [Content(path.stat().st_size, content) for path, content in self.files.items() if path.is_file()]


def is_picture(path: PurePath) -> bool:
    """Whether the suffix is that of a photo or of a video."""
    return path.suffix.lower() in PHOTO_SUFFIXES | VIDEO_SUFFIXES


def input_files(settings: StageSettings) -> dict[str, InputFiles]:
    """For each option that names a path, the files that it stands for. There are none if the path has gone."""
    found = {}
    for option, path in vars(settings).items():
        if not isinstance(path, Path):
            continue
        if not path.exists():
            found[option] = InputFiles(path, [])
        elif option == "source":
            source = discover(path, vars(settings)["images"])
            is_in_subfolders = source.kind == "photos" and not pictures_in(source.photo_folder)
            found[option] = InputFiles(source.root, source.files(), source.photo_folder if is_in_subfolders else None)
        elif path.is_dir():
            not_hidden = path.rglob("[!.]*")
            found[option] = InputFiles(path, sorted(filter(Path.is_file, not_hidden)), searched=path)
        else:
            found[option] = InputFiles(path, [path])
    return found


def check_paths(settings: StageSettings, last: Record | None) -> None:
    """Stop for a path that does not exist, unless the stage's `last` run has read it already."""
    for option, path in vars(settings).items():
        if isinstance(path, Path) and not path.exists() and not _was_read(option, path, last):
            raise SparsesplatError(f"{path} does not exist. Check the path.")


def _was_read(option: str, path: Path, last: Record | None) -> bool:
    return last is not None and last.settings.get(option) == str(path.absolute())


def effective(workspace: Workspace, settings: StageSettings) -> StageSettings:
    """The settings as they will be used: `densify` takes supplied depth maps in place of its default stereo."""
    sfm = workspace.record("sfm")
    if isinstance(settings, DensifySettings) and sfm and sfm.result.get("depth_maps"):
        return settings.using_depth()
    return settings


def fingerprint(workspace: Workspace, stage: str, settings: StageSettings, is_asked: bool = False) -> Fingerprint:
    """Digest the files that a stage's settings name, so that a caller can tell whether the stage is up to date.

    An input that has gone since the stage read it keeps its recorded digest, so a workspace works without its inputs.
    So does a folder that has been emptied, unless this command line names it (`is_asked`).
    """
    last = workspace.record(stage)
    check_paths(settings, last)
    inputs = effective(workspace, settings).result_inputs()
    listings = {}
    digests: dict[Path, str] = {}
    for option, (root, files, _) in input_files(settings).items():
        path = inputs[option]
        is_emptied = not any(map(is_picture, files)) if option == "source" else not files
        has_gone = not path.exists() or (is_emptied and not is_asked)
        if last and has_gone and _was_read(option, path, last):
            inputs[option] = last.inputs[option]
        else:
            listings[option] = list_digests(files, root)
            inputs[option] = digest(listings[option])
            digests |= {file: file_digest for file, (_name, file_digest) in zip(files, listings[option], strict=True)}
    chosen = {name: value for name, value in inputs.items() if value is not None}
    return Fingerprint(chosen, listings.get("source", []), digests)
