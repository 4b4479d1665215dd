"""CPU tensors that obey a GPU's rules: they cannot mix with others or become arrays. It stands in for gsplat too."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from sparsesplat.geometry.camera import Camera
from sparsesplat.raster import cpu
from sparsesplat.raster.options import Options

CUDA = torch.device("cuda")


def on_gpu(value):
    return getattr(value, "on_gpu", False)


def marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.on_gpu = True
    return result


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        given = tree_leaves(call := (args, kwargs or {}))
        is_there = any(on_gpu(x) or (isinstance(x, torch.device) and x == CUDA) for x in given)
        if not is_there:
            return function(*args, **call[1])
        if name in ("device", "is_cuda"):
            return CUDA if name == "device" else True
        if name == "cpu":
            return args[0].clone()
        assert name not in ("numpy", "__array__"), "a GPU's tensor was used as an array"
        # Single numbers and indices may stay on the CPU.
        operands = {"to": [], "copy_": [], "__getitem__": args[:1], "__setitem__": args[::2]}.get(name, given)
        assert all(on_gpu(x) or not x.ndim for x in operands if isinstance(x, Tensor)), f"{name} mixes devices"
        args, kwargs = tree_map(lambda x: torch.device("cpu") if isinstance(x, torch.device) else x, call)
        result = function(*args, **kwargs)
        return marked(result.clone() if name in ("to", "as_tensor") and not on_gpu(result) else result)

    def rasterization(self, means, quats, scales, opacities, colors, viewmats, Ks, width, height, sh_degree, **rest):
        """gsplat's picture, from our own kernels."""
        assert all(map(on_gpu, (means, quats, scales, opacities, colors, viewmats, Ks)))
        means2d, with_depth = marked(torch.zeros(1, len(means), 2, requires_grad=True)), rest["render_mode"] == "RGB+D"
        hooks = []
        means2d.register_hook = hooks.append

        def pulled(gradient):
            with self:
                for hook in hooks:
                    hook(marked(gradient.T[None]))

        (fx, _, cx), (_, fy, cy), _ = Ks[0].tolist()
        table = torch.cat([means, scales.log(), quats, opacities.logit(1e-6)[:, None], colors.flatten(1)], 1).T
        options = Options(sh_degree, with_depth=with_depth, on_screen_gradient=pulled)
        colour, extras = cpu.rasterise(
            table.cpu(), viewmats[0].cpu(), Camera(width, height, fx, fy, cx, cy, None), options
        )
        planes = marked(torch.cat([colour, extras]).permute(1, 2, 0)[None])
        return planes[..., : 3 + with_depth], planes[..., 4:], {"means2d": means2d}
