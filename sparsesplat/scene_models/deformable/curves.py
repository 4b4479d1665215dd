"""Training the default deforming model: Gaussians on a lattice, whose nodes and colours follow splines in time.

`spline_motion` describes the model. It starts from the tissue as optical flow followed it, and training refines that.

A node has four channels: its ray's "slopes" x / z and y / z, log z, and the log of its Gaussians' size. A "tint" is
what is added to a Gaussian's base colour at one time. The lattice has rows x columns nodes, and carries N Gaussians.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.cloud import MEASURED, Cloud
from sparsesplat.geometry.gaussians import SH_C0, make_table, row_learning_rates
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture, render
from sparsesplat.scene_models.deformable.gaps import fill_gaps, morph_colours
from sparsesplat.scene_models.deformable.lattice import NODE_SPACING
from sparsesplat.scene_models.deformable.learnt_spline import LearntSpline
from sparsesplat.scene_models.deformable.losses import always_hidden_pixels, occlusion_loss, rigidity_loss
from sparsesplat.scene_models.deformable.spline_motion import LOG_DEPTH, LOG_SIZE, SLOPES, TINT_STEP, table_on_lattice
from sparsesplat.scene_models.deformable.tissue import tissue_colours
from sparsesplat.training.adam import Adam
from sparsesplat.training.loss import as_floats
from sparsesplat.training.plan import Plan
from sparsesplat.training.scene_model import SceneModel, TrainerOptions

# The initial Gaussians and splines.
OPACITY = 0.8
SCALE_IN_SPACINGS = 0.6  # a Gaussian's standard deviation, over the distance to its neighbours
NO_ROTATION = (1.0, 0.0, 0.0, 0.0)  # w, x, y, z
NODE_SPLINE_DEGREE = 3
MIN_STRETCH = 0.5  # the Gaussians' sizes follow the lattice's stretch between these factors
MAX_STRETCH = 4

# Learning rates at the first step. They fall exponentially.
OFFSET_RATE = 0.01  # in pixels, for a Gaussian's offset from its place on the lattice
SCALE_RATE = 0.003
ROTATION_RATE = 0.003
OPACITY_RATE = 0.01
COLOUR_RATE = 0.002
NODE_SLOPE_RATE = 0.05  # in pixels
NODE_LOG_DEPTH_RATE = 1e-4
NODE_LOG_SIZE_RATE = 0.002
TINT_RATE = 0.06
FINAL_RATE_FRACTION = 0.2  # of each first rate, at the last step

RIGIDITY_WEIGHT = 1.0
SQUARED_ERROR_WEIGHT = 200.0  # without this loss, highlights are fitted too slowly


class _SplineValues(NamedTuple):
    """The splines' values at the time that a step draws. The backward pass leaves their gradients on them."""

    time: float
    nodes: Tensor  # (4, rows, columns)
    tints: Tensor  # (3, N)


class CurvedTissue(SceneModel):
    """The scene model that a clip gets by default. The number of its Gaussians never changes."""

    options = TrainerOptions(depth_weight=0.05, ssim_stride=3)
    not_checkpointed: ClassVar[tuple[str, ...]] = ("_node_pairs", "_hidden_pixels", "_is_seen", "_current")

    _current: _SplineValues

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        """`cloud` is the `tissue.composite` of the plan's `tissue_paths`, with a point for each Gaussian."""
        paths = plan.tissue_paths
        _, rows, columns, _ = paths.shape
        subdivisions = round((len(cloud) / (rows * columns)) ** 0.5)  # Gaussians per node, along each side
        camera = plan.views[0].camera
        times = np.array([view.camera.time for view in plan.views])

        degree = min(NODE_SPLINE_DEGREE, len(times) - 1)
        node_spline = make_interp_spline(times, _first_nodes(paths, camera, subdivisions), degree)
        self._nodes = LearntSpline(node_spline.t, plan.tensor(node_spline.c))  # SciPy's knots and coefficients

        mean_colours, tints = _first_colours(plan.views, paths, subdivisions)
        tint_knots = np.pad(times, 1, "edge")  # a spline of degree 1, with one coefficient for each frame
        self._tints = LearntSpline(tint_knots, plan.tensor(tints))
        self._adam = Adam(plan.tensor(_first_offsets_table(mean_colours)))

        self._steps = plan.steps
        self._frame_interval = float(np.median(np.diff(times)))
        self._slope_per_pixel = 1 / camera.fx
        self._node_pairs = _adjacent_pairs(rows, columns, plan.device)
        # Flat indices of the pixels that tools hide in every frame, and of a margin round them.
        self._hidden_pixels = torch.from_numpy(always_hidden_pixels(plan.views)).to(plan.device)
        self._is_seen = cloud.kinds == MEASURED  # (N,): some frame shows this Gaussian's tissue

    def draw(self, camera: Camera, step: int, *, background: Colour, with_depth: bool) -> Picture:
        time = camera.time or 0
        nodes = self._nodes.at(time).requires_grad_()
        tints = self._tints.at(time).requires_grad_()
        self._current = _SplineValues(time, nodes, tints)
        table = table_on_lattice(self._adam.values, nodes, tints)
        return render(table, camera, background=background, with_depth=with_depth)

    def penalty(self, picture: Picture, photo: Tensor, camera: Camera, step: int) -> Tensor:
        """The squared error of the colours, and SurgicalGaussian's regularisers."""
        rigidity = self._rigidity_loss()
        squared_error = (picture.colour - as_floats(photo)).square().mean()
        occlusion = occlusion_loss(picture.colour, self._hidden_pixels)
        return SQUARED_ERROR_WEIGHT * squared_error + RIGIDITY_WEIGHT * rigidity + occlusion

    def _rigidity_loss(self) -> Tensor:
        """How much adjacent nodes' differences in position and size depart from those in the frames on either side.

        The paper compares with a canonical shape instead, but real tissue stretches over a clip.
        """
        nodes = self._current.nodes.flatten(1)
        before = self._nodes.at(self._current.time - self._frame_interval)
        after = self._nodes.at(self._current.time + self._frame_interval)
        expected = (before + after).flatten(1) / 2
        position_loss = rigidity_loss(_node_positions(expected), _node_positions(nodes), self._node_pairs)
        size_loss = rigidity_loss(expected[LOG_SIZE].exp(), nodes[LOG_SIZE].exp(), self._node_pairs)
        return position_loss + size_loss

    def learn(self, step: int) -> None:
        time, nodes, tints = self._current
        assert nodes.grad is not None and tints.grad is not None
        decay = FINAL_RATE_FRACTION ** (step / self._steps)

        offset_rate = OFFSET_RATE * self._slope_per_pixel
        table_rates = row_learning_rates(
            degree=0,
            position=offset_rate,
            scale=SCALE_RATE,
            rotation=ROTATION_RATE,
            opacity=OPACITY_RATE,
            colour=COLOUR_RATE,
        )
        self._adam.step(table_rates * decay)

        slope_rate = NODE_SLOPE_RATE * self._slope_per_pixel
        node_rates = upload_like([slope_rate, slope_rate, NODE_LOG_DEPTH_RATE, NODE_LOG_SIZE_RATE], nodes)
        self._nodes.step(time, nodes.grad, node_rates[:, None, None] * decay)
        self._tints.step(time, tints.grad, TINT_RATE * decay)

    def arrays(self) -> dict[str, Any]:
        tints = np.empty(self._tints.coefficients.shape, np.int16)
        for frame, values in enumerate(self._tints.coefficients):  # one at a time, since a long clip's are large
            tints[frame] = (values / TINT_STEP).round().cpu().numpy()
        return {
            "kind": "curves",
            "table": self._adam.values.detach().cpu().numpy(),
            "nodes": self._nodes.coefficients.cpu().numpy(),
            "nodes_knots": self._nodes.knots,
            "tints": tints,
            "tints_knots": self._tints.knots,
            "seen": self._is_seen,
        }


