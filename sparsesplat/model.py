"""A trained scene, and the one file that holds it. See docs/workspace.md."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.arrays import read_arrays
from sparsesplat.geometry.camera import Camera, Frame
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture, render
from sparsesplat.raster.antialiasing import compensated
from sparsesplat.scene_models.gvkf.decoder import unpack
from sparsesplat.surface.field import Field
from sparsesplat.surface.maps import Sight

FORMAT = 1
STILL, MOVING = ("splat", "gvkf"), ("curves", "network")


@dataclass(frozen=True, eq=False)
class Model:
    arrays: dict[str, Any]  # "kind", and what that kind is made of, in the local frame
    frame: Frame
    background: Colour
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    antialiased: bool = False  # as another program's file may be; our own models never are

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        tensors = {name: torch.as_tensor(x, device=self.device) for name, x in self.arrays.items() if name != "kind"}
        return {"table": unpack(tensors)} if self.arrays["kind"] == "gvkf" else tensors

    @property
    def moves(self) -> bool:
        return self.arrays["kind"] in MOVING

    def table(self, time: float | None = None) -> Tensor:
        """The Gaussians, in the local frame. A clip runs from time 0 to 1."""
        if not self.moves:
            return self._tensors["table"]
        from sparsesplat.scene_models.deformable.motion import curves_at, network_at

        return (curves_at if self.arrays["kind"] == "curves" else network_at)(self._tensors, time or 0)

    def render(self, camera: Camera, **choices: Any) -> Picture:
        """`camera` is in the world, and gives the time."""
        table = self.table(camera.time)
        local = self.frame.local_camera(camera)
        if self.antialiased:
            table = compensated(table, local)
        return render(table, local, background=self.background, **choices)

    def sight(self, camera: Camera) -> Sight:
        """The surface that a camera in the world sees, in the local frame."""
        local = self.frame.local_camera(camera)
        return Sight(local, Field(self.table(camera.time).cpu().numpy(), local).median_depth())

    def depths(self, camera: Camera) -> np.ndarray:
        """(height, width) along the optical axis, in the world's units; NaN where there is little to see."""
        return self.sight(camera).depth * np.float32(self.frame.scale)

    def save(self, path: Path) -> None:
        write = np.savez_compressed if self.arrays["kind"] == "gvkf" else np.savez
        write(path, format=FORMAT, background=self.background, **vars(self.frame), **self.arrays)

    @classmethod
    def load(cls, path: Path, device: torch.device) -> Self:
        arrays = read_arrays(path)
        if arrays.pop("format", None) != FORMAT or arrays.get("kind") not in (*STILL, *MOVING):
            raise SparsesplatError(
                f"{path} is not a model of format {FORMAT}. If a newer sparsesplat wrote it, upgrade."
            )
        frame, background = Frame(arrays.pop("origin"), float(arrays.pop("scale"))), arrays.pop("background")
        return cls(arrays | {"kind": str(arrays["kind"])}, frame, tuple(background.tolist()), device)
