"""The coordinate frame that a dataset's point clouds may still be in, although its cameras were moved out of it.

nerfstudio rotates COLMAP's world when it writes a transforms.json, and Polycam aligns its mesh but not its cameras.
"""

from pathlib import Path, PureWindowsPath

from sparsesplat.formats.discover import Source, read_frames
from sparsesplat.formats.posed.polycam import read_mesh_transform
from sparsesplat.formats.posed.transforms import read_applied_transform
from sparsesplat.results import OriginalFrame


def read_original_frame(source: Source) -> OriginalFrame | None:
    """The transform from that frame to the cameras', named as the dataset names it. None if the dataset has none."""
    if source.kind == "polycam":
        return _of_polycam(source)
    if source.kind == "transforms":
        return _of_transforms(source.poses[0])
    return None


def _of_polycam(source: Source) -> OriginalFrame | None:
    transform = read_mesh_transform(source)
    if transform is None:
        return None
    return OriginalFrame(name="alignmentTransform", world_from_original=transform.tolist(), moved_cloud=None)


def _of_transforms(path: Path) -> OriginalFrame | None:
    transform = read_applied_transform(path)
    if transform is None:
        return None
    content, _ = read_frames(path)
    cloud_path = content.get("ply_file_path")  # the one cloud that was moved with the cameras
    cloud_name = PureWindowsPath(str(cloud_path)).name if cloud_path else None  # which takes either kind of slash
    return OriginalFrame(name="applied_transform", world_from_original=transform.tolist(), moved_cloud=cloud_name)
