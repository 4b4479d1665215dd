"""Reading a video's frames as upright, progressive sRGB pictures, through the ffmpeg that imageio-ffmpeg ships."""

import re
import subprocess
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from sparsesplat.compute import threads
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats import cicp
from sparsesplat.progress import log

# By ffmpeg's names: the code points (ITU-T H.273) of the primaries and transfer curves that need converting to sRGB.
PRIMARIES = {"bt2020": cicp.BT2020, "smpte431": cicp.DCI_P3, "smpte432": cicp.DISPLAY_P3}
TRANSFERS = {"linear": cicp.LINEAR, "smpte2084": cicp.PQ, "arib-std-b67": cicp.HLG}

# An interlaced frame weaves two moments ("fields") from its even and odd lines, so that moving edges look combed.
# The field order says which came first: the top field ("tff") or the bottom one ("bff").
TALLEST_INTERLACED = 1088  # lines: no broadcast or camera format above HD is interlaced
MIN_COMBED_FRACTION = 0.3  # of the frames that can be judged; film on television has two combed frames in five
# One field order must be this many times as common as the other, since fine texture is mistaken for either.
FIELD_ORDER_MAJORITY = 9
# By the anticlockwise degrees that a video is flagged to be rotated by: the filters that undo and redo that.
QUARTER_TURNS = {90: ("transpose=clock", "transpose=cclock"), 270: ("transpose=cclock", "transpose=clock")}
# Stretches the width by the sample aspect ratio.
SQUARE_PIXELS = "scale=iw*sar:ih:flags=bicubic+accurate_rnd+full_chroma_int"


class Footage:
    """A video file. Run through `thumbnails` before `frames`: that pass finds interlacing which is not flagged."""

    def __init__(self, path: Path) -> None:
        """Decode the first frame, for what ffmpeg's `showinfo` filter logs about it."""
        self._path = path
        command = self._command("showinfo", "-frames:v 1 -f null -")
        messages = subprocess.run(command, capture_output=True, check=False).stderr.decode(errors="replace")
        first_frame = re.search(r"showinfo.* s:(?P<width>\d+)x(?P<height>\d+) i:(?P<scan>[PTB])", messages)
        if not first_frame:
            raise SparsesplatError(
                f"No picture can be decoded from {path}. If it plays elsewhere, convert it: ffmpeg -i IN OUT.mp4"
            )
        self._field_order = {"T": "tff", "B": "bff"}.get(first_frame["scan"])  # P is progressive
        rotation = re.search(r"rotation of (-?\d+)\.\d+ degrees", messages)
        self._rotation_degrees = int(rotation[1]) % 360 if rotation else 0
        # `showinfo` sees the frame upright, so after a quarter turn the stored rows are its columns.
        stored_lines = int(first_frame["width" if self._rotation_degrees in QUARTER_TURNS else "height"])
        self._may_have_unflagged_fields = not self._field_order and stored_lines <= TALLEST_INTERLACED
        colour = dict(re.findall(r"\bcolor_(primaries|trc):(\S+)", messages))
        primaries = PRIMARIES.get(colour.get("primaries", ""), cicp.BT709)
        transfer = TRANSFERS.get(colour.get("trc", ""), cicp.SRGB)
        self._colour_space = cicp.colour_space(primaries, transfer)

    def thumbnails(self, side: int) -> Iterator[np.ndarray]:
        """Each frame as (side, side) uint8: grey, and squeezed into a square."""
        filters = []
        if self._may_have_unflagged_fields:
            filters.append(self._on_stored_lines("idet"))  # which counts the combed frames
        filters.append(f"scale={side}:{side}:flags=area")
        count, messages = yield from self._decode(",".join(filters), "-c:v pgm -pix_fmt gray", channels=1)
        if "[error]" in messages:
            log.warning("%s is damaged or cut off. Using the %d frames that can be decoded.", self._path, count)
        self._field_order = self._field_order or _detected_field_order(messages)

    def frames(self, numbers: list[int]) -> Iterator[np.ndarray]:
        """Those frames, counted from 0 and in rising order, as (height, width, 3) uint8 sRGB with square pixels."""
        filters = [f"select='{_any_of(numbers)}'", SQUARE_PIXELS]
        if self._field_order:
            log.info("%s is interlaced, so its frames are deinterlaced.", self._path.name)
            deinterlace = f"bwdif=mode=send_frame:parity={self._field_order}:deint=all"
            filters.insert(0, self._on_stored_lines(deinterlace))
        space = self._colour_space  # None if the colours can be taken as sRGB
        if space:
            log.info("Converting %s from %s to sRGB.", self._path.name, "HDR" if space.is_hdr else "its colour space")
        pixel_format = "rgb48be" if space else "rgb24"  # 16 bits, so that converting leaves no bands
        output = f"-frames:v {len(numbers)} -c:v ppm -pix_fmt {pixel_format}"
        for frame in self._decode(",".join(filters), output, channels=3, expected=len(numbers)):
            yield cicp.to_srgb(frame, space) if space else frame

    def _on_stored_lines(self, field_filter: str) -> str:
        """`field_filter`, wrapped so that it sees the fields as rows. ffmpeg's own rotation can make them columns."""
        if self._rotation_degrees not in QUARTER_TURNS:
            return field_filter
        undo, redo = QUARTER_TURNS[self._rotation_degrees]
        return f"{undo},{field_filter},{redo}"

    def _command(self, filters: str, output: str) -> list[str]:
        """An ffmpeg call that passes each stored frame, upright, through `filters` once, whatever the frame rate.

        `output` holds ffmpeg's output options and destination, separated by spaces.
        """
        options = "-nostdin -hide_banner -nostats -loglevel level+info -protocol_whitelist file"
        source = ["-threads", str(threads.count()), "-i", f"file:{self._path}"]
        # 0:V:0 is the first video stream that is not a cover picture.
        selection = ["-map", "0:V:0", "-fps_mode", "passthrough", "-vf", filters]
        return [get_ffmpeg_exe(), *options.split(), *source, *selection, *output.split()]

    def _decode(
        self, filters: str, output: str, channels: int, expected: int = 1
    ) -> Generator[np.ndarray, None, tuple[int, str]]:
        """Yield at least `expected` frames, which `output` encodes as Netpbm. Return their count and ffmpeg's log."""
        command = self._command(filters, f"{output} -f image2pipe -")
        count = 0
        with tempfile.TemporaryFile() as log_file:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log_file) as decoder:
                assert decoder.stdout
                for frame in _netpbm_pictures(decoder.stdout, channels):
                    count += 1
                    yield frame
            log_file.seek(0)
            messages = log_file.read().decode(errors="replace")
        was_killed = decoder.returncode < 0
        if was_killed or count < expected:
            errors = re.findall(r"\[(?:error|fatal)\] (.*\w)", messages)
            cause = errors[0] if errors and not was_killed else "ffmpeg was stopped, perhaps for lack of memory"
            raise SparsesplatError(f"Decoding {self._path} ended after {count} frames: {cause}.")
        return count, messages


