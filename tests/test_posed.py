"""One scene in every posed layout must give the same cameras. The fixtures follow each format's specification."""

import json
import math
import shutil
import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from test_photos import exif

from sparsesplat import api
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import discover
from sparsesplat.formats.photos import write_png
from sparsesplat.settings import SplitOptions
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.split import choose_split
from sparsesplat.workspace.views import read_entries, read_views


def imported(dataset, **options):
    """The views that `sfm` stores for a dataset."""
    api.sfm(dataset, workspace=dataset.parent / "w", **options)
    workspace = Workspace(dataset.parent / "w")
    return read_views(workspace, list(read_entries(workspace)), with_depth=True)


def assert_same(found, views):
    assert len(found) == len(views)
    for ours, true in zip(found, views, strict=True):
        assert np.allclose(ours.camera.cam_from_world, true.camera.cam_from_world, atol=1e-6)
        assert np.allclose(ours.camera.intrinsic_matrix, true.camera.intrinsic_matrix) and np.array_equal(
            ours.pixels, true.pixels
        )


def edit(dataset, change):
    content = json.loads((dataset / "transforms.json").read_text())
    change(content)
    (dataset / "transforms.json").write_text(json.dumps(content), "utf-8-sig")


def colmap_pose(camera):
    """qw, qx, qy, qz, tx, ty and tz."""
    wxyz = Rotation.from_matrix(camera.rotation).as_quat(scalar_first=True)
    return (*wxyz, *camera.cam_from_world[:3, 3])


def colmap_text(folder, views):
    """A model for pictures of twice the size, with image ids that fall and have gaps."""
    camera_id = 7
    folder.mkdir(parents=True)
    (folder / "cameras.txt").write_text(f"# comment\n{camera_id} PINHOLE 480 360 480 480 240 180\n")
    lines = []
    for number, view in enumerate(views):
        pose = " ".join(map(str, colmap_pose(view.camera)))
        lines.append(f"{90 - 7 * number} {pose} {camera_id} {view.name}.png\n\n")
    (folder / "images.txt").write_text("".join(lines), "utf-8")
    (folder / "points3D.txt").touch()


def colmap_binary(folder, views):
    """A model with one SIMPLE_PINHOLE camera. Each file starts with its number of records."""
    camera_id = 3
    simple_pinhole = 0
    folder.mkdir(parents=True)
    camera = struct.pack("<IiQQ3d", camera_id, simple_pinhole, 240, 180, 240, 120, 90)
    (folder / "cameras.bin").write_bytes(struct.pack("<Q", 1) + camera)
    images = struct.pack("<Q", len(views))
    for number, view in enumerate(views):
        images += struct.pack("<I7dI", 5 * number + 2, *colmap_pose(view.camera), camera_id)
        images += f"{view.name}.png\0".encode()
        images += struct.pack("<Q", 0)  # keypoints
    (folder / "images.bin").write_bytes(images)
    (folder / "points3D.bin").write_bytes(struct.pack("<Q", 0))


def llff(folder, views):
    """Poses for pictures of eight times the size."""
    height_width_focal = [1440, 1920, 1920]
    near_and_far = [1, 9]
    rows = []
    for view in views:
        right, down, forward = view.camera.rotation
        matrix = np.column_stack([down, right, -forward, view.camera.centre, height_width_focal])
        rows.append([*matrix.ravel(), *near_and_far])
    np.save(folder / "poses_bounds.npy", rows)


@pytest.fixture
def bare(dataset):
    """The dataset's pictures, with no poses."""
    (dataset / "transforms.json").unlink()
    return dataset


@pytest.mark.parametrize(("write", "place"), [(colmap_text, "sparse"), (colmap_binary, "colmap/sparse/0"), (llff, "")])
def test_layouts(bare, views, write, place):
    write(bare / place, views)
    (bare / "images").rename(bare / "images_8")
    assert_same(imported(bare), views)


