"""The CPU back end: our kernels, joined into one function that torch can differentiate.

The forward pass projects the Gaussians to splats, lists the splats over each tile of the screen, and blends each tile.
The backward pass goes back through blending and projection. A name that starts with `d_` is the gradient of the loss
with respect to what follows. A *table* (rows, N) has a column for each Gaussian, as in `geometry/gaussians.py`, and a
*pair* is one splat in one tile. `raster/layout.py` describes the arrays that pass between the kernels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.lanes import WIDE, aligned_empty
from sparsesplat.compute.threads import run_on_threads
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import sh_degree
from sparsesplat.raster import layout
from sparsesplat.raster.blend import blend
from sparsesplat.raster.blend_backward import blend_backward
from sparsesplat.raster.chunks import count_chunks
from sparsesplat.raster.descent import Descent
from sparsesplat.raster.layout import CAMERA_CENTRE, COLOUR_PLANES, ROTATION, TRANSLATION, TileLists
from sparsesplat.raster.options import Options
from sparsesplat.raster.project import project
from sparsesplat.raster.project_backward import project_backward
from sparsesplat.raster.tiles import sort_into_tiles

# The pose's fields in the packed camera, and in its gradient.
_ROTATION = slice(ROTATION, ROTATION + 9)
_TRANSLATION = slice(TRANSLATION, TRANSLATION + 3)
_CAMERA_CENTRE = slice(CAMERA_CENTRE, CAMERA_CENTRE + 3)


class _ForwardPass(NamedTuple):
    """A drawn picture, with all that its backward pass needs."""

    options: Options
    packed_camera: np.ndarray  # (CAMERA_FIELDS,)
    boxes: np.ndarray  # (BOX_FIELDS, padded N): the splats' bounding boxes, in pixels
    cell_starts: np.ndarray  # the first pair of each chunk of splats in each tile: see `raster/tiles.py`
    tile_lists: TileLists
    picture: np.ndarray  # (PICTURE_PLANES, height, width)


def rasterise(table: Tensor, cam_from_world: Tensor | None, camera: Camera, options: Options) -> tuple[Tensor, Tensor]:
    """Draw a table of Gaussians. Returns the colour (3, height, width), and the depth and alpha (2, height, width).

    `cam_from_world` (4, 4), if given, replaces the camera's pose. Both it and the table can receive a gradient.
    """
    return _Rasterise.apply(table, cam_from_world, camera, options)


def screen_boxes(table: np.ndarray, camera: Camera) -> np.ndarray:
    """(BOX_FIELDS, N): the box of pixels that each Gaussian touches. Row `layout.RIGHT` is 0 if it touches none."""
    packed_camera = _pack_camera(camera, camera.cam_from_world, cutoff_sigmas=math.inf)
    _, boxes = _project(np.ascontiguousarray(table), packed_camera, Options(sh_degree=0))
    return boxes[:, : table.shape[1]]


def screen_colours(table: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """(N,) bool: the M Gaussians of a contiguous table that touch a pixel; and their RGB (M, 3) from this camera."""
    packed_camera = _pack_camera(camera, camera.cam_from_world, cutoff_sigmas=math.inf)
    splats, boxes = _project(table, packed_camera, Options(sh_degree=sh_degree(table)))
    is_drawn = boxes[layout.RIGHT] > 0
    return is_drawn[: table.shape[1]], splats[is_drawn, layout.RED : layout.BLUE + 1]


def as_array(tensor: Tensor) -> np.ndarray:
    """A CPU tensor's values as a contiguous array for a kernel. They are copied only if they are not contiguous."""
    return tensor.detach().contiguous().numpy()


class _Rasterise(torch.autograd.Function):
    """Connects the two passes to torch's autograd."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, cam_from_world: Tensor | None, camera: Camera, options: Options
    ) -> tuple[Tensor, Tensor]:
        pose = camera.cam_from_world.astype(np.float32) if cam_from_world is None else as_array(cam_from_world)
        forward_pass = _draw(as_array(table), pose, camera, options)
        colour = torch.from_numpy(forward_pass.picture[:COLOUR_PLANES])
        depth_and_alpha = torch.from_numpy(forward_pass.picture[COLOUR_PLANES:])
        ctx.forward_pass = forward_pass
        ctx.set_materialize_grads(False)  # an output that the loss does not use then has None for its gradient
        ctx.save_for_backward(table, colour, depth_and_alpha)  # the outputs too, so that torch refuses edits in place
        return colour, depth_and_alpha

    @staticmethod
    def backward(ctx: Any, d_colour: Tensor | None, d_depth_and_alpha: Tensor | None) -> tuple[Tensor | None, ...]:
        table, _, _ = ctx.saved_tensors
        _, needs_pose, _, _ = ctx.needs_input_grad
        d_pairs = _pair_gradients(ctx.forward_pass, d_colour, d_depth_and_alpha)
        d_table, d_cam_from_world = _input_gradients(ctx.forward_pass, as_array(table), d_pairs, needs_pose)
        return d_table, d_cam_from_world, None, None


def _pack_camera(camera: Camera, cam_from_world: np.ndarray, cutoff_sigmas: float) -> np.ndarray:
    """The camera's intrinsics, the pose (4, 4) and the cut-off, as the one array that the kernels take.

    A splat is drawn out to `cutoff_sigmas` standard deviations from its centre.
    """
    rotation = cam_from_world[:3, :3]
    translation = cam_from_world[:3, 3]
    packed = np.empty(layout.CAMERA_FIELDS, np.float32)
    packed[_ROTATION] = rotation.ravel()
    packed[_TRANSLATION] = translation
    packed[_CAMERA_CENTRE] = -translation @ rotation
    packed[layout.FX] = camera.fx
    packed[layout.FY] = camera.fy
    packed[layout.CX] = camera.cx
    packed[layout.CY] = camera.cy
    packed[layout.WIDTH] = camera.width
    packed[layout.HEIGHT] = camera.height
    packed[layout.SQUARED_CUTOFF] = cutoff_sigmas**2
    return packed


def _project(table: np.ndarray, packed_camera: np.ndarray, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The splats (M, SPLAT_FIELDS) and their boxes (BOX_FIELDS, M). M is N, rounded up to a multiple of WIDE."""
    count = table.shape[1]
    padded_count = math.ceil(count / WIDE) * WIDE
    splats = aligned_empty(padded_count, layout.SPLAT_FIELDS)
    boxes = aligned_empty(layout.BOX_FIELDS, padded_count)
    keep = np.ones(count, bool) if options.keep is None else as_array(options.keep)
    run_on_threads(project, table, keep, packed_camera, options.sh_degree, splats, boxes)
    return splats, boxes


