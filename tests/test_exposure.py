"""Evening out exposure, on photos all round a glossy ball. Gains fitted to its features alone run from 0.7 to 1.5."""

from dataclasses import replace

import glossy
import numpy as np
import pytest
from PIL import ExifTags, Image

from sparsesplat import api, synthetic
from sparsesplat.formats.photos import with_alpha
from sparsesplat.geometry.camera import LocalFrame
from sparsesplat.geometry.shots import Tracks
from sparsesplat.stereo.gains import exposure_gains
from sparsesplat.stereo.overlap import Overlap, measure_overlaps
from sparsesplat.stereo.survey import PARTNERS, choose_partners, survey
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.start import read_start

COUNT = 24
UNTAGGED = [None] * COUNT
STOPS = np.random.default_rng(0).permutation(np.linspace(-0.5, 0.5, COUNT))
BRIGHTNESS = 2 ** (STOPS / glossy.GAMMA)
WHITE_BALANCE = np.random.default_rng(1).uniform(0.96, 1.04, (COUNT, 3))


def ball_features(views):
    """Points on the ball, sighted by the cameras that they face."""
    points = glossy.BALL_RADIUS * glossy.unit(np.random.default_rng(0).normal(size=(400, 3)))
    centres = np.array([view.camera.centre for view in views])
    facing = np.sum(glossy.unit(centres[:, None] - points) * glossy.unit(points), axis=2) > 0.5
    view_idx, point_idx = np.nonzero(facing)
    pixels = np.array([view.camera.project(points)[0] for view in views])
    return Tracks(points, point_idx, view_idx, pixels[view_idx, point_idx])


def overlaps_of(views):
    tracks = ball_features(views)
    frame = LocalFrame.around(tracks.points, [view.camera for view in views])
    views = [replace(view, camera=frame.camera_to_local(view.camera)) for view in views]
    tracks = replace(tracks, points=frame.to_local(tracks.points))
    return measure_overlaps(survey(views, tracks, np.random.default_rng(0)))


def changed(overlaps, factors):
    """The overlaps that photos would have if each were multiplied by its factor."""
    logs = np.log(factors)
    return [pair._replace(log_ratios=pair.log_ratios + logs[pair.second] - logs[pair.first]) for pair in overlaps]


def worst_error(gains, factors):
    """How far the corrected photos are from their common colour, as a logarithm."""
    left = np.log(gains * np.reshape(factors, (len(gains), -1)))
    return np.abs(left - left.mean(axis=0)).max()


@pytest.fixture(scope="module")
def ring():
    return glossy.photo_shoot(glossy.ring(COUNT, 160, 120))


@pytest.fixture(scope="module")
def even(ring):
    return overlaps_of(ring)


@pytest.fixture(scope="module")
def uneven(ring):
    return overlaps_of(list(map(glossy.brightened, ring, BRIGHTNESS[:, None] * WHITE_BALANCE)))


def test_sheen_is_not_taken_for_exposure(even):
    assert {pair.first for pair in even} == set(range(COUNT))
    assert (exposure_gains(even, UNTAGGED) == 1).all()


def test_sheen_is_not_taken_for_exposure_where_a_mask_leaves_nothing_matte(ring):
    def cut_out(view):
        rays = glossy.unit(view.camera.rays(view.camera.pixel_grid()).reshape(-1, 3))
        on_ball = glossy.trace(view.camera.centre, rays)[1].reshape(view.alpha.shape)
        return replace(view, pixels=with_alpha(view.pixels, on_ball * np.uint8(255)))

    overlaps = overlaps_of(list(map(cut_out, ring)))
    assert {pair.first for pair in overlaps} == set(range(COUNT))
    assert (exposure_gains(overlaps, UNTAGGED) == 1).all()


def test_true_changes_are_undone_in_spite_of_the_sheen(uneven):
    gains = exposure_gains(uneven, UNTAGGED)
    assert worst_error(gains, BRIGHTNESS[:, None] * WHITE_BALANCE) < 0.07  # 0.19 if left alone
    assert np.log(gains).mean(axis=0) == pytest.approx(0, abs=1e-6)