def _node_positions(nodes: Tensor) -> Tensor:
    """From the channels (4, M) of nodes to their x, y and z (3, M)."""
    rays = torch.cat([nodes[SLOPES], torch.ones_like(nodes[:1])])
    return rays * nodes[LOG_DEPTH].exp()


def _adjacent_pairs(rows: int, columns: int, device: torch.device) -> Tensor:
    """Row-major indices (2, M) that pair each node with the one above it, and with the one to its left."""
    index = torch.arange(rows * columns, device=device).view(rows, columns)
    lower_or_right = torch.cat([index[1:].flatten(), index[:, 1:].flatten()])
    upper_or_left = torch.cat([index[:-1].flatten(), index[:, :-1].flatten()])
    return torch.stack([lower_or_right, upper_or_left])


def _first_nodes(paths: np.ndarray, camera: Camera, subdivisions: int) -> np.ndarray:
    """The nodes' channels (frames, 4, rows, columns), from `paths` (frames, rows, columns, 3): x, y and log depth.

    A node's size is the distance between the Gaussians around it, so that they still touch where the lattice stretches.
    """
    x, y, log_depths = np.moveaxis(paths, 3, 0)
    # How x and y, in pixels, change from a node to the one below it and to the one on its right.
    x_down, x_right = np.gradient(x, axis=(1, 2))
    y_down, y_right = np.gradient(y, axis=(1, 2))
    node_spacings = np.sqrt((x_down**2 + x_right**2 + y_down**2 + y_right**2) / 2)  # in pixels
    gaussian_spacings = node_spacings.clip(MIN_STRETCH * NODE_SPACING, MAX_STRETCH * NODE_SPACING) / subdivisions
    log_sizes = log_depths + np.log(gaussian_spacings / camera.fx)
    x_slopes = (x - camera.cx) / camera.fx
    y_slopes = (y - camera.cy) / camera.fy
    return np.stack([x_slopes, y_slopes, log_depths, log_sizes], 1)


def _first_colours(views: list[View], paths: np.ndarray, subdivisions: int) -> tuple[np.ndarray, np.ndarray]:
    """Each Gaussian's mean colour (N, 3) from 0 to 1, and its tints (frames, 3, N) in the base colour's units.

    They are the frames' colours along the Gaussian's path, filled in while it is hidden.
    """
    frames, rows, columns, _ = paths.shape
    shape = frames, rows * subdivisions, columns * subdivisions
    colours = np.empty((*shape, 3), np.float32)
    is_visible = np.empty(shape, bool)
    for frame, sampled in enumerate(tissue_colours(views, paths, subdivisions)):
        colours[frame], is_visible[frame] = sampled
    fill_gaps(colours, is_visible, morph_colours)

    # A long clip's colours are large, so they are transposed, and become tints, in the same memory.
    tints = colours.reshape(frames, 3, -1)
    for frame in range(frames):
        tints[frame] = colours[frame].reshape(-1, 3).T.copy()
    mean = tints.mean(0)
    tints -= mean
    tints /= 255 * SH_C0
    return mean.T / 255, tints


def _first_offsets_table(colours: np.ndarray) -> np.ndarray:
    """Round Gaussians of these colours (N, 3), each exactly at its place on the lattice."""
    count = len(colours)
    offsets = np.zeros((count, 3))
    scales = np.full((count, 3), SCALE_IN_SPACINGS)
    return make_table(offsets, scales, np.tile(NO_ROTATION, (count, 1)), np.full(count, OPACITY), colours)
