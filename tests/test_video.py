"""Video in and out."""

import subprocess

import cv2
import numpy as np
import pytest
from imageio_ffmpeg import get_ffmpeg_exe

from sparsesplat import api, synthetic
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.photos import read_photo
from sparsesplat.formats.video import write_video
from sparsesplat.sfm.keyframes import choose, extract_keyframes


def ffmpeg(*args):
    subprocess.run([get_ffmpeg_exe(), "-v", "error", *map(str, args)], check=True)


@pytest.fixture(scope="module")
def frames():
    pictures = [view.pixels for view in synthetic.photo_shoot(synthetic.orbit(8, 240, 180))]
    return [cv2.blur(sharp, (9, 1)) if blurred else sharp for sharp in pictures for blurred in (True, False, True)]


@pytest.fixture(scope="module")
def video(tmp_path_factory, frames):
    path = tmp_path_factory.mktemp("video") / "walk 100%.mp4"
    write_video(path, frames, (240, 180), 30)
    return path


def test_stops_follow_the_motion_and_not_the_clock():
    chosen = choose(np.r_[np.full(100, 1e-3), np.full(20, 5e-3)], np.arange(120) % 2, 5)
    assert len(set(chosen)) == 5 and all(n % 2 for n in chosen) and sum(n > 80 for n in chosen) == 3


def test_a_video_gives_sharp_frames_and_cameras(video, tmp_path):
    api.sfm(video, frames=4, workspace=tmp_path)
    assert [int(path.stem[-6:]) % 3 for path in (tmp_path / "images").iterdir()] == [1] * 4


def test_rotated_10_bit_hevc_with_a_varying_rate(video, frames, tmp_path, notes):
    filters = "transpose=1,setpts=N*N/200/TB+N/30/TB,setparams=color_trc=arib-std-b67"
    ffmpeg(
        "-i",
        video,
        "-vf",
        filters,
        "-fps_mode",
        "vfr",
        "-c:v",
        "libx265",
        "-crf",
        12,
        "-pix_fmt",
        "yuv420p10le",
        tmp_path / "side.mp4",
    )
    ffmpeg("-display_rotation", 90, "-i", tmp_path / "side.mp4", "-c", "copy", tmp_path / "a.MOV")
    paths = extract_keyframes(tmp_path / "a.MOV", tmp_path, 100)
    assert len(paths) == 24 and np.abs(read_photo(paths[4]).astype(int) - frames[4]).mean() < 4
    assert "Kept 24 of the 24" in notes.text and "HDR" in notes.text


def test_broken_videos(video, tmp_path, notes):
    (tmp_path / "cut.mp4").write_bytes(video.read_bytes()[: video.stat().st_size * 3 // 4])
    assert 2 < len(extract_keyframes(tmp_path / "cut.mp4", tmp_path, 100)) < 24 and "cut off" in notes.text
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.2", tmp_path / "sound.mp4")
    with pytest.raises(SparsesplatError, match="convert it: ffmpeg"):
        api.sfm(tmp_path / "sound.mp4", workspace=tmp_path / "w")


def test_the_fly_through_is_h264_that_stays_on_the_scene(trained, views, tmp_path):
    count = api.render(workspace=trained, output=tmp_path / "fly.mp4")["frames"]
    reader = cv2.VideoCapture(str(tmp_path / "fly.mp4"))
    read = np.array([reader.read()[1] for _ in range(count)], np.int16)
    assert b"avc1" in (tmp_path / "fly.mp4").read_bytes()[:2000] and not reader.read()[0]
    assert np.abs(read.mean((1, 2))[:, ::-1] - views[2].pixels.mean((0, 1))).max() < 8
    assert 0 < np.abs(read - np.roll(read, 1, 0)).mean((1, 2, 3)).max() < 8  # smooth, round the loop's end too
