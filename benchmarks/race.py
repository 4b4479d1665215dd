"""Time to equal quality: OpenSplat's CPU trainer and ours, scored on the same held-out photos."""

import os
from pathlib import Path

import peer
from common import blind_copy, row, timed
from views import FEW_VIEWS, score

PEER_STEPS = 25, 100, 300


def equal_quality(data: Path, work: Path) -> None:
    """Print the scores and times of two of our presets, and of OpenSplat after each of PEER_STEPS.

    Set OPENSPLAT to its program. It is given our dense starting points, and their time is not charged to it.
    """
    scene = data / "scenes" / "fern"
    test = blind_copy(scene, FEW_VIEWS, work / "in").test
    timed("run", work / "in", "-w", work / "warm", "--steps", 1)  # compiles the kernels
    row("fern, 3 photos", "PSNR", "SSIM", "seconds")
    for preset in ("fast", "default"):
        run = timed("run", work / "in", "-w", work / "w", "--preset", preset, "--force")
        row(f"run --preset {preset}", *score(scene, test, work), run.seconds)

    program = os.environ.get("OPENSPLAT")
    if program:
        project = work / "peer"
        peer.write_project(project, work / "w")
        for steps in PEER_STEPS:
            seconds = peer.train(Path(program), project, steps)
            row(f"OpenSplat, {steps} steps", *score(scene, test, work, splat=project / "out.ply"), seconds)
