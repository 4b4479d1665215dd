"""The one guard against writing over the user's inputs. Every command passes it before it writes anything."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.formats.listing import PHOTO_SUFFIXES, WORKSPACE_MARKER
from sparsesplat.settings import StageSettings
from sparsesplat.workspace import IMAGES, LAST_FINISHED, OURS, REPORT, Workspace
from sparsesplat.workspace.inputs import input_files
from sparsesplat.workspace.staleness import STAGES, recorded

_MAP_SUFFIXES = PHOTO_SUFFIXES | {".npy"}  # of photos, masks and depth maps, which are read by the folder
_Identity = tuple[int, int]


@dataclass(frozen=True)
class Guard:
    """Protects the inputs that a workspace has recorded, and those `named` on this command line."""

    workspace: Workspace
    named: Sequence[Path] = ()

    def check(self, outputs: Iterable[Path], also: Iterable[Path] = ()) -> None:
        """Stop if an output would replace an input or one of `also`, or would later be read as an input."""
        inputs = list(_recorded_inputs(self.workspace))
        files = _identities([*inputs, *self.named, *also])
        folders = _identities({path.parent for path in inputs if _is_map(path)})
        for output in outputs:
            if _is_map(output) and _identity(output.parent) in folders:
                raise UsageError(
                    f"{output.parent} holds the scene's photos, masks or depth maps, which the renders would replace "
                    "or be mistaken for. Give -o another folder."
                )
            if _identity(output) in files:
                raise UsageError(
                    f"{output} is the input of this command or an earlier one, and would be lost. "
                    "Give -o another name, or delete the file first if you mean to replace it."
                )
            if _belongs_to_a_workspace(output.resolve()):
                raise UsageError(f"{output} is one of a workspace's own files. Give -o another name.")


def check_not_replaced_by_stages(workspace: Workspace, settings: StageSettings) -> None:
    """Stop if one of a stage's inputs lies where the stages write."""
    if not workspace.exists:  # a folder that has anything there is never made a workspace
        return
    ours = {(workspace.root / name).resolve() for name in OURS}
    for path in _files_read(settings):
        place = path.resolve()
        if not ours.isdisjoint((place, *place.parents)):
            raise UsageError(
                f"{path} is an input, but lies where the workspace {workspace.root} keeps its own files, and would be "
                "lost. Choose another workspace with -w."
            )


def _files_read(settings: StageSettings) -> list[Path]:
    return [file for found in input_files(settings).values() for file in found.files]


def _recorded_inputs(workspace: Workspace) -> Iterator[Path]:
    """Those of every stage, for the workspace's capture and for the earlier ones that it keeps."""
    for each in (workspace, Workspace(workspace.root / LAST_FINISHED), *workspace.earlier()):
        for stage in STAGES:
            if settings := recorded(each, stage):
                try:
                    yield from _files_read(settings)
                except SparsesplatError:  # a dataset that has been broken since: any of its files may be an input
                    yield from _all_files_under(settings)


def _all_files_under(settings: StageSettings) -> Iterator[Path]:
    for path in vars(settings).values():
        if isinstance(path, Path):
            yield from path.rglob("*") if path.is_dir() else [path]


def _is_map(path: Path) -> bool:
    return path.suffix.lower() in _MAP_SUFFIXES and path.name != "poses_bounds.npy"


def _belongs_to_a_workspace(path: Path) -> bool:
    """Only its photos and its report have names that an output can have."""
    if path.parent.name == IMAGES and _is_map(path):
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
