"""Writing video, through the ffmpeg program that imageio-ffmpeg ships."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from sparsesplat.compute import threads
from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing

QUALITY_CRF = 18  # x264's constant rate factor. Lower is better, and this is close to visually lossless
CROP_TO_EVEN_SIZE = "crop=trunc(iw/2)*2:trunc(ih/2)*2:0:0"  # yuv420p has one colour sample for 2x2 pixels


def write_video(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], fps: float) -> None:
    """Write H.264 that browsers play, from frames (height, width, 3) of uint8 RGB. `size` is width and height.

    An odd last row or column is cut off.
    """
    with replacing(path) as draft:
        command = _encoder_command(draft, size, fps)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as encoder:
            assert encoder.stdin
            with suppress(BrokenPipeError):  # ffmpeg's own message says why
                for frame in frames:
                    encoder.stdin.write(frame.tobytes())
            _, stderr = encoder.communicate()
        if encoder.returncode:
            errors = stderr.decode(errors="replace").strip().splitlines()
            cause = errors[0] if errors else "ffmpeg was stopped"
            raise SparsesplatError(f"Cannot write {path}: {cause}.")


def _encoder_command(path: Path, size: tuple[int, int], fps: float) -> list[str]:
    """The ffmpeg call that encodes raw frames from its standard input."""
    width, height = size
    options = [
        "-v error -y",  # print only errors, and overwrite
        f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -",
        # Convert by the BT.709 matrix and say so, or else players guess the matrix from the size.
        f"-vf {CROP_TO_EVEN_SIZE},scale=out_color_matrix=bt709 -pix_fmt yuv420p -colorspace bt709",
        f"-c:v libx264 -preset veryfast -crf {QUALITY_CRF} -threads {threads.count()}",
        "-movflags +faststart",  # the index comes first, so that playing can start during the download
    ]
    # With "file:", a colon in the name is not taken for a protocol.
    return [get_ffmpeg_exe(), *" ".join(options).split(), f"file:{path}"]
