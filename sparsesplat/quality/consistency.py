"""Whether the photos' own pixels confirm a model's depth.

Other photos are warped onto each one through the model's depth, and through nearer and further depths, as in a plane
sweep (Collins 1996). Patches are compared by zero-mean normalised cross-correlation (NCC), which ignores exposure.
"""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from sparsesplat.compute.threads import each
from sparsesplat.geometry.camera import View
from sparsesplat.quality.coverage import HIDDEN, sees
from sparsesplat.surface.maps import Sight

SIDE = 256  # pixels along a reduced photo's longer side
PATCH = 7  # pixels along a side
CLOSE_DEPTHS = 0.98, 1.0, 1.02  # as factors of the model's depth: a match at one of these confirms it
RIVAL_DEPTHS = 0.88, 0.94, 1.06, 1.13
MIN_NCC = 0.6
MIN_LEAD = 0.03  # in NCC, over every rival depth
MIN_CONTRAST = 1.2  # standard deviation of a patch, in grey levels of 255
MIN_PARALLAX_DEGREES = 2.0
BEST_PARALLAX_DEGREES = 12.0  # a wider angle distorts the patches, and a narrower one says less about depth
OCCLUDED = 0.15  # of depth, behind another photo's surface. Short of this, the pixels decide whether it sees a point
MAX_SOURCES = 3  # photos compared with each one
SAMPLE_STRIDE = 8  # pixels between the points by which those photos are chosen
SATISFIED = 0.9  # how much of a point's need for another photo one at the best angle meets
SPECK = 5  # pixels; a verdict on anything smaller is chance


class Evidence(IntEnum):
    """What the photos say about a point's depth. Where they differ, the highest value holds."""

    UNSEEN = 0
    ONE_VIEWPOINT = 1  # no second photo sees it with enough parallax
    BLANK = 2  # it has no texture that tells one depth from another
    MISMATCHED = 3  # it has texture, and the photos do not agree at this depth
    CONFIRMED = 4


