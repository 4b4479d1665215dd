"""Cameras from captures that are far apart or misleading. Each must come out right, or be left out with its reason."""

import itertools
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import degrees_between
from PIL import Image
from posters import CAMERA, Poster, floor, grain, photograph, round_the_origin

from sparsesplat import api
from sparsesplat.geometry.camera import camera_centre
from sparsesplat.geometry.shots import Lens, Shot
from sparsesplat.sfm.background import stood_still
from sparsesplat.sfm.patches import verdict
from sparsesplat.sfm.patches.marks import find_marks
from sparsesplat.sfm.patches.photo import prepare
from sparsesplat.sfm.patches.place import place_by_patches
from sparsesplat.sfm.placement import Placement
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.views import read_views

FRONT = Poster((-0.7, -0.7, -0.7), (1.4, 0, 0), (0, 1.4, 0), grain(1))
SIDE = Poster((0.7, -0.7, -0.7), (0, 0, 1.4), (0, 1.4, 0), grain(2))
CORNER = [FRONT, SIDE, floor()]
NEARBY = [round_the_origin(degrees, height) for degrees, height in ((15, 1.2), (30, 1.5), (45, 1), (60, 1.3))]


def place(pictures, focal=None):
    """With a `focal` length, it counts as known."""
    shots = []
    for index, picture in enumerate(pictures):
        height, width = picture.shape[:2]
        params = (focal or 0.7 * width, width / 2, height / 2, 0)
        shots.append(Shot(str(index), Path(), Lens("SIMPLE_RADIAL", width, height, params, focal_known=bool(focal))))
    return place_by_patches(shots, pictures, seed=0)


def assert_right(placement, cameras, degrees=0.5, scale_error=0.02):
    assert len(placement.shots) == len(cameras)
    scales = []
    for (a, true_a), (b, true_b) in itertools.combinations(zip(placement.shots, cameras, strict=True), 2):
        turn = b.cam_from_world[:3, :3] @ a.cam_from_world[:3, :3].T
        assert degrees_between(turn, true_b.rotation @ true_a.rotation.T) < degrees
        baseline = np.linalg.norm(camera_centre(a.cam_from_world) - camera_centre(b.cam_from_world))
        scales.append(baseline / np.linalg.norm(true_a.centre - true_b.centre))
    assert max(scales) / min(scales) < 1 + scale_error
    assert placement.shots[0].lens.params[0] == pytest.approx(cameras[0].fx, rel=0.03)


def write_pictures(folder, pictures):
    folder.mkdir()
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{index}.png", compress_level=1)
    return folder


@pytest.fixture(scope="module")
def nearby_pictures():
    return [photograph(camera, CORNER) for camera in NEARBY]


def test_photos_sixty_degrees_apart(notes):
    cameras = [round_the_origin(degrees, height) for degrees, height in ((-20, 0.6), (40, 1), (100, 0.5))]
    placement = place([photograph(camera, CORNER) for camera in cameras])
    assert_right(placement, cameras)
    assert "matched again" in notes.text and not placement.guessed and not placement.marks

    tracks = placement.tracks
    for view_idx, shot in enumerate(placement.shots):
        focal, *_ = shot.lens.params
        pixels, _ = replace(CAMERA, fx=focal, fy=focal, cam_from_world=shot.cam_from_world).project(
            tracks.seen_by(view_idx)
        )
        assert np.median(np.abs(pixels - tracks.pixels[tracks.view_idx == view_idx])) < 0.2


def test_look_alike_sides_are_told_apart_by_the_ground():
    twins = [FRONT, SIDE._replace(texture=FRONT.texture), floor()]
    cameras = [round_the_origin(degrees, 0.6) for degrees in (-10, 15, 45, 75, 100)]
    assert_right(place([photograph(camera, twins) for camera in cameras]), cameras)


def test_an_off_centre_crop_and_a_passer_by(nearby_pictures, notes):
    pictures = [picture.copy() for picture in nearby_pictures]
    for picture, left in zip(pictures, (20, 130, 240, 350), strict=True):
        picture[120:340, left : left + 90] = grain(5)[:220, :90, None]
    pictures[2] = pictures[2][10:290, 130:470]
    placement = place(pictures)
    assert_right(placement, NEARBY)
    assert placement.shots[2].lens.params[1:3] == pytest.approx((240 - 130, 180 - 10), abs=4)
    assert "matched again" not in notes.text


