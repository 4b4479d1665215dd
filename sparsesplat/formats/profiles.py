"""A picture's colour profile, as ICC data or as code points (see `cicp`), and its conversion to sRGB."""

import io
import struct
from pathlib import Path

import numpy as np
import pi_heif
from PIL import Image, ImageCms

from sparsesplat.formats import cicp

Profile = bytes | cicp.ColourSpace | None  # bytes are an ICC profile, and None is sRGB

PNG_SIGNATURE_BYTES = 8
PNG_CHUNK_HEADER = struct.Struct(">I4s")  # length and type
CICP_BYTES = 4
PNG_CHECKSUM_BYTES = 4


def read_profile(image: Image.Image, path: Path) -> Profile:
    """The profile of a picture opened from `path`.

    If it has both kinds, a PNG's code points win, and any other format's ICC data.
    """
    codes = _png_cicp(path) if image.format == "PNG" else None
    if codes:
        primaries, transfer, _matrix, full_range = codes
        return cicp.colour_space(primaries, transfer, bool(full_range))
    icc = image.info.get("icc_profile")
    if icc:
        return icc
    # Pillow does not report an AVIF's code points. It has HEIC's container, which libheif reads without decoding.
    info = pi_heif.open_heif(path).info if image.format == "AVIF" else image.info
    nclx = info.get("nclx_profile")  # the container's name for code points
    if nclx:  # the decoder has applied its matrix and range
        return cicp.colour_space(nclx["color_primaries"], nclx["transfer_characteristics"])
    return None


def _png_cicp(path: Path) -> bytes | None:
    """The four code points in a PNG's cICP chunk, which Pillow skips. None if there is no such chunk, whole."""
    with path.open("rb") as file:
        file.seek(PNG_SIGNATURE_BYTES)
        while True:
            header = file.read(PNG_CHUNK_HEADER.size)
            if len(header) < PNG_CHUNK_HEADER.size:
                return None
            length, kind = PNG_CHUNK_HEADER.unpack(header)
            if kind == b"cICP":
                code_points = file.read(CICP_BYTES)
                return code_points if length == len(code_points) == CICP_BYTES else None
            if kind == b"IDAT":  # the pixels, which cICP must precede
                return None
            file.seek(length + PNG_CHECKSUM_BYTES, io.SEEK_CUR)


def in_srgb(image: Image.Image, profile: Profile) -> Image.Image:
    """An RGB, RGBA or CMYK picture as sRGB, with its alpha if it has any."""
    if isinstance(profile, cicp.ColourSpace):
        pixels = np.array(image)
        pixels[..., :3] = cicp.to_srgb(pixels[..., :3], profile)
        return Image.fromarray(pixels)
    mode = "RGB" if image.mode == "CMYK" else image.mode
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile or b""))
        return ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode=mode) or image
    except (OSError, ImageCms.PyCMSError):  # no profile, or one for grey
        return image.convert(mode)
