"""A cloud given with --points may be in the cameras' frame, or in the one that the dataset moved them from."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from test_posed import edit, polycam

from sparsesplat import api, synthetic
from sparsesplat.commands.own_points import read_points, recorded_original_frame
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.clouds import PointFile, write_cloud
from sparsesplat.formats.discover import discover
from sparsesplat.formats.posed.original_frame import read_original_frame
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.start import read_start

APPLIED = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]  # nerfstudio's: (x, y, z) becomes (x, z, -y)
ORIGINAL = {"name": "applied_transform", "world_from_original": APPLIED, "moved_cloud": "sparse_pc.ply"}


def unmoved(points):
    x, y, z = points.T
    return np.c_[x, -z, y]


def surface(view, step):
    points = view.camera.unproject(view.camera.pixel_grid(), synthetic.true_depth(view.camera))
    return points[1::step, 1::step].reshape(-1, 3), view.pixels[1::step, 1::step].reshape(-1, 3)


@pytest.mark.parametrize("evidence", ["features", "colours"])
@pytest.mark.parametrize("is_moved", [False, True])
def test_the_frame_is_told_from_the_photos(views, tmp_path, evidence, is_moved):
    points, colours = surface(views[2], 7)
    features = surface(views[0], 19)[0] if evidence == "features" else np.empty((0, 3))
    cloud = PointFile(points if is_moved else unmoved(points), colours if evidence == "colours" else None)
    write_cloud(path := tmp_path / "cloud.ply", cloud)
    assert len(read_points(path, views, features, None)[0]) > len(points) / 3  # so landing in a photo tells nothing
    assert np.allclose(read_points(path, views, features, ORIGINAL)[0], points)


def test_a_cloud_off_the_surfaces_is_doubted(views, tmp_path, notes):
    points, _ = surface(views[2], 7)
    features, _ = surface(views[0], 19)
    for cloud, is_doubted in ((points, False), ((points + views[2].camera.centre) / 2, True)):
        write_cloud(tmp_path / "cloud.ply", PointFile(cloud))
        read_points(tmp_path / "cloud.ply", views, features, None)
        assert ("Hardly any" in notes.text) == is_doubted


def test_a_cloud_that_fits_both_frames_stops_unless_the_dataset_names_it(views, tmp_path):
    points = np.random.default_rng(0).uniform(-2, 2, (20_000, 3))
    features, _ = surface(views[0], 19)
    for name in ("cloud.ply", "sparse_pc.ply"):
        write_cloud(tmp_path / name, PointFile(points))
    with pytest.raises(SparsesplatError, match=r"Cannot tell whether .*cloud\.ply .* applied_transform"):
        read_points(tmp_path / "cloud.ply", views, features, ORIGINAL)
    assert np.isin(read_points(tmp_path / "sparse_pc.ply", views, features, ORIGINAL)[0][:, 1], points[:, 1]).all()


def test_the_transform_is_recorded_or_else_read_again(dataset, tmp_path):
    edit(dataset, lambda content: content.update(applied_transform=APPLIED, ply_file_path="./sparse_pc.ply"))
    api.sfm(dataset, workspace=tmp_path / "w")
    moved = dataset.rename(tmp_path / "moved")
    assert recorded_original_frame(Workspace(tmp_path / "w")) == ORIGINAL
    moved.rename(dataset)
    record = json.loads((tmp_path / "w" / "sfm.json").read_text())
    del record["result"]["original_frame"]
    (tmp_path / "w" / "sfm.json").write_text(json.dumps(record))
    assert recorded_original_frame(Workspace(tmp_path / "w")) == ORIGINAL


def test_other_records_of_the_original_frame(dataset, views, tmp_path):
    def moved(root):
        return (np.array(read_original_frame(discover(root))["world_from_original"]) @ [1, 2, 3, 1]).tolist()

    assert read_original_frame(discover(dataset)) is None
    (dataset / "colmap" / "sparse" / "0").mkdir(parents=True)
    assert moved(dataset) == [2, 1, -3]
    edit(dataset, lambda content: content.update(applied_transform=APPLIED, applied_scale=2))
    assert moved(dataset) == [2, 6, -4]
    capture = polycam(tmp_path / "capture", views[:2])
    columns = [0, 0, -1, 0, 0, 1, 0, 0, 1, 0, 0, 0, 10, 0, 0, 1]  # (x, y, z) becomes (z + 10, y, -x)
    (capture / "mesh_info.json").write_text(json.dumps({"alignmentTransform": columns}))
    assert moved(capture) == [-3, 2, -9]


def test_masked_pixels_give_no_colours(views, tmp_path):
    points, _ = surface(views[2], 7)
    write_cloud(tmp_path / "cloud.ply", PointFile(points))
    masked = replace(views[2], pixels=np.zeros((180, 240, 4), np.uint8))
    _, colours = read_points(tmp_path / "cloud.ply", [views[2], masked], points, None)
    assert np.array_equal(colours, read_points(tmp_path / "cloud.ply", [views[2]], points, None)[1]) and colours.any()


def test_densify_moves_a_cloud_from_the_original_model(small_shoot, small_views, tmp_path):
    dataset = shutil.copytree(small_shoot, tmp_path / "dataset")
    edit(dataset, lambda content: content.update(applied_transform=APPLIED))
    points, _ = surface(small_views[2], 3)
    write_cloud(tmp_path / "cloud.ply", PointFile(unmoved(points)))
    api.sfm(dataset, workspace=tmp_path / "w")
    api.densify(workspace=tmp_path / "w", points=tmp_path / "cloud.ply")
    start = read_start(Workspace(tmp_path / "w"), upsampled=False)
    assert np.allclose(start.local_frame.to_world(start.cloud.points), points, atol=1e-5)
