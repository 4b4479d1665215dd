"""A trained scene, and the one file that holds it. See docs/workspace.md."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparsesplat.camera import Camera, Frame
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.arrays import read_arrays
from sparsesplat.gaussians import LOG_SCALES, MEANS
from sparsesplat.raster import Picture, render
from sparsesplat.settings import Colour

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Model:
    table: Tensor  # the Gaussians, in the local frame
    frame: Frame
    background: Colour

    def to(self, device: torch.device) -> Self:
        return replace(self, table=self.table.to(device))

    def render(self, camera: Camera, with_depth: bool = False) -> Picture:
        """`camera` is in the world; depths are in the local frame's units."""
        return render(self.table, self.frame.local_camera(camera), background=self.background, with_depth=with_depth)

    def depths(self, camera: Camera) -> np.ndarray:
        """(height, width) along the optical axis, in the world's units; NaN where there is little to see."""
        picture = self.render(camera, with_depth=True)
        return (
            torch.where(picture.alpha > 0.5, picture.depth / picture.alpha, torch.nan).cpu().numpy() * self.frame.scale
        )

    def world_table(self, offset: np.ndarray) -> np.ndarray:
        """The Gaussians in the world's units, minus `offset`."""
        table = self.table.cpu().numpy().copy()
        table[MEANS] = (self.frame.world(table[MEANS].T) - offset).T
        table[LOG_SCALES] += np.log(self.frame.scale)
        return table

    def save(self, path: Path) -> None:
        np.savez(
            path,
            format=FORMAT,
            kind="splat",
            table=self.table.cpu().numpy(),
            background=self.background,
            **vars(self.frame),
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = read_arrays(path)
        if arrays.get("format") != FORMAT or arrays.get("kind") != "splat":
            raise SparsesplatError(
                f"{path} is not a model of format {FORMAT}. If a newer sparsesplat wrote it, upgrade."
            )
        frame = Frame(arrays["origin"], float(arrays["scale"]))
        return cls(torch.from_numpy(arrays["table"]), frame, tuple(arrays["background"].tolist()))
