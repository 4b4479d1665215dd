"""Each command's result as text."""

import math
from collections.abc import Mapping
from typing import Any

Result = Mapping[str, Any]  # any of `sparsesplat.results`

SENTENCES = {
    "sfm": "Placed {placed} of {photos} photos.",
    "densify": "Made {points:,} starting points ({method}).",
    "upsample": "Upsampled to {points:,} points in {seconds:.1f} s.",
    "train": "Trained {gaussians:,} Gaussians for {steps:,} steps in {seconds:.1f} s: {model}",
    "render": "Rendered {frames} frames: {output}",
    "mesh": "Meshed {faces:,} faces: {output}",
    "report": "Report: {output}",
    "view": "{url}",
    "export": "Exported {gaussians:,} Gaussians: {output}",
}
# Each score's heading, and its decimals.
SCORES = {"psnr": ("PSNR", 2), "ssim": ("SSIM", 3), "lpips": ("LPIPS (VGG-16)", 3), "depth_error": ("DEPTH ERROR", 3)}


def as_text(command: str, result: Result) -> str:
    """What a command prints. The result of `run` or `demo` holds one result for each stage, by its name."""
    if command in ("run", "demo"):
        return "\n".join(as_text(stage, stage_result) for stage, stage_result in result.items())
    if command == "eval":
        return _scores(result)
    if command == "status":
        return _status(result)
    return SENTENCES[command].format(**result)


def _table(rows: list[list[str]]) -> str:
    """Left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _scores(result: Result) -> str:
    """`eval`'s table, with a row for each view and one for the mean, and a line on how they were scored."""
    shown = {score: style for score, style in SCORES.items() if score in result}

    def row(name: str, scores: Result) -> list[str]:
        return [name, *(f"{scores.get(score, math.nan):.{decimals}f}" for score, (_, decimals) in shown.items())]

    header = ["view", *(heading for heading, _ in shown.values())]
    rows = [row(view["name"], view) for view in result["views"]]
    method = f"Trained on {len(result['split']['train'])} photos. The cameras were {result['poses']}."
    return f"{_table([header, *rows, row('mean', result)])}\n{method}"


def _status(result: Result) -> str:
    """Paragraphs on the stages, on why one is out of date, on the kept models and on earlier captures."""
    stages = result["stages"]
    paragraphs = [_table([[stage, entry["state"], entry["options"]] for stage, entry in stages.items()])]
    if first_stale := next((stage for stage, entry in stages.items() if entry["reason"]), None):
        # Only a stale stage has a reason. The first makes the later ones stale too, so theirs are left out.
        paragraphs.append(f"{first_stale} is stale: {stages[first_stale]['reason']}.")
    if models := [_model_row(model) for model in result["models"]]:
        paragraphs.append(f"Models (* is current):\n{_table(models)}")
    if earlier := [[capture["workspace"], f"from {capture['source']}"] for capture in result["earlier"]]:
        paragraphs.append(f"Earlier captures, each a workspace for -w:\n{_table(earlier)}")
    return "\n\n".join(paragraphs)


def _model_row(model: Result) -> list[str]:
    mark = "*" if model["current"] else ""
    return [mark, model["model"], f"{model['gaussians']:,} Gaussians", f"{model['steps']:,} steps", model["options"]]
