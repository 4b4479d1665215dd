"""One scene in every posed layout must give the same cameras. The fixtures follow each format's specification."""

import json
import math
import shutil
import struct

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from test_photos import exif

from sparsesplat import api
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.photos import write_png
from sparsesplat.stages.store import read_entries, read_views
from sparsesplat.stages.workspace import Workspace


def imported(dataset, **options):
    api.sfm(dataset, workspace=dataset.parent / "w", **options)
    workspace = Workspace(dataset.parent / "w")
    return read_views(workspace, list(read_entries(workspace)), with_depth=True)


def assert_same(found, views):
    assert len(found) == len(views)
    for ours, true in zip(found, views, strict=True):
        assert np.allclose(ours.camera.cam_from_world, true.camera.cam_from_world, atol=1e-6)
        assert np.allclose(ours.camera.matrix, true.camera.matrix) and np.array_equal(ours.pixels, true.pixels)


def edit(dataset, change):
    content = json.loads((dataset / "transforms.json").read_text())
    change(content)
    (dataset / "transforms.json").write_text(json.dumps(content), "utf-8-sig")


def poses(views):
    return [
        (*Rotation.from_matrix(v.camera.rotation).as_quat(scalar_first=True), *v.camera.cam_from_world[:3, 3])
        for v in views
    ]


def colmap_text(folder, views, camera="PINHOLE 480 360 480 480 240 180"):
    folder.mkdir(parents=True)
    (folder / "cameras.txt").write_text(f"# comment\n7 {camera}\n")
    lines = [
        f"{90 - 7 * n} {' '.join(map(str, pose))} 7 {views[n].name}.png\n\n" for n, pose in enumerate(poses(views))
    ]
    (folder / "images.txt").write_text("".join(lines))
    (folder / "points3D.txt").touch()


def colmap_binary(folder, views):
    folder.mkdir(parents=True)
    (folder / "cameras.bin").write_bytes(struct.pack("<QIiQQ3d", 1, 3, 0, 240, 180, 240, 120, 90))
    records = [
        struct.pack("<I7dI", 5 * n + 2, *pose, 3) + f"{views[n].name}.png".encode() + bytes(9)
        for n, pose in enumerate(poses(views))
    ]
    (folder / "images.bin").write_bytes(struct.pack("<Q", len(views)) + b"".join(records))
    (folder / "points3D.bin").write_bytes(bytes(8))


def llff(folder, views):
    rows = [
        np.r_[np.c_[v.camera.rotation.T[:, [1, 0, 2]] * [1, 1, -1], v.camera.centre, [1440, 1920, 1920]].ravel(), 1, 9]
        for v in views
    ]
    np.save(folder / "poses_bounds.npy", rows)


@pytest.fixture
def bare(dataset):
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
        content["frames"][0]["file_path"], content["frames"][1]["file_path"] = "images\\000", "images/001.PNG"

    edit(dataset, change)
    Image.fromarray(views[2].pixels).save(dataset / "images" / "002.png", exif=exif(6))
    (dataset / "images" / "004.png").unlink()
    assert_same(imported(dataset), views[:4])
    assert "missing: 004.png" in notes.text and "001.PNG" in notes.text


@pytest.mark.parametrize("fisheye", [False, True])
def test_distortion_is_removed(dataset, views, fisheye):
    """A dot is drawn where OpenCV's lens model puts a point, and must end where our camera does."""
    point, matrix = np.array([[[0.3, -0.2, 1.0]]]), np.array([[230.0, 0, 124], [0, 245, 87], [0, 0, 1]])
    terms = dict(
        zip(["k1", "k2", "k3", "k4"] if fisheye else ["k1", "k2", "p1", "p2"], [-0.2, 0.05, 0.004, -0.003], strict=True)
    )
    pixel = (cv2.fisheye if fisheye else cv2).projectPoints(
        point, np.zeros(3), np.zeros(3), matrix, np.array(list(terms.values()))
    )[0]
    dot = 255 * np.exp(-np.square(views[0].camera.pixel_grid() - pixel.ravel()).sum(2) / 8)
    write_png(dataset / "images" / "000.png", dot.round().astype(np.uint8))
    lens = {"fl_x": 230, "fl_y": 245, "cx": 124, "cy": 87, "is_fisheye": fisheye} | terms
    edit(dataset, lambda content: content["frames"][0].update(lens))
    view = imported(dataset)[0]
    found = np.average(view.camera.pixel_grid().reshape(-1, 2), 0, view.pixels[..., 0].ravel())
    assert found == pytest.approx((view.camera.matrix @ point.ravel())[:2], abs=0.1)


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
    edit(
        dataset,
        lambda content: [
            f.update(transform_matrix=np.linalg.inv(f["transform_matrix"]).tolist()) for f in content["frames"]
        ],
    )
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
