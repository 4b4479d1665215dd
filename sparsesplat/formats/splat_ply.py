"""The standard PLY of 3D Gaussian splatting."""

from pathlib import Path

import numpy as np

from sparsesplat.gaussians import BASE_COLOURS, LOG_SCALES, LOGIT, MEANS, SH, WXYZS


def write_ply(path: Path, table: np.ndarray) -> None:
    """Always with harmonics to degree 3, since the original loader takes nothing else."""
    count, rest = table.shape[1], np.zeros((3, 15, table.shape[1]), np.float32)
    higher = table[SH + 3 :].reshape(-1, 3, count)
    rest[:, : len(higher)] = higher.transpose(1, 0, 2)
    wxyz = table[WXYZS] / np.linalg.norm(table[WXYZS], axis=0)
    rows = [
        table[MEANS],
        np.zeros((3, count)),
        table[BASE_COLOURS],
        rest.reshape(45, count),
        table[[LOGIT]],
        table[LOG_SCALES],
        wxyz,
    ]
    names = [*"xyz", "nx", "ny", "nz"]
    for prefix, number in (("f_dc_", 3), ("f_rest_", 45), ("opacity", 0), ("scale_", 3), ("rot_", 4)):
        names += [f"{prefix}{n}" for n in range(number)] or [prefix]
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {count}",
        *(f"property float {name}" for name in names),
        "end_header\n",
    ]
    path.write_bytes("\n".join(header).encode() + np.concatenate(rows, dtype="<f4").T.tobytes())
