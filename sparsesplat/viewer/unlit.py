"""A mesh that viser shows in exactly its vertex colours, as it shows a splat.

viser lights meshes, and passes them through three.js's ACES tone curve, which it has no switch for. The photos' light
and tone are in the colours already, so the mesh is marked as unlit, and the curve is undone in advance.
"""

from typing import Any

import numpy as np
from trimesh import Trimesh
from trimesh.exchange.gltf import export_glb

# Stephen Hill's fit of ACES: a matrix, then a ratio of two quadratics in each channel, then another matrix.
# The matrices multiply RGB columns. The quadratics' coefficients are those of x², x and 1.
_ACES_FROM_SCENE = np.array([[0.59719, 0.35458, 0.04823], [0.076, 0.90834, 0.01566], [0.0284, 0.13383, 0.83777]])
_NUMERATOR = np.array([1, 0.0245786, -0.000090537])
_DENOMINATOR = np.array([0.983729, 0.432951, 0.238081])
_SCREEN_FROM_ACES = np.array(
    [[1.60475, -0.53108, -0.07367], [-0.10208, 1.10813, -0.00605], [-0.00327, -0.07276, 1.07602]]
)
_EXPOSURE = 1 / 0.6  # which three.js applies first
_BRIGHTEST = 0.98  # colours are clamped to this: white needs an input so large that it would bleed across a face


def unlit_glb(mesh: Trimesh, colours: np.ndarray) -> bytes:
    """Binary glTF of a mesh whose vertices are to appear in `colours` (N, 3), in linear light from 0 to 1."""
    bare = Trimesh(mesh.vertices, mesh.faces, process=False)
    # trimesh's own colours are bytes, so these floats go in a custom attribute, which `mark_unlit` renames.
    bare.vertex_attributes["_COLOUR"] = _before_tone_curve(colours)

    def mark_unlit(gltf: dict[str, Any]) -> None:
        gltf["extensionsUsed"] = ["KHR_materials_unlit"]
        gltf["materials"] = [{"extensions": {"KHR_materials_unlit": {}}}]
        primitive = gltf["meshes"][0]["primitives"][0]
        primitive["material"] = 0
        primitive["attributes"]["COLOR_0"] = primitive["attributes"].pop("_COLOUR")

    return export_glb(bare, tree_postprocessor=mark_unlit)


def _before_tone_curve(colours: np.ndarray) -> np.ndarray:
    """(N, 3) float32: the linear RGB, which may exceed 1, that the tone curve maps to `colours` (N, 3)."""
    ratios = np.minimum(colours, _BRIGHTEST) @ np.linalg.inv(_SCREEN_FROM_ACES).T
    # numerator(x) / denominator(x) = ratio is the quadratic a x² + b x + c = 0, of which x is the larger root.
    a, b, c = np.moveaxis(_NUMERATOR - ratios[..., None] * _DENOMINATOR, -1, 0)
    roots = (np.sqrt(b**2 - 4 * a * c) - b) / (2 * a)
    return (roots @ np.linalg.inv(_ACES_FROM_SCENE).T / _EXPOSURE).astype(np.float32)
