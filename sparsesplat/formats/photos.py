"""Photos of any common kind to 8-bit sRGB, and PNG files."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats import exif

pi_heif.register_heif_opener()
MAX_PIXELS = Image.MAX_IMAGE_PIXELS = 260_000_000  # above any phone's 200 megapixels
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `_opened` refuses those files itself
WORKING_SIDE = 1024


class UnreadablePhoto(SparsesplatError):
    pass


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]  # of the stored pixels
    upright_size: tuple[int, int]
    device: str  # equal for photos from one camera at one zoom
    focal_over_diagonal: float | None
    profile: bytes | None
    is_panorama: bool  # by its tags: a sphere, or a lens too wide to be straight
    exposure: float | None  # seconds x ISO / f-number squared


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UnreadablePhoto(f"{path} has more than {MAX_PIXELS // 10**6} megapixels.") from None
    except UnidentifiedImageError:
        raise UnreadablePhoto(f"{path} is empty or not a picture.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadablePhoto(f"{path} cannot be read ({error}).") from None


def read_header(path: Path) -> Header:
    with _opened(path) as image:
        tag = ExifTags.Base
        tags = exif.read_tags(image)
        # Pillow reports a TIFF's size as it is shown, and everything else's as it is stored.
        turned = tags.get(tag.Orientation) in (5, 6, 7, 8) and image.format != "TIFF"
        zoom = tags.get(tag.FocalLengthIn35mmFilm)
        device = [tags.get(key) for key in (tag.Make, tag.Model, tag.FocalLength, tag.DigitalZoomRatio)]
        focal = zoom / math.hypot(36, 24) if isinstance(zoom, int) and zoom > 0 else None
        bent = b"equirectangular" in image.info.get("xmp", b"") or (focal or 1) < 0.25
        return Header(
            image.size,
            image.size[::-1] if turned else image.size,
            str([*device, zoom]),
            focal,
            image.info.get("icc_profile"),
            bent,
            exif.exposure(tags),
        )


def working_size(size: tuple[int, int], downscale: float | None) -> tuple[int, int]:
    factor = downscale or max(1, max(size) / WORKING_SIDE)
    return max(1, round(size[0] / factor)), max(1, round(size[1] / factor))


def read_photo(
    path: Path, size: tuple[int, int] | None = None, upright: bool = False, to_srgb: bool = True
) -> np.ndarray:
    """(height, width, 3) uint8, with a fourth channel if anything is transparent."""
    with _opened(path) as image:
        profile = image.info.get("icc_profile") if to_srgb or image.mode == "CMYK" else None
        if size and image.width % 8 == image.height % 8 == 0:  # otherwise JPEG's own reduction shifts the pixels
            factor = max(size) / max(image.size)
            image.draft(None, (math.ceil(factor * image.width), math.ceil(factor * image.height)))
        image.load()
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            values = np.asarray(image) * (255 if image.mode == "F" else 1 / 257)
            image = Image.fromarray(values.clip(0, 255).round().astype(np.uint8))
        if image.mode != "CMYK":
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image = _in_srgb(image.resize(size or image.size, Image.Resampling.LANCZOS), profile)
    return (
        with_alpha(np.asarray(image)[..., :3], np.asarray(image)[..., 3]) if image.mode == "RGBA" else np.array(image)
    )


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    mode = "RGB" if image.mode == "CMYK" else image.mode
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile or b""))
        return ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode=mode) or image
    except (OSError, ImageCms.PyCMSError):  # no profile, or one for grey
        return image.convert(mode)


def with_alpha(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Hide more of a picture. Hidden colours become black, so that they can affect nothing."""
    alpha = np.minimum(alpha, pixels[..., 3]) if pixels.shape[2] == 4 else alpha
    if alpha.min() == 255:
        return np.array(pixels[..., :3])
    return np.dstack([pixels[..., :3] * (alpha[..., None] > 0), alpha])


def read_mask(path: Path, size: tuple[int, int], upright: bool = False, hides_white: bool = False) -> np.ndarray:
    """(height, width) bool: true where the mask is light and opaque, or with `hides_white` where it is zero."""
    with _opened(path) as image:
        image = (ImageOps.exif_transpose(image) if upright else image).resize(size, Image.Resampling.NEAREST)
        values = np.asarray(
            image if image.mode.startswith(("I", "F")) else image.convert("RGBA").convert("RGBa").convert("RGB")
        )
    values = values.max(2) if values.ndim == 3 else values
    return values == 0 if hides_white else values > values.max() / 2


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Grey, RGB or RGBA, of 8 or 16 bits. OpenCV's encoder is several times faster than Pillow's."""
    swapped = pixels if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    path.write_bytes(cv2.imencode(".png", swapped)[1])
