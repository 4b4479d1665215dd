"""Every figure in docs/benchmarks.md: python benchmarks/run.py DATA [PART ...]"""

import sys
import tempfile
from pathlib import Path

import cameras
import clips
import kernels
import points
import race
import speed
import surfaces
import views

# A part takes the DATA folder and a scratch folder that does not exist yet, and prints its results as table rows.
PARTS = [
    # Quality
    views.defaults,
    views.more_photos,
    views.garden,
    views.cut_out,
    views.presets,
    views.photos_only,
    cameras.far_apart,
    views.starts,
    views.voxels,
    points.upsampling,
    surfaces.motorcycle,
    surfaces.box,
    clips.clip,
    clips.hidden,
    clips.network,
    # Time and memory
    race.equal_quality,
    speed.step,
    kernels.profile,
    speed.whole_run,
    speed.machine,
    speed.commands,
    speed.kitchen,
    speed.large,
]


def main(arguments: list[str]) -> None:
    """Run the named parts, or all of them."""
    parts = {part.__name__: part for part in PARTS}
    if not arguments or any(name not in parts for name in arguments[1:]):
        sys.exit(f"{__doc__}\nParts: {', '.join(parts)}")
    data, *names = arguments
    for name in names or parts:
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(data), Path(folder) / "work")


if __name__ == "__main__":
    main(sys.argv[1:])
