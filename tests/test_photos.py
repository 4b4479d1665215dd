"""Photos as people save them, and captures that cannot work."""

import json
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import cli, degrees_between
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from PIL.TiffImagePlugin import IFDRational
from scipy.spatial.transform import Rotation

from sparsesplat import api, synthetic
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.photos import UnreadablePhoto, read_header, read_photo, with_alpha, write_png
from sparsesplat.geometry.shots import Lens, Shot
from sparsesplat.sfm.intake import NO_LENS, have_one_profile, read_pictures
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.views import read_cameras, read_entries

UNDO = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


def exif(orientation=1, **tags):
    found = Image.Exif()
    found[ExifTags.Base.Orientation] = orientation
    found.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    return found


def taken(path, **options):
    (shot,), (pixels,) = read_pictures([Shot("", path, NO_LENS)], None, to_srgb=True, **options)
    return shot, pixels


def folder_of(folder, pictures):
    folder.mkdir()
    for number, pixels in enumerate(pictures):
        write_png(folder / f"{number}.png", pixels)
    return folder


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", UNDO)
def test_exif_orientation_is_applied_once(views, tmp_path, orientation, suffix):
    Image.fromarray(views[0].pixels).transpose(Image.Transpose[UNDO[orientation]]).save(
        tmp_path / f"a{suffix}", exif=exif(orientation)
    )
    assert np.array_equal(taken(tmp_path / f"a{suffix}")[1], views[0].pixels)


def test_a_sideways_grey_tiff(views, tmp_path):
    grey = views[0].pixels[..., 1]
    Image.fromarray(grey).transpose(Image.Transpose[UNDO[6]]).save(tmp_path / "a.tif", exif=exif(6))
    assert np.array_equal(taken(tmp_path / "a.tif")[1][..., 1], grey)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("WEBP", "RGB"), ("AVIF", "RGB"), ("TIFF", "CMYK"), ("JPEG", "CMYK"), ("PNG", "P"), ("PNG", "RGBA")],
)
def test_formats_are_judged_by_content(views, tmp_path, kind, mode):
    image = Image.fromarray(views[0].pixels)
    (image.quantize() if mode == "P" else image.convert(mode)).save(
        tmp_path / "a.jpg", kind, **({} if kind == "TIFF" else {"quality": 95})
    )
    assert np.abs(read_photo(tmp_path / "a.jpg").astype(int) - views[0].pixels).mean() < 2.5


def test_heic(tmp_path):
    """The file holds a red left half and a blue right half."""
    shutil.copy(__file__.replace("test_photos.py", "halves.heic"), tmp_path / "a.HEIC")
    assert taken(tmp_path / "a.HEIC")[1][32, [8, 56]] == pytest.approx(np.array([[200, 0, 0], [0, 0, 200]]), abs=6)


@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_are_rescaled(views, tmp_path, channels):
    pixels = views[0].pixels[..., :channels].squeeze()
    write_png(tmp_path / "a.png", pixels * np.uint16(257))
    assert np.array_equal(read_photo(tmp_path / "a.png")[..., :channels].squeeze(), pixels)


def test_a_colour_profile_is_converted(tmp_path):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = b"br"  # a space whose red and blue are swapped
    Image.new("RGB", (40, 40), (200, 100, 0)).save(tmp_path / "a.png", icc_profile=bytes(profile))
    assert read_photo(tmp_path / "a.png")[0, 0] == pytest.approx([0, 100, 200], abs=2)
    assert read_photo(tmp_path / "a.png", to_srgb=False)[0, 0].tolist() == [200, 100, 0]


def with_code_points(path, primaries, transfer):
    """A picture whose stored colour is (200, 0, 0) at the left, in the format that the suffix names."""
    red = Image.new("RGB", (64, 64), (200, 0, 0))
    if path.suffix == ".png":
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
        red.save(path, pnginfo=chunks)
        return path
    if path.suffix == ".avif":
        red.save(path, quality=100)
    else:
        shutil.copy(Path(__file__).with_name("halves.heic"), path)
    content = bytearray(path.read_bytes())
    struct.pack_into(">HH", content, content.index(b"colrnclx") + 8, primaries, transfer)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("suffix", [".png", ".avif", ".heic"])
def test_colour_code_points_are_converted(tmp_path, suffix):
    """Display P3's red is 1.2249 times sRGB's in linear light, which takes 200 to 219."""
    srgb = with_code_points(tmp_path / f"srgb{suffix}", 1, 13)
    p3 = with_code_points(tmp_path / f"p3{suffix}", 12, 13)
    hdr = with_code_points(tmp_path / f"hdr{suffix}", 9, 18)
    assert read_photo(srgb)[32, 8].tolist() == pytest.approx([200, 0, 0], abs=3)
    assert read_photo(p3)[32, 8].tolist() == pytest.approx([219, 0, 0], abs=3)
    assert read_photo(p3, to_srgb=False)[32, 8].tolist() == pytest.approx([200, 0, 0], abs=3)
    shared = [have_one_profile([Shot("", path, NO_LENS) for path in paths]) for paths in ([p3], [p3, srgb], [hdr])]
    assert shared == [True, False, False]


