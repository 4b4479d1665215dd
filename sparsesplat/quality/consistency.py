"""Whether the photos' own pixels confirm a model's depth.

Other photos are warped onto each one through the model's depth, and through nearer and further depths, as in a plane
sweep (Collins 1996). Patches are compared by zero-mean normalised cross-correlation (NCC), which ignores exposure.
"""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.camera import View, is_opaque
from sparsesplat.quality.coverage import HIDDEN_BEHIND, sees
from sparsesplat.surface.depth import SurfaceDepth

PHOTO_SIDE_PIXELS = 256  # photos are reduced to this, along their longer side
PATCH_SIDE_PIXELS = 7
MEDIAN_FILTER_PIXELS = 5  # evidence on anything smaller is chance

CLOSE_DEPTHS = 0.98, 1.0, 1.02  # as factors of the model's depth: a match at one of these confirms it
RIVAL_DEPTHS = 0.88, 0.94, 1.06, 1.13  # likewise: a better match at one of these contradicts it
MIN_NCC = 0.6
MIN_LEAD = 0.03  # in NCC, over every rival depth
MIN_CONTRAST = 1.2  # the standard deviation of a patch, in grey levels of 255
VARIANCE_FLOOR = (MIN_CONTRAST / 2) ** 2  # keeps the noise on a blank patch from scoring a high NCC

# Each photo is compared with a few others, its sources.
MAX_SOURCES = 3
MIN_PARALLAX_DEGREES = 2.0
BEST_PARALLAX_DEGREES = 12.0  # a wider angle distorts the patches, and a narrower one says less about depth
OCCLUDED_BEHIND = 0.15  # as a fraction of depth, behind a source's surface. Short of this, the pixels decide
SAMPLE_STRIDE_PIXELS = 8  # between the points by which the sources are chosen
SEEN_DISCOUNT = 0.9  # a point loses this fraction of its weight once a chosen source sees it at the best angle


class Evidence(IntEnum):
    """What the photos say about a point's depth. Where they differ, the highest value holds."""

    UNSEEN = 0  # no photo shows it
    ONE_VIEWPOINT = 1  # no second photo sees it with enough parallax
    BLANK = 2  # it has no texture that tells one depth from another
    MISMATCHED = 3  # it has texture, and the photos do not agree at this depth
    CONFIRMED = 4  # two photos match better at this depth than nearer or further


