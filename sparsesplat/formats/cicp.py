"""Colour spaces given as code points (CICP, ITU-T H.273), as in video, HEIC, AVIF and PNG, converted to sRGB."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from sparsesplat.formats import srgb

# Primaries, by their codes.
BT709 = 1
BT2020 = 9
DCI_P3 = 11
DISPLAY_P3 = 12

# Transfer functions, by their codes.
LINEAR = 8
SRGB = 13
PQ = 16  # HDR by the perceptual quantiser
HLG = 18  # HDR by hybrid log-gamma

CHROMATICITIES = {  # x and y of red, green and blue
    BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    DCI_P3: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
    DISPLAY_P3: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
D65 = 0.3127, 0.3290  # x and y of white

# Video's narrow range leaves room below black and above white.
NARROW_BLACK = 16 / 255
NARROW_WHITE = 235 / 255
REFERENCE_WHITE_NITS = 203  # of a white sheet of paper in HDR (ITU-R BT.2408)
PQ_PEAK_NITS = 10_000
HLG_PEAK_NITS = 1000
HLG_SYSTEM_GAMMA = 1.2  # at that peak
KNEE = 0.6  # as a fraction of reference white: HDR is kept as it is up to here, and compressed above
LINEAR_LEVELS = 1 << 16  # in the table that encodes linear light


@dataclass(frozen=True)
class ColourSpace:
    """RGB with these codes for its primaries and transfer function."""

    primaries: int
    transfer: int
    full_range: bool = True  # or else narrow

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)


def colour_space(primaries: int, transfer: int, full_range: bool = True) -> ColourSpace | None:
    """The space that these codes name, or None if its values can be taken as sRGB.

    That holds for unspecified codes, and for the primaries and curves of standard and high definition television,
    which are close to sRGB's.
    """
    space = ColourSpace(
        primaries if primaries in CHROMATICITIES else BT709,
        transfer if transfer in (LINEAR, PQ, HLG) else SRGB,
        full_range,
    )
    return None if space == ColourSpace(BT709, SRGB) else space


def to_srgb(pixels: np.ndarray, space: ColourSpace) -> np.ndarray:
    """(height, width, 3) uint8 or uint16 RGB in `space`, to uint8 sRGB.

    Colours outside sRGB's gamut are clipped. HDR has one fixed tone curve, so a surface has one colour in all frames.
    """
    linear = _decoding_table(space, np.iinfo(pixels.dtype).max)[pixels]
    xyz_from_rgb = _xyz_from_rgb(space.primaries)
    if space.transfer == HLG:  # from the scene's light to the display's: the OOTF of ITU-R BT.2100
        y_from_rgb = xyz_from_rgb[[1]]
        luminance = cv2.transform(linear, y_from_rgb)
        gain = luminance ** (HLG_SYSTEM_GAMMA - 1) * (HLG_PEAK_NITS / REFERENCE_WHITE_NITS)
        linear *= gain[..., None]
    bt709_from_rgb = np.linalg.solve(_xyz_from_rgb(BT709), xyz_from_rgb)  # sRGB has the primaries of BT.709
    linear = cv2.transform(linear, bt709_from_rgb)
    if space.is_hdr:
        linear *= _highlight_gain(linear)[..., None]
    levels = linear.clip(0, 1) * (LINEAR_LEVELS - 1) + 0.5  # so that truncating rounds
    return _srgb_encoding_table()[levels.astype(np.uint16)]


def _xyz_from_rgb(primaries: int) -> np.ndarray:
    """(3, 3): from linear RGB to CIE XYZ, scaled such that equal red, green and blue are D65 white."""
    columns = np.array([[x, y, 1 - x - y] for x, y in CHROMATICITIES[primaries]]).T
    x, y = D65
    white = np.array([x, y, 1 - x - y]) / y
    primary_strengths = np.linalg.solve(columns, white)  # how much of each primary makes white, whose Y is 1
    return columns * primary_strengths


@cache
def _decoding_table(space: ColourSpace, highest: int) -> np.ndarray:
    """Linear light for each stored value from 0 to `highest`. 1 is reference white, or for HLG the scene's peak."""
    signal = np.linspace(0, 1, highest + 1, dtype=np.float64)
    if not space.full_range:
        signal = np.clip((signal - NARROW_BLACK) / (NARROW_WHITE - NARROW_BLACK), 0, 1)
    if space.transfer == PQ:
        linear = _decode_pq(signal) * PQ_PEAK_NITS / REFERENCE_WHITE_NITS
    elif space.transfer == HLG:
        linear = _decode_hlg(signal)
    elif space.transfer == SRGB:
        linear = srgb.srgb_to_linear(signal)
    else:
        linear = signal
    return linear.astype(np.float32)


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    """The display's light, as a fraction of PQ's peak: the EOTF of ITU-R BT.2100, with its names for constants."""
    m1 = 2610 / 16384
    m2 = 2523 / 4096 * 128
    c1 = 3424 / 4096
    c2 = 2413 / 4096 * 32
    c3 = 2392 / 4096 * 32
    power = signal ** (1 / m2)
    return (np.maximum(power - c1, 0) / (c2 - c3 * power)) ** (1 / m1)


def _decode_hlg(signal: np.ndarray) -> np.ndarray:
    """The scene's light, as a fraction of its peak: the inverse OETF of ITU-R BT.2100, with its names for constants."""
    a = 0.17883277
    b = 1 - 4 * a
    c = 0.5 - a * np.log(4 * a)
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)


def _highlight_gain(linear: np.ndarray) -> np.ndarray:
    """(height, width): the factor that brings a pixel's largest channel under 1, by Reinhard's curve above the knee.

    `linear` is (height, width, 3), with reference white at 1. One factor for all three channels keeps the hue.
    """
    red, green, blue = np.moveaxis(linear, 2, 0)
    largest = np.maximum(np.maximum(red, green), np.maximum(blue, KNEE))
    excess = (largest - KNEE) / (1 - KNEE)
    compressed = KNEE + (1 - KNEE) * excess / (1 + excess)
    return compressed / largest


@cache
def _srgb_encoding_table() -> np.ndarray:
    """The sRGB byte for each of `LINEAR_LEVELS` even steps of linear light from 0 to 1."""
    signal = srgb.encode(np.linspace(0, 1, LINEAR_LEVELS))
    return np.round(signal * 255).astype(np.uint8)
