"""COLMAP's files as people save and damage them, and the child interpreter's failures."""

import os
import signal
import struct
import sys

import numpy as np
import pytest
from test_posed import colmap_binary, colmap_text

from sparsesplat.colmap import Colmap, models
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.shots import Lens


@pytest.fixture(scope="module")
def read():
    with Colmap() as colmap:
        yield lambda folder: sorted(colmap.read_model(folder), key=lambda image: image.name)


RESAVED = {
    "with a byte-order mark": lambda text: "\ufeff" + text,
    "on Windows": lambda text: text.replace("\n", "\r\n"),
    "without the last blank line": str.rstrip,
    "without blank lines": lambda text: text.replace("\n\n", "\n"),
    "with more blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "with tabs": lambda text: text.replace(" ", "\t"),
    "aligned": lambda text: text.replace(" ", "   ").replace("\n", "  \n  "),
    "with some keypoints": lambda text: text.replace("\n\n", "\n1.5 2 -1 3 4 7 5 6e1 -1\n", 2).replace("\n\n", "\n"),
}


@pytest.mark.parametrize("how", RESAVED)
def test_text_as_people_save_it(read, views, tmp_path, how):
    colmap_text(tmp_path / "model", views)
    for path in (tmp_path / "model").iterdir():
        path.write_bytes(RESAVED[how](path.read_text()).encode())
    for (name, lens, pose), view in zip(read(tmp_path / "model"), views, strict=True):
        assert name == f"{view.name}.png" and lens.params == (480, 480, 240, 180)
        assert np.allclose(pose, view.camera.cam_from_world)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("cameras.txt", lambda text: text.replace(" 180", ""), r"cameras\.txt, line 2 .* 4 parameters, not 3"),
        ("cameras.txt", lambda text: text.replace("PINHOLE", "BROWN"), "no camera model called BROWN"),
        ("cameras.txt", lambda text: text.replace("240", "240,5"), "decimal point"),
        ("cameras.txt", lambda text: text.replace("7 ", "8 "), r"images\.txt, line 1 .* has no camera 7"),
        ("images.txt", lambda text: text[:-60], r"images\.txt, line 9 "),
        ("images.txt", lambda text: text[:-9], r"line 9 .* no name"),
        ("images.txt", lambda text: text + text, r"line 11 .* already an image 90"),
    ],
)
def test_bad_lines_are_named(read, views, tmp_path, file, change, cause):
    colmap_text(tmp_path / "model", views)
    path = tmp_path / "model" / file
    path.write_text(change(path.read_text()))
    with pytest.raises(SparsesplatError, match=cause):
        read(path.parent)


def test_bad_binary_files_are_named(read, views, tmp_path):
    colmap_binary(folder := tmp_path / "model", views[:2])
    for path in (folder / "cameras.bin", folder / "images.bin"):
        whole = path.read_bytes()
        damaged = [whole[:length] for length in range(len(whole))] + [struct.pack("<Q", 2**60) + whole[8:]]
        for content in damaged:
            path.write_bytes(content)
            with pytest.raises(SparsesplatError, match=f"{path.name} is cut off"):
                read(folder)
        path.write_bytes(whole + bytes(1000))
        with pytest.raises(SparsesplatError, match=f"{path.name} is oversized: 1,000 more bytes"):
            read(folder)
        path.write_bytes(whole)
    (folder / "cameras.bin").unlink()
    with pytest.raises(SparsesplatError, match=r"has no cameras\.bin"):
        read(folder)


def test_a_rig_of_two_cameras(read, tmp_path):
    """The second camera sits one unit along x from the first, and the frame's pose moves both along z."""
    upright = 1, 0, 0, 0
    records = {
        "cameras": [struct.pack("<IiQQ3d", n, 0, 40, 30, 50, 20, 15) for n in (1, 2)],
        "rigs": [struct.pack("<IIiIiI?7d", 1, 2, 0, 1, 0, 2, True, *upright, 1, 0, 0)],
        "frames": [struct.pack("<II7dIiIQiIQ", 1, 1, *upright, 0, 0, 5, 2, 0, 1, 1, 0, 2, 2)],
        "images": [struct.pack("<I7dI2sQ2dq", n, *upright, 0, 0, 0, n, b"%d" % n, 1, 3, 4, 9) for n in (1, 2)],
    }
    for name, parts in records.items():
        (tmp_path / f"{name}.bin").write_bytes(struct.pack("<Q", len(parts)) + b"".join(parts))
    assert [(name, pose[:3, 3].tolist()) for name, _, pose in read(tmp_path)] == [("1", [0, 0, 5]), ("2", [1, 0, 5])]
    (tmp_path / "rigs.bin").write_bytes(struct.pack("<QII", 1, 1, 2**32 - 1) + bytes(99))
    with pytest.raises(SparsesplatError, match=r"rigs\.bin is cut off"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("package", "cause"),
    [
        ("class SceneManager: pass", "not COLMAP's own.* pip uninstall pycolmap"),
        ("Reconstruction, __version__ = None, '3.10.0'", r"version 3\.10\.0, and 4\.2\.1 or later"),
        ("import numpy; numpy.uint64(-1)", r"cannot be imported \(OverflowError.* pip uninstall pycolmap"),
        ("import os; os._exit(3)", r"while the pycolmap package was being imported \(exit status 3\).* pip uninstall"),
        ("import os; os.write(2, b'  what():  std::bad_alloc'); os._exit(3)", "bad_alloc.* ran out of memory"),
    ],
)
def test_another_pycolmap_is_named(tmp_path, monkeypatch, package, cause):
    (tmp_path / "pycolmap.py").write_text(package)
    monkeypatch.syspath_prepend(tmp_path)
    with Colmap() as colmap, pytest.raises(SparsesplatError, match=cause):
        colmap.read_model(tmp_path)


def test_the_childs_failures_keep_their_cause(tmp_path):
    with Colmap(tmp_path / "log") as colmap:
        with pytest.raises(SparsesplatError, match=r"failed in models\.to_camera \(AttributeError.*'model'"):
            colmap(models.to_camera, None)
        with pytest.raises(FileNotFoundError, match="nowhere"):
            colmap(models.read, tmp_path, tmp_path / "nowhere")
        if sys.platform != "win32":
            os.kill(colmap._child.pid, signal.SIGKILL)
            with pytest.raises(SparsesplatError, match=r"in models\.read \(Killed.* memory runs out.* Its log is"):
                colmap(models.read, tmp_path, tmp_path)


def test_the_parent_never_imports_pycolmap():
    with pytest.raises(AttributeError, match="only in the child"):
        models.to_camera(Lens("PINHOLE", 40, 30, (50, 50, 20, 15)))
    assert "pycolmap" not in sys.modules