def test_our_own_colmap_model_with_rigs(trained, views, tmp_path):
    for part in ("sparse", "images"):
        shutil.copytree(trained / part, tmp_path / "copy" / part)
    assert_same(imported(tmp_path / "copy"), views)


def test_the_largest_model_wins_and_names_keep_their_spaces(bare, views, notes):
    colmap_text(bare / "sparse" / "0", views[:2])
    colmap_text(bare / "sparse" / "1", views)
    (bare / "images" / "004.png").rename(bare / "images" / "004 (my photo).png")
    listing = bare / "sparse" / "1" / "images.txt"
    listing.write_text(listing.read_text().replace("004.png", "004 (my photo).png"))
    assert_same(imported(bare), views)
    assert "Of 2 COLMAP models" in notes.text and "Rescaled" in notes.text


def test_blender(dataset, views):
    frames = json.loads((dataset / "transforms.json").read_text())["frames"]
    (dataset / "transforms.json").unlink()
    for part, chosen in (("train", frames[:3]), ("test", frames[3:])):
        listed = [{"file_path": "./" + f["file_path"][:-4], "transform_matrix": f["transform_matrix"]} for f in chosen]
        (dataset / f"transforms_{part}.json").write_text(
            json.dumps({"camera_angle_x": 2 * math.atan(0.5), "frames": listed})
        )
    assert_same(imported(dataset), views)
    assert api.densify(workspace=dataset.parent / "w", method="none")["test"] == ["003", "004"]


def test_loose_paths_missing_pictures_and_rotation_tags(dataset, views, notes):
    def change(content):
        content["frames"][0]["file_path"] = "images\\000"
        content["frames"][1]["file_path"] = "images/001.PNG"

    edit(dataset, change)
    Image.fromarray(views[2].pixels).save(dataset / "images" / "002.png", exif=exif(6))
    (dataset / "images" / "004.png").unlink()
    assert_same(imported(dataset), views[:4])
    assert "missing: 004.png" in notes.text and "001.PNG" in notes.text


@pytest.mark.parametrize("fisheye", [False, True])
def test_distortion_is_removed(dataset, views, fisheye):
    """A dot is drawn where OpenCV's lens model puts a point, and must end where our camera does."""
    point = np.array([[[0.3, -0.2, 1.0]]])
    matrix = np.array([[230.0, 0, 124], [0, 245, 87], [0, 0, 1]])
    names = ["k1", "k2", "k3", "k4"] if fisheye else ["k1", "k2", "p1", "p2"]
    distortion = [-0.2, 0.05, 0.004, -0.003]
    terms = dict(zip(names, distortion, strict=True))
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    pixel, _ = project(point, np.zeros(3), np.zeros(3), matrix, np.array(distortion))
    dot = 255 * np.exp(-np.square(views[0].camera.pixel_grid() - pixel.ravel()).sum(2) / 8)
    write_png(dataset / "images" / "000.png", dot.round().astype(np.uint8))
    lens = {"fl_x": 230, "fl_y": 245, "cx": 124, "cy": 87, "is_fisheye": fisheye} | terms
    edit(dataset, lambda content: content["frames"][0].update(lens))
    view = imported(dataset)[0]
    found = np.average(view.camera.pixel_grid().reshape(-1, 2), 0, view.pixels[..., 0].ravel())
    assert found == pytest.approx((view.camera.intrinsic_matrix @ point.ravel())[:2], abs=0.1)


