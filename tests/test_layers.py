"""Masks and depth maps over photos that an EXIF tag turns."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from test_deform import write_clip
from test_photos import UNDO, exif

from sparsesplat import api
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.depths import read_depth
from sparsesplat.formats.photos import load_mask, write_png
from sparsesplat.geometry.shots import Lens, Shot
from sparsesplat.sfm.intake import NO_LENS, match_files_to_photos, read_pictures
from sparsesplat.sfm.undistort import Undistorter

SUBJECT = np.zeros((120, 160), np.uint8)
SUBJECT[10:70, 15:90] = 255
DEPTH = np.where(SUBJECT, 1000, 3000).astype(np.uint16)
NOISE = np.random.default_rng(0).integers(0, 40, (120, 160, 3), np.uint8)
PHOTO = NOISE + SUBJECT[..., None] // 2


def stored(pixels, orientation):
    return Image.fromarray(pixels).transpose(Image.Transpose[UNDO[orientation]])


def shot_with_layers(folder, orientation, layers, posed=False, photo=PHOTO):
    """The photo is turned by its tag. `layers` is "upright", "stored", or "tagged" as the photo is."""
    paths = [folder / f"{name}{orientation}.png" for name in ("photo", "mask", "depth")]
    picture = stored(photo, orientation)
    picture.save(paths[0], exif=exif(orientation))
    for path, values in zip(paths[1:], (SUBJECT, DEPTH), strict=True):
        image = Image.fromarray(values) if layers == "upright" else stored(values, orientation)
        image.save(path, exif=exif(orientation if layers == "tagged" else 1))
    lens = Lens("PINHOLE", *picture.size, (100, 100, 50, 50)) if posed else NO_LENS
    return Shot("", paths[0], lens, mask=paths[1], depth=paths[2])


def first_view(shots):
    shots, pictures = read_pictures(shots, None, to_srgb=True)
    without_distortion = Undistorter(lambda *_: (np.eye(3), None))
    return without_distortion.view(shots[0], pictures[0])


@pytest.mark.parametrize("posed", [False, True])
@pytest.mark.parametrize("layers", ["upright", "stored", "tagged"])
@pytest.mark.parametrize("orientation", UNDO)
def test_layers_are_turned_with_their_photo(tmp_path, orientation, layers, posed):
    view = first_view([shot_with_layers(tmp_path, orientation, layers, posed)])
    assert np.array_equal(view.alpha, stored(SUBJECT, orientation) if posed else SUBJECT)
    assert np.array_equal(view.depth, stored(DEPTH, orientation) if posed else DEPTH)


@pytest.mark.parametrize("layers", ["upright", "stored"])
def test_a_half_turn_without_edges_follows_the_other_layers_or_stops(tmp_path, layers):
    shots = [shot_with_layers(tmp_path, orientation, layers, photo=NOISE) for orientation in (3, 6)]
    assert np.array_equal(first_view(shots).alpha, SUBJECT)
    with pytest.raises(SparsesplatError, match=r"which way up .*3\.png"):
        first_view(shots[:1])


def test_a_dataset_without_edges_refers_to_the_stored_pixels(tmp_path):
    view = first_view([shot_with_layers(tmp_path, 3, "stored", posed=True, photo=NOISE)])
    assert np.array_equal(view.alpha, stored(SUBJECT, 3))


@pytest.mark.parametrize("kind", ["mask", "depth"])
def test_another_shape_or_an_unreadable_file_stops(tmp_path, kind):
    write_png(tmp_path / "a.png", PHOTO)
    write_png(tmp_path / "layer.png", SUBJECT.T.copy())
    shot = Shot("", tmp_path / "a.png", NO_LENS, **{kind: tmp_path / "layer.png"})
    with pytest.raises(SparsesplatError, match=r"layer\.png is 120x160, but its photo is 160x120"):
        read_pictures([shot], 2, to_srgb=True)
    (tmp_path / "layer.png").write_bytes(b"")
    with pytest.raises(SparsesplatError, match=r"layer\.png is (empty|missing)"):
        read_pictures([shot], 2, to_srgb=True)


@pytest.mark.parametrize("read", [lambda path, size: load_mask(path).resized(size), read_depth])
def test_a_small_layer_must_have_about_the_same_shape(tmp_path, read):
    write_png(tmp_path / "a.png", np.full((392, 518), 255, np.uint8))
    assert read(tmp_path / "a.png", (1024, 768)).shape == (768, 1024)
    with pytest.raises(SparsesplatError, match=r"518x392.*1024x683"):
        read(tmp_path / "a.png", (1024, 683))


@pytest.mark.parametrize("part", ["masks", "depth", "images_right"])
def test_a_clip_s_files_must_have_the_shape_of_its_frames(tmp_path, part):
    clip = write_clip(tmp_path / "clip", frames=2)
    if part == "images_right":
        (clip / "depth").rename(tmp_path / "unused")
    write_png(clip / part / "000.png", np.zeros((160, 128), np.uint8))
    with pytest.raises(SparsesplatError, match=r"000\.png is 128x160, .* 160x128"):
        api.sfm(clip, workspace=tmp_path / "w")


def test_accents_match_however_they_are_encoded():
    masks = [Path(unicodedata.normalize("NFD", name)) for name in ("hiver/Café.png", "été/Café.png")]
    assert match_files_to_photos([Path(unicodedata.normalize("NFC", "été/CAFÉ.jpg"))], masks, "masks") == masks[1:]
