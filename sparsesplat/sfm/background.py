"""Whether the parts of the photos that masks hide may help to find the cameras.

They may if they stood still, like the table under a subject. Behind a turntable they would give the wrong cameras.
"""

import numpy as np

from sparsesplat.geometry.rotations import degrees_between
from sparsesplat.sfm.placement import Placement

MAX_DISAGREEMENT_DEGREES = 3.0
MAX_DISAGREEMENT_FRACTION = 0.3  # of the rotation, for a small subject fixes it poorly
MIN_ORBIT_DEGREES = 20.0  # more than a hand wanders before a turntable


def stood_still(masked: Placement, whole: Placement) -> bool:
    """Whether the cameras from the `whole` pictures turn as those from the `masked` ones do."""
    in_masked = {shot.name: shot.cam_from_world[:3, :3] for shot in masked.shots}
    in_whole = {shot.name: shot.cam_from_world[:3, :3] for shot in whole.shots}
    if not in_masked:  # with nothing to compare, cameras that turn this far cannot have faced a turntable
        first, *others = in_whole.values()
        return any(degrees_between(first, other) > MIN_ORBIT_DEGREES for other in others)
    if not in_whole.keys() >= in_masked.keys():
        return False
    first_name, *other_names = in_masked
    for name in other_names:
        turn = in_masked[name] @ in_masked[first_name].T
        allowed = MAX_DISAGREEMENT_DEGREES + MAX_DISAGREEMENT_FRACTION * degrees_between(turn, np.eye(3))
        if degrees_between(turn, in_whole[name] @ in_whole[first_name].T) > allowed:
            return False
    return True
