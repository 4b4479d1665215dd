"""A stand-in for the pycolmap module, which lets the parent import this package's modules without importing pycolmap.

The parent only passes their functions to a `Colmap`. They run in the child, which has imported the real module.
"""

import sys
from typing import TYPE_CHECKING

__all__ = ["pycolmap"]


class _StandIn:
    """Forwards every attribute to pycolmap, but never imports it."""

    def __getattr__(self, name: str) -> object:
        if "pycolmap" not in sys.modules:
            raise AttributeError(f"pycolmap.{name} exists only in the child. Call it as colmap(function, *arguments).")
        return getattr(sys.modules["pycolmap"], name)


if TYPE_CHECKING:
    import pycolmap
else:
    pycolmap = _StandIn()
