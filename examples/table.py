"""Means and deviations over seeds, from records named SCENE/VIEWS/SEED/eval.json."""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

groups = defaultdict(list)
for path in map(Path, sys.argv[1:]):
    groups[path.parts[-4:-2]].append(json.loads(path.read_bytes())["result"])

print("| Scene | Views | Seeds | PSNR | SSIM |\n|---|---|---|---|---|")
for (scene, views), runs in groups.items():
    cells = []
    for score, digits in (("psnr", 2), ("ssim", 3)):
        values = [run[score] for run in runs]
        deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
        cells.append(f"{statistics.mean(values):.{digits}f}{deviation}")
    print(f"| {scene} | {views} | {len(runs)} | {' | '.join(cells)} |")
