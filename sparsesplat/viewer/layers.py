"""What the viewer can show of a scene. Each layer is drawn in the model's local frame, enlarged by `ZOOM`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit
from viser import ViserServer

from sparsesplat.commands.mesh import linear_colours, scene_surface
from sparsesplat.commands.scene import Scene
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import BASE_COLOURS, LOG_SCALES, LOGIT, MEANS, SH_C0, WXYZS
from sparsesplat.settings import MeshSettings
from sparsesplat.viewer.unlit import unlit_glb
from sparsesplat.workspace.start import read_start

ZOOM = 10.0  # viser holds covariances as float16, in which those of the local frame would vanish
MESH_FACES = 300_000
STEP_BACK = 0.15  # in local units, from a training camera to the opening view, so that its frustum is in sight
FRUSTUM_LENGTH = 0.02  # in local units
FRUSTUM_LINE_PIXELS = 2
FRUSTUM_COLOUR = 21, 101, 192


class Layer(NamedTuple):
    """What one checkbox shows. `draw` adds it to viser's scene, under the path "/NAME" for its key in `LAYERS`."""

    draw: Callable[[ViserServer, Scene, float], None]  # the float is a clip's time, from 0 to 1
    is_on_at_first: bool
    follows_model: bool  # it changes as training goes on and with a clip's time, and not only with the photos


def _draw_splat(server: ViserServer, scene: Scene, time: float) -> None:
    """The Gaussians, without view-dependent colour, which viser lacks."""
    table = scene.matte(scene.model.table(time).numpy())
    rotations = Rotation.from_quat(table[WXYZS].T, scalar_first=True).as_matrix()
    axes = rotations * np.exp(table[LOG_SCALES].T)[:, None]  # (N, 3, 3), with a column for each scaled axis
    server.scene.add_gaussian_splats(
        "/Splat/all",
        centers=ZOOM * table[MEANS].T,
        covariances=ZOOM**2 * axes @ axes.mT,
        rgbs=np.clip(0.5 + SH_C0 * table[BASE_COLOURS].T, 0, 1),
        opacities=expit(table[LOGIT])[:, None],
    )


def _draw_cameras(server: ViserServer, scene: Scene, time: float) -> None:
    """The training cameras' frustums. The opening view is set here too, since it follows them."""
    to_local = scene.model.local_frame.camera_to_local
    _set_opening_view(server, [to_local(camera) for camera in scene.training.values()])
    for number, camera in enumerate(map(to_local, scene.viewpoints())):
        server.scene.add_camera_frustum(
            f"/Cameras/{number}",
            fov=_vertical_field_of_view(camera),
            aspect=camera.width / camera.height,
            scale=FRUSTUM_LENGTH * ZOOM,
            thickness=FRUSTUM_LINE_PIXELS,
            thickness_units="screen",
            color=FRUSTUM_COLOUR,
            wxyz=Rotation.from_matrix(camera.rotation.T).as_quat(scalar_first=True),
            position=ZOOM * camera.centre,
        )


def _set_opening_view(server: ViserServer, cameras: list[Camera]) -> None:
    """Just behind the middle one of `cameras`, which are in the local frame, with their mean up direction."""
    middle = cameras[len(cameras) // 2]
    _, _, forward = middle.rotation  # its rows are the camera's right, down and forward
    _, down, _ = np.mean([camera.rotation for camera in cameras], axis=0)
    server.scene.set_up_direction(-down)
    server.initial_camera.position = ZOOM * (middle.centre - STEP_BACK * forward)
    server.initial_camera.look_at = ZOOM * (middle.centre + forward)
    server.initial_camera.up = -down
    server.initial_camera.fov = _vertical_field_of_view(middle)


def _vertical_field_of_view(camera: Camera) -> float:
    """In radians."""
    return 2 * np.arctan(camera.height / 2 / camera.fy)


def _draw_points(server: ViserServer, scene: Scene, time: float) -> None:
    """The points that training started from."""
    cloud = read_start(scene.workspace, upsampled=bool(scene.result("upsample"))).cloud
    server.scene.add_point_cloud(
        "/Points/all",
        ZOOM * cloud.points,
        cloud.colours,
        point_size=ZOOM * float(np.median(cloud.spacings)),
        precision="float32",
    )


def _draw_mesh(server: ViserServer, scene: Scene, time: float) -> None:
    surface = scene_surface(scene, MeshSettings(faces=MESH_FACES), time)
    server.scene.add_glb("/Mesh/all", unlit_glb(surface, linear_colours(surface)), scale=ZOOM)


LAYERS = {
    "Splat": Layer(_draw_splat, is_on_at_first=True, follows_model=True),
    "Cameras": Layer(_draw_cameras, is_on_at_first=True, follows_model=False),
    "Points": Layer(_draw_points, is_on_at_first=False, follows_model=False),
    "Mesh": Layer(_draw_mesh, is_on_at_first=False, follows_model=True),
}
