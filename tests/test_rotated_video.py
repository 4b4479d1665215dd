"""Interlaced video that is flagged to be shown rotated. Its fields are lines of the stored frame, not the shown one."""

import numpy as np
import pytest
from test_video import ffmpeg

from sparsesplat import synthetic
from sparsesplat.formats.footage import Footage


def decoded(path):
    footage = Footage(path)
    count = len(list(footage.thumbnails(16)))
    return np.array(list(footage.frames(list(range(count)))), int)


@pytest.mark.parametrize("flag", ["tff", "prog"])
@pytest.mark.parametrize("degrees", [90, -90])
def test_rotation_does_not_change_the_deinterlacing(tmp_path, flag, degrees):
    """The frames are as wide as HD, so that once rotated they are taller than interlaced video ever is."""
    picture = synthetic.photograph_views(synthetic.orbit(2, 240, 180))[0].pixels
    panorama = np.tile(picture[40:136], (1, 6, 1))
    fields = np.array([panorama[:, 4 * n : 4 * n + 1280] for n in range(20)])
    woven = fields[::2].copy()
    woven[:, 1::2] = fields[1::2, 1::2]
    woven.tofile(tmp_path / "raw")
    source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "1280x96", "-i", tmp_path / "raw"
    ffmpeg(*source, "-vf", f"format=yuv444p,setfield={flag}", "-c:v", "ffv1", tmp_path / "level.mkv")
    ffmpeg("-display_rotation", degrees, "-i", tmp_path / "level.mkv", "-c", "copy", tmp_path / "rotated.mov")

    found = np.rot90(decoded(tmp_path / "rotated.mov"), -degrees // 90, axes=(1, 2))
    combing = np.abs(woven.astype(int) - fields[::2]).mean()
    assert np.abs(found - fields[::2]).mean() < combing / 2
    assert np.abs(found - decoded(tmp_path / "level.mkv")).max() <= 1