def test_masks_and_depth_of_another_size_for_some_frames(dataset, notes):
    write_png(dataset / "mask.png", np.uint8([[0, 0, 255, 255]] * 3))
    write_png(dataset / "depth.png", np.uint16([[0] * 4, [3000] * 4, [3000] * 4]))
    edit(dataset, lambda content: content["frames"][0].update(mask_path="mask.png", depth_file_path="depth.png"))
    first, second, *_ = imported(dataset)
    assert first.alpha[0, 119:121].tolist() == [0, 255] and first.depth[59:61, 0].tolist() == [0, 3000]
    assert second.depth is None and "no masks for 001" in notes.text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"transform_matrix": np.full((4, 4), np.nan).tolist()}, r"002\.png: the pose is not finite"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "mirrored"),
        ({"camera_model": "EQUIRECTANGULAR"}, "EQUIRECTANGULAR"),
        ({"w": 300}, "another shape"),
        ({"fl_x": "long"}, "wrong form"),
    ],
)
def test_bad_frames_are_named(dataset, fields, cause):
    edit(dataset, lambda content: content["frames"][2].update(fields))
    with pytest.raises(SparsesplatError, match=cause):
        imported(dataset)


def test_inverted_poses_stop_before_training(dataset):
    def invert(content):
        for frame in content["frames"]:
            frame["transform_matrix"] = np.linalg.inv(frame["transform_matrix"]).tolist()

    edit(dataset, invert)
    with pytest.raises(SparsesplatError, match="do not fit the photos"):
        api.run(dataset, workspace=dataset.parent / "w")


def test_broken_files_are_named(bare, views):
    llff(bare, views[:4])
    with pytest.raises(SparsesplatError, match=r"4 poses but .* 5 pictures"):
        imported(bare)
    colmap_binary(bare / "sparse" / "0", views)
    listing = bare / "sparse" / "0" / "images.bin"
    listing.write_bytes(listing.read_bytes()[:-12])
    with pytest.raises(SparsesplatError, match="not a whole COLMAP model"):
        imported(bare)
    (bare / "transforms.json").write_text('{"frames": [')
    with pytest.raises(SparsesplatError, match="not valid JSON"):
        imported(bare)


def test_llff_rows_and_the_papers_split_follow_names_as_text(bare, views):
    names = ["1", "10", "11", "2", "3"]
    for view, name in zip(views, names, strict=True):
        (bare / "images" / f"{view.name}.png").rename(bare / "images" / f"{name}.png")
    llff(bare, views)
    found = imported(bare)
    assert_same(found, views)
    assert choose_split(dict.fromkeys(view.name for view in found), SplitOptions(holdout=3)).test == ["1", "2"]


@pytest.mark.parametrize("photos", ["", "images"])
def test_a_colmap_model_beside_the_photos(bare, views, notes, photos):
    for path in list(bare.glob("images/*")):
        path.rename(bare / photos / path.name)
    colmap_text(bare / "text", views[:4])
    for path in list(bare.glob("text/*")):
        path.rename(bare / photos / path.name)
    assert_same(imported(bare), views[:4])
    assert "Left out 004.png" in notes.text
    photo_names = [f"{view.name}.png" for view in views]
    assert [path.name for path in discover(bare).files()] == ["cameras.txt", "images.txt", *photo_names]


def test_accents_match_however_they_are_encoded(dataset, views):
    typed, stored = "Caf\u00e9", "Cafe\u0301"
    (dataset / "images" / "000.png").rename(dataset / "images" / f"00 {stored}.png")
    (dataset / "images").rename(dataset / stored)

    def change(content):
        for frame in content["frames"]:
            frame["file_path"] = frame["file_path"].replace("images", typed).replace("000", f"00 {typed}")
        content["test_filenames"] = [f"{stored}/00 {stored}.png"]

    edit(dataset, change)
    assert_same(imported(dataset), views)
    assert read_entries(Workspace(dataset.parent / "w"))[f"00 {stored}"]["role"] == "test"
    (dataset / "transforms.json").unlink()
    colmap_text(dataset / "sparse", [replace(views[0], name=f"00 {typed}"), *views[1:]])
    assert_same(imported(dataset, images=typed), views)


