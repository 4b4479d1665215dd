"""Video in and out."""

import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from imageio_ffmpeg import get_ffmpeg_exe

from sparsesplat import api, synthetic
from sparsesplat.colmap import Colmap
from sparsesplat.colmap.sift import choose_pairs
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.photos import read_photo
from sparsesplat.formats.video import write_video
from sparsesplat.geometry.shots import pinhole_shot
from sparsesplat.sfm.keyframes import choose_keyframes, extract_keyframes, measure_frames
from sparsesplat.sfm.matching import match_sift


def ffmpeg(*args):
    subprocess.run([get_ffmpeg_exe(), "-v", "error", *map(str, args)], check=True)


@pytest.fixture(scope="module")
def frames():
    pictures = [view.pixels for view in synthetic.photograph_views(synthetic.orbit(8, 240, 180))]
    return [cv2.blur(sharp, (9, 1)) if blurred else sharp for sharp in pictures for blurred in (True, False, True)]


@pytest.fixture(scope="module")
def video(tmp_path_factory, frames):
    path = tmp_path_factory.mktemp("video") / "walk 100%.mp4"
    write_video(path, frames, (240, 180), 30)
    return path


def test_stops_follow_the_motion_and_not_the_clock():
    chosen = choose_keyframes(np.r_[np.full(100, 1e-3), np.full(20, 5e-3)], np.arange(120) % 2, 5)
    assert len(set(chosen)) == 5 and all(n % 2 for n in chosen) and sum(n > 80 for n in chosen) == 3


def panned(offsets_px):
    """Thumbnails of 256x256 pixels, each this far along a textured wall."""
    noise = np.random.default_rng(0).integers(0, 256, (32, 80), np.uint8)
    wall = cv2.resize(noise, (640, 256), interpolation=cv2.INTER_CUBIC)
    return [wall[:, offset : offset + 256] for offset in offsets_px]


@pytest.mark.parametrize("step_px", [1, 8])
def test_a_pan_by_one_side_is_measured_as_that_at_any_speed(step_px):
    motion, _ = measure_frames(panned(range(0, 257, step_px)))
    assert motion.sum() == pytest.approx(1, abs=0.1)  # the quickest optical flow falls a little short


def test_shake_does_not_add_up():
    motion, _ = measure_frames(panned([0, 3] * 50))
    assert motion.sum() == pytest.approx(3 / 256, rel=0.2)


@pytest.mark.parametrize(("sides", "expected"), [(0, 8), (1.7, 21), (7, 87), (30, 200)])
def test_the_number_of_frames_follows_the_motion_within_limits(notes, sides, expected):
    assert len(choose_keyframes(np.full(1000, sides / 1000), np.ones(1000), None)) == expected
    assert ("raise --frames" in notes.text) == (expected == 200)


def test_a_fast_turn_after_a_long_pause_is_covered():
    motion = np.r_[np.full(300, 1e-4), np.full(40, 0.04), np.full(100, 4e-3)]
    chosen = choose_keyframes(motion, np.ones(len(motion)), None)
    assert np.diff(motion.cumsum()[chosen]).max() < 0.13  # twice the usual gap would be 0.16


def test_a_cut_earns_one_frame():
    motion = np.full(100, 0.01)
    motion[50] = 1
    assert len(choose_keyframes(motion, np.ones(100), None)) == 13  # 12 without the cut


def test_a_walk_that_returns_is_matched_with_its_start():
    angles = np.arange(30) * 2 * np.pi / 30
    pairs = choose_pairs(np.cos(angles[:, None] - angles), neighbours=2)
    in_order = {(first, second) for first in range(30) for second in range(first + 1, min(first + 3, 30))}
    assert set(pairs) == in_order | {(0, 29)}


def test_a_photo_is_not_its_own_neighbour():
    similarities = np.eye(8)
    similarities[0, 7] = similarities[7, 0] = 0.5
    assert (0, 7) in choose_pairs(similarities, neighbours=1)


def test_an_empty_list_of_pairs_matches_nothing(small_views):
    shots = [pinhole_shot(view) for view in small_views[:2]]
    pictures = [view.pixels for view in small_views[:2]]
    with Colmap() as colmap:
        assert not match_sift(colmap, shots, pictures, "usual", seed=0, pairs=[]).pairs
        assert list(match_sift(colmap, shots, pictures, "usual", seed=0, pairs=None).pairs) == [(0, 1)]


def test_a_video_gives_sharp_frames_and_cameras(video, tmp_path):
    api.sfm(video, frames=4, workspace=tmp_path)
    assert [int(path.stem[-6:]) % 3 for path in (tmp_path / "images").iterdir()] == [1] * 4


def test_rotated_10_bit_hevc_with_a_varying_rate(video, frames, tmp_path, notes):
    filters = "transpose=1,setpts=N*N/200/TB+N/30/TB"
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
    assert "Kept 24 of the 24" in notes.text


