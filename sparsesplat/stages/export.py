"""The current model as a file for other programs."""

from pathlib import Path
from typing import Any

from sparsesplat.files import replacing
from sparsesplat.formats.splat_ply import write_ply
from sparsesplat.stages.scene import Scene


def export(scene: Scene, output: Path) -> dict[str, Any]:
    offset = scene.model.frame.offset()
    table = scene.model.world_table(offset)
    with replacing(output) as draft:
        write_ply(draft, table)
    return {"output": str(output), "gaussians": table.shape[1], "offset": offset.tolist()}
