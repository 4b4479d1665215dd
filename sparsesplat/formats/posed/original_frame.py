"""The frame that a dataset's point clouds may still be in, although its cameras have left it."""

from pathlib import PureWindowsPath

from sparsesplat.formats.discover import Source, read_frames
from sparsesplat.formats.posed.polycam import read_mesh_transform
from sparsesplat.formats.posed.transforms import read_applied_transform
from sparsesplat.results import OriginalFrame


def read_original_frame(source: Source) -> OriginalFrame | None:
    if source.kind == "polycam" and (transform := read_mesh_transform(source)) is not None:
        return OriginalFrame(name="alignmentTransform", world_from_original=transform.tolist(), moved_cloud=None)
    if source.kind == "transforms" and (transform := read_applied_transform(source.poses[0])) is not None:
        content, _ = read_frames(source.poses[0])
        cloud = PureWindowsPath(str(content["ply_file_path"])).name if content.get("ply_file_path") else None
        return OriginalFrame(name="applied_transform", world_from_original=transform.tolist(), moved_cloud=cloud)
    return None
