"""Reads the training photos for `densify` as they are needed, since a large capture would not fit in memory."""

from collections.abc import Iterator, Sequence

from sparsesplat.geometry.camera import View
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.views import read_views

BATCH_PHOTOS = 32  # are read together, on all the threads


class TrainingPhotos:
    """The photos with these `names`, in the world's frame. Those with the indices `held` are read only once."""

    def __init__(self, workspace: Workspace, names: list[str], with_depth: bool, held: Sequence[int]) -> None:
        self._workspace = workspace
        self._names = names
        self._with_depth = with_depth
        self._held = self._read(held)

    def __iter__(self) -> Iterator[View]:
        for first in range(0, len(self._names), BATCH_PHOTOS):
            yield from self.select(range(len(self._names))[first : first + BATCH_PHOTOS])

    def select(self, indices: Sequence[int]) -> list[View]:
        """The photos with these indices into `names`."""
        views = self._held | self._read([index for index in indices if index not in self._held])
        return [views[index] for index in indices]

    def _read(self, indices: Sequence[int]) -> dict[int, View]:
        views = read_views(self._workspace, [self._names[index] for index in indices], self._with_depth)
        return dict(zip(indices, views, strict=True))
