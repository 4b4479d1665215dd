"""The registry of scene models: the names that `--model` takes.

Each name is that of a module in `sparsesplat.scene_models`, which says how to add one. The names are kept here, apart
from those modules, so that `--help` and the check of the settings need not import any of them.
"""

from typing import Literal

ModelKind = Literal["splat", "gvkf", "deformable"]
