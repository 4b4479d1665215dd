"""Other programs' pose files, which cannot be read but should not be passed over in silence."""

from fnmatch import fnmatchcase
from pathlib import Path

from sparsesplat.formats.listing import is_searched

_POSE_FILE_PATTERNS = (
    *("cameras.xml", "*.psx", "*.psz"),  # Metashape
    *("*.rcproj", "*.rsproj"),  # RealityCapture
    *("bundle*.out", "*.nvm"),  # Bundler and VisualSFM
    *("cameras.sfm", "sfm_data.*", "reconstruction.json"),  # Meshroom, OpenMVG and OpenSfM
    *("odometry.csv", "frame_*.json", "*.r3d"),  # Stray Scanner, 3D Scanner App and Record3D
    *("cameras*.npz", "cameras.json", "*_cam.txt", "*_par.txt", "*.camera"),  # multi-view datasets
    *("*.pose.txt", "poses.*", "groundtruth.txt", "traj*.txt", "traj*.log"),  # RGB-D datasets
    *("pose", "poses", "cams", "cameras"),  # folders with a file for each picture
    *("cameras.txt", "cameras.bin", "transforms*.json", "poses_bounds.npy"),  # readable, but not where they lie
)
_SEARCH_DEPTH = 3  # folders below the input


def unread_pose_files(folder: Path, depth: int = _SEARCH_DEPTH) -> list[Path]:
    """The files and folders under `folder` whose names say that they hold camera poses."""
    found = []
    for path in sorted(folder.glob("[!.]*")):  # all but hidden files
        if any(fnmatchcase(path.name.lower(), pattern) for pattern in _POSE_FILE_PATTERNS):
            found.append(path)
        elif depth and path.is_dir() and is_searched(path):
            found += unread_pose_files(path, depth - 1)
    return found
