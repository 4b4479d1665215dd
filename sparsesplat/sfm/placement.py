"""The outcome of looking for cameras."""

from dataclasses import dataclass, field

import numpy as np

from sparsesplat.geometry.shots import Shot, Tracks


@dataclass(frozen=True, eq=False)
class Placement:
    shots: list[Shot] = field(default_factory=list)  # those that have a camera, with their lenses and poses
    tracks: Tracks = field(default_factory=Tracks)  # in those shots' pixels, before undistortion
    # By the shots' names:
    doubts: dict[str, str] = field(default_factory=dict)  # why a camera that was found is left out
    marks: dict[str, np.ndarray] = field(default_factory=dict)  # (height, width) bool: what is fixed to the frame
