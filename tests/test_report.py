"""The report's claims, against generated scenes whose true depth is known."""

import base64
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from conftest import QUICK, opened
from test_deform import write_clip

from sparsesplat import api, synthetic
from sparsesplat.commands.report import write_report
from sparsesplat.quality.consistency import Evidence, Photo, check_depth
from sparsesplat.surface.depth import SurfaceDepth

MISFIT = "does not reproduce its own training photos"


def on_wall(camera):
    """(height, width) bool: the pixels that show the wall."""
    rays = camera.rays(camera.pixel_grid()).reshape(-1, 3)
    _, shapes = synthetic.trace(camera.centre, rays)
    return shapes.reshape(camera.height, camera.width) == synthetic.Shape.WALL


def with_blank_wall(view):
    paint = np.random.default_rng(int(view.name)).normal(195, 1, view.pixels.shape).astype(np.uint8)
    return replace(view, pixels=np.where(on_wall(view.camera)[..., None], paint, view.pixels))


def middle_evidence(views, wall_factor=1.0):
    """The middle of three views' evidence and wall, given the true depth with the wall's scaled by this factor."""
    photos = []
    for view in views:
        depth = synthetic.true_depth(view.camera) * np.where(on_wall(view.camera), wall_factor, 1)
        photos.append(Photo.of(view, SurfaceDepth(view.camera, depth.astype(np.float32))))
    left, middle, right = photos
    return check_depth(middle, [left, right]), on_wall(views[1].camera)


def page(workspace, tmp_path):
    with opened(workspace) as scene:
        write_report(tmp_path / "page.html", scene)
    return (tmp_path / "page.html").read_text("utf-8")


def test_true_depth_on_texture_is_confirmed_whatever_the_exposure(views):
    darker = replace(views[2], pixels=(views[2].pixels * 0.7).astype(np.uint8))
    evidence, _ = middle_evidence([views[0], darker, views[4]])
    assert np.mean(evidence == Evidence.CONFIRMED) > 0.9


@pytest.mark.parametrize("factor", [0.8, 0.92, 1.08, 1.3])
def test_wrong_depth_on_texture_is_not_confirmed(views, factor):
    evidence, wall = middle_evidence(views[::2], factor)
    assert np.mean(evidence[wall] == Evidence.CONFIRMED) < 0.1
    assert np.mean(evidence[wall] == Evidence.MISMATCHED) > 0.7
    assert np.mean(evidence[~wall] == Evidence.CONFIRMED) > 0.8


@pytest.mark.parametrize("factor", [0.8, 1.0])
def test_a_blank_wall_is_never_confirmed(views, factor):
    evidence, wall = middle_evidence([with_blank_wall(view) for view in views[::2]], factor)
    assert np.mean(evidence[wall] == Evidence.BLANK) > 0.95


def test_photos_from_almost_one_place_confirm_nothing():
    camera = synthetic.orbit(3, 120, 90)[1]
    cameras = [camera.with_pose(camera.rotation, camera.centre + np.array([x, 0, 0])) for x in (-0.02, 0, 0.02)]
    evidence, _ = middle_evidence(synthetic.photograph_views(cameras))
    assert not np.any(evidence == Evidence.CONFIRMED)


def test_what_the_other_photos_mask_is_seen_only_once(views):
    left, right = (replace(view, pixels=np.dstack([view.pixels, 0 * view.alpha])) for view in views[::4])
    evidence, _ = middle_evidence([left, views[2], right])
    assert np.mean(evidence == Evidence.ONE_VIEWPOINT) > 0.9


def test_the_page_tints_a_blank_wall_and_names_what_was_left_out(views, tmp_path):
    synthetic.write_dataset(tmp_path / "in", [*map(with_blank_wall, views[::2]), replace(views[1], name="a&b")])
    (tmp_path / "in" / "images" / "a&b.png").write_bytes(b"")
    api.run(tmp_path / "in", workspace=tmp_path / "w", **QUICK)
    text = (tmp_path / "w" / "report.html").read_text("utf-8")
    assert "Left out, 1 of 4: a&amp;b." in text
    assert "More photos will not help" in text
    wall = np.mean([on_wall(view.camera) for view in views[::2]])
    assert int(re.search(r"(\d+)% of what the photos show is too plain", text)[1]) == pytest.approx(100 * wall, abs=8)
    jpeg = base64.b64decode(re.search(r'view from 002" src="[^,]*,([^"]*)', text)[1])
    blue, _, red = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[35:55, 60:260].mean((0, 1))
    assert blue > red + 60  # the wall itself is grey


def test_a_trained_model_gets_no_warning(trained, tmp_path):
    text = page(trained, tmp_path)
    assert MISFIT not in text and "Left out" not in text and "too plain" not in text


@pytest.mark.parametrize("method", ["stereo", "none"])
def test_a_one_step_blur_is_told_to_train_for_longer(small_workspace, small_shoot, tmp_path, method):
    api.run(
        small_shoot,
        workspace=small_workspace,
        test_list=small_shoot / "test.txt",
        method=method,
        preset="fast",
        steps=1,
    )
    text = page(small_workspace, tmp_path)
    assert MISFIT in text and "train --steps 580" in text and "Take the next" not in text
    assert ("densify --method stereo" in text) == (method == "none")


def test_a_clip_is_not_said_to_confirm_its_depth(tmp_path):
    api.run(write_clip(tmp_path / "clip", 5), workspace=tmp_path / "w", steps=5)
    text = (tmp_path / "w" / "report.html").read_text("utf-8")
    assert "camera cannot confirm it" in text and "on 5 frames" in text
    assert "photos confirm" not in text and "Take the next" not in text
