"""What the photos say about their lenses: a first focal length, and which further freedoms the lenses need."""

from dataclasses import replace

import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.sfm.patches.bundle import Adjusted, adjust
from sparsesplat.sfm.patches.calibration import Calibration
from sparsesplat.sfm.patches.evidence import Evidence
from sparsesplat.sfm.patches.hypotheses import fit_quality
from sparsesplat.sfm.patches.model import Graph, Model
from sparsesplat.sfm.patches.optics import with_scaled_focals

# Tried on guessed focal lengths. Longer ones are not, since they would fit photos with unlike lenses better.
GUESS_FACTORS = np.geomspace(0.55, 2.4, 7)
TAG_FACTORS = np.geomspace(1 / 10, 10, 11)  # tried on tagged ones, which a crop or a digital zoom may have outdated
JUDGING_PAIRS = 4  # the best matched ones
FOCAL_PRIOR_WEIGHT = 0.03  # the quality that a factor of e must gain, since some motions fit any focal length
MIN_GAIN_OVER_TAG = 0.08  # in quality

# A freedom is granted if it leaves less than this fraction of the median error. Each would lower it a little anyway.
REMAINING_ERROR = {
    Calibration.distorted: 0.93,
    Calibration.cropped: 0.85,
    Calibration.mistagged: 0.8,
    Calibration.zoomed: 0.75,
}
MIN_PHOTOS = 3  # two fit almost any lenses


def empty_model(evidence: Evidence, calibration: Calibration) -> Model:
    """A model with no photos yet, and with the focal lengths that fit the best matched pairs."""
    is_tagged = ~calibration.is_guessed
    lenses = calibration.expected

    qualities = _qualities(evidence, lenses, ~is_tagged, GUESS_FACTORS)
    if len(qualities):
        factor = GUESS_FACTORS[np.argmax(qualities - FOCAL_PRIOR_WEIGHT * np.log(GUESS_FACTORS) ** 2)]
        lenses = with_scaled_focals(lenses, ~is_tagged, factor)

    qualities = _qualities(evidence, lenses, is_tagged, TAG_FACTORS)
    if len(qualities) and qualities.max() > qualities[len(TAG_FACTORS) // 2] + MIN_GAIN_OVER_TAG:
        factor = TAG_FACTORS[qualities.argmax()]
        lenses = with_scaled_focals(lenses, is_tagged, factor)
        calibration = calibration.guessed_again(is_tagged, factor)
    return Model({}, lenses, calibration)


def _qualities(evidence: Evidence, lenses: np.ndarray, chosen: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """How well each factor on the `chosen` (photos,) focal lengths fits, from 0 to 1; empty if no pair can say."""
    graph = evidence.graph
    pairs = [pair for pair in evidence.pairs if len(graph[pair]) and chosen[list(pair)].any()]
    pairs = sorted(pairs, key=lambda pair: -len(graph[pair]))[:JUDGING_PAIRS]

    def quality(factor: float) -> float:
        scaled = with_scaled_focals(lenses, chosen, factor)
        fits = [fit_quality(scaled[a], scaled[b], graph[a, b], evidence.seed) for a, b in pairs]
        return float(np.average(fits, weights=[len(graph[pair]) for pair in pairs]))

    return np.array(list(parallel_map(quality, factors if pairs else [])))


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
