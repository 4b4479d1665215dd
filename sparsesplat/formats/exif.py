"""What a photo's EXIF tags say about its orientation, camera, focal length and exposure."""

import math
from numbers import Real
from typing import Any

from PIL import ExifTags, Image

from sparsesplat.formats.layers import UPRIGHT, Size, same_shape, transposed

Tag = ExifTags.Base
Tags = dict[int, Any]

ISO_OVERFLOW = 65535  # the usual ISO tag has 16 bits, and holds this for any higher speed
FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
INCH, CENTIMETRE, MILLIMETRE, MICROMETRE = 2, 3, 4, 5  # the codes for the unit of the focal plane's resolution
MM_PER_UNIT = {INCH: 25.4, CENTIMETRE: 10.0, MILLIMETRE: 1.0, MICROMETRE: 0.001}
SMALLEST_SENSOR_MM = 3.0  # diagonals, from a webcam's to medium format's
LARGEST_SENSOR_MM = 70.0


def read_tags(image: Image.Image) -> Tags:
    """The picture's own tags and the camera's, by number."""
    exif = image.getexif()
    return dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)


def _positive(tags: Tags, tag: Tag) -> float | None:
    """A tag's first value, if that is a positive number. Cameras write 0 or 0/0 for what they do not know."""
    value = tags.get(tag)
    if isinstance(value, tuple) and value:
        value = value[0]
    if isinstance(value, Real) and 0 < float(value) < math.inf:
        return float(value)
    return None


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8, that is left to apply. Pillow rotates a TIFF itself, as libheif does a HEIC."""
    value = image.getexif().get(Tag.Orientation, UPRIGHT)
    return int(value) if value in range(1, 9) and image.format != "TIFF" else UPRIGHT


def device(tags: Tags) -> str:
    """A text that is equal for photos from one camera at one zoom. Workspaces store it."""
    keys = Tag.Make, Tag.Model, Tag.FocalLength, Tag.DigitalZoomRatio, Tag.FocalLengthIn35mmFilm
    return str([tags.get(key) for key in keys])


def focal_over_diagonal(tags: Tags, size: Size) -> float | None:
    """The focal length as a fraction of the picture's diagonal, for a picture that is now of this size."""
    if equivalent_mm := _positive(tags, Tag.FocalLengthIn35mmFilm):
        return equivalent_mm / FULL_FRAME_DIAGONAL_MM
    focal_mm = _positive(tags, Tag.FocalLength)
    sensor_mm = _sensor_diagonal_mm(tags, size)
    is_digitally_zoomed = (_positive(tags, Tag.DigitalZoomRatio) or 1) > 1  # makers differ on whether tags include it
    if focal_mm is None or sensor_mm is None or is_digitally_zoomed:
        return None
    return focal_mm / sensor_mm


def _sensor_diagonal_mm(tags: Tags, size: Size) -> float | None:
    """The sensor's diagonal, if plausible, from the focal plane's resolution in the pixels that the camera wrote."""
    px_per_unit = _positive(tags, Tag.FocalPlaneXResolution)
    mm_per_unit = MM_PER_UNIT.get(tags.get(Tag.FocalPlaneResolutionUnit, INCH))
    diagonal_px = _original_diagonal_px(tags, size)
    if px_per_unit is None or mm_per_unit is None or diagonal_px is None:
        return None
    diagonal_mm = diagonal_px / px_per_unit * mm_per_unit
    return diagonal_mm if SMALLEST_SENSOR_MM <= diagonal_mm <= LARGEST_SENSOR_MM else None


def _original_diagonal_px(tags: Tags, size: Size) -> float | None:
    """The diagonal of the picture as the camera wrote it, or None if it is cropped or its old size may be lost.

    Plain resizers copy the tags, with the old size. Editors replace or drop that, and record when they saved the file.
    """
    width = _positive(tags, Tag.ExifImageWidth)
    height = _positive(tags, Tag.ExifImageHeight)
    if width and height and {width, height} != set(size):
        tagged = round(width), round(height)
        is_uncropped = same_shape(tagged, size) or same_shape(transposed(tagged), size)
        return math.hypot(width, height) if is_uncropped else None
    taken = tags.get(Tag.DateTimeOriginal)
    saved = tags.get(Tag.DateTime)
    was_edited = taken and saved and taken != saved
    return None if was_edited else math.hypot(*size)


def exposure(tags: Tags) -> float | None:
    """Seconds x ISO / f-number squared, to which a pixel's linear value is proportional.

    A manual lens records no f-number, and is taken to stay at one aperture.
    """
    seconds = _positive(tags, Tag.ExposureTime)
    iso = _positive(tags, Tag.ISOSpeedRatings)
    if iso is None or iso == ISO_OVERFLOW:
        iso = _positive(tags, Tag.RecommendedExposureIndex) or _positive(tags, Tag.ISOSpeed)
    if seconds is None or iso is None:
        return None
    f_number = _positive(tags, Tag.FNumber) or 1.0
    return seconds * iso / f_number**2
