"""What the trainer needs from a scene model. The models themselves are in `sparsesplat.scene_models`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture
from sparsesplat.training.checkpoint import Checkpointed


class TrainerOptions(NamedTuple):
    """How a scene model wants the trainer to compare its pictures with the photos."""

    half_size_fraction: float = 0.0  # large photos are used at half size in this first fraction of the steps
    # Each step moves the background's channels at random by up to this, so that no surface relies on showing it.
    background_jitter: float = 0.0
    # SSIM is scored on one row in this many. Its windows overlap so much that 3 gives nearly the same gradient as 1.
    ssim_stride: int = 1
    squared_weight: float = 0.0  # a pixel's error e counts as |e| + squared_weight * e²
    forgives_photos: bool = False  # whether each photo's transients and tone are learnt apart from the scene
    depth_weight: float = 1.0  # multiplies the loss against the user's depth maps


class SceneModel(Checkpointed, ABC):
    """A scene in training, in the local frame. It owns its parameters, its optimiser, its extra losses and its growth.

    In each step the trainer calls `draw`, then `penalty`, then runs the backward pass, and then calls `learn`.
    Steps count from 0.
    """

    options: ClassVar[TrainerOptions] = TrainerOptions()

    @abstractmethod
    def draw(self, camera: Camera, step: int, *, background: Colour, with_depth: bool) -> Picture:
        """Render the scene at the camera's time, so that gradients flow back from the picture to the parameters."""

    def penalty(self, picture: Picture, photo: Tensor, camera: Camera, step: int) -> Tensor | None:
        """The sum of the model's own losses, if it has any, for the picture that it has just drawn.

        `photo` (3, height, width) holds bytes, or floats from 0 to 1.
        """
        return None

    @abstractmethod
    def learn(self, step: int) -> None:
        """Update the parameters from their gradients, and add or remove Gaussians if that is due."""

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """What the model's file is to hold: NumPy arrays by name, and under "kind" the name of a `StoredKind`."""
