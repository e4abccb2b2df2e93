"""Inference-time layer fusion. Every private oneDNN call is here or in `quantization.py`.

A fused layer's parameters are the only copy of its weights, so there is no cache to go stale.
"""

import copy
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from ..errors import RecantError
from ..modeling import RECANTFormer
from ..modeling.layers import FoldedConv2d, Linear, replace_modules
from .quantization import Int8Bottleneck, supports_int8

MIN_ONEDNN_MULTIPLICATIONS = 1 << 20  # below this, oneDNN's call overhead exceeds its gain


def optimize_for_inference(model: RECANTFormer, inplace: bool = False) -> RECANTFormer:
    """Return an eval-only model with fused layers, for the current device and precision.

    It is a snapshot, which later changes to `model` don't affect. It can't be trained or saved.

    Args:
        inplace: convert `model` itself, which avoids copying its weights.
    """
    quantizes = model.precision == "int8"
    if quantizes and (model.buckets or not supports_int8(model.device)):
        raise RecantError("RECANT.PRECISION int8 requires an x86 CPU, and RECANT.COMPILE False.")
    model, dtype = model if inplace else _copy_model(model), model.dtype

    def fuse_layer(module: Any, linear_type: type = Linear) -> nn.Module:
        if type(module) is FoldedConv2d:
            return FusedConv2d(module, dtype)
        if type(module) in (Linear, nn.Linear):
            # Coordinate and score layers run in fp32, and so may any layer of a user's module.
            casts = module.out_features >= 8 and type(module) is linear_type
            return FusedLinear(module, dtype if casts else module.weight.dtype)
        return module

    def quantize_block(module: Any) -> nn.Module:
        return Int8Bottleneck(module) if Int8Bottleneck.supports(module) else module

    with torch.no_grad():
        if quantizes:
            replace_modules(model.vision, quantize_block)
        if model.regions is not None:
            replace_modules(model.regions, lambda module: fuse_layer(module, nn.Linear))
        replace_modules(model, fuse_layer)
    return model.requires_grad_(False).eval()


class FusedLinear(Linear):
    """A linear layer with weights in `dtype`. On a CPU, oneDNN fuses it with its optional ReLU."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features = linear.in_features, linear.out_features
        weight = linear.weight.to(dtype)
        if weight.is_cpu and type(linear) is Linear:
            weight = weight.T.contiguous().T  # the faster layout for a few input rows
        self.weight = nn.Parameter(weight)
        bias = None if linear.bias is None else nn.Parameter(linear.bias.to(dtype))
        self.register_parameter("bias", bias)

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        x, weight, bias = _cast_operands(x, self.weight, self.bias)
        if _uses_onednn(x) and x.numel() * self.out_features >= MIN_ONEDNN_MULTIPLICATIONS:
            activation = "relu" if relu else "none"
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], "")
        x = F.linear(x, weight, bias)
        return x.relu_() if relu else x


class FusedConv2d(nn.Module):
    """A convolution with its norm folded in. On a CPU, oneDNN fuses the residual sum and ReLU."""

    def __init__(self, conv: FoldedConv2d, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = conv.fold_weights()
        self.weight = nn.Parameter(weight.to(dtype, memory_format=torch.channels_last))
        self.bias = nn.Parameter(bias.to(dtype))
        self.stride, self.padding, self.dilation = conv.stride, conv.padding, conv.dilation
        self.groups, self.activation = conv.groups, conv.activation

    def forward(self, x: Tensor, relu: bool = False, residual: Tensor | None = None) -> Tensor:
        """As `FoldedConv2d.forward`, but `residual` may be overwritten."""
        inputs = _cast_operands(x, self.weight, self.bias)
        if _uses_onednn(inputs[0]):
            operands = (*inputs, self.padding, self.stride, self.dilation, self.groups)
            activation = "relu" if relu else "none"
            if residual is None:
                x = torch.ops.mkldnn._convolution_pointwise(*operands, activation, [], "")
            else:
                convolve_and_add = torch.ops.mkldnn._convolution_pointwise_.binary
                residual = residual.to(inputs[0].dtype)
                x = convolve_and_add(residual, *operands, "add", 1.0, activation, [], "")
        else:
            x = F.conv2d(*inputs, self.stride, self.padding, self.dilation, self.groups)
            x = x if residual is None else x.add_(residual)
            x = x.relu_() if relu else x
        return x if self.activation is None else self.activation(x)


def _copy_model(model: RECANTFormer) -> RECANTFormer:
    """A deep copy, except for large constants: tokenizers, text caches and the region encoder."""
    attributes = [item for module in model.modules() for item in vars(module).items()]
    shared = [v for k, v in attributes if isinstance(v, Tokenizer) or k.startswith("_cached")]
    shared += [] if model.regions is None else model.regions.parameters()
    return copy.deepcopy(model, {id(value): value for value in shared})


def _cast_operands(
    x: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Cast as autocast would, which doesn't apply to oneDNN's operators."""
    kind = x.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
    if weight.dtype != dtype:
        weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    return x.to(dtype), weight, bias


def _uses_onednn(x: Tensor) -> bool:
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not is_traced and x.is_cpu and not x.requires_grad and _supports_onednn(x.dtype)


@cache
def _supports_onednn(dtype: torch.dtype) -> bool:
    return torch.backends.mkldnn.is_available() and (
        dtype == torch.float32
        or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )
