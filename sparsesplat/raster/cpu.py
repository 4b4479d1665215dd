"""The CPU back end: the kernels, joined into one differentiable function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsesplat.camera import Camera
from sparsesplat.compute.threads import share
from sparsesplat.raster.blend import blend, blend_backward
from sparsesplat.raster.layout import BOTTOM, CHUNK, GRADIENT_FIELDS, LEFT, SPLAT_FIELDS, TILE_HEIGHT, TILE_WIDTH
from sparsesplat.raster.options import Options
from sparsesplat.raster.project import PITCH, project, project_backward
from sparsesplat.raster.tiles import count_pairs, fill_pairs


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _projected(table: np.ndarray, pose: np.ndarray, camera: Camera, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The camera as the kernels take it, and the splats."""
    count, (rotation, translation) = table.shape[1], np.hsplit(pose[:3], [3])
    intrinsics = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, options.reach**2
    lens = np.concatenate([rotation, translation, -rotation.T @ translation, intrinsics], None, dtype=np.float32)
    splats = np.empty((-(-count // CHUNK), SPLAT_FIELDS, PITCH), np.float32)
    keep = np.ones(count, bool) if options.keep is None else as_array(options.keep)
    share(project, table, keep, lens, options.sh_degree, splats)
    return lens, splats


def boxes(table: np.ndarray, camera: Camera) -> np.ndarray:
    """(4, N): the left, right, top and bottom of the pixels that each Gaussian touches; all 0 if it touches none."""
    splats = _projected(np.ascontiguousarray(table), camera.cam_from_world, camera, Options(sh_degree=0))[1]
    spans = splats[:, LEFT : BOTTOM + 1, :CHUNK].transpose(1, 0, 2).reshape(4, -1)[:, : table.shape[1]]
    return np.where(spans[1] > 0, spans, 0).astype(np.int64)


class _Rasterise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, pose: Tensor, camera: Camera, options: Options) -> tuple[Tensor, Tensor]:
        degree, background, _, with_depth, _, on_screen_gradient = options
        lens, splats = _projected(as_array(table), as_array(pose), camera, options)
        count, chunks = table.shape[1], len(splats)
        rows, columns = -(-camera.height // TILE_HEIGHT), -(-camera.width // TILE_WIDTH)
        counts = np.zeros((chunks, rows, columns), np.int32)
        share(count_pairs, splats, count, counts)
        starts = np.zeros(counts.size + 1, np.int64)
        np.cumsum(counts.transpose(1, 2, 0), out=starts[1:])
        pairs, owners = np.empty((starts[-1], SPLAT_FIELDS), np.float32), np.empty(starts[-1], np.uint16)
        share(fill_pairs, splats, count, starts, columns, pairs, owners)

        picture = np.empty((5, camera.height, camera.width), np.float32)
        tiles = pairs, starts[np.arange(rows * columns + 1) * chunks], np.empty(len(pairs), np.uint32), with_depth
        share(blend, *tiles, np.array(background, np.float32), picture)
        colour, extras = torch.from_numpy(picture[:3]), torch.from_numpy(picture[3:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(table, colour, extras)  # the pictures too, so that torch refuses edits in place
        ctx.kept = lens, degree, splats, starts, owners, tiles, picture, on_screen_gradient
        return colour, extras

    @staticmethod
    def backward(ctx: Any, d_colour: Tensor | None, d_extras: Tensor | None) -> tuple[Tensor | None, ...]:
        lens, degree, splats, starts, owners, tiles, picture, on_screen_gradient = ctx.kept
        table = as_array(ctx.saved_tensors[0])
        d_planes = (
            np.zeros_like(picture[:3]) if d_colour is None else as_array(d_colour),
            picture[:0] if d_extras is None else as_array(d_extras),
        )
        d_pairs = np.empty((len(owners), GRADIENT_FIELDS), np.float32)
        share(blend_backward, *tiles, picture, *d_planes, d_pairs)

        d_table, d_screen = np.empty_like(table), np.empty((2 if on_screen_gradient else 0, table.shape[1]), np.float32)
        d_lens = np.empty((len(splats) if ctx.needs_input_grad[1] else 0, 15), np.float32)
        share(project_backward, table, lens, degree, splats, starts, owners, d_pairs, d_table, d_lens, d_screen)
        if on_screen_gradient:
            on_screen_gradient(torch.from_numpy(d_screen))
        d_pose = _pose_gradient(lens, d_lens.sum(0)) if ctx.needs_input_grad[1] else None
        return torch.from_numpy(d_table), d_pose, None, None


def _pose_gradient(lens: np.ndarray, d_lens: np.ndarray) -> Tensor:
    rotation, translation, d_centre = lens[:9].reshape(3, 3), lens[9:12], d_lens[12:]
    d_pose = np.zeros((4, 4), np.float32)
    d_pose[:3, :3] = d_lens[:9].reshape(3, 3) - np.outer(translation, d_centre)
    d_pose[:3, 3] = d_lens[9:12] - rotation @ d_centre
    return torch.from_numpy(d_pose)


rasterise = _Rasterise.apply
