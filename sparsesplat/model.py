"""A trained scene, and the one file that holds it. docs/workspace.md describes that file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.arrays import read_arrays
from sparsesplat.geometry.camera import Camera, LocalFrame
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture, render
from sparsesplat.raster.antialiasing import compensated
from sparsesplat.scene_models import StoredKind, stored_kind
from sparsesplat.surface.depth import SurfaceDepth
from sparsesplat.surface.field import OpacityField

FORMAT = 1  # the version of the file's layout


@dataclass(frozen=True, eq=False)
class Model:
    """A scene of any kind, as the commands that draw, score, mesh and export it see it."""

    arrays: dict[str, Any]  # "kind", a name for `stored_kind`, and that kind's NumPy arrays, in the local frame
    local_frame: LocalFrame  # the shift and scale between the arrays' coordinates and the world
    background: Colour  # RGB from 0 to 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    antialiased: bool = False  # whether the Gaussians were trained with antialiasing, as other programs' may be

    @property
    def moves(self) -> bool:
        """Whether the Gaussians depend on the time."""
        return self._kind.moves

    def table(self, time: float | None = None) -> Tensor:
        """The table (rows, N) of the Gaussians, in the local frame and on the model's device.

        In a clip, `time` runs from 0 to 1, and None is 0. A still scene ignores it.
        """
        if self.moves:
            return self._kind.table_at(self._tensors, time or 0)
        return self._still_table

    def render(self, camera: Camera, **choices: Any) -> Picture:
        """The picture from a camera in the world, at that camera's time. `choices` are for `raster.render`."""
        table = self.table(camera.time)
        local_camera = self.local_frame.camera_to_local(camera)
        if self.antialiased:
            table = compensated(table, local_camera)
        return render(table, local_camera, background=self.background, **choices)

    def surface_depth(self, camera: Camera) -> SurfaceDepth:
        """The depth map of the surface that a camera in the world sees. The result is in the local frame."""
        local_camera = self.local_frame.camera_to_local(camera)
        table = self.table(camera.time).cpu().numpy()
        return SurfaceDepth(local_camera, OpacityField(table, local_camera).median_depth())

    def depths(self, camera: Camera) -> np.ndarray:
        """Depths (height, width) along the optical axis, in the world's units. NaN is where there is no surface."""
        return self.surface_depth(camera).depth * np.float32(self.local_frame.scale)

    def save(self, path: Path) -> None:
        """Write the model as an .npz file."""
        write = np.savez_compressed if self._kind.is_compressed else np.savez
        frame_fields = vars(self.local_frame)  # "origin" and "scale"
        write(path, format=FORMAT, background=self.background, **frame_fields, **self.arrays)

    @classmethod
    def load(cls, path: Path, device: torch.device) -> Self:
        """Read what `save` wrote. Its tables will be on `device`."""
        arrays = read_arrays(path)
        kind = str(arrays.get("kind"))
        if arrays.pop("format", None) != FORMAT or stored_kind(kind) is None:
            raise SparsesplatError(
                f"{path} is not a model of format {FORMAT}. If a newer sparsesplat wrote it, upgrade."
            )
        local_frame = LocalFrame(arrays.pop("origin"), float(arrays.pop("scale")))
        background = tuple(arrays.pop("background").tolist())
        return cls(arrays | {"kind": kind}, local_frame, background, device)

    @cached_property
    def _kind(self) -> StoredKind:
        kind = stored_kind(self.arrays["kind"])
        if kind is None:
            raise ValueError(f"no scene model stores the kind {self.arrays['kind']!r}")
        return kind

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        """A moving scene keeps its arrays on the device, since each time needs them again."""
        return self._arrays_on_device()

    @cached_property
    def _still_table(self) -> Tensor:
        return self._kind.table_at(self._arrays_on_device(), 0)

    def _arrays_on_device(self) -> dict[str, Tensor]:
        names = [name for name in self.arrays if name != "kind"]
        return {name: torch.as_tensor(self.arrays[name], device=self.device) for name in names}
