"""Each command's result as text."""

import math

from sparsesplat.api import Result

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
DIGITS = {"psnr": 2, "ssim": 3, "lpips": 3, "depth_error": 3}


def as_text(command: str, result: Result) -> str:
    if command in SENTENCES:
        return SENTENCES[command].format(**result)
    if command in ("run", "demo"):
        return "\n".join(as_text(*stage) for stage in result.items())
    return _scores(result) if command == "eval" else _status(result)


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _scores(result: Result) -> str:
    shown = [score for score in DIGITS if score in result]
    rows = [
        [view["name"], *(f"{view.get(score, math.nan):.{DIGITS[score]}f}" for score in shown)]
        for view in (*result["views"], result | {"name": "mean"})
    ]
    header = ["view", *("LPIPS (VGG-16)" if score == "lpips" else score.upper().replace("_", " ") for score in shown)]
    method = f"Trained on {len(result['split']['train'])} photos. The cameras were {result['poses']}."
    return f"{_table([header, *rows])}\n{method}"


def _status(result: Result) -> str:
    stages = _table([[stage, entry["state"], entry["options"]] for stage, entry in result["stages"].items()])
    parts = [stages]
    if stale := [(stage, entry["reason"]) for stage, entry in result["stages"].items() if entry["reason"]]:
        parts.append("{} is stale: {}.".format(*stale[0]))  # which is why the later ones are
    models = [
        [
            "*" * model["current"],
            model["model"],
            f"{model['gaussians']:,} Gaussians",
            f"{model['steps']:,} steps",
            model["options"],
        ]
        for model in result["models"]
    ]
    if models:
        parts.append(f"Models (* is current):\n{_table(models)}")
    if earlier := [[capture["workspace"], f"from {capture['source']}"] for capture in result["earlier"]]:
        parts.append(f"Earlier captures, each a workspace for -w:\n{_table(earlier)}")
    return "\n\n".join(parts)