@dataclass(frozen=True, eq=False)
class Photo:
    """A reduced photo, with the model's depth at each of its pixels. Its camera is in the local frame."""

    surface: SurfaceDepth
    grey: np.ndarray  # (height, width) float32, in 0..255
    opaque: np.ndarray  # (height, width) bool: not masked out

    @classmethod
    def of(cls, view: View, surface: SurfaceDepth) -> "Photo":
        """A view, reduced to the size of the model's depth map for it."""
        pixels = cv2.resize(view.pixels, surface.camera.size, interpolation=cv2.INTER_AREA)
        grey = cv2.cvtColor(pixels[..., :3].astype(np.float32), cv2.COLOR_RGB2GRAY)
        alpha = cv2.resize(view.alpha, surface.camera.size, interpolation=cv2.INTER_AREA)
        return cls(surface, grey, is_opaque(alpha))

    def lookup(self, image: np.ndarray, points: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
        """(rows, columns) uint8: the values of an `image` (height, width) where points (rows, columns, 3) project.

        It is 0 for a point outside the photo, or further behind its surface than `tolerances` (rows, columns).
        """
        pixels, _ = self.surface.camera.project(points)
        opencv_pixels = pixels.astype(np.float32) - 0.5  # OpenCV has pixel centres at whole numbers
        values = cv2.remap(image.astype(np.uint8), opencv_pixels, None, cv2.INTER_NEAREST)
        return np.where(sees(self.surface, points, tolerances), values, 0)


class DepthCheck:
    """Checks each of some photos against the others. `maps` holds each one's result from `check_depth`, by name."""

    def __init__(self, photos: dict[str, Photo]) -> None:
        def check(photo: Photo) -> np.ndarray:
            return check_depth(photo, [other for other in photos.values() if other is not photo])

        self._photos = photos
        self.maps = dict(zip(photos, parallel_map(check, photos.values()), strict=True))

    def fractions(self, name: str | None = None) -> np.ndarray:
        """(len(Evidence),): the fraction of unmasked pixels with each `Evidence`, in the named photo or in all."""
        maps = self.maps.values() if name is None else [self.maps[name]]
        counts = np.sum([np.bincount(evidence.ravel(), minlength=len(Evidence)) for evidence in maps], axis=0)
        counts[Evidence.UNSEEN] = 0  # in a photo's own map, these are the masked pixels
        return counts / max(counts.sum(), 1)

    def around(self, name: str, wider: SurfaceDepth) -> np.ndarray:
        """(height, width) uint8: the `Evidence` at each pixel of the depth map `wider`.

        Its camera is that of the named photo, with a wider field of view.
        Inside that photo its own evidence holds, and elsewhere the best from the photos that see the point.
        """
        camera = wider.camera
        rays = camera.rays(camera.pixel_grid())
        points = camera.centre + rays * wider.depth[..., None]
        tolerances = HIDDEN_BEHIND * wider.depth
        from_each = [photo.lookup(self.maps[other], points, tolerances) for other, photo in self._photos.items()]
        # The two cameras have one centre, so any point on a ray finds its pixel, even where the model has no depth.
        from_named = self._photos[name].lookup(self.maps[name], camera.centre + rays, np.full_like(tolerances, np.inf))
        return np.where(from_named == Evidence.UNSEEN, np.max(from_each, axis=0), from_named)


def check_depth(photo: Photo, others: list[Photo]) -> np.ndarray:
    """(height, width) uint8: the `Evidence` for the model's depth at each pixel of `photo`; UNSEEN if it is masked."""
    depth = photo.surface.depth
    points = photo.surface.points()
    evidence = np.full(depth.shape, Evidence.ONE_VIEWPOINT, np.uint8)
    for source in _choose_sources(photo, points, others):
        in_both = photo.opaque & (_parallax(photo, source, points, depth) > MIN_PARALLAX_DEGREES)
        np.maximum(evidence, _compare(photo, source, in_both), out=evidence, where=in_both)
    evidence[np.isnan(depth)] = Evidence.MISMATCHED  # the photo shows something where the model has nothing

    # A patch that touches an object's edge matches at the object's depth, so all of a blank patch counts as blank.
    is_blank_centre = photo.opaque & (_Patches(photo.grey, photo.opaque).variance < MIN_CONTRAST**2)
    patch = np.ones((PATCH_SIDE_PIXELS, PATCH_SIDE_PIXELS), np.uint8)
    evidence[cv2.dilate(is_blank_centre.astype(np.uint8), patch) > 0] = Evidence.BLANK

    evidence = cv2.medianBlur(evidence, MEDIAN_FILTER_PIXELS)
    evidence[~photo.opaque] = Evidence.UNSEEN
    return evidence


def _parallax(photo: Photo, source: Photo, points: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """(rows, columns): the angle in degrees between the two photos' rays to each point; 0 if `source` does not see it.

    `points` (rows, columns, 3) have these `depths` in `photo`.
    """
    from_photo = points - photo.surface.camera.centre
    from_source = points - source.surface.camera.centre
    lengths = np.sqrt(np.vecdot(from_photo, from_photo) * np.vecdot(from_source, from_source))
    cosines = np.vecdot(from_photo, from_source) / lengths
    is_seen = source.lookup(source.opaque, points, OCCLUDED_BEHIND * depths)
    return np.where(is_seen, np.degrees(np.arccos(cosines.clip(-1, 1))), 0)


def _choose_sources(photo: Photo, points: np.ndarray, others: list[Photo]) -> list[Photo]:
    """The few photos that between them see most of this one's `points` (height, width, 3) from a useful angle.

    The choice is greedy. A point counts for less once a chosen photo sees it well.
    """
    every = slice(SAMPLE_STRIDE_PIXELS // 2, None, SAMPLE_STRIDE_PIXELS)
    sample_points = points[every, every]
    sample_depths = photo.surface.depth[every, every]
    merits = {}  # for each candidate and point: 1 at the best angle, and less on either side of it
    for other in others:
        angles = _parallax(photo, other, sample_points, sample_depths)
        merit = np.minimum(angles, BEST_PARALLAX_DEGREES) / np.maximum(angles, BEST_PARALLAX_DEGREES)
        merits[other] = np.where(angles > MIN_PARALLAX_DEGREES, merit, 0)
    point_weights = np.ones(sample_depths.shape)
    chosen: list[Photo] = []
    while merits and len(chosen) < MAX_SOURCES:
        best = max(merits, key=lambda other: np.sum(point_weights * merits[other]))
        chosen.append(best)
        point_weights *= 1 - SEEN_DISCOUNT * merits.pop(best)
    return chosen


def _compare(photo: Photo, source: Photo, in_both: np.ndarray) -> np.ndarray:
    """(height, width) uint8: the `Evidence` from one source. It is valid only at the pixels that are `in_both`."""
    camera = photo.surface.camera
    projection = source.surface.camera.projection
    # In the source's homogeneous pixels, a point is its ray's vanishing point plus the epipole over its depth.
    vanishing = np.tensordot(projection[:, :3], camera.rays(camera.pixel_grid()), (1, 2)).astype(np.float32)
    epipole = (projection @ [*camera.centre, 1]).astype(np.float32)  # (3,), while `vanishing` is (3, height, width)
    shift = epipole[:, None, None] * np.where(in_both, 1 / photo.surface.depth, 0)
    patches = _Patches(photo.grey, in_both)

    def ncc(depth_factor: float) -> np.ndarray:
        """With the source warped through the model's depth times this factor."""
        x, y, z = vanishing + shift / depth_factor
        z = np.maximum(z, 1e-6)  # a point behind the source lands far outside it
        # OpenCV has pixel centres at whole numbers, half a pixel before ours.
        warped = cv2.remap(source.grey, x / z - 0.5, y / z - 0.5, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return patches.ncc(warped)

    close = np.max([ncc(factor) for factor in CLOSE_DEPTHS], axis=0)
    rival = np.max([ncc(factor) for factor in RIVAL_DEPTHS], axis=0)
    evidence = np.full(in_both.shape, Evidence.MISMATCHED, np.uint8)
    matches = close > MIN_NCC
    # A tie with a rival depth means a smooth gradient, or an edge along the epipolar line.
    evidence[matches & (close > rival - MIN_LEAD)] = Evidence.BLANK
    evidence[matches & (close > rival + MIN_LEAD)] = Evidence.CONFIRMED
    return evidence


class _Patches:
    """The patch round every pixel of a grey picture (height, width), counting only the pixels that are `used`."""

    def __init__(self, grey: np.ndarray, used: np.ndarray) -> None:
        self._grey = grey
        self._weights = used.astype(np.float32)
        self._used_fraction = np.maximum(cv2.blur(self._weights, (PATCH_SIDE_PIXELS, PATCH_SIDE_PIXELS)), 1e-6)
        self._mean = self._average(grey)
        self.variance = self._average(grey * grey) - self._mean**2

    def _average(self, values: np.ndarray) -> np.ndarray:
        """(height, width): the mean of `values` over the used pixels of each patch."""
        return cv2.blur(values * self._weights, (PATCH_SIDE_PIXELS, PATCH_SIDE_PIXELS)) / self._used_fraction

    def ncc(self, other: np.ndarray) -> np.ndarray:
        """(height, width) in -1..1, against the same patches of another picture."""
        mean = self._average(other)
        variance = self._average(other * other) - mean**2
        covariance = self._average(self._grey * other) - self._mean * mean
        return covariance / np.sqrt(np.maximum(self.variance, VARIANCE_FLOOR) * np.maximum(variance, VARIANCE_FLOOR))
