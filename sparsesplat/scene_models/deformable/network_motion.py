"""How SurgicalGaussian's model (Xie et al., MICCAI 2024), the stored kind "network", gives its Gaussians at a time.

An MLP takes a canonical Gaussian's position and the time, and gives the changes to its position, scales and rotation.
The arrays are "table", the canonical Gaussians, and for each layer n "weight{n}" (outputs, inputs) and "bias{n}"
(1, outputs).
"""

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, WXYZS

POSITION_OCTAVES = 10  # of the positional encoding
TIME_OCTAVES = 4
INPUTS = 3 * (1 + 2 * POSITION_OCTAVES) + (1 + 2 * TIME_OCTAVES)  # the encoded x, y and z, and the encoded time
HIDDEN_LAYERS = 8
HIDDEN_WIDTH = 256
OUTPUT_LAYER = HIDDEN_LAYERS  # its number, counting from 0
SKIP_LAYER = 5  # this layer is given the MLP's inputs again
OUTPUT_SIZES = [3, 3, 4]  # the changes to the position, the log scales and the rotation


def layer_shapes() -> list[tuple[int, int]]:
    """Each layer's numbers of outputs and inputs."""
    shapes = []
    for layer in range(OUTPUT_LAYER + 1):
        inputs = INPUTS if layer == 0 else HIDDEN_WIDTH
        if layer == SKIP_LAYER:
            inputs += INPUTS
        outputs = sum(OUTPUT_SIZES) if layer == OUTPUT_LAYER else HIDDEN_WIDTH
        shapes.append((outputs, inputs))
    return shapes


def network_at(arrays: dict[str, Tensor], time: float) -> Tensor:
    """The table (rows, N) of Gaussians at a time from 0 to 1, in the local frame."""
    table = arrays["table"]
    encoded_time = _positional_encoding(table.new_full((1, 1), time), TIME_OCTAVES).expand(table.shape[1], -1)
    encoded_positions = _positional_encoding(table[MEANS].detach().T, POSITION_OCTAVES)
    outputs = _run_mlp(arrays, torch.cat([encoded_positions, encoded_time], 1))
    position_changes, log_scale_changes, rotation_changes = outputs.T.split(OUTPUT_SIZES)
    wxyz = _changed_rotations(table[WXYZS], rotation_changes)
    opacities_and_colours = table[LOGIT:]  # these do not change
    return torch.cat(
        [table[MEANS] + position_changes, table[LOG_SCALES] + log_scale_changes, wxyz, opacities_and_colours]
    )


def _positional_encoding(values: Tensor, octaves: int) -> Tensor:
    """From (N, D) to (N, D * (1 + 2 * octaves)): each value, and the sines and cosines of 1, 2, 4... times it."""
    frequencies = 2.0 ** torch.arange(octaves, device=values.device)
    angles = (values[..., None] * frequencies).flatten(1)
    return torch.cat([values, angles.sin(), angles.cos()], 1)


def _run_mlp(arrays: dict[str, Tensor], inputs: Tensor) -> Tensor:
    """From (N, INPUTS) to (N, sum(OUTPUT_SIZES))."""
    features = inputs
    for layer in range(OUTPUT_LAYER + 1):
        if layer == SKIP_LAYER:
            features = torch.cat([features, inputs], 1)
        features = linear(features, arrays[f"weight{layer}"], arrays[f"bias{layer}"][0])
        if layer != OUTPUT_LAYER:
            features = features.relu_()
    return features


def _changed_rotations(wxyz: Tensor, changes: Tensor) -> Tensor:
    """The quaternion products (1 + change) * normalised wxyz, all (4, N). A change of zero keeps the rotation."""
    change_w, *change_xyz = changes
    w, *xyz = normalize(wxyz, dim=0)
    left_w = 1 + change_w
    left_vector = torch.stack(change_xyz)
    vector = torch.stack(xyz)
    product_w = left_w * w - (left_vector * vector).sum(0)
    product_vector = left_w * vector + w * left_vector + torch.linalg.cross(left_vector, vector, dim=0)
    return torch.cat([product_w[None], product_vector])
