"""The camera models that the installed COLMAP knows."""

from functools import cache

from sparsesplat.colmap.binding import pycolmap


@cache
def model_names() -> dict[int, str]:
    """Each model's name, by the number that stands for it in binary files."""
    return {int(model): name for name, model in pycolmap.CameraModelId.__members__.items() if name != "INVALID"}


@cache
def parameter_count(model_name: str) -> int:
    """How many parameters a camera of this model has."""
    any_camera = pycolmap.Camera.create_from_model_name(1, model_name, focal_length=1.0, width=1, height=1)
    return len(any_camera.params)
