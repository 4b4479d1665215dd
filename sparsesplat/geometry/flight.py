"""A camera path that stays where the photos give cover."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import depth_first_order, dijkstra, minimum_spanning_tree

from sparsesplat.geometry.camera import Camera

FPS = 30
DEGREES_A_SECOND, SECONDS = 22, (6, 24)
ZOOM = 1.08  # keeps the frame inside what the photos show


def fly_through(cameras: list[Camera], distances: np.ndarray) -> list[Camera]:
    """A smooth loop past the cameras. Each looks at something `distances` away, and the path swings round that."""
    rotations, centres = np.array([c.rotation for c in cameras]), np.array([c.centre for c in cameras])
    forwards = rotations[:, 2]
    apart = np.linalg.norm(centres[:, None] - centres, axis=2) / np.median(distances) + 0.5 * np.linalg.norm(
        forwards[:, None] - forwards, axis=2
    )
    stops = _tour(apart + 1e-9)
    along = np.r_[0, np.cumsum(apart[stops[:-1], stops[1:]] + 1e-9)]
    frames = round(FPS * np.clip(np.degrees(along[-1]) / 1.5 / DEGREES_A_SECOND, *SECONDS))
    # Sideways shots would roll the video, so the path keeps the photos' common up.
    down = rotations[:, 1].mean(0)
    keys = np.c_[centres + forwards * distances[:, None], forwards, rotations[:, 1] + down, distances][stops]
    path = np.stack([np.interp(np.arange(frames) / frames * along[-1], along, key) for key in keys.T], 1)
    path = gaussian_filter1d(path, max(0.3 * frames / len(stops), FPS / 4), axis=0, mode="wrap")
    targets, forwards, downs, ranges = np.split(path, [3, 6, 9], axis=1)
    centres = targets - ranges * forwards / np.linalg.norm(forwards, axis=1, keepdims=True)
    return list(map(_video_lens(cameras).looking, centres, targets, downs))


def ring(lens: Camera) -> list[Camera]:
    """Cameras all round the origin, 1 away from it and a little above."""
    angles = np.arange(12) * np.pi / 6
    return [lens.looking(np.array([0.96 * np.sin(a), -0.28, -0.96 * np.cos(a)]), np.zeros(3)) for a in angles]


def _tour(apart: np.ndarray) -> np.ndarray:
    """A short round trip. A leg that would cut across what nobody photographed goes by way of the cameras between."""
    tree = minimum_spanning_tree(apart)
    order = depth_first_order(tree, 0, directed=False)[0]
    improved = True
    while improved:  # 2-opt
        improved = False
        for i in range(len(order) - 2):
            a, b, c, d = order[i], order[i + 1], order[i + 2 :], np.roll(order, -1)[i + 2 :]
            gains = apart[a, b] + apart[c, d] - apart[a, c] - apart[b, d]
            if gains.max() > 1e-7:
                end, improved = i + 3 + gains.argmax(), True
                order[i + 1 : end] = order[i + 1 : end][::-1].copy()
    previous, stops = dijkstra(apart * (apart <= 1.6 * tree.max()), return_predecessors=True)[1], [order[0]]
    for goal in np.roll(order, -1):
        while stops[-1] != goal:
            stops.append(previous[goal, stops[-1]])
    return np.array(stops)


def _video_lens(cameras: list[Camera]) -> Camera:
    """The middle camera by shape, with the even sides that H.264 needs."""
    usual = sorted(cameras, key=lambda camera: (camera.width / camera.height, camera.fx))[len(cameras) // 2]
    width, height = usual.width // 2 * 2, usual.height // 2 * 2
    return replace(usual, width=width, height=height, fx=usual.fx * ZOOM, fy=usual.fx * ZOOM)
