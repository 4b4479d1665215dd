"""Reading photos of any common kind as 8-bit sRGB, reading masks, and writing PNG files."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats import exif
from sparsesplat.formats.columns import BYTE_TO_16_BITS
from sparsesplat.formats.layers import TRANSPOSED, Layer, Size, transposed
from sparsesplat.formats.profiles import Profile, in_srgb, read_profile

MAX_PIXELS = 260_000_000  # above any phone's 200 megapixels
WORKING_SIDE = 1024  # pixels: by default, a photo's longer side is reduced to this
MIN_RECTILINEAR_FOCAL = 0.25  # over the diagonal: 11 mm on full frame. A shorter lens is taken for a fisheye
JPEG_BLOCK = 8  # pixels
DEEP_GREY_MODES = ("I", "F")  # prefixes of Pillow's modes for grey of over 8 bits: integers, and floats in 0..1

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `_opened` refuses those files itself


class UnreadablePhoto(SparsesplatError):
    """A file that is damaged, too large or not a picture. Callers may leave it out and carry on."""


@dataclass(frozen=True)
class Header:
    """What is known of a photo without decoding its pixels."""

    size: Size  # width and height as stored, before the orientation is applied
    orientation: int  # EXIF's, 1 to 8
    device: str  # equal for photos from one camera at one zoom
    focal_over_diagonal: float | None  # the focal length as a fraction of the picture's diagonal
    profile: Profile  # the colour profile; None for sRGB
    is_panorama: bool  # by its tags: a 360-degree picture, or a fisheye's
    exposure: float | None  # seconds x ISO / f-number squared

    @property
    def upright_size(self) -> Size:
        """The width and height once the orientation is applied."""
        return transposed(self.size) if self.orientation in TRANSPOSED else self.size


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """The picture, not yet decoded. A failure to open it, or to decode it in the block, raises UnreadablePhoto."""
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is tagged as sideways.
        with path.open("rb") as file, Image.open(file) as image:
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
    """The photo's size and what its tags say."""
    with _opened(path) as image:
        tags = exif.read_tags(image)
        focal = exif.focal_over_diagonal(tags, image.size)
        is_sphere = b"equirectangular" in image.info.get("xmp", b"")
        is_fisheye = focal is not None and focal < MIN_RECTILINEAR_FOCAL
        return Header(
            size=image.size,
            orientation=exif.orientation(image),
            device=exif.device(tags),
            focal_over_diagonal=focal,
            profile=read_profile(image, path),
            is_panorama=is_sphere or is_fisheye,
            exposure=exif.exposure(tags),
        )


def working_size(size: Size, downscale: float | None, max_side: int | None = None) -> Size:
    """The size divided by `downscale`, or without one, reduced until its longer side is at most `max_side`."""
    width, height = size
    factor = downscale or max(1, max(size) / (max_side or WORKING_SIDE))
    return max(1, round(width / factor)), max(1, round(height / factor))


def read_photo(path: Path, size: Size | None = None, upright: bool = False, to_srgb: bool = True) -> np.ndarray:
    """(height, width, 3) uint8, with a fourth channel if anything is transparent.

    `upright` applies the EXIF orientation, and `size` is the result's width and height. Without `to_srgb`, the colour
    profile is ignored, except for CMYK, which has no meaning without one.
    """
    with _opened(path) as image:
        profile = read_profile(image, path) if to_srgb or image.mode == "CMYK" else None
        if size:
            _request_reduced_decoding(image, size)
        image.load()
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        image = _in_8_bit_colour(image)
        image = image.resize(size or image.size, Image.Resampling.LANCZOS)
        image = in_srgb(image, profile)
    if image.mode != "RGBA":
        return np.array(image)
    rgba = np.asarray(image)
    return with_alpha(rgba[..., :3], rgba[..., 3])


def _request_reduced_decoding(image: Image.Image, size: Size) -> None:
    """Let a JPEG be decoded at a half, a quarter or an eighth of its size, if that is still at least `size`."""
    if image.width % JPEG_BLOCK or image.height % JPEG_BLOCK:  # a partial block would shift the reduced pixels
        return
    factor = max(size) / max(image.size)  # by the longer sides, since `size` may be the other way up
    image.draft(None, (math.ceil(factor * image.width), math.ceil(factor * image.height)))


def _in_8_bit_colour(image: Image.Image) -> Image.Image:
    """The picture as RGB or RGBA. CMYK stays as it is, for its profile to convert."""
    if image.mode == "CMYK":
        return image
    if image.mode.startswith(DEEP_GREY_MODES):
        to_8_bits = 255 if image.mode == "F" else 1 / BYTE_TO_16_BITS
        values = np.asarray(image) * to_8_bits
        image = Image.fromarray(values.clip(0, 255).round().astype(np.uint8))
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def with_alpha(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """RGB or RGBA `pixels` (height, width, 3 or 4), made at most as opaque as `alpha` (height, width). All are uint8.

    The result is RGB if it is wholly opaque. Where alpha is 0 the colour becomes black, so it can affect nothing.
    """
    if pixels.shape[2] == 4:
        alpha = np.minimum(alpha, pixels[..., 3])
    rgb = pixels[..., :3]
    if alpha.min() == 255:
        return np.array(rgb)
    is_visible = alpha[..., None] > 0
    return np.dstack([rgb * is_visible, alpha])


def load_mask(path: Path, hides_white: bool = False) -> Layer:
    """A boolean mask, upright and at its own size, that is true for the pixels to keep.

    Those are the ones above half of its greatest brightness, or with `hides_white` the ones that are exactly black.
    Transparent pixels count as black.
    """
    try:
        with _opened(path) as image:
            orientation = exif.orientation(image)
            values = _brightness(image)
    except UnreadablePhoto as error:
        raise SparsesplatError(f"The mask {error} Save it again, as a black and white PNG.") from None
    shown = values == 0 if hides_white else values > values.max() / 2
    return Layer.from_stored(path, shown, orientation)


def _brightness(image: Image.Image) -> np.ndarray:
    """(height, width): the largest channel, with the picture laid over black."""
    is_opaque_grey = image.mode in ("1", "L") and not image.has_transparency_data  # of 1 or 8 bits
    if image.mode.startswith(DEEP_GREY_MODES) or is_opaque_grey:
        return np.asarray(image)
    *colours, _alpha = image.convert("RGBA").convert("RGBa").split()  # RGBa has premultiplied alpha
    return np.max([np.asarray(channel) for channel in colours], axis=0)


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Write uint8 or uint16 `pixels`: grey (height, width), or RGB or RGBA (height, width, 3 or 4).

    OpenCV's encoder is several times faster than Pillow's.
    """
    if pixels.ndim == 3:
        bgra_order = [2, 1, 0, 3]  # OpenCV's
        pixels = pixels[..., bgra_order[: pixels.shape[2]]]
    _, content = cv2.imencode(".png", pixels)
    path.write_bytes(content)