def test_instant_ngps_depth_and_masks(dataset):
    left = np.zeros((180, 240), np.uint8)
    left[:, :60] = 255
    maps = {"images/dynamic_mask_000.png": left, "images/001.png.alpha.png": left, "d.png": np.uint16(left) * 4}
    for name, values in maps.items():
        write_png(dataset / name, values)

    def change(content):
        content["integer_depth_scale"] = 0.001
        content["frames"][0]["depth_path"] = "d.png"
        content["frames"][1]["depth_path"] = "missing.png"

    edit(dataset, change)
    first, second, third, *_ = imported(dataset)
    assert np.array_equal(first.alpha, 255 - left) and np.array_equal(first.depth, maps["d.png"])
    assert np.array_equal(second.alpha, left) and second.depth is None and third.alpha.all()
    assert {dataset / name for name in maps} < set(discover(dataset).files())
    (dataset / "own").mkdir()
    write_png(dataset / "own" / "000.png", left)
    assert np.array_equal(imported(dataset, masks=dataset / "own")[0].alpha, left)


def polycam(root, views, border=0):
    """The uncorrected cameras are a metre off, and the uncorrected pictures are negatives."""
    for name in ("images", "corrected_images", "cameras", "corrected_cameras", "depth", "confidence"):
        (root / "keyframes" / name).mkdir(parents=True)
    write_png(root / "thumbnail.png", views[0].pixels)
    for view in views:
        camera = view.camera
        stem = f"5210{view.name}"
        framed = np.zeros_like(view.pixels)
        framed[border:] = view.pixels[border:]
        pictures = {
            "images": 255 - view.pixels,
            "corrected_images": framed,
            "depth": np.full((3, 4), 1250, np.uint16),
            "confidence": np.uint8([[0, 127, 255, 255]] * 3),
        }
        for name, picture in pictures.items():
            write_png(root / "keyframes" / name / f"{stem}.png", picture)
        for name, shift in (("cameras", 1), ("corrected_cameras", 0)):
            right, down, forward = camera.rotation
            pose = np.c_[right, -down, -forward, camera.centre + shift]
            fields = {key: getattr(camera, key) for key in ("fx", "fy", "cx", "cy", "width", "height")}
            fields |= {f"t_{row}{column}": value for (row, column), value in np.ndenumerate(pose)}
            (root / "keyframes" / name / f"{stem}.json").write_text(json.dumps(fields | {"blur_score": 100}))
    return root


def test_polycam(tmp_path, views):
    root = polycam(tmp_path / "capture", views[:3])
    found = imported(root)
    assert_same(found, views[:3])
    assert found[0].depth[90, 30::60].tolist() == [0, 1250, 1250, 1250]
    read = {path.parent.name for path in discover(root).files()}
    assert read == {"corrected_images", "corrected_cameras", "depth", "confidence"}
    assert discover(root / "keyframes").files() == discover(root).files()
    shutil.rmtree(root / "keyframes" / "corrected_cameras")
    uncorrected = imported(root)[0]
    assert uncorrected.camera.centre == pytest.approx(views[0].camera.centre + 1)
    assert np.array_equal(uncorrected.pixels, 255 - views[0].pixels)
    (root / "keyframes" / "cameras" / "5210001.json").write_text('{"fx": 1}')
    with pytest.raises(SparsesplatError, match=r"5210001\.json: 'fy' is missing"):
        imported(root)
    shutil.rmtree(root / "keyframes" / "cameras")  # as photo mode exports
    assert discover(root).files() == sorted(root.glob("keyframes/images/*"))


def test_polycams_black_border_is_cropped(tmp_path, views):
    view = imported(polycam(tmp_path / "capture", views[:3], border=3))[0]
    assert np.array_equal(view.pixels, views[0].pixels[5:-5, 5:-5]) and view.depth.shape == (170, 230)
    assert (view.camera.width, view.camera.cx, view.camera.cy, view.camera.fx) == (230, 115, 85, 240)
