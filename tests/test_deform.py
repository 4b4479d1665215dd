"""A generated clip: a textured surface that bulges and slides by known amounts, behind a moving tool."""

import json
import shutil

import cv2
import numpy as np
import pytest
import trimesh
from conftest import opened, read_splat
from PIL import Image

from sparsesplat import api
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.photos import read_photo, write_png
from sparsesplat.geometry.camera import Camera
from sparsesplat.progress import listening
from sparsesplat.quality.scores import psnr
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.views import read_views

FRAMES = 17
EYE = Camera(160, 128, 140, 140, 80, 64, np.eye(4))  # the left one
RIGHT = EYE.with_pose(np.eye(3), np.array([4.3, 0, 0]))
TEXTURE = cv2.resize(
    np.random.default_rng(0).uniform(60, 220, (60, 60, 3)).astype(np.float32), (600, 600), interpolation=cv2.INTER_CUBIC
)


def height(x, y, time):
    """The surface's z: a plane, whose middle bulges towards the camera over the clip."""
    return 70 - 12 * time * np.exp(-(x**2 + y**2) / 600)


def tissue(camera, time):
    """The picture and its depths. The texture slides 6 units along x over the clip."""
    rays = camera.rays(camera.pixel_grid())
    depth = np.full((camera.height, camera.width), 70.0)
    for _ in range(12):  # converges on where each ray meets the surface
        x, y, _ = np.moveaxis(camera.centre + rays * depth[..., None], 2, 0)
        depth = height(x, y, time)
    colours = cv2.remap(TEXTURE, np.float32(300 + 4 * (x - 6 * time)), np.float32(300 + 4 * y), cv2.INTER_LINEAR)
    return colours.clip(0, 255).round().astype(np.uint8), depth


def tool(n):
    """The pixels that are hidden in frame `n`."""
    mask = np.zeros((128, 160), bool)
    mask[:90, 8 * n : 8 * n + 24] = True
    mask[104:, :30] = True  # this corner is never seen
    return mask


def write_clip(folder, frames=FRAMES):
    """In EndoNeRF's layout, whose depth maps are a mix of 8 and 16 bits."""
    for part in ("images", "images_right", "depth", "masks"):
        (folder / part).mkdir(parents=True)
    for n in range(frames):
        time = n / (frames - 1)
        name = f"{n:03d}.png"
        pixels, depth = tissue(EYE, time)
        write_png(folder / "images" / name, np.where(tool(n)[..., None], np.uint8(0), pixels))
        write_png(folder / "images_right" / name, tissue(RIGHT, time)[0])
        write_png(folder / "masks" / name, tool(n) * np.uint8(255))
        depth = (depth.round() * ~tool(n)).astype(np.uint16 if n % 2 else np.uint8)
        depth[95, 100::9] = np.iinfo(depth.dtype).max if n % 2 else 0  # strays, in the 16-bit maps
        write_png(folder / "depth" / name, depth)
    pose_and_intrinsics = np.column_stack([np.eye(3, 4), [EYE.height, EYE.width, EYE.fx]])
    near, far = 0, 99
    np.save(folder / "poses_bounds.npy", np.tile([*pose_and_intrinsics.ravel(), near, far], (frames, 1)))
    return folder


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="module")
def moving(tmp_path_factory, clip):
    """A workspace that is trained on the clip."""
    folder = tmp_path_factory.mktemp("moving")
    api.run(clip, workspace=folder, holdout=8)
    return folder


def test_held_out_frames_follow_the_fields_protocol(moving, tmp_path):
    scores = api.evaluate(workspace=moving)
    assert scores["split"]["test"] == ["001", "009"] and scores["psnr"] > 38 and scores["depth_error"] < 0.6
    api.render(workspace=moving, split="test", output=tmp_path, unseen=True)
    ours = read_photo(tmp_path / "009.png") / 255
    true = tissue(EYE, 9 / 16)[0] / 255
    shown = ~tool(9)[..., None]
    assert scores["views"][1]["psnr"] == pytest.approx(psnr(ours * shown, true * shown), abs=1e-3)
    assert psnr(ours[:90, 72:96], true[:90, 72:96]) > 28  # behind the tool
    unseen = read_photo(tmp_path / "unseen" / "009.png")[..., 0] > 0
    assert unseen[112:, :15].all() and not unseen[:90, 30:130].any()


def test_a_moved_camera_between_frames_sees_the_true_surface(moving, tmp_path):
    frame = {
        "file_path": "r",
        "w": 160,
        "h": 128,
        "fl_x": 140,
        "time": 0.72,
        "transform_matrix": (np.linalg.inv(RIGHT.cam_from_world) * [1, -1, -1, 1]).tolist(),
    }
    (tmp_path / "c.json").write_text(json.dumps({"frames": [frame]}))
    api.render(workspace=moving, cameras=tmp_path / "c.json", output=tmp_path)
    assert psnr(read_photo(tmp_path / "r.png")[:100, :140] / 255, tissue(RIGHT, 0.72)[0][:100, :140] / 255) > 31


