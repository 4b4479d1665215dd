"""What the photos say about their lenses: a first focal length, and which further freedoms the lenses need."""

from dataclasses import replace

import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.sfm.patches.bundle import Adjusted, adjust
from sparsesplat.sfm.patches.calibration import Calibration
from sparsesplat.sfm.patches.evidence import Evidence
from sparsesplat.sfm.patches.hypotheses import fit_quality
from sparsesplat.sfm.patches.model import Graph, Model
from sparsesplat.sfm.patches.optics import FOCAL

FOCAL_FACTORS = np.geomspace(0.55, 2.4, 7)  # tried on the guessed focal lengths
JUDGING_PAIRS = 4  # the best matched ones
FOCAL_PRIOR_WEIGHT = 0.03  # the quality that a factor of e must gain, since some motions fit any focal length

# A freedom is granted if it leaves less than this fraction of the median error. Each would lower it a little anyway.
REMAINING_ERROR = {
    Calibration.distorted: 0.93,
    Calibration.cropped: 0.85,
    Calibration.mistagged: 0.8,
    Calibration.zoomed: 0.75,
}
MIN_PHOTOS = 3  # two fit almost any lenses


def likeliest_lenses(evidence: Evidence, calibration: Calibration) -> np.ndarray:
    """(photos, 4): the expected lenses, with the guessed focal lengths scaled to fit the best matched pairs."""
    graph = evidence.graph
    pairs = [pair for pair in evidence.pairs if len(graph[pair]) and calibration.is_guessed[list(pair)].any()]
    pairs = sorted(pairs, key=lambda pair: -len(graph[pair]))[:JUDGING_PAIRS]
    if not pairs:
        return calibration.expected

    def scaled(factor: float) -> np.ndarray:
        lenses = calibration.expected.copy()
        lenses[calibration.is_guessed, FOCAL] *= factor
        return lenses

    def quality(factor: float) -> float:
        lenses = scaled(factor)
        qualities = [
            fit_quality(lenses[first], lenses[second], graph[first, second], evidence.seed) for first, second in pairs
        ]
        mean_quality = np.average(qualities, weights=[len(graph[pair]) for pair in pairs])
        return mean_quality - FOCAL_PRIOR_WEIGHT * np.log(factor) ** 2

    return scaled(FOCAL_FACTORS[np.argmax(list(parallel_map(quality, FOCAL_FACTORS)))])


def with_freer_lenses(model: Model, graph: Graph, loss_scale_px: float) -> Model | None:
    """The model, adjusted with the one more freedom that pays best; or None if none pays."""
    calibrations = {free: free(model.calibration) for free in REMAINING_ERROR}
    calibrations = {free: freer for free, freer in calibrations.items() if not freer.equals(model.calibration)}
    if len(model.poses) < MIN_PHOTOS or not graph or not calibrations:
        return None

    def adjusted_with(calibration: Calibration) -> Adjusted:
        return adjust(replace(model, calibration=calibration), graph, loss_scale_px)

    plain, *trials = parallel_map(adjusted_with, [model.calibration, *calibrations.values()])
    errors = [trial.median_error_px / REMAINING_ERROR[free] for free, trial in zip(calibrations, trials, strict=True)]
    return trials[np.argmin(errors)].model if min(errors) < plain.median_error_px else None
