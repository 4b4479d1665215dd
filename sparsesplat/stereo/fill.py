"""Depth where stereo has none: each superpixel takes the plane that best fits the trusted depths around it,
measured along paths that avoid edges, and that the other views do not contradict."""

import heapq
from typing import Any

import cv2
import numpy as np
from scipy import sparse
from skimage.segmentation import slic

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.threads import share
from sparsesplat.stereo.maps import DepthMap, mapping

SEGMENT = 6  # cells along a superpixel's side
SUPPORT, TRIALS, PROBES = 48, 48, 8
COMPACTNESS = 12
STEP, FALLOFF = 3.0, 60.0  # a link's least length, and the path over which an anchor's weight falls, in Lab units
TOLERANCE = 0.05  # of depth
EVIDENCE = 1.5  # the other views' weight against the anchors'
OTHER_COLOUR = 45.0  # the difference that costs 1
UNSEEN, SEEN_THROUGH = 0.5, 1.3  # costs


def fill(
    depth: DepthMap,
    colours: np.ndarray,
    others: list[tuple[DepthMap, np.ndarray]],
    limits: tuple[float, float],
    seed: int,
) -> DepthMap:
    """`colours` are the photos at the maps' size."""
    lab = cv2.cvtColor(colours.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    labels = slic(
        lab, lab[..., 0].size // SEGMENT**2 + 1, COMPACTNESS / np.ptp(lab).clip(1), 4, convert2lab=False, start_label=0
    )
    count, grid = labels.max() + 1, depth.camera.pixel_grid().reshape(-1, 2)
    graph, flat, trusted = _graph(labels, lab), labels.ravel(), depth.trusted.ravel()

    # A superpixel's anchor is its trusted cell of median depth. Its probes are cells spread over its holes.
    order = np.lexsort((depth.inverse.ravel(), ~trusted, flat))
    sizes, known = np.bincount(flat, minlength=count), np.bincount(flat, trusted, count).astype(int)
    starts = np.cumsum(sizes) - sizes
    middle = order[np.minimum(starts + known // 2, len(order) - 1)]
    anchors = np.c_[
        grid[middle], depth.inverse.ravel()[middle], np.where(known >= np.maximum(4, 0.2 * sizes), known / sizes, 0)
    ]
    spread = (starts + known)[:, None] + (np.arange(PROBES) + 0.5) / PROBES * (sizes - known)[:, None]
    probed = order[np.minimum(spread.astype(int), len(order) - 1)]
    probes = np.dstack([grid[probed], colours.reshape(-1, 3)[probed]])

    shapes = np.array([other.trusted.shape for other, _ in others], int).reshape(-1, 2)
    evidence = np.zeros((len(others), *shapes.max(0, initial=1), 4), np.float32)
    for sheet, (other, picture) in zip(evidence, others, strict=True):
        sheet[: picture.shape[0], : picture.shape[1]] = np.dstack([picture, other.inverse * other.trusted])
    mappings = np.array([mapping(other.camera, depth.camera) for other, _ in others]).reshape(-1, 3, 4)

    planes = np.zeros((count, 3))
    planes[:, 0] = np.median(depth.inverse[depth.trusted]) if trusted.any() else limits[1] / 3
    dice = np.random.default_rng(seed).random((97, TRIALS, 3))
    links = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
    share(_choose_planes, *links, anchors, probes, known < sizes, evidence, shapes, mappings, dice, planes)

    filled = planes[flat]
    filled[:, 0] = np.clip(filled[:, 0] + np.sum(filled[:, 1:] * grid, 1), *limits)
    filled = np.where(depth.trusted[..., None], depth.planes, filled.reshape(depth.planes.shape).astype(np.float32))
    return DepthMap(depth.camera, filled, depth.trusted)


def _graph(labels: np.ndarray, lab: np.ndarray) -> Any:
    """Links between touching superpixels, the longer the more their colours differ."""
    count, sizes = labels.max() + 1, np.bincount(labels.ravel())
    means = (
        np.stack([np.bincount(labels.ravel(), channel.ravel()) for channel in lab.transpose(2, 0, 1)], 1)
        / sizes[:, None]
    )
    a, b = np.r_[labels[:, 1:].ravel(), labels[1:].ravel()], np.r_[labels[:, :-1].ravel(), labels[:-1].ravel()]
    a, b = a[a != b], b[a != b]
    graph = sparse.csr_array((np.ones(2 * len(a)), (np.r_[a, b], np.r_[b, a])), (count, count))
    rows = np.repeat(np.arange(count), np.diff(graph.indptr))
    graph.data = STEP + np.linalg.norm(means[rows] - means[graph.indices], axis=1)
    return graph


@kernel
def _gather_support(
    start: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    lengths: np.ndarray,
    anchors: np.ndarray,
    visited: np.ndarray,
    support: np.ndarray,
) -> int:
    """Dijkstra's search for the nearest anchors. `support` gets x, y, inverse depth and a weight; they sum to 1."""
    heap, found, nearest, mass = [(0.0, start)], 0, 0.0, 0.0
    while len(heap) and found < SUPPORT:
        distance, node = heapq.heappop(heap)
        if visited[node] == start:
            continue
        visited[node] = start
        if anchors[node, 3] > 0:
            nearest = nearest if found else distance
            for k in range(3):
                support[found, k] = anchors[node, k]
            support[found, 3] = anchors[node, 3] * np.exp((nearest - distance) / (FALLOFF + 0.25 * nearest))
            mass += support[found, 3]
            found += 1
        for link in range(indptr[node], indptr[node + 1]):
            if visited[indices[link]] != start:
                heapq.heappush(heap, (distance + lengths[link], indices[link]))
    for n in range(found):
        support[n, 3] /= mass
    return found


@inline
def _fit(support: np.ndarray, weights: np.ndarray, count: int, ridge: float) -> Any:
    """The least-squares plane. `ridge` (cells squared) holds it level in directions that the support lacks."""
    w = x = y = z = xx = xy = yy = xz = yz = 0.0
    for n in range(count):
        a, b, c, weight = support[n, 0], support[n, 1], support[n, 2], weights[n]
        w, x, y, z = w + weight, x + weight * a, y + weight * b, z + weight * c
        xx, xy, yy = xx + weight * a * a, xy + weight * a * b, yy + weight * b * b
        xz, yz = xz + weight * a * c, yz + weight * b * c
    x, y, z = x / w, y / w, z / w
    xx, xy, yy, xz, yz = xx / w - x * x + ridge, xy / w - x * y, yy / w - y * y + ridge, xz / w - x * z, yz / w - y * z
    slope_x, slope_y = (yy * xz - xy * yz) / (xx * yy - xy * xy), (xx * yz - xy * xz) / (xx * yy - xy * xy)
    return z - slope_x * x - slope_y * y, slope_x, slope_y


@inline
def _misfit(plane: Any, support: np.ndarray, n: int) -> float:
    return min(
        abs((plane[0] + plane[1] * support[n, 0] + plane[2] * support[n, 1]) / support[n, 2] - 1) / TOLERANCE, 1.0
    )


@inline
def _objection(plane: Any, probes: np.ndarray, evidence: np.ndarray, shapes: np.ndarray, mappings: np.ndarray) -> float:
    """How much the other views object: they see another colour there, or see through it to a trusted surface."""
    cost = 0.0
    for p in range(PROBES):
        x, y = probes[p, 0], probes[p, 1]
        inverse = plane[0] + plane[1] * x + plane[2] * y
        for s in range(len(mappings)):
            w = mappings[s, 2, 0] * x + mappings[s, 2, 1] * y + mappings[s, 2, 2] + mappings[s, 2, 3] * inverse
            u = (mappings[s, 0, 0] * x + mappings[s, 0, 1] * y + mappings[s, 0, 2] + mappings[s, 0, 3] * inverse) / w
            v = (mappings[s, 1, 0] * x + mappings[s, 1, 1] * y + mappings[s, 1, 2] + mappings[s, 1, 3] * inverse) / w
            if inverse <= 0:
                cost += 2
            elif w > 0 and 0 <= u < shapes[s, 1] and 0 <= v < shapes[s, 0]:
                row, column, unlike = int(v), int(u), 0.0
                for k in range(3):
                    unlike += abs(evidence[s, row, column, k] - probes[p, 2 + k])
                own, ratio = min(unlike / OTHER_COLOUR, 1.0), evidence[s, row, column, 3] * w / inverse
                if ratio > 1 + TOLERANCE:
                    own = UNSEEN
                elif 0 < ratio < 1 - TOLERANCE:
                    own = SEEN_THROUGH
                cost += own
            else:
                cost += UNSEEN
    return cost / (PROBES * max(len(mappings), 1))


@kernel
def _choose_planes(
    queue: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    lengths: np.ndarray,
    anchors: np.ndarray,
    probes: np.ndarray,
    wanted: np.ndarray,
    evidence: np.ndarray,
    shapes: np.ndarray,
    mappings: np.ndarray,
    dice: np.ndarray,
    planes: np.ndarray,
) -> None:
    visited, support, weights = np.full(len(anchors), -1), np.empty((SUPPORT, 4)), np.empty(SUPPORT)
    for segment in tasks(queue, len(anchors)):
        if not wanted[segment]:
            continue
        count = _gather_support(segment, indptr, indices, lengths, anchors, visited, support)
        best = np.inf
        for trial in range(TRIALS if count else 0):
            # A plane through one anchor or three, then refitted to all the anchors that agree with it.
            weights.fill(0)
            for k in range(3 if trial % 3 else 1):
                weights[int(dice[segment % len(dice), trial, k] ** 2 * count)] = 1
            plane = _fit(support, weights, count, 1.0)
            for n in range(count):
                weights[n] = support[n, 3] * (1 - _misfit(plane, support, n)) + 1e-12
            plane = _fit(support, weights, count, 3.0)
            cost = EVIDENCE * _objection(plane, probes[segment], evidence, shapes, mappings)
            for n in range(count):
                cost += support[n, 3] * _misfit(plane, support, n)
            if cost < best:
                best = cost
                planes[segment, 0], planes[segment, 1], planes[segment, 2] = plane
