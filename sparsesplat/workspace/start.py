"""What `densify` and `upsample` store for training to start from."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np

from sparsesplat.formats.arrays import read_arrays
from sparsesplat.formats.depths import with_fitted_depth
from sparsesplat.geometry.camera import LocalFrame, View
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.stereo.exposure import apply_gains
from sparsesplat.workspace import POINTS, UPSAMPLED, Workspace
from sparsesplat.workspace.split import Split
from sparsesplat.workspace.views import read_views


@dataclass(frozen=True, eq=False)
class Start:
    """All that training starts from, beside the photos."""

    cloud: Cloud  # in the local frame
    local_frame: LocalFrame
    split: Split  # the names of the training and the test photos
    gains: np.ndarray  # (training photos, 3): the factors on red, green and blue that even out their exposure
    # (training photos, 3): a, b and p, such that a value x in the user's depth map is the depth (a x + b) ** p in the
    # local frame. A row of zeros drops that photo's map. There are no rows if the user's maps are not used.
    depth_fits: np.ndarray
    # For a clip, (frames, rows, columns, 3): the pixel x, pixel y and log depth of each node of a grid that follows
    # the tissue. Empty for a still scene.
    paths: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def is_clip(self) -> bool:
        return bool(self.paths.size)


def write_start(path: Path, start: Start) -> None:
    np.savez(
        path,
        allow_pickle=False,
        **vars(start.cloud),
        origin=start.local_frame.origin,
        scale=start.local_frame.scale,
        train=np.array(start.split.train, str),
        test=np.array(start.split.test, str),
        gains=start.gains,
        depth_fits=start.depth_fits,
        paths=start.paths,
    )


def read_start(workspace: Workspace, upsampled: bool) -> Start:
    """The start that `upsample` wrote if `upsampled`, and otherwise the one that `densify` wrote."""
    arrays = read_arrays(workspace.root / (UPSAMPLED if upsampled else POINTS))
    return Start(
        cloud=Cloud(**{column.name: arrays[column.name] for column in fields(Cloud)}),
        local_frame=LocalFrame(arrays["origin"], float(arrays["scale"])),
        split=Split(arrays["train"].tolist(), arrays["test"].tolist()),
        gains=arrays["gains"],
        depth_fits=arrays["depth_fits"],
        paths=arrays["paths"],
    )


def training_views(workspace: Workspace, start: Start) -> list[View]:
    """The photos as the model is to match them: in the local frame, evenly exposed, and with depth if that is used."""
    uses_depth = len(start.depth_fits) > 0
    views = read_views(workspace, start.split.train, with_depth=uses_depth)
    for number, view in enumerate(views):  # in place, so that only one photo is ever held twice
        if uses_depth:
            view = with_fitted_depth(view, start.depth_fits[number])
        view = apply_gains(view, start.gains[number])
        views[number] = replace(view, camera=start.local_frame.camera_to_local(view.camera))
    return views
