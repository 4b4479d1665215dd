"""Bundle adjustment of cameras to patches, by Levenberg-Marquardt with a Cauchy loss.

A patch's centre is exact, since its cell defines it, so each cell has one unknown: its inverse depth. Those are
eliminated by the Schur complement. COLMAP's adjuster is not used, because it takes no priors on lenses.

A camera's unknowns are a small rotation and a translation, both in its own coordinates, and then its lens.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sparsesplat.sfm.patches.model import Graph, Model
from sparsesplat.sfm.patches.optics import DISTORTION, FOCAL, MIN_DEPTH_RATIO, TINY, error_scales, project, rays

ROTATION = slice(0, 3)
TRANSLATION = slice(3, 6)
POSE = slice(0, 6)
LENS = slice(6, 10)
UNKNOWNS = 10
FIXED = -1

MAX_ITERATIONS = 25
FIRST_DAMPING = 1e-5  # as a fraction of the Hessian's diagonal
LEAST_DAMPING = 1e-9  # some is always needed, since nothing else fixes the world's frame and scale
DAMPING_FACTOR = 10
TOLERANCE = 1e-3  # it stops once the cost falls by less than this fraction


@dataclass(frozen=True, eq=False)
class Adjusted:
    model: Model
    median_error_px: float
    linearise: Callable[[], "_Equations"]  # at the result, with no point held at infinity
    columns: np.ndarray  # see `_columns`

    @cached_property
    def _covariance(self) -> np.ndarray:
        return np.linalg.inv(self.linearise().damped(LEAST_DAMPING))

    def rotation_spread_degrees(self, first: int, second: int) -> float:
        """The standard deviation of two cameras' relative rotation, if patches erred independently by a pixel each.

        They err by less than that, but together.
        """
        columns = self.columns[[first, second], ROTATION].ravel()
        by_rotations = np.hstack([-self.model.stereo(first, second).second_from_first[:3, :3], np.eye(3)])
        variance = np.trace(by_rotations @ self._covariance[np.ix_(columns, columns)] @ by_rotations.T)
        return float(np.degrees(np.sqrt(abs(variance))))


class _Observations(NamedTuple):
    """All the patches, pair after pair. The arrays have a row for each."""

    spans: dict[tuple[int, int], slice]  # each pair's rows
    point_spans: dict[int, slice]  # each photo's points
    pair_idx: np.ndarray
    point_idx: np.ndarray  # counts through the cells of all photos
    centres: np.ndarray
    targets: np.ndarray
    error_scales: np.ndarray


class _Geometry(NamedTuple):
    """What a model makes of the observations, with a row for each."""

    first_lenses: np.ndarray
    second_lenses: np.ndarray
    rotations: np.ndarray  # from the first camera to the second
    translations: np.ndarray
    inverse_depths: np.ndarray
    rays: np.ndarray  # in the first camera
    points: np.ndarray  # in the second, times their inverse depths
    residuals: np.ndarray  # (2,), in pixels over the error scale


class _Points(NamedTuple):
    """The normal equations' rows for the P cells of one photo, which involve only K of the cameras' unknowns."""

    columns: np.ndarray  # (K,): which those are
    coupling: np.ndarray  # (P, K)
    diagonal: np.ndarray  # (P,)
    gradient: np.ndarray  # (P,)


class _Equations(NamedTuple):
    """The normal equations of the cameras' C free unknowns, with the points eliminated."""

    hessian: np.ndarray  # (C, C)
    gradient: np.ndarray  # (C,)
    points: list[_Points]

    def damped(self, damping: float) -> np.ndarray:
        return self.hessian + np.diag(damping * np.abs(self.hessian.diagonal()) + TINY)

    def steps(self, damping: float) -> tuple[np.ndarray, np.ndarray]:
        """The changes to the cameras' unknowns (C,) and to all the inverse depths."""
        step = -np.linalg.solve(self.damped(damping), self.gradient)
        by_photo = [-(rows.gradient + rows.coupling @ step[rows.columns]) / rows.diagonal for rows in self.points]
        return step, np.concatenate(by_photo)


def adjust(model: Model, graph: Graph, loss_scale_px: float, only: int | None = None) -> Adjusted:
    """Fit the poses and lenses to the graph, which must not be empty. Errors beyond `loss_scale_px` are discounted.

    With `only`, that photo's pose moves, and its lens if no other placed photo has it.
    """
    observations, inverse_depths = _gather(model, graph)
    columns = _columns(model, only)
    geometry = _evaluate(model, observations, inverse_depths)
    cost = _cost(model, geometry, loss_scale_px)
    equations = _linearise(model, observations, geometry, columns, loss_scale_px)
    damping = FIRST_DAMPING
    for _ in range(MAX_ITERATIONS):
        step, depth_steps = equations.steps(damping)
        new_model = _moved(model, np.where(columns == FIXED, 0, step[columns]))
        new_inverse_depths = np.maximum(inverse_depths + depth_steps, 0)
        new_geometry = _evaluate(new_model, observations, new_inverse_depths)
        new_cost = _cost(new_model, new_geometry, loss_scale_px)
        has_settled = abs(cost - new_cost) < TOLERANCE * cost
        if new_cost < cost:
            model, inverse_depths, geometry, cost = new_model, new_inverse_depths, new_geometry, new_cost
            damping = max(damping / DAMPING_FACTOR, LEAST_DAMPING)
            if not has_settled:
                equations = _linearise(model, observations, geometry, columns, loss_scale_px)
        else:
            damping *= DAMPING_FACTOR
        if has_settled:
            break

    median_error_px = float(np.median(np.linalg.norm(geometry.residuals, axis=1)))
    linearise = partial(_linearise, model, observations, geometry, columns, loss_scale_px, may_hold=False)
    return Adjusted(model, median_error_px, linearise, columns)


