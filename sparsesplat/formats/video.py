"""Video, through the ffmpeg program that imageio-ffmpeg ships."""

import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from sparsesplat.compute import threads
from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing
from sparsesplat.progress import log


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


def _decoding(path: Path, rest: str) -> list[str]:
    """Every stored frame once, upright, whatever count the header gives. `rest` starts with the filters."""
    source = f"-nostdin -hide_banner -nostats -loglevel level+info -protocol_whitelist file -threads {threads.count()}"
    return [
        get_ffmpeg_exe(),
        *source.split(),
        "-i",
        f"file:{path}",
        *f"-map 0:V:0 -fps_mode passthrough -vf {rest}".split(),
    ]


def thumbnails(path: Path, side: int) -> Iterator[np.ndarray]:
    """Each frame, grey and squeezed into a square."""
    command, count = _decoding(path, f"scale={side}:{side}:flags=area -f rawvideo -pix_fmt gray -"), 0
    with tempfile.TemporaryFile() as messages:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=messages) as decoder:
            assert decoder.stdout
            while len(frame := decoder.stdout.read(side * side)) == side * side:
                count += 1
                yield np.frombuffer(frame, np.uint8).reshape(side, side)
        messages.seek(0)
        said = messages.read(1 << 20)
    if not count:
        raise SparsesplatError(
            f"No picture can be decoded from {path}. If it plays elsewhere, convert it: ffmpeg -i IN OUT.mp4"
        )
    if b"[error]" in said:
        log.warning("%s is damaged or cut off. Using the %d frames that can be decoded.", path, count)
    if b"smpte2084" in said or b"arib-std-b67" in said:
        log.warning("%s is HDR video, so its colours will look flat. Record with HDR off for better ones.", path)


def _any_of(numbers: list[int]) -> str:
    """As a balanced tree, since ffmpeg limits an expression's depth."""
    half = len(numbers) // 2
    return f"({_any_of(numbers[:half])}+{_any_of(numbers[half:])})" if half else f"eq(n,{numbers[0]})"


def save_frames(path: Path, numbers: list[int], folder: Path) -> list[Path]:
    """Those frames, counted from 0, as PNG files with square pixels."""
    command = _decoding(
        path, f"select='{_any_of(numbers)}',scale=iw*sar:ih,setsar=1 -pix_fmt rgb24 -compression_level 1"
    )
    pattern = str(folder).replace("%", "%%") + "/%05d.png"
    subprocess.run([*command, pattern], capture_output=True, check=False)
    saved = zip(sorted(folder.glob("?????.png")), numbers, strict=False)
    return [file.rename(folder / f"frame-{number:06d}.png") for file, number in saved]
