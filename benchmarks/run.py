"""Every figure in docs/benchmarks.md: python benchmarks/run.py DATA [PART ...]"""

import sys
import tempfile
from pathlib import Path

import clips
import kernels
import points
import race
import speed
import surfaces
import views

PARTS = {
    part.__name__: part
    for part in (
        *(views.defaults, views.presets, views.photos_only, views.starts, views.voxels, points.upsampling),
        *(surfaces.motorcycle, surfaces.box, clips.clip, clips.hidden, clips.network),
        race.equal_quality,
        *(speed.step, kernels.profile, speed.whole_run, speed.machine, speed.commands, speed.kitchen, speed.large),
    )
}

if len(sys.argv) < 2 or not set(sys.argv[2:]) <= PARTS.keys():
    sys.exit(f"{__doc__}\nParts: {', '.join(PARTS)}")
for name in sys.argv[2:] or PARTS:
    print(f"\n## {name}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        PARTS[name](Path(sys.argv[1]), Path(folder) / "work")
