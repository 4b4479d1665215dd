"""SIFT features of a picture as it would look from other directions (ASIFT: Morel and Yu, SIIMS 2009).

Their matches are only *seeds*: guesses at how a small patch of one picture maps into another, for `growth` to test.
"""

from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.sfm.patches.patch import Seeds
from sparsesplat.sfm.patches.photo import Photo

# Each slant squeezes the picture by a factor, along a direction in degrees from the x axis. Upright photos foreshorten
# floors along y and walls along x, so the steep slants keep near those.
SLANTS = (1, 0), (1.6, 0), (1.6, 45), (1.6, 90), (1.6, 135), (2.5, 0), (2.5, 30), (2.5, 90), (2.5, 150)
SLANTED_FEATURES = 3000  # at most, for the first of them; the others have fewer, in proportion to their areas
PLAIN_FEATURES = 800
PLAIN_SIDE_PX = 400  # plain features are found in a picture of this size, which SIFT then doubles
MIN_PLAIN_SCALE = 0.5  # only a long strip would be reduced further

MIN_CONTRAST = 0.01  # a quarter of OpenCV's default
CONTRAST_CLIP = 3.0  # the most that equalisation steepens the grey levels
CONTRAST_TILES = (6, 6)
ANTIALIAS_SIGMA = 0.6  # in pixels of the squeezed picture
QUERIES_AT_ONCE = 128
SHORTENED_FROM = 3000  # features in each photo
COMPONENTS = 48
PCA_STRIDE = 7  # one descriptor in this many is enough to find them


class Features(NamedTuple):
    """N features of one picture, in its pixels."""

    centres: np.ndarray  # (N, 2)
    frames: np.ndarray  # (N, 2, 2): the columns are the descriptor's axes
    descriptors: np.ndarray  # (N, 128) float32, of unit length

    def largest_descriptors(self, count: int) -> np.ndarray:
        squared_sizes = np.square(self.frames).sum(axis=(1, 2))
        return self.descriptors[np.argsort(-squared_sizes, kind="stable")[:count]]


def plain_features(photo: Photo) -> Features:
    """A few features of the photo's usable part, found quickly."""
    scale = max(PLAIN_SIDE_PX / max(photo.grey.shape), MIN_PLAIN_SCALE)
    reduced = cv2.resize(_equalised(photo), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    reduced_from_photo = np.array([[scale, 0, (scale - 1) / 2], [0, scale, (scale - 1) / 2]])
    return _sift(photo, reduced, reduced_from_photo, PLAIN_FEATURES)


def slanted_features(photo: Photo) -> Features:
    """The features of the photo's usable part at all the `SLANTS`."""
    equalised = _equalised(photo)
    parts = []
    for squeeze, degrees in SLANTS:
        slanted, slanted_from_photo = _slanted(equalised, squeeze, degrees)
        parts.append(_sift(photo, slanted, slanted_from_photo, int(SLANTED_FEATURES / squeeze)))
    return Features(*map(np.concatenate, zip(*parts, strict=True)))


def find_seeds(first: Features, second: Features, count: int) -> Seeds:
    """Each of the first's features with its nearest neighbour among the second's: the `count` closest of those."""
    if not len(first.centres) or not len(second.centres):
        return Seeds.none()
    queries, candidates = first.descriptors, second.descriptors
    if min(len(queries), len(candidates)) > SHORTENED_FROM:
        queries, candidates = _shortened(queries, candidates)
    nearest = []
    cosines = []
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        similarities = queries[start : start + QUERIES_AT_ONCE] @ candidates.T
        nearest.append(similarities.argmax(axis=1))
        cosines.append(np.take_along_axis(similarities, nearest[-1][:, None], axis=1)[:, 0])
    first_idx = np.argsort(-np.concatenate(cosines), kind="stable")[:count]
    second_idx = np.concatenate(nearest)[first_idx]
    shapes = second.frames[second_idx] @ np.linalg.inv(first.frames[first_idx])
    return Seeds(first.centres[first_idx], np.dstack([shapes, second.centres[second_idx]]))


def _shortened(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Both sets of descriptors (N, 128) along their principal components, at unit length. It halves a search's time."""
    mean, components = cv2.PCACompute(np.concatenate([first, second])[::PCA_STRIDE], None, maxComponents=COMPONENTS)
    projections = [(descriptors - mean) @ components.T for descriptors in (first, second)]
    return [short / np.linalg.norm(short, axis=1, keepdims=True).clip(1e-9) for short in projections]


def _equalised(photo: Photo) -> np.ndarray:
    """The grey picture with its contrast evened out, so that dim parts get their share of features."""
    return cv2.createCLAHE(CONTRAST_CLIP, CONTRAST_TILES).apply(photo.grey)


def _slanted(grey: np.ndarray, squeeze: float, degrees: float) -> tuple[np.ndarray, np.ndarray]:
    """The picture turned and then squeezed along x, and the affine map (2, 3) to it, in OpenCV's pixels."""
    height, width = grey.shape
    turn = cv2.getRotationMatrix2D((0, 0), degrees, 1)
    corners = np.array([(0, 0), (width, 0), (0, height), (width, height)]) @ turn[:, :2].T
    turn[:, 2] = -corners.min(axis=0)
    turned_width, turned_height = np.rint(np.ptp(corners, axis=0)).astype(int)
    turned = cv2.warpAffine(grey, turn, (turned_width, turned_height), borderMode=cv2.BORDER_REPLICATE)
    if squeeze > 1:
        turned = cv2.GaussianBlur(turned, (0, 1), ANTIALIAS_SIGMA * np.sqrt(squeeze**2 - 1))
    squeezing = np.array([[1 / squeeze, 0, 0], [0, 1, 0]])
    size = (int(turned_width / squeeze), turned_height)
    return cv2.warpAffine(turned, squeezing, size), squeezing[:, :2] @ turn


def _sift(photo: Photo, warped: np.ndarray, warped_from_photo: np.ndarray, count: int) -> Features:
    """Those of a `warped` copy's `count` strongest features that are usable, taken back through the map (2, 3)."""
    mask = cv2.warpAffine(
        photo.is_usable.astype(np.uint8), warped_from_photo, warped.shape[::-1], flags=cv2.INTER_NEAREST
    )
    sift = cv2.SIFT.create(count, contrastThreshold=MIN_CONTRAST, enable_precise_upscale=True)
    keypoints, histograms = sift.detectAndCompute(warped, mask)
    if not keypoints:
        return Features(np.empty((0, 2)), np.empty((0, 2, 2)), np.empty((0, 128), np.float32))
    x, y, sizes, angles = np.array([(*keypoint.pt, keypoint.size, keypoint.angle) for keypoint in keypoints]).T
    cosines = sizes * np.cos(np.radians(angles))
    sines = sizes * np.sin(np.radians(angles))
    frames = np.array([[cosines, -sines], [sines, cosines]]).transpose(2, 0, 1)

    photo_from_warped = cv2.invertAffineTransform(warped_from_photo)
    centres = np.c_[x, y, np.ones_like(x)] @ photo_from_warped.T
    frames = photo_from_warped[:, :2] @ frames
    # RootSIFT (Arandjelović and Zisserman, CVPR 2012).
    descriptors = np.sqrt(histograms / histograms.sum(axis=1, keepdims=True).clip(1))
    return Features(centres + 0.5, frames, descriptors)  # OpenCV's pixel centres are at whole numbers