def _gather(model: Model, graph: Graph) -> tuple[_Observations, np.ndarray]:
    """The observations, and a first inverse depth for each point."""
    graph = model.placed_part(graph)
    surfaces = {first: model.surface(first, graph) for first in sorted({first for first, _ in graph})}
    counts = [len(patches) for patches in graph.values()]
    point_spans = dict(zip(surfaces, _spans([len(surface.cells) for surface in surfaces.values()]), strict=True))
    point_idx = [
        point_spans[first].start + np.searchsorted(surfaces[first].cells, patches.cells)
        for (first, _), patches in graph.items()
    ]
    observations = _Observations(
        spans=dict(zip(graph, _spans(counts), strict=True)),
        point_spans=point_spans,
        pair_idx=np.repeat(np.arange(len(graph)), counts),
        point_idx=np.concatenate(point_idx),
        centres=np.concatenate([patches.centres for patches in graph.values()]),
        targets=np.concatenate([patches.targets for patches in graph.values()]),
        error_scales=np.concatenate([error_scales(patches) for patches in graph.values()]),
    )
    return observations, np.concatenate([surface.inverse_depths for surface in surfaces.values()])


def _spans(counts: list[int]) -> list[slice]:
    """Slices of these lengths, end to end."""
    return [slice(end - count, end) for end, count in zip(np.cumsum(counts), counts, strict=True)]


def _columns(model: Model, only: int | None) -> np.ndarray:
    """(photos, 10): each unknown's number among the C free ones, or `FIXED`. Photos with one lens share its numbers."""
    calibration = model.calibration
    moving = list(model.poses) if only is None else [only]
    held = [photo for photo in model.poses if photo not in moving]
    owners = np.full((len(model.lenses), UNKNOWNS), -1)  # the photo whose unknown each one follows
    owners[moving, POSE] = np.array(moving)[:, None]
    has_free_lens = np.isin(calibration.groups, calibration.groups[moving])
    has_free_lens &= ~np.isin(calibration.groups, calibration.groups[held])
    owners[:, LENS] = np.where(has_free_lens[:, None] & (calibration.spreads > 0), calibration.groups[:, None], -1)
    is_free = owners >= 0
    columns = np.full_like(owners, FIXED)
    _, columns[is_free] = np.unique((owners * UNKNOWNS + np.arange(UNKNOWNS))[is_free], return_inverse=True)
    return columns


def _evaluate(model: Model, observations: _Observations, inverse_depths: np.ndarray) -> _Geometry:
    first_lenses, second_lenses, poses = (
        np.array(values)[observations.pair_idx]
        for values in zip(*(model.stereo(*pair) for pair in observations.spans), strict=True)
    )
    rotations, translations = poses[:, :3, :3], poses[:, :3, 3]
    inverse_depths = inverse_depths[observations.point_idx]
    first_rays = rays(first_lenses, observations.centres)
    points = np.einsum("nij,nj->ni", rotations, first_rays) + inverse_depths[:, None] * translations
    residuals = (project(second_lenses, points) - observations.targets) / observations.error_scales[:, None]
    return _Geometry(
        first_lenses, second_lenses, rotations, translations, inverse_depths, first_rays, points, residuals
    )


def _cost(model: Model, geometry: _Geometry, loss_scale_px: float) -> float:
    squared_errors = np.square(geometry.residuals).sum(axis=1)
    precisions, deviations = _priors(model)
    return loss_scale_px**2 * np.log1p(squared_errors / loss_scale_px**2).sum() + np.sum(precisions * deviations**2)


