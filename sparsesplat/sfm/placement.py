"""The outcome of looking for cameras."""

from dataclasses import dataclass, field

import numpy as np

from sparsesplat.geometry.shots import Shot, Tracks

PHOTOS_PER_TOLERATED_LOSS = 25  # losing one photo in this many is no reason to match again


@dataclass(frozen=True, eq=False)
class Placement:
    shots: list[Shot] = field(default_factory=list)  # those that have a camera, with their lenses and poses
    tracks: Tracks = field(default_factory=Tracks)  # in those shots' pixels, before undistortion
    guessed: list[str] = field(default_factory=list)  # the names of shots whose distance from the rest is not measured
    # By the shots' names:
    doubts: dict[str, str] = field(default_factory=dict)  # why a camera that was found is left out
    marks: dict[str, np.ndarray] = field(default_factory=dict)  # (height, width) bool: what is fixed to the frame
