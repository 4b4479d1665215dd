"""What a photo's EXIF tags say about its exposure."""

import math
from numbers import Real
from typing import Any

from PIL import ExifTags, Image

Tag = ExifTags.Base
Tags = dict[int, Any]

ISO_OVERFLOW = 65535  # the usual ISO tag has 16 bits, and holds this for any higher speed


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