@dataclass(frozen=True, eq=False)
class Photo:
    """A reduced photo, with the model's depth at each of its pixels."""

    sight: Sight
    grey: np.ndarray  # (height, width) float32, in 0..255
    shown: np.ndarray  # (height, width) bool: not masked out

    @classmethod
    def of(cls, view: View, sight: Sight) -> "Photo":
        size = sight.camera.width, sight.camera.height
        pixels = cv2.resize(view.pixels, size, interpolation=cv2.INTER_AREA)
        grey = cv2.cvtColor(pixels[..., :3].astype(np.float32), cv2.COLOR_RGB2GRAY)
        return cls(sight, grey, cv2.resize(view.alpha, size, interpolation=cv2.INTER_AREA) > 127)

    def lookup(self, image: np.ndarray, points: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """The values of `image` (height, width) at points (rows, columns, 3), and 0 where the photo does not see them.

        `slack` (rows, columns) is how far behind the photo's surface each may lie.
        """
        pixels = self.sight.camera.project(points)[0].astype(np.float32) - 0.5
        values = cv2.remap(image.astype(np.uint8), pixels[..., 0], pixels[..., 1], cv2.INTER_NEAREST)
        return values * sees(self.sight, points, slack)


class DepthCheck:
    """The evidence at every pixel of some photos, by name."""

    def __init__(self, photos: dict[str, Photo]) -> None:
        def check(photo: Photo) -> np.ndarray:
            return check_depth(photo, [other for other in photos.values() if other is not photo])

        self._photos = photos
        self.maps = dict(zip(photos, each(check, photos.values()), strict=True))

    def shares(self, name: str | None = None) -> np.ndarray:
        """Indexed by `Evidence`: its share of the unmasked pixels of one photo, or of all."""
        maps = self.maps.values() if name is None else [self.maps[name]]
        counts = np.sum([np.bincount(evidence.ravel(), minlength=len(Evidence)) for evidence in maps], axis=0)
        counts[Evidence.UNSEEN] = 0
        return counts / max(counts.sum(), 1)

    def around(self, name: str, wider: Sight) -> np.ndarray:
        """(height, width) uint8: the evidence in a wider view from where a photo was taken.

        Inside that photo's frame its own evidence holds, and elsewhere the best from the photos that see the point.
        """
        camera = wider.camera
        points = camera.unproject(camera.pixel_grid(), wider.depth)
        found = [photo.lookup(self.maps[other], points, HIDDEN * wider.depth) for other, photo in self._photos.items()]
        directions = camera.centre + camera.rays(camera.pixel_grid())
        own = self._photos[name].lookup(self.maps[name], directions, np.full(wider.depth.shape, np.inf))
        return np.where(own == Evidence.UNSEEN, np.max(found, axis=0), own)


def check_depth(photo: Photo, others: list[Photo]) -> np.ndarray:
    """(height, width) uint8: the `Evidence` for the model's depth at each pixel of `photo`."""
    sight = photo.sight
    points = sight.camera.unproject(sight.camera.pixel_grid(), sight.depth)
    evidence = np.full(sight.depth.shape, Evidence.ONE_VIEWPOINT, np.uint8)
    for source in _sources(photo, points, others):
        shared = photo.shown & (_parallax(photo, source, points, sight.depth) > MIN_PARALLAX_DEGREES)
        evidence = np.maximum(evidence, _compare(photo, source, shared) * shared)
    evidence[np.isnan(sight.depth)] = Evidence.MISMATCHED  # the photo shows something where the model has nothing
    # A patch that reaches an object's edge matches at the object's depth, so all of a blank patch counts as blank.
    blank = photo.shown & (_Patches(photo.grey, photo.shown).variance < MIN_CONTRAST**2)
    evidence[cv2.dilate(blank.astype(np.uint8), np.ones((PATCH, PATCH), np.uint8)) > 0] = Evidence.BLANK
    return cv2.medianBlur(evidence, SPECK) * photo.shown


def _parallax(photo: Photo, source: Photo, points: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """The angle in degrees between the two photos' rays to each of the points; 0 where `source` does not see it."""
    ours = points - photo.sight.camera.centre
    theirs = points - source.sight.camera.centre
    cosines = np.vecdot(ours, theirs) / np.sqrt(np.vecdot(ours, ours) * np.vecdot(theirs, theirs))
    seen = source.lookup(source.shown, points, OCCLUDED * depths)
    return np.where(seen, np.degrees(np.arccos(cosines.clip(-1, 1))), 0)


def _sources(photo: Photo, points: np.ndarray, others: list[Photo]) -> list[Photo]:
    """The few photos that between them see most of this one's points from a useful angle."""
    sample = np.s_[SAMPLE_STRIDE // 2 :: SAMPLE_STRIDE, SAMPLE_STRIDE // 2 :: SAMPLE_STRIDE]
    merits = {}
    for other in others:
        angles = _parallax(photo, other, points[sample], photo.sight.depth[sample])
        merit = np.minimum(angles, BEST_PARALLAX_DEGREES) / np.maximum(angles, BEST_PARALLAX_DEGREES)
        merits[other] = merit * (angles > MIN_PARALLAX_DEGREES)
    need = np.ones(points[sample].shape[:2])
    chosen: list[Photo] = []
    while merits and len(chosen) < MAX_SOURCES:
        chosen.append(max(merits, key=lambda other: np.sum(need * merits[other])))
        need *= 1 - SATISFIED * merits.pop(chosen[-1])
    return chosen


def _compare(photo: Photo, source: Photo, shared: np.ndarray) -> np.ndarray:
    """(height, width) uint8: the `Evidence` from one other photo, valid at the `shared` pixels that both see."""
    camera = photo.sight.camera
    projection = source.sight.camera.matrix @ source.sight.camera.cam_from_world[:3]
    # In the source's homogeneous pixels, a point is its ray's vanishing point plus the epipole over its depth.
    vanishing = np.tensordot(projection[:, :3], camera.rays(camera.pixel_grid()), (1, 2)).astype(np.float32)
    epipole = (projection @ [*camera.centre, 1]).astype(np.float32)
    shift = epipole[:, None, None] * np.where(shared, 1 / photo.sight.depth, 0)
    patches = _Patches(photo.grey, shared)

    def ncc(factor: float) -> np.ndarray:
        x, y, z = vanishing + shift / factor
        z = np.maximum(z, 1e-6)
        warped = cv2.remap(source.grey, x / z - 0.5, y / z - 0.5, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return patches.ncc(warped)

    close = np.max([ncc(factor) for factor in CLOSE_DEPTHS], axis=0)
    rival = np.max([ncc(factor) for factor in RIVAL_DEPTHS], axis=0)
    evidence = np.full(shared.shape, Evidence.MISMATCHED, np.uint8)
    evidence[(close > MIN_NCC) & (close > rival - MIN_LEAD)] = Evidence.BLANK  # a gradient, or a line along the shift
    evidence[(close > MIN_NCC) & (close > rival + MIN_LEAD)] = Evidence.CONFIRMED
    return evidence


class _Patches:
    """The patch round every pixel of a grey picture, counting only the pixels that are `used`."""

    def __init__(self, grey: np.ndarray, used: np.ndarray) -> None:
        self._grey = grey
        self._weights = used.astype(np.float32)
        self._total = np.maximum(cv2.blur(self._weights, (PATCH, PATCH)), 1e-6)
        self._mean = self._average(grey)
        self.variance = self._average(grey * grey) - self._mean**2

    def _average(self, values: np.ndarray) -> np.ndarray:
        return cv2.blur(values * self._weights, (PATCH, PATCH)) / self._total

    def ncc(self, other: np.ndarray) -> np.ndarray:
        """(height, width) in -1..1, against the same patches of another picture."""
        mean = self._average(other)
        variance = self._average(other * other) - mean**2
        covariance = self._average(self._grey * other) - self._mean * mean
        floor = (MIN_CONTRAST / 2) ** 2
        return covariance / np.sqrt(np.maximum(self.variance, floor) * np.maximum(variance, floor))