def _draw(table: np.ndarray, cam_from_world: np.ndarray, camera: Camera, options: Options) -> _ForwardPass:
    """Run the three stages of the forward pass."""
    packed_camera = _pack_camera(camera, cam_from_world, options.cutoff_sigmas)
    splats, boxes = _project(table, packed_camera, options)

    pair_splats, tile_starts, cell_starts = sort_into_tiles(boxes, camera.width, camera.height, layout.TILE)
    # `blend` fills these two, for the backward pass.
    depth_order = np.empty(len(pair_splats), np.uint32)
    drawn_blocks = np.empty(len(pair_splats), np.uint64)
    tile_lists = TileLists(splats, pair_splats, tile_starts, depth_order, drawn_blocks)

    picture = np.empty((layout.PICTURE_PLANES, camera.height, camera.width), np.float32)
    background = np.array(options.background, np.float32)
    run_on_threads(blend, tile_lists, options.with_depth, float(options.cutoff_transmittance), background, picture)
    return _ForwardPass(options, packed_camera, boxes, cell_starts, tile_lists, picture)


def _pair_gradients(forward: _ForwardPass, d_colour: Tensor | None, d_depth_and_alpha: Tensor | None) -> np.ndarray:
    """Go back through blending. Returns the gradient of each splat in each of its tiles, with a row for each pair."""
    pair_count = len(forward.tile_lists.pair_splats)
    # One spare row, since SIMD loads read past the end of the last pair's.
    d_pairs = np.empty((pair_count + 1, layout.GRADIENT_FIELDS), np.float32)
    run_on_threads(
        blend_backward,
        forward.tile_lists,
        forward.options.with_depth,
        forward.picture,
        np.zeros_like(forward.picture[:COLOUR_PLANES]) if d_colour is None else as_array(d_colour),
        None if d_depth_and_alpha is None else as_array(d_depth_and_alpha),
        d_pairs,
    )
    return d_pairs


def _input_gradients(
    forward: _ForwardPass, table: np.ndarray, d_pairs: np.ndarray, needs_pose: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Go back through projection. Returns the gradients of the table and, if it is needed, of cam_from_world.

    The gradient (2, N) of the splats' centres, in pixels, goes to `options.on_screen_gradient`, if there is one.
    """
    on_screen_gradient = forward.options.on_screen_gradient
    gaussian_count = table.shape[1]
    descent = forward.options.descent
    # The kernel skips an output that has no rows.
    d_table = np.empty((0 if descent else len(table), gaussian_count), np.float32)
    d_centres = np.empty((2 if on_screen_gradient else 0, gaussian_count), np.float32)
    d_pose_by_chunk = np.empty((count_chunks(gaussian_count) if needs_pose else 0, layout.POSE_FIELDS), np.float32)
    run_on_threads(
        project_backward,
        table,
        forward.packed_camera,
        forward.options.sh_degree,
        forward.boxes,
        forward.cell_starts,
        forward.tile_lists.pair_splats,
        d_pairs,
        d_table,
        d_pose_by_chunk,
        d_centres,
        descent and Descent(*map(np.asarray, descent)),
    )
    if on_screen_gradient:
        on_screen_gradient(torch.from_numpy(d_centres))
    d_cam_from_world = _unpack_pose_gradient(forward.packed_camera, d_pose_by_chunk.sum(0)) if needs_pose else None
    return None if descent else torch.from_numpy(d_table), d_cam_from_world


def _unpack_pose_gradient(packed_camera: np.ndarray, d_packed_pose: np.ndarray) -> Tensor:
    """The gradient (4, 4) of cam_from_world, from that of the packed camera's first POSE_FIELDS values.

    The packed centre is -rotationᵀ translation, so its gradient passes on to both.
    """
    rotation = packed_camera[_ROTATION].reshape(3, 3)
    translation = packed_camera[_TRANSLATION]
    d_camera_centre = d_packed_pose[_CAMERA_CENTRE]
    d_cam_from_world = np.zeros((4, 4), np.float32)
    d_cam_from_world[:3, :3] = d_packed_pose[_ROTATION].reshape(3, 3) - np.outer(translation, d_camera_centre)
    d_cam_from_world[:3, 3] = d_packed_pose[_TRANSLATION] - rotation @ d_camera_centre
    return torch.from_numpy(d_cam_from_world)
