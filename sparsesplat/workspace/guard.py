"""The one guard against writing over the user's inputs. Every command passes it before it writes anything."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.formats.listing import PHOTO_SUFFIXES, WORKSPACE_MARKER
from sparsesplat.settings import StageSettings
from sparsesplat.workspace import IMAGES, LAST_FINISHED, OURS, REPORT, Workspace
from sparsesplat.workspace.inputs import InputFiles, input_files
from sparsesplat.workspace.ledger import Ledger
from sparsesplat.workspace.staleness import STAGES, recorded

_PICTURE_SUFFIXES = PHOTO_SUFFIXES | {".npy"}  # of photos, masks and depth maps, which are read by the folder
_SIZED_PHOTO_FOLDER = re.compile(r"images(_\d+)?")  # such as images_4, in which LLFF keeps quarter-size photos
_Identity = tuple[int, int]  # a file's device and inode numbers


@dataclass(frozen=True)
class Guard:
    """Protects the inputs that a workspace has recorded, and those `named` on this command line."""

    workspace: Workspace
    named: Sequence[Path] = ()

    def check(self, outputs: Iterable[Path], also: Iterable[Path] = ()) -> None:
        """Stop if an output would replace an input or a file in `also`, or would later be read as an input."""
        recorded_inputs = list(_recorded_inputs(self.workspace))
        recorded_files = [file for found in recorded_inputs for file in found.files]
        protected_files = _identities([*recorded_files, *self.named, *also])
        picture_folders = _identities(_picture_folders(recorded_inputs))
        searched = {found.searched.resolve() for found in recorded_inputs if found.searched}
        ledger = Ledger(self.workspace)  # knows an input by its content, even if it has been moved
        for output in outputs:
            place = output.resolve()
            if _is_picture(output) and (
                _identity(output.parent) in picture_folders or _would_be_found(place, searched)
            ):
                raise UsageError(
                    f"{output.parent} holds the scene's photos, masks or depth maps, or is searched for them. The "
                    "renders would replace them or be mistaken for them. Give -o another folder."
                )
            if _identity(output) in protected_files or ledger.holds(place):
                raise UsageError(
                    f"{output} is the input of this command or an earlier one, and would be lost. "
                    "Give -o another name, or delete the file first if you mean to replace it."
                )
            if _belongs_to_a_workspace(place):
                raise UsageError(f"{output} lies among a workspace's own files. Give -o another name.")


def check_not_replaced_by_stages(workspace: Workspace, settings: StageSettings) -> None:
    """Stop if one of a stage's inputs lies where the stages write."""
    if not workspace.exists:  # a folder that has anything there is never made a workspace
        return
    ours = {(workspace.root / name).resolve() for name in OURS}
    for path in (file for found in input_files(settings).values() for file in found.files):
        place = path.resolve()
        if not ours.isdisjoint((place, *place.parents)):
            raise UsageError(
                f"{path} is an input, but lies where the workspace {workspace.root} keeps its own files, and would be "
                "lost. Choose another workspace with -w."
            )


def _recorded_inputs(workspace: Workspace) -> Iterator[InputFiles]:
    """The inputs that every stage has read, for the workspace's own photos and for earlier ones that it keeps."""
    for each in (workspace, Workspace(workspace.root / LAST_FINISHED), *workspace.earlier()):
        for stage in STAGES:
            if settings := recorded(each, stage):
                try:
                    yield from input_files(settings).values()
                except SparsesplatError:  # a dataset that has been broken since: any of its files may be an input
                    yield from _all_files_under(settings)


def _all_files_under(settings: StageSettings) -> Iterator[InputFiles]:
    for path in vars(settings).values():
        if isinstance(path, Path):
            yield InputFiles(path, list(path.rglob("*")) if path.is_dir() else [path])


def _picture_folders(inputs: list[InputFiles]) -> set[Path]:
    """The folders of the pictures that were read, and those in which a dataset keeps them at other sizes."""
    folders = {file.parent for found in inputs for file in found.files if _is_picture(file)}
    for found in inputs:
        folders.update(path for path in found.root.glob("images*") if _SIZED_PHOTO_FOLDER.fullmatch(path.name))
    return folders


def _would_be_found(path: Path, searched: set[Path]) -> bool:
    """Whether a search for pictures that starts in one of the `searched` folders would reach this place."""
    for folder in path.parents:
        if folder in searched:
            return True
        if folder.name.startswith(".") or (folder / WORKSPACE_MARKER).exists():  # searches skip such folders
            return False
    return False


def _is_picture(path: Path) -> bool:
    """Whether the name is that of a photo, a mask or a depth map. LLFF's file of poses only shares their suffix."""
    return path.suffix.lower() in _PICTURE_SUFFIXES and path.name != "poses_bounds.npy"


def _belongs_to_a_workspace(path: Path) -> bool:
    """Whether an output here would lie among any workspace's own files.

    Of those, only the photos and the report have names that an output can have.
    """
    if any(folder.name == LAST_FINISHED and (folder / WORKSPACE_MARKER).exists() for folder in path.parents):
        return True  # that whole folder is deleted when the next model is finished
    if path.parent.name == IMAGES and _is_picture(path):
        return (path.parent.parent / WORKSPACE_MARKER).exists()
    return path.name == REPORT and (path.parent / WORKSPACE_MARKER).exists()


def _identity(path: Path) -> _Identity | None:
    """Equal for two names of one file, whatever the links or the case of their letters. None if there is no file."""
    with suppress(OSError):
        status = path.resolve().stat()
        return status.st_dev, status.st_ino
    return None


def _identities(paths: Iterable[Path]) -> set[_Identity]:
    return set(filter(None, map(_identity, paths)))
