"""A quick check that a GPU gives the CPU's picture, loss and gradients, on a small random scene."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from sparsesplat.device.extension import GpuError
from sparsesplat.geometry import gaussians
from sparsesplat.geometry.camera import Camera
from sparsesplat.raster import render
from sparsesplat.training.loss import SSIM_WEIGHT, photometric_loss

TOLERANCE = 0.01  # of a result's norm. Rounding may move a few pixels across the rasteriser's thresholds

# The test scene. The picture's sides are not whole tiles, and the camera is off centre and tilted, so that no fault
# hides behind a symmetry.
WIDTH, HEIGHT = 75, 45
GAUSSIANS = 300
SH_DEGREE = 3
POSITION_SIGMA = 0.5
MEDIAN_SCALE = 0.08
LOG_SCALE_SIGMA = 0.5
DROPOUT = 0.2  # the fraction of the Gaussians that are not drawn
BACKGROUND = (0.2, 0.5, 0.9)

# The loss's test pictures are bright and nearly flat, like a wall, since there SSIM suffers most from rounding.
WALL_LEVELS = (225, 230)  # the range of the photo's bytes
RENDER_NOISE = 0.005  # a standard deviation, for values from 0 to 1

# The rows of the table whose gradients are compared, by the names that messages use.
PARAMETERS = {
    "positions": gaussians.MEANS,
    "scales": gaussians.LOG_SCALES,
    "rotations": gaussians.WXYZS,
    "opacities": slice(gaussians.LOGIT, gaussians.SH),
    "colours": slice(gaussians.SH, None),
}


def check_agreement(device: torch.device) -> None:
    """Raise `GpuError`, naming the first result on `device` that is not the CPU's."""
    for name, error in relative_errors(device).items():
        if not error <= TOLERANCE:  # NaN fails too
            raise GpuError(f"the GPU's {name} differed from the CPU's by {error:.1%} on a test scene")


def relative_errors(device: torch.device) -> dict[str, float]:
    """For each result, by name: the norm of its difference between `device` and the CPU, over its norm on the CPU."""
    cpu = torch.device("cpu")
    with torch.enable_grad():
        expected = _rasteriser_results(cpu) | _loss_results(cpu)
        found = _rasteriser_results(device) | _loss_results(device)
    return {name: float((found[name].cpu() - value).norm() / value.norm()) for name, value in expected.items()}


def _random_table(rng: np.random.Generator) -> np.ndarray:
    """A table (rows, GAUSSIANS) of random Gaussians around the origin."""
    table = rng.normal(size=(gaussians.row_count(SH_DEGREE), GAUSSIANS))
    table[gaussians.MEANS] *= POSITION_SIGMA
    table[gaussians.LOG_SCALES] = np.log(MEDIAN_SCALE) + LOG_SCALE_SIGMA * table[gaussians.LOG_SCALES]
    return table


def _test_camera() -> Camera:
    """About 3 from the origin, looking roughly at it."""
    camera = Camera(WIDTH, HEIGHT, fx=60.0, fy=66.0, cx=35.0, cy=24.0, cam_from_world=np.eye(4))
    rotation = Rotation.from_rotvec([0.1, -0.2, 0.3]).as_matrix()
    return camera.with_pose(rotation, centre=np.array([0.2, -0.1, -3.0]))


def _rasteriser_results(device: torch.device) -> dict[str, Tensor]:
    """The test scene's colour, depth and alpha, and the gradients of a randomly weighted sum of all their pixels."""
    rng = np.random.default_rng(0)
    table = torch.tensor(_random_table(rng), dtype=torch.float32, device=device).requires_grad_()
    keep = torch.tensor(rng.random(GAUSSIANS) > DROPOUT, device=device)
    screen_gradients: list[Tensor] = []
    picture = render(
        table,
        _test_camera(),
        background=BACKGROUND,
        keep=keep,
        with_depth=True,
        on_screen_gradient=screen_gradients.append,
    )
    planes = torch.cat([picture.colour, picture.depth_and_alpha])
    weights = torch.tensor(rng.normal(size=planes.shape), dtype=torch.float32, device=device)
    (planes * weights).sum().backward()
    assert table.grad is not None

    results = {"picture": picture.colour.detach(), "depth": picture.depth.detach(), "alpha": picture.alpha.detach()}
    for name, rows in PARAMETERS.items():
        results[f"gradient of the {name}"] = table.grad[rows]
    results["screen-space gradient"] = screen_gradients[0]
    return results


def _loss_results(device: torch.device) -> dict[str, Tensor]:
    """The photometric loss between a photo of a wall and a noisy copy of it, and that loss's gradient."""
    rng = np.random.default_rng(0)
    photo = rng.integers(*WALL_LEVELS, (3, HEIGHT, WIDTH), dtype=np.uint8)
    picture = rng.normal(photo / 255, RENDER_NOISE).astype(np.float32)
    loss, gradient = photometric_loss(
        torch.tensor(picture, device=device), torch.tensor(photo, device=device), SSIM_WEIGHT
    )
    return {"loss": torch.as_tensor(loss), "gradient of the loss": gradient}
