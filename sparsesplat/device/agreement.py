"""A quick check that a GPU gives the CPU's picture, loss and gradients, on a small random scene."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from sparsesplat.device.extension import GpuError
from sparsesplat.geometry import gaussians
from sparsesplat.geometry.camera import Camera
from sparsesplat.raster import render
from sparsesplat.training.loss import photometric
from sparsesplat.training.trainer import SSIM_SHARE

TOLERANCE = 0.01  # of a result's norm. Rounding may move a few pixels across the rasteriser's thresholds
WIDTH, HEIGHT = 75, 45  # not whole tiles
GAUSSIANS = 300
SH_DEGREE = 3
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
    cpu = torch.device("cpu")
    with torch.enable_grad():
        expected = _rasteriser_results(cpu) | _loss_results(cpu)
        found = _rasteriser_results(device) | _loss_results(device)
    return {name: float((found[name].cpu() - value).norm() / value.norm()) for name, value in expected.items()}


def _rasteriser_results(device: torch.device) -> dict[str, Tensor]:
    rng = np.random.default_rng(0)
    values = rng.normal(size=(gaussians.row_count(SH_DEGREE), GAUSSIANS))
    values[gaussians.MEANS] *= 0.5
    values[gaussians.LOG_SCALES] = np.log(0.08) + 0.5 * values[gaussians.LOG_SCALES]
    table = torch.tensor(values, dtype=torch.float32, device=device).requires_grad_()
    keep = torch.tensor(rng.random(GAUSSIANS) > 0.2, device=device)
    weights = torch.tensor(rng.normal(size=(5, HEIGHT, WIDTH)), dtype=torch.float32, device=device)

    camera = Camera(WIDTH, HEIGHT, fx=60.0, fy=66.0, cx=35.0, cy=24.0, cam_from_world=np.eye(4))
    camera = camera.placed(Rotation.from_rotvec([0.1, -0.2, 0.3]).as_matrix(), np.array([0.2, -0.1, -3.0]))
    on_screen: list[Tensor] = []
    picture = render(
        table, camera, background=(0.2, 0.5, 0.9), keep=keep, with_depth=True, on_screen_gradient=on_screen.append
    )
    (torch.cat([picture.colour, picture.extras]) * weights).sum().backward()
    assert table.grad is not None

    results = {"picture": picture.colour.detach(), "depth": picture.depth.detach(), "alpha": picture.alpha.detach()}
    for name, rows in PARAMETERS.items():
        results[f"gradient of the {name}"] = table.grad[rows]
    results["screen-space gradient"] = on_screen[0]
    return results


def _loss_results(device: torch.device) -> dict[str, Tensor]:
    """The pictures are bright and nearly flat, like a wall, since there SSIM suffers most from rounding."""
    rng = np.random.default_rng(0)
    photo = rng.integers(225, 230, (3, HEIGHT, WIDTH), dtype=np.uint8)
    picture = rng.normal(photo / 255, 0.005).astype(np.float32)
    loss, gradient = photometric(torch.tensor(picture, device=device), torch.tensor(photo, device=device), SSIM_SHARE)
    return {"loss": torch.as_tensor(loss), "gradient of the loss": gradient}
