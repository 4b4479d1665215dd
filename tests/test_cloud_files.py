"""Point cloud files as scanners, surveyors and spreadsheets save them, and as other programs need them."""

import errno
import os
import struct
from dataclasses import replace

import laspy
import numpy as np
import pytest
from conftest import DATA, needs_data
from pypcd4 import PointCloud

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.clouds import PointFile, read_cloud, write_cloud
from sparsesplat.formats.splats import write_splat
from sparsesplat.formats.text_clouds import table
from sparsesplat.settings import MAX_POINTS

POINTS = [[1007.572, -2.5, 30.25], [4.125, 2005.5, 6.75]]
COLOURS = [[255, 128, 0], [10, 20, 30]]
MAP_ORIGIN = np.array([636_000, 4_849_000, 400])


def saved(folder, text, name="a.txt", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def some_cloud(count=50):
    rng = np.random.default_rng(0)
    colours = rng.integers(0, 256, (count, 3), np.uint8)
    return PointFile(rng.normal(size=(count, 3)), colours, rng.integers(0, 256, count, np.uint8))


SAME_POINTS = {
    "elevation": "X,Y,Elevation\n1007.572,-2.5,30.25\n4.125,2005.5,6.75\n",
    "quoted thousands": 'x,y,z\n"1,007.572",-2.5,30.25\n4.125,"2,005.5",6.75\n',
    "quoted thousands, no header": '"1,007.572",-2.5,30.25\n4.125,"2,005.5",6.75',
    "count line": "2\r\n1007.572 -2.5 30.25\r\n4.125 2005.5 6.75\r\n",
    "count line through a spreadsheet": "2,,\n1007.572,-2.5,30.25\n4.125,2005.5,6.75\n,,\n",
    "two scans": "1\n1007.572 -2.5 30.25\n1\n4.125 2005.5 6.75\n",
    "survey": 'Point,Northing,Easting,Elevation,Description\n1,-2.5,1007.572,30.25,12" pipe\n2,2005.5,4.125,6.75\n',
    "survey between spaces": "ID E N H Code\nP1 1007.572 -2.5 30.25 top of bank\nP2 4.125 2005.5 6.75 kerb\n",
    "line break in a cell": 'x,y,z,note\n1007.572,-2.5,30.25,"old\nwall, low"\n4.125,2005.5,6.75,MH #5\n',
    "units in brackets": "Easting (m) Northing (m) Height [m]\n1007.572 -2.5 30.25\n4.125 2005.5 6.75\n",
    "row of units": "Position X\tPosition Y\tPosition Z\nm\tm\tm\n1007.572\t-2.5\t30.25\n4.125\t2005.5\t6.75\n",
    "elevation before height": "x_m,y_m,Height,Elevation\n1007.572,-2.5,9,30.25\n4.125,2005.5,8,6.75\n",
    "CloudCompare": "//X Y Z Scalar field\n2\n1007.572 -2.5 30.25 7\n4.125 2005.5 6.75 8\n",
    "title rows": "\ufeffSite 12,,\nExported,2024-03-01,\n\nz,y,x\n30.25,-2.5,1007.572\n6.75,2005.5,4.125\n",
    "decimal commas": "sep=;\nX;Y;Z\n1.007,572;-2,5;30,25\n4,125;2\xa0005,5;6,75\n",
    "decimal commas between spaces": "1007,572 -2,5 30,25\n4,125 2005,5 6,75\n",
    "decimal commas between commas": '"1007,572","-2,5","30,25"\n"4,125","2005,5","6,75"\n',
    "aligned by tabs": "1007.572\t-2.5\t30.25\n4.125\t\t2005.5\t6.75\n",
    "comments": "# x y z\n1007.572, \N{MINUS SIGN}2.5, 30.25 # first\n\n// next\n4.125, 2005.5, 6.75\n",
    "pandas index": ",x,y,z\n0,1007.572,-2.5,30.25\n1,4.125,2005.5,6.75\n",
}


@pytest.mark.parametrize("block_lines", [1, table.BLOCK_LINES])
@pytest.mark.parametrize("form", SAME_POINTS)
def test_tables_give_the_same_points(tmp_path, monkeypatch, form, block_lines):
    monkeypatch.setattr(table, "BLOCK_LINES", block_lines)
    cloud = read_cloud(saved(tmp_path, SAME_POINTS[form]))
    assert cloud.points.tolist() == POINTS
    assert cloud.colours is None and cloud.intensity is None


def test_a_description_in_another_encoding_does_no_harm(tmp_path):
    text = "x;y;z;note\n1007,572;-2,5;30,25;Café\n4,125;2005,5;6,75;\n"
    assert read_cloud(saved(tmp_path, text, "a.CSV", "cp1252")).points.tolist() == POINTS


def test_millimetres_between_semicolons_are_decimals(tmp_path):
    assert read_cloud(saved(tmp_path, "12,345;1,500;7,250\n")).points.tolist() == [[12.345, 1.5, 7.25]]


@pytest.mark.parametrize("form", ["1.5 2.5 3.5\n", "1,5;2,5;3,5;\n", '"1.5","2.5","3.5","old wall"\r\n'])
def test_plain_rows_are_not_read_cell_by_cell(tmp_path, monkeypatch, form):
    monkeypatch.delattr(table.TableReader, "_read_by_cell")
    assert read_cloud(saved(tmp_path, form * 5000)).points.tolist() == [[1.5, 2.5, 3.5]] * 5000


@pytest.mark.parametrize(
    ("name", "header", "rows", "intensity"),
    [
        ("a.xyz", "x y z r g b intensity\n", ("255 128 0 7", "10 20 30 9"), [7, 9]),
        ("a.xyz", "", ("255 128 0 0.5", "10 20 30 0.25"), [0.5, 0.25]),
        ("a.xyz", "", ("255 128 0 900", "10 20 30 40"), [900, 40]),
        ("a.xyz", "", ("0.5 255 128 0", "0.25 10 20 30"), [0.5, 0.25]),
        ("a.xyz", "", ("255 128 0 255", "10 20 30 255"), [255, 255]),
        ("a.xyz", "", ("0 0 1 255 128 0", "0.6 -0.8 0 10 20 30"), None),
        ("a.xyz", "", ("255 128 0 -900 0 0 1", "10 20 30 4 0 1 0"), [-900, 4]),
        ("a.xyz", "", ("1 0.502 0", "0.04 0.078 0.118"), None),
        ("a.pts", "2\n", ("7 255 128 0", "9 10 20 30"), [7, 9]),
    ],
)
def test_colours_are_found_beside_intensity_and_normals(tmp_path, name, header, rows, intensity):
    text = header + "".join(f"{x} {y} {z} {rest}\n" for (x, y, z), rest in zip(POINTS, rows, strict=True))
    cloud = read_cloud(saved(tmp_path, text, name))
    assert cloud.points.tolist() == POINTS
    assert cloud.colours.tolist() == COLOURS
    assert (None if cloud.intensity is None else cloud.intensity.tolist()) == intensity


@pytest.mark.parametrize("gap", ["#N/A", "#DIV/0!", "", "n/a"])
@pytest.mark.parametrize("line", [1, 3])
def test_a_missing_value_is_reported_by_its_line(tmp_path, notes, gap, line):
    rows = ["1.5,2.5,3.5"] * 3
    rows[line - 1] = f"{gap},5.5,6.5"
    points = read_cloud(saved(tmp_path, "\n".join(rows))).points
    assert np.argwhere(np.isnan(points)).tolist() == [[line - 1, 0]]
    assert f"line {line} with a missing value" in notes.text


@pytest.mark.parametrize("gap", ["nan nan nan", "nan nan nan 0 0 0", "#N/A #N/A #N/A 0 0 0"])
def test_a_depth_cameras_empty_first_rows_move_no_column(tmp_path, gap):
    point = "1.5 2.5 3.5" + " 9" * gap.count("0")
    points = read_cloud(saved(tmp_path, f"{gap}\n" * 640 + point)).points
    assert np.isnan(points[:-1]).all() and points[-1].tolist() == [1.5, 2.5, 3.5]


def test_a_grids_columns_are_not_taken_for_point_numbers(tmp_path):
    text = "".join(f"{x} {y} 2.5 10 20 30\n" for y in range(2) for x in range(640))
    assert read_cloud(saved(tmp_path, text)).points[-1].tolist() == [639, 1, 2.5]


def test_a_point_that_looks_like_a_comment_is_reported(tmp_path, notes):
    assert len(read_cloud(saved(tmp_path, "1.5,2.5,3.5\n#####,5.5,6.5\n")).points) == 1
    assert "line 2 left out as a comment" in notes.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5 2.5 3.5 255 128 0 7\n4.5 5.5 6.5 10 20 30 9\n", "'255 128 0 7'.*names every column"),
        ("1,5000.25,3000.5,99.5,kerb\n2,5001.25,3002.5,99.5,kerb\n", "line 1 starts with '1'.*Northing,Easting"),
        ("A,5000.25,3000.5,99.5\nB,5001.25,3002.5,99.5\n", "line 1 starts with 'A'"),
        ("X,Y,Depth\n1.5,2.5,3.5\n", "line 1 names no z column. If 'Depth'"),
        ("Nord,Ost,Kote\n1.5,2.5,3.5\n", "line 1 has 'Nord, Ost, Kote'"),
        ("0,1,2\n1.5,2.5,3.5\n", "line 1 has '0, 1, 2'"),
        ("Latitude,Longitude,Altitude\n51.5,0.1,35\n", "Project the points"),
        ("x,y,z,Z\n1,2,3,4\n", "two columns 'z'"),
        ("Point ID X Y Z Code\n1 1.5 2.5 3.5 7\n", "line 1 has 6 names, but line 2 has 5"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 1 has 3 names, but line 2 has 6"),
        ("1,234\t5,678\t9,012\n", "line 1 has '1,234', which could have decimals or thousands"),
        ("1,234;12;500\n", "line 1 has '1,234', which could"),
        ("1,5;2,5;3,5\n1.234;2,5;3,5\n", "line 2 has '1.234', which could"),
        ("x,y,z,note\n1.5,2.5,3.5,a\n1.5,2.5,3.5,b\n1,007.5,2.5,3.5,c\n", "line 4 has '1 . 007.5.*4 columns"),
        ("1.5 2.5 3.5\n" * 5000 + "1.5 2.", "line 5001 has .*3 columns"),
        ("1.5,2.5,3.5\n1.5,2.5,3.5\n1.5,about 2,3.5\n", "line 3 has 'about 2' in column 2"),
        ('x,y,z,note\n1,2,3,"tree\n4,5,6,wall\n', "line 2 has a quotation mark"),
        ("3\n1.5 2.5 3.5\n", "line 1 promises 3 points, but 1 follow"),
        ("x,y,z\n", "no rows of numbers"),
        ("1.5\t2.5\t3.5\r\n".encode("utf-16").decode("latin-1"), "UTF-8"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_doubtful_tables_stop_with_the_line_and_the_remedy(tmp_path, text, message):
    with pytest.raises(SparsesplatError, match=rf"a\.txt: .*{message}"):
        read_cloud(saved(tmp_path, text))


@pytest.mark.parametrize("suffix", [".xyz", ".txt", ".csv", ".pts"])
@pytest.mark.parametrize("without", [(), ("colours",), ("intensity",), ("colours", "intensity")])
def test_written_tables_read_back_the_same(tmp_path, suffix, without):
    cloud = replace(some_cloud(), **dict.fromkeys(without))
    write_cloud(tmp_path / f"a{suffix}", cloud)
    found = read_cloud(tmp_path / f"a{suffix}")
    for field in ("points", "colours", "intensity"):
        assert np.array_equal(getattr(found, field), getattr(cloud, field))
    above = {".csv": {"skiprows": 1, "delimiter": ","}, ".pts": {"skiprows": 1}}.get(suffix, {})
    assert np.array_equal(np.loadtxt(tmp_path / f"a{suffix}", **above)[:, :3], cloud.points)


def test_a_row_of_whole_coordinates_is_not_taken_for_point_numbers(tmp_path):
    cloud = replace(some_cloud(5), points=np.outer(np.arange(5.0), [1, 0.5, 0]), intensity=None, is_float32=True)
    write_cloud(tmp_path / "a.xyz", cloud)
    assert np.array_equal(read_cloud(tmp_path / "a.xyz").points, cloud.points)


def test_a_table_keeps_its_order_of_columns_except_in_pts(tmp_path):
    cloud = read_cloud(saved(tmp_path, "x y z r g b intensity\n1 2 3 255 128 0 7\n"))
    write_cloud(tmp_path / "b.xyz", cloud)
    write_cloud(tmp_path / "b.pts", cloud)
    assert np.loadtxt(tmp_path / "b.xyz").tolist() == [1, 2, 3, 255, 128, 0, 7]
    assert (tmp_path / "b.pts").read_text() == "1\n1.0 2.0 3.0 7 255 128 0\n"


def test_an_outline_stays_flat(tmp_path):
    cloud = read_cloud(saved(tmp_path, "id,x,y\n1,0.5,1.5\n2,2.5,3.5\n"))
    write_cloud(tmp_path / "b.csv", cloud)
    assert (tmp_path / "b.csv").read_text() == "x,y\n0.5,1.5\n2.5,3.5\n"


ASCII_HEADERS = {
    ".ply": "\ufeffply\nformat ascii 1.0\nelement vertex 2\n"
    "property float x\nproperty float y\nproperty float z\nend_header\n",
    ".pcd": "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA ascii\n",
}


@pytest.mark.parametrize("suffix", ASCII_HEADERS)
def test_ascii_map_coordinates_keep_their_digits(tmp_path, suffix):
    text = ASCII_HEADERS[suffix] + "636000.123  4849000.456\t400.5 \r\n636001.5 4849002.1 401\r\n"
    cloud = read_cloud(saved(tmp_path, text, f"a{suffix}"))
    assert cloud.points.tolist() == [[636000.123, 4849000.456, 400.5], [636001.5, 4849002.1, 401]]
    assert not cloud.is_float32
    assert read_cloud(saved(tmp_path, ASCII_HEADERS[suffix] + "0.1 0.2 0.3\n1 2 3\n", f"b{suffix}")).is_float32


def test_a_pcd_with_an_absurd_count_is_refused_at_once(tmp_path):
    header = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 999999999999\nWIDTH 1\nHEIGHT 1\nPOINTS 1\n"
    (tmp_path / "a.pcd").write_text(header + "DATA ascii\n1 2 3\n")
    with pytest.raises(SparsesplatError, match="gives each point 1,000,000,000,001 values"):
        read_cloud(tmp_path / "a.pcd")


def test_pcd_has_the_types_that_pcl_loads(tmp_path, notes):
    cloud = some_cloud()
    write_cloud(tmp_path / "a.pcd", cloud)
    header = b"FIELDS x y z intensity rgb\nSIZE 4 4 4 4 4\nTYPE F F F F F\n"
    assert header in (tmp_path / "a.pcd").read_bytes()
    stored = PointCloud.from_path(tmp_path / "a.pcd").numpy(("x", "y", "z", "intensity"))
    assert np.array_equal(stored, np.c_[cloud.points, cloud.intensity].astype(np.float32))
    assert not notes.text


@pytest.mark.parametrize("size", [1, 500])
def test_pcd_holds_map_coordinates_by_an_offset(tmp_path, notes, size):
    points = np.random.default_rng(0).uniform(-size, size, (200, 3)) + MAP_ORIGIN
    write_cloud(tmp_path / "a.pcd", PointFile(points))
    assert "Add (636000, 4849000, 400) to those written" in notes.text
    assert np.abs(PointCloud.from_path(tmp_path / "a.pcd").numpy() + MAP_ORIGIN - points).max() < 1e-4
    assert np.abs(read_cloud(tmp_path / "a.pcd").points - points).max() < 1e-4


def test_negative_intensities_keep_their_order_in_las(tmp_path):
    write_cloud(tmp_path / "a.laz", PointFile(np.eye(3), intensity=np.array([-2048, -1229, 2047])))
    stored = laspy.read(tmp_path / "a.laz")
    assert stored.header.are_points_compressed
    assert stored.intensity.tolist() == [0, 13107, 65535]


def lidar_sweep(count):
    """x, y, z, intensity and the beam's number (count, 5), as nuScenes has them, for 32 beams over a floor."""
    rng = np.random.default_rng(0)
    beams = np.arange(count) % 32
    azimuths = np.linspace(0, 2 * np.pi, count)
    elevations = np.radians(np.interp(beams, (0, 31), (-30, 10)))
    to_floor = 1.8 / np.tan(np.maximum(-elevations, 1e-3))
    ranges = np.minimum(to_floor, rng.uniform(10, 60, count))
    points = ranges * np.array([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)])
    return np.column_stack([*points, rng.exponential(20, count).round(), beams]).astype("<f4")


@pytest.mark.parametrize("count", [100, 34720, 34721])
@pytest.mark.parametrize("fifth", ["beam", "time"])
def test_five_floats_a_point_are_not_read_as_kittis_four(tmp_path, count, fifth):
    sweep = lidar_sweep(count)
    if fifth == "time":
        sweep[:, 4] = np.linspace(0, 0.05, count)
    sweep.tofile(tmp_path / "a.bin")
    with pytest.raises(SparsesplatError, match="five floats a point, as nuScenes"):
        read_cloud(tmp_path / "a.bin")


@pytest.mark.parametrize("count", [5, 100, 5000])
def test_written_bin_files_are_not_taken_for_five_floats_a_point(tmp_path, count):
    """These counts give sizes that five floats would also fill."""
    sweep = lidar_sweep(count)
    noise = np.random.default_rng(0).normal(size=(count, 4))
    rows, columns = np.divmod(np.arange(count), 5)
    grid_five_wide = np.column_stack([columns / 2, rows, np.zeros(count)])
    clouds = [
        PointFile(sweep[:, :3], intensity=sweep[:, 3]),
        PointFile(noise[:, :3], intensity=noise[:, 3]),
        PointFile(grid_five_wide),
        PointFile(np.ones((count, 3)), intensity=np.ones(count)),
    ]
    for cloud in clouds:
        write_cloud(tmp_path / "a.bin", cloud)
        assert np.array_equal(read_cloud(tmp_path / "a.bin").points, cloud.points.astype(np.float32))


@needs_data
def test_a_real_scan_is_read_with_four_floats_and_refused_with_five(tmp_path):
    scan = np.fromfile(DATA / "scans" / "kitti-000000.bin", "<f4").reshape(-1, 4)[:100_000]
    scan.tofile(tmp_path / "four.bin")
    assert np.array_equal(read_cloud(tmp_path / "four.bin").points, scan[:, :3])
    np.pad(scan, [(0, 0), (0, 1)]).tofile(tmp_path / "five.bin")
    with pytest.raises(SparsesplatError, match="five floats a point"):
        read_cloud(tmp_path / "five.bin")


def test_oversized_clouds_are_refused_unread(tmp_path, monkeypatch):
    too_many = MAX_POINTS + 1
    for suffix in (".ply", ".pcd"):
        saved(tmp_path, ASCII_HEADERS[suffix].replace(" 2\n", f" {too_many}\n"), f"a{suffix}")
    with (tmp_path / "a.bin").open("wb") as file:
        file.truncate(16 * too_many)
    write_cloud(tmp_path / "a.las", some_cloud())
    with (tmp_path / "a.las").open("rb+") as file:
        file.seek(107)  # the count of points, in LAS 1.2
        file.write(struct.pack("<I", too_many))
    monkeypatch.setattr(table, "MAX_POINTS", 2)
    saved(tmp_path, "1.5 2.5 3.5\n" * 3)
    for path in tmp_path.iterdir():
        with pytest.raises(SparsesplatError, match=f"{path.name} is too large.*Thin it"):
            read_cloud(path)


@pytest.mark.parametrize("suffix", [".ply", ".xyz", ".pcd", ".las", ".laz", ".bin", ".splat", ".spz", ".sog", ".glb"])
def test_a_failed_write_gives_the_systems_reason(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    path = tmp_path / f"a{suffix}"

    def write():
        if suffix in (".splat", ".spz", ".sog", ".glb"):
            write_splat(path, np.random.default_rng(0).random((14, 5000), np.float32))
        else:
            write_cloud(path, some_cloud(5000))

    write()
    whole = path.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))
    try:
        with pytest.raises(SparsesplatError, match=os.strerror(errno.EFBIG)):
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == whole
