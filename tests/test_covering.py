"""Choosing a few of many photos, and making the starting points from those alone."""

from dataclasses import replace

import numpy as np
import posters

from sparsesplat import api, synthetic
from sparsesplat.stereo import covering
from sparsesplat.stereo.maps import DepthMap, FilledView
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.start import read_start

SMALL = posters.CAMERA.resized(32, 24)  # it shows 1.2 units of a wall that is 1 away


def facing_a_wall(x):
    camera = SMALL.with_pose(np.eye(3), np.array([x, 0, 0]))
    everywhere = np.ones((24, 32), bool)
    planes = np.tile(np.float32([1, 0, 0]), (24, 32, 1))
    return FilledView(DepthMap(camera, planes, everywhere), np.zeros((24, 32, 3), np.uint8), everywhere, [])


def test_a_long_pause_in_a_walk_takes_no_views_from_the_rest_of_it():
    places = np.concatenate([np.zeros(200), np.linspace(0, 6, 100)])
    chosen = places[covering.covering_views(list(map(facing_a_wall, places)))]
    assert len(chosen) < 40
    assert np.sum(chosen == 0) <= covering.WANTED_SIGHTINGS
    assert chosen.max() == 6
    assert np.diff(np.sort(chosen)).max() < 0.6  # so two views show each part


def test_few_photos_are_all_used():
    alike = [facing_a_wall(0)] * covering.ALL_COVERING
    assert covering.covering_views(alike) == list(range(len(alike)))
    assert covering.spread_views([view.depth.camera for view in alike]) == list(range(len(alike)))


def test_spread_views_go_all_round_a_ring():
    degrees = np.linspace(0, 360, 1000, endpoint=False)
    chosen = degrees[covering.spread_views(list(map(posters.round_the_origin, degrees)))]
    assert len(chosen) < 100
    assert np.diff(chosen, append=360).max() < 2 * 360 / len(chosen)


def test_photos_that_give_no_points_still_get_gains_and_a_fit_of_their_depth(small_views, tmp_path, monkeypatch, notes):
    monkeypatch.setattr(covering, "ALL_SPREAD", 2)
    monkeypatch.setattr(covering, "SPREAD_EXPONENT", 0.5)
    monkeypatch.setattr(covering, "ALL_COVERING", 3)
    monkeypatch.setattr(covering, "MAX_COVERING", 3)
    views = list(small_views)
    views[1] = replace(views[1], pixels=np.uint8(0.7 * views[1].pixels))
    synthetic.write_dataset(tmp_path / "data", views)
    (tmp_path / "depth").mkdir()
    for number, view in enumerate(views):
        np.save(tmp_path / "depth" / f"{view.name}.npy", (1 + number) * synthetic.true_depth(view.camera))
    api.sfm(tmp_path / "data", depths=tmp_path / "depth", workspace=tmp_path / "w")
    api.densify(workspace=tmp_path / "w")

    start = read_start(Workspace(tmp_path / "w"), upsampled=False)
    assert f"3 of the {len(views)} photos cover the scene" in notes.text
    assert abs(0.7 * start.gains[1, 1] / start.gains[0, 1] - 1) < 0.03
    for number, (view, (slope, shift, _)) in enumerate(zip(views, start.depth_fits, strict=True)):
        true = np.median(synthetic.true_depth(view.camera))
        assert abs((slope * (1 + number) * true + shift) * start.local_frame.scale / true - 1) < 0.02
