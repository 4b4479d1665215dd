"""What the report tells the user to do, for each cause of a poor model."""

import cv2
import numpy as np

from sparsesplat.commands.scene import Scene
from sparsesplat.geometry.camera import View, is_opaque
from sparsesplat.presets import PRESETS, Colour
from sparsesplat.quality.consistency import DepthCheck, Evidence

DETAIL_SIDE_PIXELS = 400  # pictures are reduced to this longer side before their detail is compared
DETAIL_SIGMA_PIXELS = 2.0  # detail is what a Gaussian blur of this size removes
MIN_DETAIL = 0.65  # `detail_reproduced` is under this before training, and mostly 0.9 at the end
NOTABLE_FRACTION = 0.08  # of the photos' pixels: a cause that affects fewer gets no advice


def about_fit(scene: Scene, detail: float, is_clip: bool) -> str | None:
    """A warning with remedies if `detail`, the mean `detail_reproduced` over some training photos, is too low."""
    if detail >= MIN_DETAIL:
        return None
    usual_steps = PRESETS["default"].steps_for(len(scene.training), is_clip)
    remedies = []
    if is_clip and not scene.model.moves:
        remedies.append("A still model cannot follow a clip: run train without --model.")
    if scene.result("densify")["method"] == "none":
        remedies.append("Start from more points: run densify --method stereo.")
    if scene.result("train")["steps"] < usual_steps:
        remedies.append(f"Train for longer: run train --steps {usual_steps}.")
    if not remedies:
        remedies.append("Try train --preset best. If that is no better, check the cameras, and what moved or changed.")
    problem = f"The model does not reproduce its own training photos: it has only {detail:.0%} of their detail."
    return " ".join([problem, *remedies])


def detail_reproduced(view: View, render: np.ndarray, background: Colour) -> float:
    """The fraction, in 0..1, of the energy of a photo's fine detail that the model's picture of it accounts for.

    `render` is (height, width, 3) uint8, drawn over `background`. Masked pixels do not count.
    """
    size = view.camera.reduced_to(DETAIL_SIDE_PIXELS).size
    counted = is_opaque(cv2.resize(view.alpha, size, interpolation=cv2.INTER_AREA))

    def detail_energy(picture: np.ndarray) -> float:
        reduced = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
        detail = reduced - cv2.GaussianBlur(reduced, (0, 0), DETAIL_SIGMA_PIXELS)
        return cv2.norm(detail, cv2.NORM_L2SQR, mask=counted.astype(np.uint8))

    photo = view.composited_over(background)  # floats in 0..1
    error = photo - render / np.float32(255)
    error[~view.opaque] = 0
    missed_fraction = detail_energy(error) / (detail_energy(photo) + 1e-9)
    return max(1 - missed_fraction, 0)


def about_depth(scene: Scene, check: DepthCheck) -> list[str]:
    """A remedy for each notable reason why the photos do not confirm the model's depth."""
    densify = scene.result("densify")
    fractions = check.fractions()
    blank = fractions[Evidence.BLANK]
    mismatched = fractions[Evidence.MISMATCHED]
    least_covered_photo = max(check.maps, key=lambda name: check.fractions(name)[Evidence.ONE_VIEWPOINT])
    seen_once = check.fractions(least_covered_photo)[Evidence.ONE_VIEWPOINT]
    unused_photos = scene.result("sfm")["placed"] - len(densify["train"]) - len(densify["test"])

    sentences = []
    if blank >= NOTABLE_FRACTION:
        if densify["method"] in ("depth", "points"):
            remedy = "Depth that you supplied for it is not checked here."
        else:
            remedy = "More photos will not help. A wall needs something patterned on it, or measured depth (--depths)."
        sentences.append(f"{blank:.0%} of what the photos show is too plain to match, like a wall or the sky. {remedy}")
    if mismatched >= NOTABLE_FRACTION:
        sentences.append(
            f"On {mismatched:.0%}, the photos do not match at the model's depth. Photos closer together can correct "
            "that, unless the surface is shiny, clear or moving."
        )
    if seen_once >= NOTABLE_FRACTION:
        side = _side_of_photo(check.maps[least_covered_photo] == Evidence.ONE_VIEWPOINT)
        sentences.append(
            f"No second photo sees {seen_once:.0%} of {least_covered_photo} from another angle. Take the next one a "
            f"step {side} where that was taken, facing the same way."
        )
    if unused_photos and max(seen_once, mismatched) >= NOTABLE_FRACTION:
        sentences.append(
            f"Before taking more, try those that neither train nor are held out: there are {unused_photos}."
        )
    return sentences


def _side_of_photo(region: np.ndarray) -> str:
    """In words, the side of the photo's centre on which the centroid of a (height, width) bool region lies."""
    centroid = np.mean(np.argwhere(region), axis=0)
    y, x = centroid / region.shape - 0.5  # from the centre, in heights and widths
    if abs(x) > abs(y):
        return "to the right of" if x > 0 else "to the left of"
    return "below" if y > 0 else "above"