@pytest.mark.parametrize(
    ("size", "changes", "focal"),
    [
        ((900, 600), {}, 1250),
        ((900, 600), {"FocalPlaneXResolution": 250.0, "FocalPlaneResolutionUnit": 3}, 1250),
        ((900, 600), {"DateTimeOriginal": "2024:05:02 10:00:00"}, 1250),
        ((450, 300), {}, 625),
        ((300, 450), {}, 625),
        ((600, 600), {}, None),
        ((450, 300), {"ExifImageWidth": 450, "ExifImageHeight": 300, "DateTimeOriginal": "2024:05:01 09:00:00"}, None),
        ((900, 600), {"FocalPlaneXResolution": 72.0}, None),
    ],
)
def test_the_focal_plane_s_resolution_gives_the_focal_length(tmp_path, size, changes, focal):
    """A 50 mm lens on a sensor 36 mm wide. Photos that were cropped, or resized by an editor, give no focal length."""
    camera = {"FocalLength": 50.0, "FocalPlaneXResolution": 635.0, "ExifImageWidth": 900, "ExifImageHeight": 600}
    tags = exif(**camera | changes)
    tags[ExifTags.Base.DateTime] = "2024:05:02 10:00:00"
    Image.new("RGB", size).save(tmp_path / "a.jpg", exif=tags)
    lens = taken(tmp_path / "a.jpg")[0].lens
    assert (lens.params[0] if lens.focal_known else None) == pytest.approx(focal)


def test_hidden_colours_affect_nothing(views, tmp_path):
    alpha = np.repeat([[255] * 120 + [0] * 120], 180, 0).astype(np.uint8)
    for name, hidden in (("a", 0), ("b", 255)):
        write_png(
            tmp_path / f"{name}.png", np.dstack([np.where(alpha[..., None], views[0].pixels, np.uint8(hidden)), alpha])
        )
    assert np.array_equal(*(read_photo(tmp_path / f"{name}.png", (100, 75)) for name in "ab"))


def test_large_photos_are_reduced_and_exif_gives_the_focal_length(tmp_path, notes):
    Image.new("RGB", (4032, 3024)).save(tmp_path / "a.jpg", exif=exif(6, FocalLengthIn35mmFilm=26))
    shot, pixels = taken(tmp_path / "a.jpg")
    assert pixels.shape == (1024, 768, 3) and shot.lens.params[0] == pytest.approx(26 / 43.27 * 1280, rel=1e-3)
    assert "3024x4032 to 768x1024" in notes.text


@pytest.mark.parametrize("lens", [NO_LENS, Lens("PINHOLE", 64, 48, (60, 60, 32, 24))])
@pytest.mark.parametrize(
    ("tags", "exposure"),
    [
        ({"ExposureTime": 0.01, "ISOSpeedRatings": 200, "FNumber": 2.0}, 0.5),
        ({"ExposureTime": 0.01, "ISOSpeedRatings": (200, 0), "FNumber": IFDRational(0, 0)}, 2),
        ({"ExposureTime": 0.01, "ISOSpeedRatings": 65535, "RecommendedExposureIndex": 102400, "FNumber": 4.0}, 64),
        ({"ExposureTime": IFDRational(1, 0), "ISOSpeedRatings": 200, "FNumber": 2.0}, None),
        ({"ExposureTime": 0.01, "ISOSpeedRatings": 0, "FNumber": 2.0}, None),
        ({"ExposureTime": 0.01, "FNumber": 2.0}, None),
    ],
)
def test_exif_gives_the_exposure(tmp_path, lens, tags, exposure):
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg", exif=exif(**tags))
    (shot,), _ = read_pictures([Shot("", tmp_path / "a.jpg", lens)], None, to_srgb=True)
    assert shot.exposure == pytest.approx(exposure)


def test_a_mask_that_hides_white_hides_everything_but_zero(tmp_path):
    Image.new("RGB", (48, 48)).save(tmp_path / "a.png")
    write_png(tmp_path / "mask.png", np.uint8([[0, 1, 255]] * 3))
    shot = Shot("", tmp_path / "a.png", NO_LENS, mask=tmp_path / "mask.png", mask_hides_white=True)
    _, (pixels,) = read_pictures([shot], None, to_srgb=True)
    assert pixels[0, [8, 24, 40], 3].tolist() == [255, 0, 0]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_photos_past_the_limit_and_spheres_are_refused(tmp_path, notes):
    Image.new("1", (17_000, 16_000)).save(tmp_path / "huge.png")
    with pytest.raises(UnreadablePhoto, match="more than 260 megapixels"):
        read_header(tmp_path / "huge.png")
    Image.new("RGB", (200, 100)).save(tmp_path / "sphere.jpg", xmp=b'<x GPano:ProjectionType="equirectangular"/>')
    assert (
        read_pictures([Shot("", tmp_path / "sphere.jpg", NO_LENS)], None, True) == ([], [])
        and "360-degree" in notes.text
    )


