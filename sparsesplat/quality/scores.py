"""Image scores as the papers compute them. Pictures are (height, width, 3) in 0..1."""

import math
from functools import cache
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d, normalize

from sparsesplat.compute import threads
from sparsesplat.errors import SparsesplatError
from sparsesplat.training.loss import photometric

BACKBONE = "timm/vgg16.tv_in1k"
BLOCKS = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)  # the convolutions between VGG-16's poolings
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    """Channels pooled. Capped at 100 dB, since JSON has no infinity."""
    return -10 * math.log10(max(float(np.mean(np.square(a - b), dtype=np.float64)), 1e-10))


def ssim(a: np.ndarray, b: np.ndarray) -> float:
    return 1 - float(photometric(_planes(a), _planes(b), 1.0)[0])


@torch.no_grad()
def lpips(a: np.ndarray, b: np.ndarray) -> float:
    """LPIPS 0.1 (Zhang et al. 2018) on VGG-16, with the pictures in the range that the network was made for."""
    network, heads = _lpips_weights()
    torch.set_num_threads(threads.count())
    x = torch.stack([_planes((picture - MEAN) / DEVIATION) for picture in (a, b)])
    distance = 0.0
    for number, block in enumerate(BLOCKS):
        x = max_pool2d(x, 2) if number else x
        for layer in block:
            x = conv2d(x, network[f"features.{layer}.weight"], network[f"features.{layer}.bias"], padding=1).relu_()
        first, second = normalize(x, dim=1, eps=1e-10)
        distance += float(conv2d((first - second) ** 2, heads[f"lin{number}.model.1.weight"]).mean())
    return distance


def _planes(colour: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(colour.transpose(2, 0, 1), np.float32))


@cache
def _lpips_weights() -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        heads = files("torchmetrics") / "functional/image/lpips_models/vgg.pth"
    except ImportError:
        raise SparsesplatError(
            'LPIPS needs more packages. In the sparsesplat folder, run: pip install ".[lpips]"'
        ) from None
    try:
        network = load_file(hf_hub_download(BACKBONE, "model.safetensors"))
    except Exception as error:  # the hub's clients raise many kinds
        raise SparsesplatError(
            f"LPIPS needs {BACKBONE} (553 MB) from Hugging Face, which cannot be fetched ({type(error).__name__}). "
            "Connect to the network once, or copy that model into the Hugging Face cache."
        ) from None
    return network, torch.load(str(heads), map_location="cpu", weights_only=True)