def test_flat_ground_keeps_its_tagged_focal_length():
    places = [(-0.6, -0.3), (0, -0.35), (0.5, 0.2)]
    cameras = [CAMERA.looking_at(np.array([x, -2.5, z]), np.array([x, 0, z + 0.01]), (0, 0, -1)) for x, z in places]
    assert_right(place([photograph(camera, [floor()]) for camera in cameras], focal=400), cameras)


@pytest.mark.parametrize("tagged", [160, 1200])
def test_a_focal_length_that_an_edit_has_outdated_is_found_again(nearby_pictures, tagged):
    assert_right(place(nearby_pictures[:3], focal=tagged), NEARBY[:3])


def test_some_photos_from_one_spot_are_no_marks(nearby_pictures):
    first, second, *_ = nearby_pictures
    photos = [prepare(picture) for picture in (first, first, second, first, second, first, first[:300], first[:300])]
    assert not np.any([mark.any() for mark in find_marks(photos)])


def test_thin_strips_get_no_cameras():
    strips = np.random.default_rng(0).integers(0, 256, (2, 32, 4000, 3), np.uint8)
    assert not place(list(strips)).shots


def test_two_photos_of_a_plane_are_refused_if_both_its_poses_fit():
    far, near = round_the_origin(-10), round_the_origin(15)
    near = near.with_pose(near.rotation, 0.75 * near.centre)
    placement = place([photograph(camera, [FRONT]) for camera in (far, near)], focal=400)
    assert not placement.shots and set(placement.doubts.values()) == {verdict.AMBIGUOUS}


def test_unrelated_photos_of_like_texture_get_no_cameras():
    pictures = [cv2.cvtColor(grain(seed, 480)[:360], cv2.COLOR_GRAY2RGB) for seed in (1, 2)]
    assert not place(pictures, focal=400).shots


def test_a_chain_with_no_view_common_to_three_photos_is_a_named_guess():
    room = [
        Poster((-3, -3, -1), (0, 0, 4), (0, 6, 0), grain(1, 600)),
        Poster((-3, -3, 3), (6, 0, 0), (0, 6, 0), grain(2, 600)),
        Poster((3, -3, 3), (0, 0, -4), (0, 6, 0), grain(3, 600)),
        floor(y=0.9),
    ]
    directions = [np.array([np.sin(angle), 0, np.cos(angle)]) for angle in np.radians([-40, 0, 40])]
    cameras = [CAMERA.looking_at(0.6 * direction, direction) for direction in directions]
    placement = place([photograph(camera, room) for camera in cameras], focal=400)
    assert_right(placement, cameras, scale_error=0.15)
    assert len(placement.guessed) == 1


def test_a_watermark_is_hidden(nearby_pictures, tmp_path, notes):
    stamp = cv2.putText(
        np.zeros((360, 480), np.uint8), "PROOF 2031-07", (40, 320), cv2.FONT_HERSHEY_SIMPLEX, 1.2, 255, 2
    )
    outline = cv2.dilate(stamp, None)
    pictures = [np.where(outline[..., None] > 0, stamp[..., None], picture) for picture in nearby_pictures[:3]]
    assert api.sfm(write_pictures(tmp_path / "in", pictures), workspace=tmp_path / "w")["placed"] == 3
    for view in read_views(Workspace(tmp_path / "w"), ["0", "1", "2"]):
        assert view.opaque[stamp > 0].mean() < 0.05 and view.opaque[:270].all()
    assert "fixed to the frame of 0, 1, 2" in notes.text


def test_a_still_background_helps_a_subject_that_is_too_plain(nearby_pictures, tmp_path, notes):
    circles = [cv2.circle(np.zeros((360, 480), np.uint8), (x, 180), 40, 255, -1) for x in (200, 240, 280)]
    pictures = [
        np.maximum(circle[..., None], picture) for circle, picture in zip(circles, nearby_pictures, strict=False)
    ]
    masks = write_pictures(tmp_path / "masks", circles)
    assert api.sfm(write_pictures(tmp_path / "in", pictures), masks=masks, workspace=tmp_path / "w")["placed"] == 3
    (view,) = read_views(Workspace(tmp_path / "w"), ["1"])
    assert "background stood still" in notes.text and not view.pixels[:100].any()


def test_a_background_that_disagrees_with_the_subject_is_not_used():
    def turned(*degrees):
        poses = [round_the_origin(angle).cam_from_world for angle in degrees]
        return Placement([Shot(str(index), Path(), Lens("", 0, 0, ()), pose) for index, pose in enumerate(poses)])

    assert stood_still(turned(0, 30), turned(10, 42, 70))
    assert not stood_still(turned(0, 30), turned(0, 3, 5))  # a hand that wavers before a turntable
    assert not stood_still(Placement(), turned(0, 3, 5))
