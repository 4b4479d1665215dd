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


def write_video(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], fps: float) -> None:
    """H.264 that browsers play, from RGB frames. An odd last row or column is cut off."""
    source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps} -i -"
    colour = "-vf crop=trunc(iw/2)*2:trunc(ih/2)*2:0:0,scale=out_color_matrix=bt709 -pix_fmt yuv420p -colorspace bt709"
    codec = f"-c:v libx264 -preset veryfast -crf 18 -threads {threads.count()} -movflags +faststart"
    with replacing(path) as draft:
        command = [get_ffmpeg_exe(), *f"-v error -y {source} {colour} {codec}".split(), f"file:{draft}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as encoder:
            assert encoder.stdin
            with suppress(BrokenPipeError):  # ffmpeg's own message says why
                for frame in frames:
                    encoder.stdin.write(frame.tobytes())
            complaint = encoder.communicate()[1].decode(errors="replace").strip()
        if encoder.returncode:
            raise SparsesplatError(
                f"Cannot write {path}: {complaint.splitlines()[0] if complaint else 'ffmpeg was stopped'}."
            )
