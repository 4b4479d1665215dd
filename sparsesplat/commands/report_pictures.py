"""The report's pictures, as JPEG files in memory: renders beside their photos, and views striped by their coverage."""

from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.geometry.camera import Camera, View
from sparsesplat.model import Model
from sparsesplat.quality.consistency import DepthCheck, Evidence
from sparsesplat.quality.coverage import seen_in_clip
from sparsesplat.quality.scores import psnr
from sparsesplat.raster import Picture

PICTURE_SIDE_PIXELS = 400
JPEG_QUALITY = 88

ERROR_GAIN = 4  # so that an error of a quarter of the range is white, as the caption says
MIN_SOLID_ALPHA = 0.5  # a pixel with less has no depth
DEPTH_PERCENTILES = 2, 98  # the two ends of the colour map, so that stray depths do not flatten it
EMPTY_GREY = 128

MARGIN_DIVISOR = 6  # a coverage picture adds a sixth of the photo on each side
EVIDENCE_SIDE_PIXELS = 200  # of the coarser map that says how well the photos support each depth
TINTS = {  # RGB. Confirmed depth has none
    Evidence.ONE_VIEWPOINT: (255, 190, 0),
    Evidence.BLANK: (0, 110, 255),
    Evidence.MISMATCHED: (255, 30, 0),
    Evidence.UNSEEN: (190, 0, 220),
}
STRIPE_PIXELS = 4  # stripes keep a tint visible on a surface of its own colour
STRIPE_OPACITIES = 0.3, 0.65  # of the tint, in alternate stripes


class Comparison(NamedTuple):
    """One row of the report."""

    name: str
    psnr: float
    pictures: dict[str, bytes]  # by caption


def comparison(model: Model, view: View, picture: Picture, known_psnr: float | None, is_cut_out: bool) -> Comparison:
    """A photo, the model's `picture` of it (drawn with depth), their difference and the depth.

    Masked pixels do not count as errors, but the empty space round a cut-out subject does. `known_psnr`, in dB,
    is quoted if given; otherwise the PSNR is measured here.
    """
    counted = is_cut_out | view.opaque
    photo = view.composited_over(model.background)
    render = picture.pixels() / np.float32(255)
    red, green, blue = cv2.split(cv2.absdiff(render, photo))
    error = (red + green + blue) / 3  # far faster than a mean over so short an axis
    error[~counted] = 0
    pictures = {
        "Photo": 255 * photo,
        "Render": 255 * render,
        "Error; white is a quarter of the range or more": _colour_mapped(ERROR_GAIN * error, cv2.COLORMAP_HOT),
        "Depth; red is near, and grey is empty": _depth_picture(picture),
    }
    size = view.camera.reduced_to(PICTURE_SIDE_PIXELS).size
    return Comparison(
        name=view.name,
        psnr=psnr(render[counted], photo[counted]) if known_psnr is None else known_psnr,
        pictures={caption: _jpeg(pixels, size) for caption, pixels in pictures.items()},
    )


def photo_coverage(model: Model, view: View, check: DepthCheck, is_cut_out: bool) -> bytes:
    """A wider view from where a training photo was taken, striped where the photos do not confirm the depth."""
    wider = _widened(view.camera)
    surface = model.surface_depth(wider.reduced_to(EVIDENCE_SIDE_PIXELS))
    evidence = check.around(view.name, surface)
    if is_cut_out:  # the space round the subject is known to be empty
        evidence[np.isnan(surface.depth) & (evidence == Evidence.UNSEEN)] = Evidence.CONFIRMED
    return _striped(model, wider, evidence)


def clip_coverage(model: Model, view: View, check: DepthCheck | None) -> bytes:
    """A wider view at a training frame's time, striped where no frame saw it: a fixed camera confirms no depth.

    `check` is None for a moving model, which records what was seen. A still one needs a `check` of its frames.
    """
    wider = _widened(view.camera)
    coarse = wider.reduced_to(EVIDENCE_SIDE_PIXELS)
    if check is None:
        is_seen = seen_in_clip(model, model.local_frame.camera_to_local(coarse))
    else:
        is_seen = check.around(view.name, model.surface_depth(coarse)) != Evidence.UNSEEN
    return _striped(model, wider, np.where(is_seen, Evidence.CONFIRMED, Evidence.UNSEEN))


def _widened(camera: Camera) -> Camera:
    """The camera with a margin round its picture, reduced to the report's size."""
    padded = camera.padded(camera.width // MARGIN_DIVISOR, camera.height // MARGIN_DIVISOR)
    return padded.reduced_to(PICTURE_SIDE_PIXELS)


def _striped(model: Model, camera: Camera, evidence: np.ndarray) -> bytes:
    """The model's picture, under diagonal stripes in the tints of a map of `Evidence`, which may be coarser."""
    evidence = cv2.resize(evidence.astype(np.uint8), camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
    pixels = model.render(camera).pixels()
    for kind, tint in TINTS.items():
        y, x = np.nonzero(evidence == kind)
        stripe = (x + y) // STRIPE_PIXELS
        opacity = np.take(STRIPE_OPACITIES, stripe % 2)[:, None]
        pixels[y, x] = (1 - opacity) * pixels[y, x] + opacity * tint
    return _jpeg(pixels, camera.size)


def _depth_picture(picture: Picture) -> np.ndarray:
    """(height, width, 3) uint8: the inverse of the expected depth, from blue for far to red for near."""
    # `picture.depth` is blended like a colour, so the expected depth is depth / alpha.
    inverse_depth = (picture.alpha / picture.depth).where(picture.alpha > MIN_SOLID_ALPHA, np.nan).cpu().numpy()
    is_solid = np.isfinite(inverse_depth)
    far, near = np.percentile(inverse_depth[is_solid], DEPTH_PERCENTILES) if is_solid.any() else (0, 1)
    nearness = (inverse_depth - far) / (near - far + 1e-30)  # the two ends are equal if all depths are
    colours = _colour_mapped(nearness, cv2.COLORMAP_TURBO)
    colours[~is_solid] = EMPTY_GREY
    return colours


def _colour_mapped(values: np.ndarray, colour_map: int) -> np.ndarray:
    """(height, width, 3) uint8 RGB, for values (height, width) that are clipped to 0..1."""
    levels = (255 * np.nan_to_num(values).clip(0, 1)).astype(np.uint8)
    return cv2.cvtColor(cv2.applyColorMap(levels, colour_map), cv2.COLOR_BGR2RGB)


def _jpeg(pixels: np.ndarray, size: tuple[int, int]) -> bytes:
    """An RGB picture in 0..255, resized to this width and height, and encoded."""
    resized = cv2.resize(pixels.astype(np.uint8), size, interpolation=cv2.INTER_AREA)
    _, encoded = cv2.imencode(
        ".jpg", cv2.cvtColor(resized, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    )
    return encoded.tobytes()