def test_a_drift_too_slow_to_show_between_neighbours_is_undone(even):
    drift = np.exp(0.25 * np.cos(np.arange(COUNT) * 2 * np.pi / COUNT))
    assert worst_error(exposure_gains(changed(even, drift), UNTAGGED), drift) < 0.1


@pytest.mark.parametrize("response", [0.3, 1 / glossy.GAMMA, 0.7])
def test_tags_give_the_gains_through_any_tone_curve(even, response):
    factors = 2 ** (STOPS * response)
    assert worst_error(exposure_gains(changed(even, factors), list(2**STOPS)), factors) < 0.01


def test_tags_find_a_change_that_the_overlaps_alone_could_not_prove(even):
    exposures = np.where(np.arange(COUNT) < COUNT // 2, 1, 2 ** (1 / 3))
    factors = exposures ** (1 / glossy.GAMMA)
    assert worst_error(exposure_gains(changed(even, factors), list(exposures)), factors) < 0.015  # 0.05 if left alone


def test_equal_tags_keep_the_brightness(even):
    same = [1 / 100 * 300, 1 / 10 * 30 + 1e-12] * (COUNT // 2)
    assert (exposure_gains(changed(even, BRIGHTNESS), same) == 1).all()


def test_equal_tags_do_not_vouch_for_the_white_balance(even):
    factors = np.ones((COUNT, 3))
    factors[5] = 1.12, 1, 1 / 1.12
    assert worst_error(exposure_gains(changed(even, factors), [0.5] * COUNT), factors) < 0.02


def test_photos_that_were_evened_after_their_tags_were_written_are_left_alone(even):
    assert (exposure_gains(even, list(2**STOPS)) == 1).all()


def test_a_photo_that_belies_its_tag_is_not_driven_away_from_the_rest(even):
    exposures = 2**STOPS
    factors = BRIGHTNESS.copy()
    factors[STOPS.argmax()] = 1
    assert worst_error(exposure_gains(changed(even, factors), list(exposures)), factors) < 0.06  # its tag says 0.16


def test_photos_without_tags_are_matched_to_those_with(even):
    exposures = [None if number % 3 else 2**stop for number, stop in enumerate(STOPS)]
    assert worst_error(exposure_gains(changed(even, BRIGHTNESS), exposures), BRIGHTNESS) < 0.06


def test_groups_that_share_little_are_matched_and_a_photo_that_shares_nothing_is_left():
    tiles = np.zeros((20, 3))
    overlaps = [Overlap(0, 1, 0.9, tiles), Overlap(2, 3, 0.9, tiles), Overlap(1, 2, 0.3, tiles)]
    overlaps += [Overlap(pair.second, pair.first, pair.fraction, tiles) for pair in overlaps]
    gains = exposure_gains(changed(overlaps, [0.8, 0.8, 1.25, 1.25, 2]), [None] * 5)
    assert gains[:, 1] == pytest.approx([1.25, 1.25, 0.8, 0.8, 1], abs=0.005)


def test_each_of_many_photos_has_few_partners_both_near_and_far():
    partners = choose_partners(glossy.ring(1000, 160, 120))
    assert max(map(len, partners)) <= PARTNERS
    assert {499, 501} <= set(partners[500])
    assert any(50 < abs(partner - 500) < 150 for partner in partners[500])


def test_densify_reads_the_tags(views, tmp_path):
    shoot = list(map(glossy.brightened, views[::2], (0.9, 0.8, 0.6)))
    synthetic.write_dataset(tmp_path / "data", shoot)
    for view, seconds in zip(shoot, (1 / 100, 1 / 100, 1 / 200), strict=True):
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.ExposureTime: seconds, ExifTags.Base.ISOSpeedRatings: 100}
        Image.fromarray(view.pixels).save(tmp_path / "data" / "images" / f"{view.name}.png", exif=exif)
    api.sfm(tmp_path / "data", workspace=tmp_path / "w")
    api.densify(method="none", workspace=tmp_path / "w")
    first, second, third = read_start(Workspace(tmp_path / "w"), False).gains[:, 1]
    assert first == pytest.approx(second, abs=0.005)  # their tags are equal, though their pixels are not
    assert 0.8 / 0.6 < third / first < 0.9 / 0.6
