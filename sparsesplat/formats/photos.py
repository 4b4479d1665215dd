"""Photos of any common kind to 8-bit sRGB, and PNG files."""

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
from sparsesplat.formats.layers import TRANSPOSED, Layer
from sparsesplat.formats.profiles import Profile, in_srgb, read_profile

pi_heif.register_heif_opener()
MAX_PIXELS = Image.MAX_IMAGE_PIXELS = 260_000_000  # above any phone's 200 megapixels
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `_opened` refuses those files itself
WORKING_SIDE = 1024
SHORTEST_STRAIGHT_FOCAL = 0.25  # of the diagonal: 11 mm equivalent


class UnreadablePhoto(SparsesplatError):
    pass


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]  # of the stored pixels
    orientation: int  # EXIF's, 1 to 8
    device: str  # equal for photos from one camera at one zoom
    focal_over_diagonal: float | None
    profile: Profile
    is_panorama: bool  # by its tags: a sphere, or a lens too wide to be straight
    exposure: float | None  # seconds x ISO / f-number squared

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.orientation in TRANSPOSED else self.size


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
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
    with _opened(path) as image:
        tags = exif.read_tags(image)
        focal = exif.focal_over_diagonal(tags, image.size)
        is_sphere = b"equirectangular" in image.info.get("xmp", b"")
        is_fisheye = focal is not None and focal < SHORTEST_STRAIGHT_FOCAL
        return Header(
            size=image.size,
            orientation=exif.orientation(image),
            device=exif.device(tags),
            focal_over_diagonal=focal,
            profile=read_profile(image, path),
            is_panorama=is_sphere or is_fisheye,
            exposure=exif.exposure(tags),
        )


def working_size(size: tuple[int, int], downscale: float | None) -> tuple[int, int]:
    factor = downscale or max(1, max(size) / WORKING_SIDE)
    return max(1, round(size[0] / factor)), max(1, round(size[1] / factor))


def read_photo(
    path: Path, size: tuple[int, int] | None = None, upright: bool = False, to_srgb: bool = True
) -> np.ndarray:
    """(height, width, 3) uint8, with a fourth channel if anything is transparent."""
    with _opened(path) as image:
        profile = read_profile(image, path) if to_srgb or image.mode == "CMYK" else None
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
        image = in_srgb(image.resize(size or image.size, Image.Resampling.LANCZOS), profile)
    return (
        with_alpha(np.asarray(image)[..., :3], np.asarray(image)[..., 3]) if image.mode == "RGBA" else np.array(image)
    )


def with_alpha(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Hide more of a picture. Hidden colours become black, so that they can affect nothing."""
    alpha = np.minimum(alpha, pixels[..., 3]) if pixels.shape[2] == 4 else alpha
    if alpha.min() == 255:
        return np.array(pixels[..., :3])
    return np.dstack([pixels[..., :3] * (alpha[..., None] > 0), alpha])


def load_mask(path: Path, hides_white: bool = False) -> Layer:
    """A mask at its own size: true where it is light and opaque, or with `hides_white` where it is zero."""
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
    if image.mode.startswith(("I", "F")) or (image.mode in ("1", "L") and not image.has_transparency_data):
        return np.asarray(image)
    *colours, _alpha = image.convert("RGBA").convert("RGBa").split()
    return np.max([np.asarray(channel) for channel in colours], axis=0)


def read_mask(path: Path, size: tuple[int, int]) -> np.ndarray:
    """(height, width) bool: true where the mask is light and opaque. It must have the shape of `size`."""
    return load_mask(path).resized(size)


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Grey, RGB or RGBA, of 8 or 16 bits. OpenCV's encoder is several times faster than Pillow's."""
    swapped = pixels if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    path.write_bytes(cv2.imencode(".png", swapped)[1])