def filmed(folder, frames, filters="null", *options):
    """The frames that come back from a video of `frames`, made with these ffmpeg filters and options."""
    height, width = frames[0].shape[:2]
    np.array(frames).tofile(folder / "raw")
    source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-i", folder / "raw"
    ffmpeg(*source, "-vf", filters, *(options or H264), folder / "a.mkv")
    return np.array([read_photo(path) for path in extract_keyframes(folder / "a.mkv", folder, 100)], int)


H264 = "-pix_fmt", "yuv420p", "-preset", "veryfast", "-crf", 18
PATCHES = np.uint8([[0, 0, 0], [30, 30, 30], [128, 128, 128], [190, 60, 50], [60, 170, 80], [50, 70, 190], [255] * 3])
FROM_SRGB = "format=gbrp,zscale=pin=bt709:tin=iec61966-2-1:min=gbr:rin=full:p=bt709:t=iec61966-2-1:agamma=0:npl=203"


@pytest.mark.parametrize(
    ("target", "layout", "white"),
    [
        ("m=bt709:r=limited", "yuv420p", 255),
        ("m=bt709:r=full", "yuv420p", 255),
        ("m=smpte170m:r=limited", "yuv420p", 255),
        ("p=smpte432:m=bt709:r=limited", "yuv420p10le", 255),
        ("p=bt2020:t=smpte2084:m=bt2020nc:r=limited", "yuv420p10le", 231),
    ],
)
def test_colours_come_back_as_srgb(tmp_path, target, layout, white):
    """zimg encodes them. In HDR, white leaves room for highlights."""
    chart = np.tile(np.roll(PATCHES, 1, 0).repeat(16, 0), (32, 1, 1))
    found = filmed(tmp_path, [chart] * 2, f"{FROM_SRGB}:{target},format={layout}", "-c:v", "ffv1")
    assert found[0, 16, 24::16] == pytest.approx(PATCHES[:-1], abs=2)
    assert found[0, 16, 8] == pytest.approx([white] * 3, abs=2)


def test_hlg_is_tone_mapped(tmp_path, notes):
    """By ITU-R BT.2408, a signal of 38% is a grey card at 26 nits, and 75% is white at 203."""
    chart = np.tile(np.uint8([97, 191, 230, 255]).repeat(16)[:, None], (32, 1, 3))
    tags = "setparams=color_primaries=bt2020:color_trc=arib-std-b67"
    found = filmed(tmp_path, [chart] * 2, f"{FROM_SRGB}:m=bt2020nc:r=limited,format=yuv420p10le,{tags}", "-c:v", "ffv1")
    card, white, bright, peak = found[0, 16, 8::16, 1]
    assert (card, white) == pytest.approx((100, 231), abs=2) and white < bright < peak and "HDR" in notes.text


@pytest.mark.parametrize(
    "filters",
    [
        "pad=240:240:0:30",
        "pad=640:180:200:0",
        "pad=320:400:40:110:0x101010",
        "pad=240:184:0:0",
        "pad=240:260:0:40,drawbox=60:232:100:10:white:fill",
    ],
)
def test_black_bars_are_cut_off(frames, tmp_path, filters):
    found = filmed(tmp_path, frames[1::3], filters)
    assert found.shape == (8, 180, 240, 3) and np.abs(found - frames[1::3]).mean() < 5


@pytest.mark.parametrize("scene", ["dim", "spotlit", "night sky"])
def test_a_dark_scene_has_no_bars(frames, tmp_path, scene):
    y, x = np.mgrid[-1:1:180j, -1:1:240j]
    light = {"dim": 0.06 + 0 * x, "spotlit": (0.7 - np.hypot(x, y)).clip(0, 0.3) * 3, "night sky": y > -0.4}[scene]
    assert filmed(tmp_path, [np.uint8(frame * light[..., None]) for frame in frames[1::3]]).shape == (8, 180, 240, 3)


def test_an_odd_size_is_kept(frames, tmp_path):
    odd = [frame[:179, :239] for frame in frames[1:6:3]]
    assert np.abs(filmed(tmp_path, odd, "format=yuv420p", "-c:v", "ffv1") - odd).mean() < 3


@pytest.mark.parametrize("flag", ["tff", "prog"])
def test_interlaced_frames_are_not_combed(frames, tmp_path, flag):
    fields = [frames[1][:, 4 * n : 4 * n + 160] for n in range(20)]
    woven = np.array(fields[::2])
    woven[:, 1::2] = np.array(fields[1::2])[:, 1::2]
    found = filmed(tmp_path, woven, f"format=yuv444p,setfield={flag}", "-c:v", "ffv1")
    assert np.abs(found - fields[::2]).mean() < np.abs(woven.astype(int) - fields[::2]).mean() / 2


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_progressive_frames_are_not_deinterlaced(frames, tmp_path, notes, rows):
    pan = [frames[1][rows * n : rows * n + 140, n : n + 200] for n in range(16)]
    assert np.abs(filmed(tmp_path, pan, "format=yuv444p", "-c:v", "ffv1") - pan).mean() < 1
    assert "is interlaced" not in notes.text


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named(video, tmp_path):
    (tmp_path / "frame-000002.png").symlink_to("/dev/full")
    with pytest.raises(SparsesplatError, match="No space left"):
        extract_keyframes(video, tmp_path, 100)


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
