"""The gains that even out exposure and white balance between photos.

Sheen changes a surface's colour with the direction it is seen from, and the model should learn that. It differs from
a change of exposure in that it is uneven. So photos are left alone unless their EXIF tags, or nearly all of the area
that they share, show a change. Gains multiply the stored values, and are handled here as natural logarithms.

Three estimates of the gains recur. The predicted ones follow from the EXIF tags. The proven ones use only as much of
each difference as nearly all of its overlap shows, and decide whether to act. The best ones fit most of the area, and
are the ones applied. In the helpers, `tags` (photos,) are log EXIF exposures, NaN where unknown, and `settings`
(photos,) numbers the camera settings from 0: photos with the same number get the same gain.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.sparse.linalg import spsolve

from sparsesplat.stereo.overlap import Overlap

MIN_RELATIVE_OVERLAP = 0.75  # of a photo's largest overlap; a smaller one may hold only one side of a sheen
OUTLIER_FRACTION = 0.1  # the fraction of an overlap that may contradict a change
MIN_GAIN = 0.03  # the least proven gain that is acted on; sheen and vignetting reach about half of it
MIN_SPREAD = 0.005  # added to an overlap's spread of log ratios; about one level of 255
PRIOR_SIGMA = 0.5  # of a gain; it holds photos that overlap nothing, and centres the gains on 1
MISFIT_SCALE = 0.05  # the misfit that halves a pair's weight
REWEIGHTINGS = 5  # rounds of iteratively reweighted least squares
TAG_DECIMALS = 3  # log exposures that agree to this many decimals are one camera setting
# The response is the exponent with which a stored value grows with the light: about 0.45, or more on a contrasty tone
# curve. Far below that, a phone's tone mapping or an editor has undone what the tags record.
MIN_RESPONSE = 0.2
MAX_RESPONSE = 1.0
TAG_ERROR = 0.05  # of a gain, from rounding the tags to a third of a stop


class _Pairs(NamedTuple):
    """How much more gain the first photo of each overlap needs than the second, in brightness or in one tint."""

    photos: np.ndarray  # (pairs, 2): the indices of the first and the second
    weights: np.ndarray  # (pairs,): inverse variances
    best: np.ndarray  # (pairs,): the difference that explains most of the area
    least: np.ndarray  # (pairs,): nearly all of the area calls for this much or more
    most: np.ndarray  # (pairs,): and for this much or less

    def after(self, gains: np.ndarray) -> "_Pairs":
        """What is left once the photos have these gains."""
        applied = self.differences(gains)
        return self._replace(best=self.best - applied, least=self.least - applied, most=self.most - applied)

    def differences(self, values: np.ndarray) -> np.ndarray:
        """(pairs,): the first photo's value less the second's, from `values` (photos,)."""
        first, second = self.photos.T
        return values[first] - values[second]


def exposure_gains(overlaps: list[Overlap], exposures: Sequence[float | None]) -> np.ndarray:
    """(photos, 3): factors for red, green and blue. Their geometric mean is 1, so colours cannot drift.

    `exposures` are the photos' EXIF exposures in linear light, or None. Photos with equal ones keep their relative
    brightness. White balance is not in that number, so it always comes from the overlaps.
    """
    if not overlaps:
        return np.ones((len(exposures), 3))
    overlaps = _without_small_overlaps(overlaps, len(exposures))
    tags = np.log([exposure or np.nan for exposure in exposures]).round(TAG_DECIMALS)
    tile_brightness = [overlap.log_ratios.mean(axis=1) for overlap in overlaps]
    brightness = _brightness_gains(_summarised(overlaps, tile_brightness), tags)

    # A tint is one channel's log ratio less the brightness. Every photo may have its own.
    settings = np.arange(len(exposures))
    channels = []
    for channel in range(3):
        tints = [overlap.log_ratios[:, channel] - mean for overlap, mean in zip(overlaps, tile_brightness, strict=True)]
        channels.append(_summarised(overlaps, tints))
    # A camera that chose its own exposure most likely chose its own white balance too.
    if not brightness.any() and all(np.abs(_proven_gains(pairs, settings)).max() < MIN_GAIN for pairs in channels):
        return np.ones((len(exposures), 3))
    tint = np.column_stack([_best_gains(pairs, settings) for pairs in channels])
    return np.exp(brightness[:, None] + tint - tint.mean(axis=1, keepdims=True))


def _without_small_overlaps(overlaps: list[Overlap], photo_count: int) -> list[Overlap]:
    """Each photo's largest overlaps, and any others that are needed to link groups of photos."""
    first = np.array([overlap.first for overlap in overlaps])
    second = np.array([overlap.second for overlap in overlaps])
    fractions = np.array([overlap.fraction for overlap in overlaps])
    largest = np.zeros(photo_count)
    np.maximum.at(largest, first, fractions)
    tree = minimum_spanning_tree(sparse.csr_array((1 / fractions, (first, second)), shape=(photo_count, photo_count)))
    is_large = fractions >= MIN_RELATIVE_OVERLAP * largest[first]
    in_tree = (tree + tree.T)[first, second] > 0
    return list(compress(overlaps, is_large | in_tree))


def _summarised(overlaps: list[Overlap], samples: list[np.ndarray]) -> _Pairs:
    """Robust statistics of `samples`, which has each overlap's log ratios (tiles,) of brightness or of one tint.

    A tile is a small piece of an overlap, and its ratio is the second photo's value over the first's.
    """
    photos = np.array([(overlap.first, overlap.second) for overlap in overlaps])
    fractions = np.array([overlap.fraction for overlap in overlaps])
    best, spreads = np.transpose([_shortest_half(values) for values in samples])
    least, most = np.transpose([np.quantile(values, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION]) for values in samples])
    sheen = np.array([overlap.sheen for overlap in overlaps])
    return _Pairs(photos, fractions / (spreads + MIN_SPREAD) ** 2, best, least - sheen, most + sheen)


