"""What the report tells the user to do, for each cause of a poor model."""

import cv2
import numpy as np

from sparsesplat.commands.scene import Scene
from sparsesplat.geometry.camera import View
from sparsesplat.model import Model
from sparsesplat.presets import PRESETS
from sparsesplat.quality.consistency import DepthCheck, Evidence

DETAIL_SIDE = 400  # pixels of the pictures whose detail is compared
DETAIL_SIGMA = 2.0  # pixels of the blur that removes it
MIN_DETAIL = 0.65  # five steps reach about 0.4 to 0.6, and a finished model mostly 0.9
NOTABLE = 0.08  # of the photos' pixels: a smaller share gets no advice


def about_fit(scene: Scene, views: list[View]) -> str | None:
    """A warning, if the model does not reproduce these training photos."""
    detail = np.mean([detail_reproduced(scene.model, view) for view in views])
    if detail >= MIN_DETAIL:
        return None
    is_clip = views[0].camera.time is not None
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


def detail_reproduced(model: Model, view: View) -> float:
    """The share, in 0..1, of the energy of a photo's fine detail that the model's picture accounts for."""
    small = view.camera.within(DETAIL_SIDE)

    def detail(pixels: np.ndarray) -> np.ndarray:
        reduced = cv2.resize(pixels, (small.width, small.height), interpolation=cv2.INTER_AREA)
        return reduced - cv2.GaussianBlur(reduced, (0, 0), DETAIL_SIGMA)

    photo = view.over(model.background)
    ours = model.render(view.camera).pixels() / np.float32(255)
    shown = cv2.resize(view.alpha, (small.width, small.height), interpolation=cv2.INTER_AREA) > 127
    missing = detail((photo - ours) * (view.alpha > 127)[..., None])
    return max(1 - float(np.square(missing[shown]).sum() / (np.square(detail(photo)[shown]).sum() + 1e-9)), 0)


def about_depth(scene: Scene, check: DepthCheck) -> list[str]:
    """A remedy for each notable cause of unconfirmed depth."""
    shares = check.shares()
    densify = scene.result("densify")
    sentences = []
    if (share := shares[Evidence.BLANK]) >= NOTABLE:
        remedy = (
            "Depth that you supplied for it is not checked here."
            if densify["method"] in ("depth", "points")
            else "More photos will not help. A wall needs something patterned on it, or measured depth (--depths)."
        )
        sentences.append(f"{share:.0%} of what the photos show is too plain to match, like a wall or the sky. {remedy}")
    if (share := shares[Evidence.MISMATCHED]) >= NOTABLE:
        sentences.append(
            f"On {share:.0%}, the photos do not match at the model's depth. Photos closer together can correct that, "
            "unless the surface is shiny, clear or moving."
        )
    name = max(check.maps, key=lambda name: check.shares(name)[Evidence.ONE_VIEWPOINT])
    if (share := check.shares(name)[Evidence.ONE_VIEWPOINT]) >= NOTABLE:
        side = _side(check.maps[name] == Evidence.ONE_VIEWPOINT)
        sentences.append(
            f"No second photo sees {share:.0%} of {name} from another angle. Take the next one a step {side} where "
            "that was taken, facing the same way."
        )
    unused = scene.result("sfm")["placed"] - len(densify["train"]) - len(densify["test"])
    if unused and max(share, shares[Evidence.MISMATCHED]) >= NOTABLE:
        sentences.append(f"Before taking more, try those that neither train nor are held out: there are {unused}.")
    return sentences


def _side(region: np.ndarray) -> str:
    """The side of a photo on which a region (height, width) mostly lies."""
    y, x = np.mean(np.argwhere(region), axis=0) / region.shape - 0.5
    if abs(x) > abs(y):
        return "to the right of" if x > 0 else "to the left of"
    return "below" if y > 0 else "above"
