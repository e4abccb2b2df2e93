"""Layers with the state dicts and results of the stock ones, and fewer operator calls."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling.backbone.resnet import BottleneckBlock
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Linear(nn.Linear):
    """`nn.Linear` with an optional ReLU, which `optimize_for_inference` fuses."""

    def reset_parameters(self) -> None:
        if not self.weight.is_meta:  # initializing a meta tensor imports SymPy, which takes 0.3 s
            super().reset_parameters()

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        x = super().forward(x)
        return x.relu() if relu else x


class FoldedConv2d(nn.Module):
    """A Detectron2 `Conv2d` whose `FrozenBatchNorm2d` is applied to the weights, not the output.

    Args:
        conv: the layer to replace. Its parameters and norm are shared, not copied.
    """

    def __init__(self, conv: Conv2d) -> None:
        super().__init__()
        self.weight, self.bias, self.norm = conv.weight, conv.bias, conv.norm
        self.stride, self.padding, self.dilation = conv.stride, conv.padding, conv.dilation
        self.groups, self.activation = conv.groups, conv.activation

    def extra_repr(self) -> str:
        return f"{tuple(self.weight.shape)}, stride={self.stride}, dilation={self.dilation}"

    def fold_weights(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of the equivalent convolution without a norm."""
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        return self.weight * scale[:, None, None, None], norm.bias - mean * scale

    def forward(self, x: Tensor, relu: bool = False, residual: Tensor | None = None) -> Tensor:
        """Convolve (P, C, H, W) `x`, add `residual`, then apply the optional ReLU."""
        x = F.conv2d(x, *self.fold_weights(), self.stride, self.padding, self.dilation, self.groups)
        x = x if residual is None else x.add_(residual)
        x = x.relu_() if relu else x
        return x if self.activation is None else self.activation(x)


class FoldedBottleneck(nn.Module):
    """A Detectron2 `BottleneckBlock` whose convolutions are `FoldedConv2d`."""

    def __init__(self, block: BottleneckBlock) -> None:
        super().__init__()
        self.shortcut = block.shortcut
        self.conv1, self.conv2, self.conv3 = block.conv1, block.conv2, block.conv3

    def forward(self, x: Tensor, mask_padding: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """`mask_padding` zeroes the padding before the 3 x 3 convolution."""
        hidden = self.conv1(x, relu=True)
        hidden = self.conv2(hidden if mask_padding is None else mask_padding(hidden), relu=True)
        residual = x if self.shortcut is None else self.shortcut(x)
        return self.conv3(hidden, relu=True, residual=residual)


class SkipRandomInitialization(TorchFunctionMode):
    """A context in which new parameters are zeros, for a model whose weights are all loaded next.

    It applies only to the current thread, and not to buffers.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, nn.Parameter):
                tensor.detach().zero_()
                return tensor
        return function(*args, **kwargs)


def replace_modules(root: nn.Module, build_replacement: Callable[[Any], nn.Module]) -> None:
    """Replace each descendant of `root`, children first, with `build_replacement(descendant)`."""
    for name, child in list(root.named_children()):
        replace_modules(child, build_replacement)
        root.register_module(name, build_replacement(child))


def fold_frozen_norms(backbone: nn.Module) -> None:
    """Replace the layers that have a frozen norm. The state dict is unchanged."""

    def build_replacement(module: Any) -> nn.Module:
        if type(module) is Conv2d and isinstance(module.norm, FrozenBatchNorm2d):
            return FoldedConv2d(module)
        if type(module) is BottleneckBlock and isinstance(module.conv1, FoldedConv2d):
            return FoldedBottleneck(module)
        return module

    replace_modules(backbone, build_replacement)