def test_an_untidy_folder(small_views, tmp_path):
    folder = tmp_path / "my photos [ü]"
    folder.mkdir()
    for name, view in zip(["[red] é.1.JPG", "a.jpg", "a.png", "<b>x&y.png"], small_views, strict=False):
        Image.fromarray(view.pixels).save(folder / name, quality=97)
    shutil.copy(folder / "a.png", folder / "copy.png")
    (folder / "cut.jpg").write_bytes((folder / "a.jpg").read_bytes()[:2000])
    Image.effect_noise((120, 90), 60).save(folder / "other.png")
    for junk in ("empty.jpg", ".DS_Store", "._a.jpg", "Thumbs.db", "a.xmp", "a.MOV", "a.dng"):
        (folder / junk).touch()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = cli("run", folder, "-w", tmp_path / "w ö", "--preset", "fast", "--steps", 3, "--json")
    result = json.loads(done.stdout)
    assert result["densify"]["train"] == ["<b>x&y", "[red] é.1", "a", "a-2"]
    assert result["sfm"]["left_out"] == ["copy", "cut", "empty", "other"]
    assert all(
        text in done.stderr
        for text in ("[red] é.1", "cut.jpg", "a.dng", "same picture", "Could not place other", "estimated")
    )
    report = (tmp_path / "w ö" / "report.html").read_text("utf-8")
    assert "&lt;b&gt;x&amp;y" in report and "<b>x" not in report and str(tmp_path) not in report
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def test_two_photos_in_two_subfolders(views, tmp_path):
    (tmp_path / "in").mkdir()
    for name, view in (("left", views[1]), ("right", views[2])):
        folder_of(tmp_path / "in" / name, [view.pixels])
    assert api.run(tmp_path / "in", workspace=tmp_path / "w", preset="fast", steps=1)["densify"]["train"] == [
        "0",
        "0-2",
    ]


def test_mixed_zooms_and_sizes(tmp_path):
    cameras = synthetic.orbit(4, 320, 240)
    cameras[1], cameras[3] = replace(cameras[1], fx=430, fy=430), cameras[3].resized(280, 210)
    api.sfm(folder_of(tmp_path / "in", map(synthetic.photograph, cameras)), workspace=tmp_path / "w")
    found = read_cameras(Workspace(tmp_path / "w"), list("0123"))
    assert [camera.fx for camera in found] == pytest.approx([320, 430, 320, 280], rel=0.05)
    assert degrees_between(found[3].rotation @ found[0].rotation.T, cameras[3].rotation @ cameras[0].rotation.T) < 0.6


def test_the_largest_group_is_used(small_views, tmp_path, notes):
    mirrored = [255 - view.pixels[:, ::-1] for view in small_views[:2]]
    result = api.sfm(
        folder_of(tmp_path / "in", [view.pixels for view in small_views[:3]] + mirrored), workspace=tmp_path / "w"
    )
    assert (result["placed"], result["left_out"]) == (3, ["3", "4"]) and "Could not place 3, 4" in notes.text


def test_a_turntable_needs_masks(tmp_path):
    cameras, masks, pictures = synthetic.orbit(3, 320, 240, 24), [], []
    wall = cv2.resize(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8), (320, 240))
    for camera in cameras:
        masks.append(cv2.circle(np.zeros((240, 320), np.uint8), (160, 133), 80, 255, -1))
        pictures.append(np.where(masks[-1][..., None], synthetic.photograph(camera), wall))
    with pytest.raises(SparsesplatError, match=r"turntable.*--masks"):
        api.sfm(folder_of(tmp_path / "in", pictures), workspace=tmp_path / "w")
    assert api.sfm(tmp_path / "in", masks=folder_of(tmp_path / "masks", masks), workspace=tmp_path / "w")["placed"] == 3
    assert len(read_entries(Workspace(tmp_path / "w"))) == 3 and with_alpha(wall, masks[0])[0, 0].sum() == 0


def test_captures_that_cannot_work(views, tmp_path):
    camera, rng = views[2].camera, np.random.default_rng(0)
    turns = Rotation.from_euler("y", [[-9], [0], [9]], degrees=True).as_matrix()
    cases = {
        "has 0": [],
        "has 1": [views[0].pixels],
        "all the same picture": [views[0].pixels] * 3,
        "no two of them share a view": list(rng.integers(0, 256, (3, 90, 120, 3), np.uint8)),
        "turned on the spot": [
            synthetic.photograph(camera.with_pose(turn @ camera.rotation, camera.centre)) for turn in turns
        ],
    }
    for cause, pictures in cases.items():
        with pytest.raises(SparsesplatError, match=cause):
            api.sfm(folder_of(tmp_path / f"{len(cause)}{cause[-1]}", pictures), workspace=tmp_path / "w")
    (folder_of(tmp_path / "raw", []) / "a.CR2").touch()
    with pytest.raises(SparsesplatError, match="JPEG or TIFF"):
        api.sfm(tmp_path / "raw", workspace=tmp_path / "w")
    assert api.status(workspace=tmp_path / "w")["stages"]["sfm"]["state"] == "missing"