def _priors(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each unknown's prior, and its distance from that, both (photos, 10). A lens counts once."""
    calibration = model.calibration
    precisions, deviations = np.zeros((2, len(model.lenses), UNKNOWNS))
    counts = (calibration.groups == np.arange(len(model.lenses)))[:, None] & (calibration.spreads > 0)
    precisions[:, LENS][counts] = calibration.spreads[counts] ** -2
    deviations[:, LENS] = model.lenses - calibration.expected
    return precisions, deviations


def _linearise(
    model: Model,
    observations: _Observations,
    geometry: _Geometry,
    columns: np.ndarray,
    loss_scale_px: float,
    may_hold: bool = True,
) -> _Equations:
    by_cameras, by_depth = _jacobians(geometry)
    loss_weights = (1 + np.square(geometry.residuals).sum(axis=1, keepdims=True) / loss_scale_px**2) ** -0.5
    residuals = geometry.residuals * loss_weights
    weights = loss_weights / observations.error_scales[:, None]
    by_cameras *= weights[:, :, None]
    by_depth *= weights
    couplings = np.einsum("nrk,nr->nk", by_cameras, by_depth)

    diagonal = np.bincount(observations.point_idx, np.square(by_depth).sum(axis=1)) + TINY
    point_gradient = np.bincount(observations.point_idx, np.sum(by_depth * residuals, axis=1))

    # A point at infinity that would go further, and so behind the camera, is held there. That is no measurement, so
    # it must not count towards the cameras' certainty.
    is_at_infinity = np.bincount(observations.point_idx, geometry.inverse_depths) == 0
    diagonal[may_hold & is_at_infinity & (point_gradient > 0)] = np.inf

    precisions, deviations = _priors(model)
    is_free = columns != FIXED
    hessian = np.diag(np.bincount(columns[is_free], precisions[is_free]))
    gradient = np.bincount(columns[is_free], (precisions * deviations)[is_free])
    eliminated = []
    for first, points in observations.point_spans.items():
        spans = {pair: span for pair, span in observations.spans.items() if pair[0] == first}
        involved = np.setdiff1d(columns[np.array(list(spans))], FIXED)
        block = np.ix_(involved, involved)
        coupling = np.zeros((points.stop - points.start, len(involved)))
        for pair, span in spans.items():
            to_involved = (columns[list(pair)].reshape(-1, 1) == involved).astype(float)  # (20, K)
            rows = by_cameras[span].reshape(-1, 2 * UNKNOWNS)
            hessian[block] += to_involved.T @ (rows.T @ rows) @ to_involved
            gradient[involved] += residuals[span].ravel() @ rows @ to_involved
            coupling[observations.point_idx[span] - points.start] += couplings[span] @ to_involved
        scaled = coupling / diagonal[points, None]
        hessian[block] -= scaled.T @ coupling
        gradient[involved] -= scaled.T @ point_gradient[points]
        eliminated.append(_Points(involved, coupling, diagonal[points], point_gradient[points]))
    return _Equations(hessian, gradient, eliminated)


def _jacobians(geometry: _Geometry) -> tuple[np.ndarray, np.ndarray]:
    """How each projection changes with its two cameras in turn (N, 2, 20), and with its inverse depth (N, 2)."""
    depths = np.maximum(geometry.points[:, 2:], MIN_DEPTH_RATIO)
    flat = geometry.points[:, :2] / depths
    by_flat, by_second_lens = _lens_jacobians(geometry.second_lenses, flat)
    by_point = np.concatenate([by_flat, -by_flat @ flat[:, :, None]], axis=2) / depths[:, :, None]
    by_ray = by_point @ geometry.rotations

    # The first lens moves the ray so that its pixel stays where it is.
    pixel_by_ray, pixel_by_lens = _lens_jacobians(geometry.first_lenses, geometry.rays[:, :2])
    (a, b), (c, d) = pixel_by_ray.transpose(1, 2, 0)
    ray_by_pixel = (np.array([[d, -b], [-c, a]]) / (a * d - b * c)).transpose(2, 0, 1)
    inverse_depths = geometry.inverse_depths[:, None, None]
    first = [
        np.cross(by_ray, geometry.rays[:, None]),
        -inverse_depths * by_ray,
        -by_ray[:, :, :2] @ ray_by_pixel @ pixel_by_lens,
    ]
    second = [np.cross(geometry.points[:, None], by_point), inverse_depths * by_point, by_second_lens]
    return np.concatenate(first + second, axis=2), np.einsum("nri,ni->nr", by_point, geometry.translations)


def _lens_jacobians(lenses: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How the pixels of rays' x and y (N, 2) change with those (N, 2, 2), and with the lenses (N, 2, 4)."""
    focal, distortion = lenses[:, FOCAL, None, None], lenses[:, DISTORTION, None, None]
    column = flat[:, :, None]
    squared_radii = np.square(column).sum(axis=1, keepdims=True)
    gain = 1 + distortion * squared_radii
    by_flat = focal * (gain * np.eye(2) + 2 * distortion * column * flat[:, None])
    by_centre = np.broadcast_to(np.eye(2), by_flat.shape)
    return by_flat, np.concatenate([gain * column, by_centre, focal * squared_radii * column], axis=2)


def _moved(model: Model, steps: np.ndarray) -> Model:
    """The model after `steps` (photos, 10)."""
    motions = np.tile(np.eye(4), (len(steps), 1, 1))
    motions[:, :3, :3] = Rotation.from_rotvec(steps[:, ROTATION]).as_matrix()
    motions[:, :3, 3] = steps[:, TRANSLATION]
    poses = {photo: motions[photo] @ pose for photo, pose in model.poses.items()}
    return replace(model, poses=poses, lenses=model.lenses + steps[:, LENS])
