"""The camera models that the installed COLMAP knows."""

import pycolmap

MODEL_NAMES = {int(model): name for name, model in pycolmap.CameraModelId.__members__.items() if name != "INVALID"}
PARAMETER_COUNTS = {
    name: len(pycolmap.Camera.create_from_model_name(1, name, 1.0, 1, 1).params) for name in MODEL_NAMES.values()
}
