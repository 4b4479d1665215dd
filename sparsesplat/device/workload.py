"""Whether a job is long enough for the GPU to pay.

The CPU's step was measured: 10 ms on two threads, for 92,000 Gaussians at 504x378 (`USUAL_PIXELS`).
The other times are estimates.
"""

from typing import NamedTuple

import numpy as np

from sparsesplat.compute import threads
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.presets import USUAL_PIXELS, Preset

MEASURED_STEP_SECONDS = 0.02  # on one thread; half is taken to be for the pixels, and half for the Gaussians
MEASURED_GAUSSIANS = 92_000
SECONDS_PER_PIXEL = MEASURED_STEP_SECONDS / 2 / USUAL_PIXELS
SECONDS_PER_GAUSSIAN = MEASURED_STEP_SECONDS / 2 / MEASURED_GAUSSIANS
MLP_SECONDS_PER_GAUSSIAN = 5e-5  # SurgicalGaussian's deformation network: 3 million operations a Gaussian
MAX_USEFUL_THREADS = 8  # past these, the Python between the kernels limits the speed

GPU_START_SECONDS = 10.0  # to start CUDA, load gsplat and check that they work
GPU_STEP_SECONDS = 0.005  # mostly to launch its kernels
MIN_SPEED_UP = 2.0  # the estimates are rough, and the CPU is the safer choice


class Workload(NamedTuple):
    """The size of a job."""

    steps: int = 0
    step_seconds: float = 0.0  # on one thread of the CPU

    def gains_from_gpu(self, compile_seconds: float = 0.0) -> bool:
        """Whether the GPU would be clearly faster, counting its start and the time to compile gsplat."""
        cpu_seconds = self.steps * self.step_seconds / min(threads.count(), MAX_USEFUL_THREADS)
        gpu_seconds = compile_seconds + GPU_START_SECONDS + self.steps * GPU_STEP_SECONDS
        return cpu_seconds > MIN_SPEED_UP * gpu_seconds


SMALL_JOB = Workload()  # never gains from the GPU


def training_workload(cloud: Cloud, views: list[View], preset: Preset, steps: int) -> Workload:
    """Estimate `steps` steps of training on `views`, with a Gaussian for each point of `cloud`."""
    pixels = np.mean([view.camera.width * view.camera.height for view in views])
    per_gaussian = MLP_SECONDS_PER_GAUSSIAN if preset.follows_paper_of("deformable") else SECONDS_PER_GAUSSIAN
    return Workload(steps, float(pixels * SECONDS_PER_PIXEL + len(cloud) * per_gaussian))
