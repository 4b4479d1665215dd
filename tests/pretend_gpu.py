"""CPU tensors that obey a GPU's rules: they cannot mix with others or become arrays. It stands in for gsplat too."""

import math
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field

import gsplat
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sparsesplat.geometry.camera import Camera
from sparsesplat.raster import cpu
from sparsesplat.raster.options import Options

CUDA = torch.device("cuda")
# The calls that read a result back, and so wait for the GPU.
WAITING = ("cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__")


class OnThisThread(Executor):
    """A real GPU serves every thread, but the stand-in holds only in the one that entered it."""

    def submit(self, function, *args):
        future = Future()
        future.set_result(function(*args))
        return future


def leaves(values):
    """What is in these nested tuples and lists. It runs on every call to torch, whose own pytrees are far slower."""
    for value in values:
        if isinstance(value, (tuple, list)):
            yield from leaves(value)
        else:
            yield value


def with_cpu_for_device(value):
    return torch.device("cpu") if isinstance(value, torch.device) else value


def on_gpu(value):
    return getattr(value, "on_gpu", False)


def marked(result):
    """Mark every tensor in `result`, however nested, as being on the GPU."""
    for tensor in leaves([result]):
        if isinstance(tensor, Tensor):
            tensor.on_gpu = True
    return result


def as_tf32(tensor):
    """Rounded to 10 bits of mantissa, as cuDNN rounds a convolution's inputs unless it is told not to."""
    rounded = (tensor.detach().view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32)
    return tensor + (rounded - tensor.detach())


@dataclass
class Traffic:
    uploads: list = field(default_factory=list)  # the bytes of each copy to the GPU
    waits: list = field(default_factory=list)  # the name of each call that stops until the GPU has caught up


def operands_of(name, args, arguments):
    """Which of a call's arguments must be on one device. Copies cross devices, and indices may stay on the CPU."""
    if name in ("to", "copy_"):
        return []
    if name == "__getitem__":
        return [args[0]]
    if name == "__setitem__":
        target, _, values = args
        return [target, values]
    return arguments


class PretendGpu(TorchFunctionMode):
    """Sees every call to torch. It runs each on the CPU, after checking and counting it as a GPU would."""

    def __init__(self):
        super().__init__()
        self.traffic = Traffic()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name == "pin_memory":
            pinned = args[0].clone()
            pinned.pinned = True
            return pinned
        kwargs = kwargs or {}
        arguments = list(leaves([*args, *kwargs.values()]))
        involves_gpu = any(on_gpu(x) or (isinstance(x, torch.device) and x == CUDA) for x in arguments)
        if not involves_gpu:
            return function(*args, **kwargs)
        if name in ("device", "is_cuda"):
            return CUDA if name == "device" else True
        if name in WAITING:
            self.traffic.waits.append(name)
        if name == "cpu":
            return args[0].clone()
        assert name not in ("numpy", "__array__"), "a GPU's tensor was used as an array"
        for operand in operands_of(name, args, arguments):
            if isinstance(operand, Tensor) and not on_gpu(operand):
                assert operand.ndim == 0, f"{name} mixes devices"  # single numbers may stay on the CPU
        args = tuple(map(with_cpu_for_device, args))
        kwargs = {keyword: with_cpu_for_device(value) for keyword, value in kwargs.items()}
        if name == "conv2d" and torch.backends.cudnn.allow_tf32:
            args = as_tf32(args[0]), as_tf32(args[1]), *args[2:]
        result = function(*args, **kwargs)
        self._count_copies(name, args, kwargs, result)
        if name in ("to", "as_tensor") and not on_gpu(result):
            result = result.clone()  # or the mark would land on the CPU's own tensor
        return marked(result)

    def _count_copies(self, name, args, kwargs, result):
        """Add to the traffic what this call sends to the GPU, and whether it has to wait."""
        if name in ("tensor", "new_tensor") or (name in ("to", "as_tensor") and not on_gpu(args[0])):
            self.traffic.uploads.append(result.nbytes)
            if not (kwargs.get("non_blocking") and getattr(args[0], "pinned", False)):
                self.traffic.waits.append(name)
        elif name == "copy_" and on_gpu(args[0]) != on_gpu(args[1]):
            self.traffic.waits.append(name)
        elif name in ("__getitem__", "__setitem__"):
            for index in args[1] if isinstance(args[1], tuple) else [args[1]]:
                if isinstance(index, list) or (isinstance(index, Tensor) and not on_gpu(index)):
                    self.traffic.uploads.append(torch.as_tensor(index).nbytes)
                    self.traffic.waits.append("index")
                elif isinstance(index, Tensor) and index.dtype == torch.bool:
                    self.traffic.waits.append("mask")

    def rasterization(self, **arguments):
        """gsplat's picture, from our own kernels. Their traffic is not counted."""
        traffic = self.traffic
        self.traffic = Traffic()
        try:
            return self._draw(**arguments)
        finally:
            self.traffic = traffic

    def _draw(self, means, quats, scales, opacities, colors, viewmats, Ks, width, height, sh_degree, **rest):
        assert all(map(on_gpu, (means, quats, scales, opacities, colors, viewmats, Ks)))
        with_depth = rest["render_mode"] == "RGB+D"
        means2d = marked(torch.zeros(1, len(means), 2, requires_grad=True))
        hooks = []
        means2d.register_hook = hooks.append

        def call_hooks(gradient):
            with self:
                for hook in hooks:
                    hook(marked(gradient.T[None]))

        (fx, _, cx), (_, fy, cy), _ = Ks[0].tolist()
        table = torch.cat([means, scales.log(), quats, opacities.logit(1e-6)[:, None], colors.flatten(1)], 1).T
        options = Options(sh_degree, with_depth=with_depth, on_screen_gradient=call_hooks)
        colour, depth_and_alpha = cpu.rasterise(
            table.cpu(), viewmats[0].cpu(), Camera(width, height, fx, fy, cx, cy, None), options
        )
        planes = marked(torch.cat([colour, depth_and_alpha]).permute(1, 2, 0)[None])
        return planes[..., : 3 + with_depth], planes[..., 4:], {"means2d": means2d}


@pytest.fixture(name="gpu")
def gpu_fixture(monkeypatch, tmp_path):
    """A machine with a GPU and a prebuilt gsplat. Tensors obey the GPU's rules inside `with gpu`."""
    mode = PretendGpu()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 6))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (8 << 30, 8 << 30))
    monkeypatch.setattr(gsplat, "csrc", object(), raising=False)
    monkeypatch.setattr(gsplat, "rasterization", mode.rasterization)
    monkeypatch.setattr("sparsesplat.device.extension.user_cache_path", lambda name: tmp_path / "cache")
    # gsplat takes neither short cut.
    monkeypatch.setattr("sparsesplat.scene_models.schedule.model.EARLY_CUTOFF_SIGMAS", math.inf)
    monkeypatch.setattr("sparsesplat.scene_models.schedule.model.EARLY_CUTOFF_TRANSMITTANCE", 0)
    monkeypatch.setattr("sparsesplat.compute.threads._pool", lambda size: OnThisThread())
    return mode