def _shortest_half(values: np.ndarray) -> tuple[float, float]:
    """The median and half-width of the densest half of the values. Matte surfaces agree closely, so it finds them."""
    ordered = np.sort(values)
    half = len(ordered) // 2
    widths = ordered[half:] - ordered[:-half]
    start = widths.argmin()
    return ordered[start + half // 2], widths[start] / 2


def _brightness_gains(pairs: _Pairs, tags: np.ndarray) -> np.ndarray:
    """(photos,): the gains that the tags predict, plus whatever further change the overlaps prove."""
    # Photos with equal tags share one unknown. Each photo without a tag has its own.
    _, settings = np.unique(tags, return_inverse=True, equal_nan=False)
    predicted = _predicted_gains(pairs, tags)
    if predicted.any():
        predicted = _without_overshoot(pairs, predicted, settings)
    unexplained = pairs.after(predicted)
    if np.abs(_proven_gains(unexplained, settings)).max() < MIN_GAIN:
        return predicted
    return predicted + _best_gains(unexplained, settings)


def _predicted_gains(pairs: _Pairs, tags: np.ndarray) -> np.ndarray:
    """(photos,): the gains that undo the tags' differences, through a tone curve whose slope the overlaps give."""
    log_exposure_ratios = np.nan_to_num(pairs.differences(-tags))  # (pairs,): second over first; 0 if unknown
    if not log_exposure_ratios.any():
        return np.zeros(len(tags))
    response = np.sum(pairs.weights * log_exposure_ratios * pairs.best) / np.sum(pairs.weights * log_exposure_ratios**2)
    gains = min(response, MAX_RESPONSE) * np.nan_to_num(np.nanmean(tags) - tags)
    if response < MIN_RESPONSE or np.abs(gains).max() < MIN_GAIN:
        return np.zeros(len(tags))
    return gains


def _without_overshoot(pairs: _Pairs, predicted: np.ndarray, settings: np.ndarray) -> np.ndarray:
    """(photos,): the predicted gains, cut back where they would match a photo to its partners worse than no gain.

    Its partners are the photos that it overlaps. Flare or tone mapping can undo what one photo's tags record.
    """
    system, weighted_misfits = _normal_equations(pairs, pairs.after(predicted).best, pairs.weights, settings)
    # The gain that would match each setting to its partners, if they kept their predicted gains.
    matching = predicted + (weighted_misfits / system.diagonal())[settings]
    allowed = np.maximum(np.abs(matching), TAG_ERROR)
    gains = np.clip(predicted, matching - allowed, matching + allowed)
    return gains - gains.mean()


def _proven_gains(pairs: _Pairs, settings: np.ndarray) -> np.ndarray:
    """(photos,): from only as much of each difference as nearly all of its overlap shows.

    A pair that differs by sheen counts as equal here, so small differences cannot add up round a ring of photos.
    """
    nearest_to_zero = np.clip(0, pairs.least, pairs.most)  # of the differences that each overlap allows
    return _solve(pairs, nearest_to_zero, pairs.weights, settings)


def _best_gains(pairs: _Pairs, settings: np.ndarray) -> np.ndarray:
    """(photos,): by iteratively reweighted least squares, so that a pair which the others contradict drops out."""
    gains = _solve(pairs, pairs.best, pairs.weights, settings)
    for _ in range(REWEIGHTINGS):
        misfits = pairs.after(gains).best
        gains = _solve(pairs, pairs.best, pairs.weights / (1 + (misfits / MISFIT_SCALE) ** 2), settings)

    # Sheen biases neighbouring pairs alike, so their errors add up.
    # So a gain may differ from the proven one by no more than a typical pair's uncertainty.
    proven = _proven_gains(pairs, settings)
    uncertainty = np.median(pairs.most - pairs.least) / 2
    gains = np.clip(gains, proven - uncertainty, proven + uncertainty)
    return gains - gains.mean()


def _solve(pairs: _Pairs, differences: np.ndarray, weights: np.ndarray, settings: np.ndarray) -> np.ndarray:
    """(photos,): the least-squares gains, one shared by all photos with the same number in `settings`."""
    return spsolve(*_normal_equations(pairs, differences, weights, settings))[settings]


def _normal_equations(
    pairs: _Pairs, differences: np.ndarray, weights: np.ndarray, settings: np.ndarray
) -> tuple[sparse.csc_array, np.ndarray]:
    """The matrix and right-hand side, with one unknown gain for each setting.

    Each pair asks that its photos' gains differ by its value in `differences`, and a weak prior pulls every gain to 0.
    """
    photo_counts = np.bincount(settings)
    # The incidence matrix is (pairs, settings), with 1 for a pair's first photo and -1 for its second.
    rows = np.arange(len(weights)).repeat(2)
    signs = np.tile([1.0, -1.0], len(weights))
    incidence = sparse.csr_array(
        (signs, (rows, settings[pairs.photos].ravel())), shape=(len(weights), len(photo_counts))
    )
    system = incidence.T @ sparse.diags_array(weights) @ incidence + sparse.diags_array(photo_counts / PRIOR_SIGMA**2)
    return system.tocsc(), incidence.T @ (weights * differences)
