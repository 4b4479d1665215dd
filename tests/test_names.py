"""Which files are photos, their order, and lists of them."""

import shutil
from pathlib import Path

import pytest

from sparsesplat import api
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import discover
from sparsesplat.formats.names import natural_key, unique_names
from sparsesplat.formats.photo_lists import read_photo_list
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.views import read_entries


def touched(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [root / name for name in names]


@pytest.mark.parametrize(
    "names", ["0 1 2 10 11", "f-9.color f-10.color", "0.25 0.5 1 1.125 10.0", "take2/9 take2/10 take10/1", "a a-2 b"]
)
def test_numbers_sort_by_value(names):
    paths = [Path(f"{name}.png") for name in names.split()]
    assert sorted([*reversed(paths)], key=natural_key) == paths


def test_names_that_macos_would_merge_are_kept_apart():
    assert unique_names([Path("a/\u00e9.png"), Path("b/e\u0301.png")]) == ["\u00e9", "e\u0301-2"]


@pytest.mark.parametrize(
    ("photos", "others"),
    [
        ("rgb/1.png rgb/10.png rgb/2.png", "confidence/1.png Normals/1.png thumbnails/1.jpg Masks/1.png"),
        ("a/rgb/1.png b/rgb/1.png", "a/mono_depth/1.png b/normal_maps/1.png"),
        ("f-1.color.png f-2.color.png", "f-1.depth.png f-2.depth.png"),
        ("a.jpg b.jpg c.jpg", "a_mask.png dynamic_mask_b.png c.jpg.png"),
        ("mask_1.jpg mask_2.jpg thumb.jpg", ""),  # which show a mask and a thumb
        ("normal/1.jpg normal/2.jpg", ""),
    ],
)
def test_maps_and_thumbnails_are_not_photos(tmp_path, photos, others):
    touched(tmp_path, others.split())
    assert touched(tmp_path, photos.split()) == discover(tmp_path).files()


def test_a_list_of_images_is_no_colmap_model(tmp_path):
    touched(tmp_path, ["a.jpg", "b.jpg", "images.txt"])
    assert discover(tmp_path).kind == "photos"


def test_what_is_passed_over_is_named(shoot, tmp_path, notes):
    for side, name in (("left", "000.png"), ("right", "002.png")):
        (tmp_path / "in" / side).mkdir(parents=True)
        shutil.copy(shoot / "images" / name, tmp_path / "in" / side / "1.png")
    touched(tmp_path / "in", ["confidence/1.png", "cameras.xml", "old/sparse/0/cameras.bin"])
    assert api.sfm(tmp_path / "in", workspace=tmp_path / "w")["photos"] == 2
    assert "Left out confidence/1.png" in notes.text
    assert "poses in cameras.xml, old/sparse/0/cameras.bin are not used" in notes.text
    files = {name: entry["file"] for name, entry in read_entries(Workspace(tmp_path / "w")).items()}
    assert files == {"1": "left/1.png", "1-2": "right/1.png"}


PHOTOS = {"1": "left/1.jpg", "1-2": "right/1.jpg", "Cafe\u0301": "Cafe\u0301.JPG", "a": None, "a, b": "a, b.jpg"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Caf\u00e9.jpg\nA.png", ["Cafe\u0301", "a"]),
        ('File name;;\r\n"a";;\r\n;;\r\n"a, b.jpg";;\r\n', ["a", "a, b"]),
        ("a,\u00a0b.jpg\n", ["a, b"]),
        ("a, 1-2\tcaf\u00e9\n", ["1-2", "Cafe\u0301", "a"]),
        ("C:\\scan\\right\\1.jpg\n", ["1-2"]),
        ("./left/1\n", ["1"]),
    ],
)
def test_lists(tmp_path, text, expected):
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert read_photo_list(tmp_path / "list.txt", PHOTOS) == expected


@pytest.mark.parametrize(("text", "cause"), [("1.jpg", "could be any of 1, 1-2"), ("a\nb", "does not have: b")])
def test_doubtful_lists_stop(tmp_path, text, cause):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(SparsesplatError, match=cause):
        read_photo_list(tmp_path / "list.txt", PHOTOS)
