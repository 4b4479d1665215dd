"""How each parameter of the API appears on the command line."""

from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

# By parameter name, for every command. A key such as "eval.masks" overrides that for one command.
HELP = {
    "source": "A folder of photos, a video, a posed dataset or an endoscope clip.",
    "cloud": "A PLY, XYZ, TXT, CSV, PTS, PCD, LAS, LAZ or KITTI .bin file.",
    "images": "The dataset's picture folder, such as images_4.",
    "masks": "A folder of masks named after the photos. White marks what to use.",
    "eval.masks": "A folder of masks named after the photos. Only white pixels are scored.",
    "depths": "A folder of depth maps named after the photos, as PNG or NPY: metric, relative or inverse.",
    "frames": "How many frames to take from a video. By default the camera's motion decides.",
    "baseline": "The distance between a stereo clip's eyes; it sets the unit of length. By default 4.3, in mm.",
    "downscale": "Divide the photos' sides by this.",
    "max_side": "Reduce larger photos to this longer side, in pixels. By default 1024, or 1600 in run --preset best.",
    "method": "How to make the starting points. By default, depth if there are depth maps, else stereo.",
    "points": "Start from your own point cloud, in the cameras' frame.",
    "ratio": "How many times as many points to make.",
    "upsample.method": "The network to use.",
    "model": "The kind of scene model. By default the preset and the input decide.",
    "preset": "The effort to spend, or the paper to follow. Other options beat it.",
    "steps": "Training steps. By default they follow the preset and the number of photos.",
    "background": "The colour behind the scene: a name, #rrggbb, or r,g,b from 0 to 1.",
    "views": "Train on this many photos, evenly spread, and hold out others as the papers do.",
    "holdout": "Hold out every Kth photo by name; 0 holds out none.",
    "train_list": "A file naming the training photos, one to a line.",
    "test_list": "A file naming the held-out photos, one to a line.",
    "upsample.output": "The cloud to write; its extension sets the format.",
    "render.output": "A folder for PNG files, or FILE.mp4.",
    "export.output": "A .ply, .compressed.ply, .splat, .spz, .sog, .glb or .html file.",
    "mesh.output": "A .ply, .obj, .glb or .stl file.",
    "mesh.method": "stereo matches the splat's surface with the photos; fusion and field use the splat alone.",
    "resolution": "Cells across a photo's longer side. By default two for every three pixels, or fewer with many.",
    "faces": "Decimate to at most this many faces.",
    "splat": "Another program's .ply, .splat, .spz, .sog or .glb file, in place of the workspace's model.",
    "crop": "Keep the Gaussians inside this box of the written frame: x,y,z,x,y,z.",
    "gaussians": "Keep at most this many Gaussians: those that show most.",
    "upright": "Level and centre a scene whose poses were given.",
    "spz_axes": "The axes of .spz files: ply, as the common viewers take them, or rub, as specified.",
    "time": "A moment of a clip, from 0 to 1.",
    "sequence": "Write a numbered file for each frame of a clip.",
    "depth": "Also write median depth, as depth/NAME.npy.",
    "normals": "Also write normal maps, as normals/NAME.png.",
    "unseen": "Also write unseen/NAME.png, white where no photo saw the scene and it is filled in.",
    "port": "If it is taken, the next free one is used.",
    "split": "Draw from the cameras of these photos.",
    "cameras": "Draw from the cameras of a transforms.json.",
    "photos": "Score a folder of new photos, after finding their cameras with the scene frozen.",
    "lpips": "Also compute LPIPS (VGG-16; a 553 MB download the first time).",
    "workspace": "The folder that holds the stages' results.",
    "device": "Where to render and train.",
    "threads": "By default, all that this process may use.",
    "seed": "The same seed gives the same result.",
    "force": "Redo the work even if it is up to date.",
}
SHORT = {"workspace": ["-w"], "output": ["-o"]}


def _parse_views(text: str) -> int | str:
    if text != "all" and not text.isdecimal():
        raise typer.BadParameter("must be a number or all")
    return text if text == "all" else int(text)


def as_option(command: str, parameter: Parameter) -> Parameter:
    """An API parameter, annotated for typer: an option if it is keyword-only, and otherwise an argument."""
    name = parameter.name
    value_type = parameter.annotation
    details: dict[str, Any] = {"help": HELP.get(f"{command}.{name}") or HELP[name]}
    if Path in get_args(value_type):  # typer takes no unions
        value_type = Path
    elif name == "views":
        value_type = str
        details |= {"parser": _parse_views, "metavar": "N|all"}
    if parameter.kind is not Parameter.KEYWORD_ONLY:
        return parameter.replace(annotation=Annotated[value_type, typer.Argument(**details)])
    flags = [f"--{name.replace('_', '-')}", *SHORT.get(name, [])]
    return parameter.replace(annotation=Annotated[value_type, typer.Option(*flags, **details)])


def _switch(name: str, flag: str, text: str) -> Parameter:
    """An on/off option that the API lacks, with the help `text`."""
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, typer.Option(flag, help=text)]
    )


JSON = _switch("as_json", "--json", "Print the result as JSON.")
QUIET = _switch("quiet", "--quiet", "Print only warnings, errors and the result.")
