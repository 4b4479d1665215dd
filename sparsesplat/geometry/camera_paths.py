"""Camera paths: a smooth loop that stays close to the photos' viewpoints, and a ring round the origin.

The loop follows a *tour*, whose *stops* are the photos' cameras. A *leg* runs from one stop to the next.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import depth_first_order, dijkstra, minimum_spanning_tree

from sparsesplat.geometry.camera import Camera

FPS = 30
DEGREES_PER_SECOND = 22  # the speed of the orbit, unless the limits below change it
MIN_SECONDS = 6
MAX_SECONDS = 24
ZOOM = 1.08  # on the photos' focal length, to keep the video inside what they show
SMOOTHING_LEGS = 0.3  # the path is blurred over this fraction of a mean leg between two cameras
MIN_SMOOTHING_FRAMES = FPS / 4

# The cost of moving between two cameras is their baseline over the scene's distance, plus this weight times the change
# in their viewing direction. Both are roughly angles in radians.
DIRECTION_WEIGHT = 0.5
COST_PER_ORBIT_RADIAN = 1 + DIRECTION_WEIGHT  # an orbit changes position and direction by the same angle
MIN_COST = 1e-9  # SciPy's graphs read a cost of zero as no edge
MIN_SAVING = 1e-7  # in cost: a smaller improvement of the tour is only rounding
MAX_LEG = 1.6  # in cost, as a multiple of the longest edge that is needed to connect all the cameras

RING_CAMERAS = 12
RING_RADIUS = 0.96
RING_HEIGHT = 0.28  # with that radius, the cameras are 1 from the origin


def fly_through(cameras: list[Camera], distances: np.ndarray) -> list[Camera]:
    """A camera for each video frame of a smooth, closed path past the given cameras.

    `distances` (cameras,) are from each one to its target, the point that it looks at. The targets and viewing
    directions are interpolated, and not the positions, so the path orbits the scene and does not cut towards it.
    """
    centres = np.array([camera.centre for camera in cameras])
    forwards = np.array([camera.forward for camera in cameras])
    downs = np.array([camera.down for camera in cameras])
    costs = _pairwise_distances(centres) / np.median(distances) + DIRECTION_WEIGHT * _pairwise_distances(forwards)
    costs += MIN_COST
    stops = _tour(costs)
    leg_costs = costs[stops[:-1], stops[1:]]

    targets = centres + forwards * distances[:, None]
    path_targets = _along_path(targets[stops], leg_costs)
    path_forwards = _along_path(forwards[stops], leg_costs)
    path_distances = _along_path(distances[stops, None], leg_costs)
    # A photo taken sideways would roll the video, so each down axis is blended with the mean of all.
    path_downs = _along_path((downs + downs.mean(0))[stops], leg_costs)
    path_centres = path_targets - path_distances * path_forwards / np.linalg.norm(path_forwards, axis=1, keepdims=True)
    camera = _video_camera(cameras)
    return [camera.looking_at(*pose) for pose in zip(path_centres, path_targets, path_downs, strict=True)]


def ring_of_cameras(camera: Camera) -> list[Camera]:
    """Copies of a camera all round the origin, looking at it from 1 away and a little above. Down is +y."""
    cameras = []
    for angle in np.arange(RING_CAMERAS) * np.pi / (RING_CAMERAS / 2):
        centre = np.array([RING_RADIUS * np.sin(angle), -RING_HEIGHT, -RING_RADIUS * np.cos(angle)])
        cameras.append(camera.looking_at(centre, target=np.zeros(3)))
    return cameras


def _pairwise_distances(vectors: np.ndarray) -> np.ndarray:
    """(N, N), between vectors (N, 3)."""
    return np.linalg.norm(vectors[:, None] - vectors, axis=2)


def _along_path(values: np.ndarray, leg_costs: np.ndarray) -> np.ndarray:
    """(frames, D): values (stops, D) at the stops of a closed tour, interpolated at a steady speed and smoothed.

    `leg_costs` (stops - 1,) are from each stop to the next. They alone set the number of frames.
    """
    cost_at_stops = np.r_[0, np.cumsum(leg_costs)]
    total_cost = cost_at_stops[-1]
    seconds = np.degrees(total_cost) / COST_PER_ORBIT_RADIAN / DEGREES_PER_SECOND
    frame_count = round(FPS * np.clip(seconds, MIN_SECONDS, MAX_SECONDS))
    cost_at_frames = np.arange(frame_count) / frame_count * total_cost
    interpolated = np.stack([np.interp(cost_at_frames, cost_at_stops, column) for column in values.T], 1)
    sigma_frames = max(SMOOTHING_LEGS * frame_count / len(values), MIN_SMOOTHING_FRAMES)
    return gaussian_filter1d(interpolated, sigma_frames, axis=0, mode="wrap")


def _tour(costs: np.ndarray) -> np.ndarray:
    """The cameras' indices along a short round trip, given the costs (N, N) between them. The last is the first again.

    A long leg would cross viewpoints that nobody photographed from, so it goes by way of the cameras between, which
    are then visited twice.
    """
    spanning_tree = minimum_spanning_tree(costs)
    order = depth_first_order(spanning_tree, 0, directed=False, return_predecessors=False)
    _shorten(order, costs)

    short_legs = np.where(costs <= MAX_LEG * spanning_tree.max(), costs, 0)  # 0 is no edge
    # The costs are symmetric, so on the way from a goal, a camera's predecessor is its next step to that goal.
    _, next_step = dijkstra(short_legs, return_predecessors=True)
    stops = [order[0]]
    for goal in np.roll(order, -1):
        while stops[-1] != goal:
            stops.append(next_step[goal, stops[-1]])
    return np.array(stops)


def _shorten(order: np.ndarray, costs: np.ndarray) -> None:
    """Improve a round trip (N,) in place by 2-opt: while it pays, replace the legs a-b and c-d with a-c and b-d."""
    improved = True
    while improved:
        improved = False
        for i in range(len(order) - 2):
            a, b = order[i], order[i + 1]
            first_c = i + 2
            c = order[first_c:]  # every later leg at once
            d = np.roll(order, -1)[first_c:]
            savings = costs[a, b] + costs[c, d] - costs[a, c] - costs[b, d]
            if savings.max() > MIN_SAVING:
                b_to_c = slice(i + 1, first_c + savings.argmax() + 1)
                order[b_to_c] = np.flip(order[b_to_c]).copy()
                improved = True


def _video_camera(cameras: list[Camera]) -> Camera:
    """The median camera by aspect ratio and then focal length, zoomed in, and with the even sides that H.264 needs."""
    by_shape = sorted(cameras, key=lambda camera: (camera.width / camera.height, camera.fx))
    median = by_shape[len(cameras) // 2]
    focal = median.fx * ZOOM
    return replace(median, width=median.width // 2 * 2, height=median.height // 2 * 2, fx=focal, fy=focal)
