"""Small torch tools that both networks for upsampling point clouds use."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from sparsesplat.compute import threads

_CHUNK_ROWS = 512  # a row is one point's patch; few enough for their activations to stay in the CPU's cache


def map_in_chunks(
    function: Callable[[slice], tuple[Tensor, ...]], row_count: int, chunk_rows: int = _CHUNK_ROWS
) -> list[Tensor]:
    """Return the tensors of `function(slice(0, row_count))`, each of which has `row_count` rows.

    `function` computes a slice of the rows of each. In training, it is called once. Without gradients, it is called
    for `chunk_rows` rows at a time, and the calls are shared among the threads.
    """
    if torch.is_grad_enabled():
        return list(function(slice(0, row_count)))

    chunks = [slice(start, min(start + chunk_rows, row_count)) for start in range(0, row_count, chunk_rows)]
    without_gradients = torch.no_grad()(function)  # torch keeps this switch separately for each thread
    results: list[Tensor] = []
    for rows, parts in zip(chunks, threads.parallel_map(without_gradients, chunks), strict=True):
        if not results:
            results = [part.new_empty(row_count, *part.shape[1:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[rows] = part
    return results


def full_precision() -> torch.autocast:
    """A context that keeps geometry in float32 while training runs the layers in bfloat16."""
    return torch.autocast("cpu", enabled=False)


def perceptron(*widths: int) -> nn.Sequential:
    """A multilayer perceptron through these channel counts, with a ReLU before each linear layer.

    It starts with a ReLU because its input is always a sum of other linear layers' outputs.
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.ReLU(), nn.Linear(inputs, outputs)]
    return nn.Sequential(*layers)


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]` for values (N, C) and indices (n, K), as (n, K, C). Indexing has a far slower gradient."""
    return values.index_select(0, indices.flatten()).unflatten(0, indices.shape)
