"""Image scores as the papers compute them. Pictures are (height, width, 3) RGB in 0..1."""

import math
from functools import cache
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d, normalize

from sparsesplat.compute import threads
from sparsesplat.errors import SparsesplatError
from sparsesplat.training.loss import photometric_loss

BACKBONE = "timm/vgg16.tv_in1k"
# For each block between poolings, the indices of its convolutions in VGG-16's `features`.
VGG_BLOCKS = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)
IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_DEVIATION = 0.229, 0.224, 0.225
MIN_SQUARED_ERROR = 1e-10  # caps PSNR at 100 dB, since JSON has no infinity


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    """The peak signal-to-noise ratio in dB, from one mean squared error over all the values. Any shape will do."""
    mean_squared_error = float(np.mean(np.square(a - b), dtype=np.float64))
    return -10 * math.log10(max(mean_squared_error, MIN_SQUARED_ERROR))


def ssim(a: np.ndarray, b: np.ndarray) -> float:
    """The mean structural similarity (Wang et al. 2004), which is 1 for equal pictures."""
    ssim_weight = 1.0  # leaves none for L1, so the loss is 1 - SSIM
    loss, _ = photometric_loss(_channels_first(a), _channels_first(b), ssim_weight)
    return 1 - float(loss)


@torch.no_grad()
def lpips(a: np.ndarray, b: np.ndarray) -> float:
    """The perceptual distance LPIPS 0.1 (Zhang et al. 2018) on VGG-16, which is 0 for equal pictures.

    After each of the network's five blocks, the two pictures' features are normalised at every pixel. Learned weights
    sum their squared differences, and the five spatial means are added.
    """
    vgg, heads = _lpips_weights()
    torch.set_num_threads(threads.count())
    features = torch.stack([_channels_first((picture - IMAGENET_MEAN) / IMAGENET_DEVIATION) for picture in (a, b)])
    distance = 0.0
    for block, layers in enumerate(VGG_BLOCKS):
        if block > 0:
            features = max_pool2d(features, 2)
        for layer in layers:
            weight, bias = vgg[f"features.{layer}.weight"], vgg[f"features.{layer}.bias"]
            features = conv2d(features, weight, bias, padding=1).relu_()
        features_a, features_b = normalize(features, dim=1, eps=1e-10)
        channel_weights = heads[f"lin{block}.model.1.weight"]  # (1, channels, 1, 1)
        distance += float(conv2d((features_a - features_b) ** 2, channel_weights).mean())
    return distance


def _channels_first(picture: np.ndarray) -> Tensor:
    """(3, height, width) float32."""
    return torch.from_numpy(np.ascontiguousarray(picture.transpose(2, 0, 1), np.float32))


@cache
def _lpips_weights() -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """VGG-16's weights, which are downloaded once, and those of LPIPS's linear heads, which torchmetrics ships."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        heads_path = files("torchmetrics") / "functional/image/lpips_models/vgg.pth"
    except ImportError:
        raise SparsesplatError(
            'LPIPS needs more packages. In the sparsesplat folder, run: pip install ".[lpips]"'
        ) from None
    try:
        vgg = load_file(hf_hub_download(BACKBONE, "model.safetensors"))
    except Exception as error:  # the hub's clients raise many kinds
        raise SparsesplatError(
            f"LPIPS needs {BACKBONE} (553 MB) from Hugging Face, which cannot be fetched ({type(error).__name__}). "
            "Connect to the network once, or copy that model into the Hugging Face cache."
        ) from None
    return vgg, torch.load(str(heads_path), map_location="cpu", weights_only=True)