def test_gaussians_move_with_the_tissue(moving, tmp_path):
    for time in (0, 1):
        api.export(workspace=moving, time=time, output=tmp_path / f"{time}.ply")
    first, last = read_splat(tmp_path / "0.ply"), read_splat(tmp_path / "1.ply")
    middle = np.abs(first[:2]).max(0) < 15
    assert np.median((last - first)[:2, middle], axis=1) == pytest.approx([6, 0], abs=0.7)
    x, y, z = trimesh.load_mesh(api.mesh(workspace=moving, time=0.5, output=tmp_path / "a.ply")["output"]).vertices.T
    assert np.median(np.abs(z - height(x, y, 0.5))) < 0.5
    assert api.export(workspace=moving, sequence=True, output=tmp_path / "s.splat")["files"] == FRAMES
    assert len(list(tmp_path.glob("s-*.splat"))) == FRAMES
    assert api.render(workspace=moving, output=tmp_path / "clean.mp4")["frames"] == FRAMES


def test_held_out_frames_shape_nothing_and_a_break_changes_nothing(clip, tmp_path):
    def interrupt(task, done, total):
        if (task, done) == ("Training", 9):
            raise KeyboardInterrupt

    shutil.copytree(clip, tmp_path / "noisy")
    for part in ("images", "depth"):
        Image.effect_noise((160, 128), 60).save(tmp_path / "noisy" / part / "009.png")
    with listening(interrupt), pytest.raises(KeyboardInterrupt):
        api.run(tmp_path / "noisy", workspace=tmp_path / "b", holdout=8, steps=20)
    tables = []
    for source, name in ((clip, "a"), (tmp_path / "noisy", "b")):
        api.run(source, workspace=tmp_path / name, holdout=8, steps=20)
        with opened(tmp_path / name) as scene:
            tables.append(scene.model.table(9 / 16).numpy())
    assert np.array_equal(*tables)


def test_the_right_eye_gives_depth(tmp_path):
    shutil.rmtree(write_clip(tmp_path / "c", 5) / "depth")
    api.sfm(tmp_path / "c", workspace=tmp_path / "w")
    found = np.load(tmp_path / "w" / "depths" / "004.npy")
    _, true = tissue(EYE, 1)
    assert np.mean(found > 0) > 0.6 and np.median(np.abs(found - true)[found > 0]) < 1


def test_the_papers_network_learns(tmp_path):
    clip = write_clip(tmp_path / "clip", 5)
    scores = [
        api.run(clip, workspace=tmp_path / "w", holdout=8, preset="surgical-gaussian", steps=n)["eval"]["psnr"]
        for n in (0, 16)
    ]
    assert scores[1] > scores[0] + 2


def test_bad_clips(clip, trained, tmp_path):
    shutil.copytree(clip, tmp_path / "c")
    for n in range(FRAMES):
        write_png(tmp_path / "c" / "masks" / f"{n:03d}.png", ~tool(n) * np.uint8(255))
    with pytest.raises(SparsesplatError, match="White must mark the tools"):
        api.sfm(tmp_path / "c", workspace=tmp_path / "w")
    (tmp_path / "c" / "depth" / "003.png").unlink()
    with pytest.raises(SparsesplatError, match="17 readable frames, but masks has 17, depth has 16"):
        api.sfm(tmp_path / "c", workspace=tmp_path / "w")
    with pytest.raises(SparsesplatError, match="does not move"):
        api.export(workspace=trained, time=0.5, output=tmp_path / "a.ply")


def test_frames_are_timed_by_their_numbers(tmp_path):
    """As text, 10.png comes before 2.png. Only the masks keep their zeros, so a wrong order also pairs them wrongly."""
    clip = write_clip(tmp_path / "c", 12)
    frames = [str(n) for n in range(12)]
    for path in [*clip.glob("images*/*"), *clip.glob("depth/*")]:
        path.rename(path.with_stem(str(int(path.stem))))
    result = api.run(clip, workspace=tmp_path / "w", holdout=8, steps=0)["densify"]
    assert result["test"] == ["1", "9"] and result["train"] == [name for name in frames if name not in ("1", "9")]
    for n, view in enumerate(read_views(Workspace(tmp_path / "w"), frames, with_depth=True)):
        assert view.camera.time == pytest.approx(n / 11) and np.array_equal(view.alpha == 0, tool(n))
        assert np.array_equal(view.depth[:90], (tissue(EYE, n / 11)[1].round() * ~tool(n))[:90])
    with opened(tmp_path / "w") as scene:
        assert scene.times(None, sequence=True) == pytest.approx(np.linspace(0, 1, 12))
    (tmp_path / "train.txt").write_text("10\n2\n0\n")
    assert api.densify(workspace=tmp_path / "w", train_list=tmp_path / "train.txt")["train"] == ["0", "2", "10"]
