"""The CPU back end: the kernels, joined into one differentiable function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.lanes import WIDE, empty
from sparsesplat.compute.threads import share
from sparsesplat.geometry.camera import Camera
from sparsesplat.raster.blend import blend, blend_backward
from sparsesplat.raster.layout import GRADIENT_FIELDS, SPLAT_FIELDS, TILE, chunk_count
from sparsesplat.raster.options import Options
from sparsesplat.raster.project import project, project_backward
from sparsesplat.raster.tiles import pair_up


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _projected(table: np.ndarray, pose: np.ndarray, camera: Camera, options: Options) -> tuple[np.ndarray, ...]:
    """The camera as the kernels take it, the splats and their boxes."""
    count, rotation, translation = table.shape[1], pose[:3, :3], pose[:3, 3]
    intrinsics = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, options.reach**2
    lens = np.array([*rotation.flat, *translation, *(-translation @ rotation), *intrinsics], np.float32)
    splats, boxes = empty(count + -count % WIDE, SPLAT_FIELDS), empty(4, count + -count % WIDE)
    keep = np.ones(count, bool) if options.keep is None else as_array(options.keep)
    share(project, table, keep, lens, options.sh_degree, splats, boxes)
    return lens, splats, boxes


def screen_boxes(table: np.ndarray, camera: Camera) -> np.ndarray:
    """(4, N): the box of pixels that each Gaussian touches. RIGHT is 0 if it touches none."""
    boxes = _projected(np.ascontiguousarray(table), camera.cam_from_world, camera, Options(sh_degree=0))[2]
    return boxes[:, : table.shape[1]]


class _Rasterise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, table: Tensor, pose: Tensor | None, camera: Camera, options: Options
    ) -> tuple[Tensor, Tensor]:
        degree, background, _, with_depth, _, on_screen_gradient = options
        cam_from_world = camera.cam_from_world.astype(np.float32) if pose is None else as_array(pose)
        lens, splats, boxes = _projected(as_array(table), cam_from_world, camera, options)
        owners, firsts, starts = pair_up(boxes, camera.width, camera.height, TILE)
        picture = np.empty((5, camera.height, camera.width), np.float32)
        order, drawn = np.empty_like(owners), np.empty_like(owners, np.uint64)
        tiles = splats, owners, firsts, order, drawn, with_depth
        share(blend, *tiles, np.array(background, np.float32), picture)
        colour, extras = torch.from_numpy(picture[:3]), torch.from_numpy(picture[3:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(table, colour, extras)  # the pictures too, so that torch refuses edits in place
        ctx.kept = (lens, degree, boxes, starts, owners), tiles, picture, on_screen_gradient
        return colour, extras

    @staticmethod
    def backward(ctx: Any, d_colour: Tensor | None, d_extras: Tensor | None) -> tuple[Tensor | None, ...]:
        (lens, degree, boxes, starts, owners), tiles, picture, on_screen_gradient = ctx.kept
        table = as_array(ctx.saved_tensors[0])
        d_planes = (
            np.zeros_like(picture[:3]) if d_colour is None else as_array(d_colour),
            None if d_extras is None else as_array(d_extras),
        )
        d_pairs = np.empty((len(owners) + 1, GRADIENT_FIELDS), np.float32)  # vectors read past the last
        share(blend_backward, *tiles, picture, *d_planes, d_pairs)

        d_table, d_screen = np.empty_like(table), np.empty((2 if on_screen_gradient else 0, table.shape[1]), np.float32)
        d_lens = np.empty((chunk_count(boxes.shape[1]) if ctx.needs_input_grad[1] else 0, 15), np.float32)
        share(project_backward, table, lens, degree, boxes, starts, owners, d_pairs, d_table, d_lens, d_screen)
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