def _netpbm_pictures(stream: IO[bytes], channels: int) -> Iterator[np.ndarray]:
    """Each whole picture of a stream of PGM (height, width) or PPM (height, width, 3) files, of 8 or 16 bits."""
    while True:
        header = b"".join(stream.readline() for _ in range(3)).split()  # the kind, width, height and highest value
        if len(header) < 4:
            return
        width, height, highest = map(int, header[1:])
        sample = np.dtype(np.uint8 if highest < 256 else ">u2")
        length = height * width * channels * sample.itemsize
        data = stream.read(length)
        if len(data) < length:
            return
        shape = (height, width, channels) if channels > 1 else (height, width)
        yield np.frombuffer(data, sample).reshape(shape)


def _detected_field_order(messages: str) -> str | None:
    """The order, "tff" or "bff", in the last summary that ffmpeg's `idet` filter logged. None if progressive."""
    summaries = re.findall(r"Multi frame detection: TFF: *(\d+) BFF: *(\d+) Progressive: *(\d+)", messages)
    if not summaries:
        return None
    top_first, bottom_first, progressive = map(int, summaries[-1])
    fewer, more = sorted((top_first, bottom_first))
    is_often_combed = more > MIN_COMBED_FRACTION * (more + fewer + progressive)
    keeps_its_order = more >= FIELD_ORDER_MAJORITY * fewer
    if not (is_often_combed and keeps_its_order):
        return None
    return "tff" if top_first > bottom_first else "bff"


def _any_of(numbers: list[int]) -> str:
    """An ffmpeg expression that is true for the frames with these numbers.

    It is a balanced tree of sums, since ffmpeg limits an expression's depth.
    """
    if len(numbers) == 1:
        return f"eq(n,{numbers[0]})"
    half = len(numbers) // 2
    return f"({_any_of(numbers[:half])}+{_any_of(numbers[half:])})"
