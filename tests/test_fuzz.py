"""A damaged file gives a result or our own error: never another exception."""

import contextlib
import json

import numpy as np
import pytest
from conftest import read_splat
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from test_splat_files import SUFFIXES, some_table

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.clouds import PointFile, read_cloud, write_cloud
from sparsesplat.formats.discover import discover
from sparsesplat.formats.posed import read_transforms
from sparsesplat.formats.splats import write_splat

reusing_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
# Each is a position in 0..1, how many bytes to remove there, and what to put in their place.
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 6), st.binary(max_size=6) | st.sampled_from([b"\n", b"-1", b"9" * 12])),
    max_size=3,
)
json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
)
CELLS = ["x", "y", "z", "1", "2", "255", "0.5", "-2.5", "1,234", "1e999", "", "#N/A", "#", '"', "wall"]
KEYS = (
    "file_path transform_matrix w h fl_x cx k1 distortion_params camera_model camera_angle_x mask_path train_filenames"
)


def damaged(path, changes, kept):
    """A copy with runs of bytes replaced, and cut to the fraction `kept` if that is below 1."""
    data = bytearray(path.read_bytes())
    for position, length, replacement in changes:
        start = int(position**2 * len(data))  # squared, to hit the header more often
        data[start : start + length] = replacement
    copy = path.with_name(f"damaged{path.suffix}")
    copy.write_bytes(data[: int(min(kept, 1) * len(data))])
    return copy


@reusing_files
@pytest.mark.parametrize("suffix", SUFFIXES)
@given(changes=edits, kept=st.floats(0, 4))
def test_splats(tmp_path, suffix, changes, kept):
    path = tmp_path / f"a{suffix}"
    if not path.exists():
        write_splat(path, some_table(1, 9))
    with contextlib.suppress(SparsesplatError):
        table = read_splat(damaged(path, changes, kept))
        assert table.shape[1] and np.isfinite(table).all()


@reusing_files
@pytest.mark.parametrize("suffix", [".ply", ".xyz", ".csv", ".pts", ".pcd", ".bin"])
@given(changes=edits, kept=st.floats(0, 4))
def test_clouds(tmp_path, suffix, changes, kept):
    path = tmp_path / f"a{suffix}"
    if not path.exists():
        write_cloud(path, PointFile(np.arange(27.0).reshape(9, 3), np.full((9, 3), 99, np.uint8)))
    with contextlib.suppress(SparsesplatError):
        assert read_cloud(damaged(path, changes, kept)).points.shape[1] == 3


@reusing_files
@given(rows=st.lists(st.lists(st.sampled_from(CELLS), max_size=8), max_size=5), delimiter=st.sampled_from(",; \t"))
def test_tables(tmp_path, rows, delimiter):
    path = tmp_path / "a.csv"
    path.write_text("\n".join(map(delimiter.join, rows)))
    try:
        assert read_cloud(path).points.shape[1] == 3
    except SparsesplatError as error:
        assert str(error).startswith("Cannot read")  # worded for tables, and not a caught exception's own text


@settings(reusing_files, max_examples=400)
@given(fields=st.dictionaries(st.sampled_from(KEYS.split()), json_values, max_size=2), on_top=st.booleans())
def test_transforms(tmp_path, fields, on_top):
    frame = {"file_path": "a.png", "w": 40, "h": 30, "fl_x": 30, "transform_matrix": np.eye(4).tolist()}
    content = fields | {"frames": [frame]} if on_top else {"frames": [frame | fields]}
    path = tmp_path / "transforms.json"
    path.write_text(json.dumps(content))
    with contextlib.suppress(SparsesplatError):
        discover(path).files()
        assert np.isfinite(read_transforms(discover(path), path)[0].cam_from_world).all()
