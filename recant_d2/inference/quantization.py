"""int8 ResNet blocks for x86 CPUs, which `optimize_for_inference` installs.

Weights have a scale for each output channel. Activations have a scale for each image, computed as
it runs, so there is no calibration data, and no result depends on the batch.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..modeling.layers import FoldedBottleneck, FoldedConv2d

# Without VNNI, oneDNN adds the products of two adjacent input channels in a saturating int16.
# With this limit on the sum of such a pair's weights before rounding, it never saturates.
MAX_WEIGHT_PAIR_SUM = 126
MAX_PACKED_SHAPES = 4  # each holds a copy of the int8 weights, 23 MB for a ResNet-50


class _QuantizedActivation(NamedTuple):
    values: Tensor  # (1, C, H, W) uint8
    scale: float


def supports_int8(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class Int8Bottleneck(nn.Module):
    """A `FoldedBottleneck` with int8 convolutions. The residual connection stays in fp32."""

    def __init__(self, block: FoldedBottleneck) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = map(
            _Int8Conv2d, (block.conv1, block.conv2, block.conv3)
        )
        self.shortcut = None if block.shortcut is None else _Int8Conv2d(block.shortcut)

    @staticmethod
    def supports(block: nn.Module) -> bool:
        return type(block) is FoldedBottleneck and all(
            conv.groups == 1 and conv.weight.shape[1] % 2 == 0
            for conv in (block.conv1, block.conv2, block.conv3)
        )

    def forward(self, x: Tensor, mask_padding: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """As `FoldedBottleneck.forward`, for a non-negative `x`, which may be overwritten."""
        images = x.contiguous(memory_format=torch.channels_last).split(1)
        inputs = [_quantize_activation(image) for image in images]
        hidden = [self.conv1(image, relu=True) for image in inputs]
        if mask_padding is not None:
            hidden = list(mask_padding(torch.cat(hidden)).split(1))
        outputs = []
        for image, quantized, y in zip(images, inputs, hidden, strict=True):
            y = self.conv2(_quantize_activation(y), relu=True)
            residual = image if self.shortcut is None else self.shortcut(quantized)
            outputs.append(self.conv3(_quantize_activation(y), relu=True, residual=residual))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


class _Int8Conv2d(nn.Module):
    def __init__(self, conv: FoldedConv2d) -> None:
        super().__init__()
        weight, self._bias = conv.fold_weights()
        pairs = weight.unflatten(1, (-1, 2))
        pair_sums = torch.maximum(pairs.clamp(min=0).sum(2), -pairs.clamp(max=0).sum(2))
        scales = pair_sums.amax((1, 2, 3)).clamp(min=1e-12) / MAX_WEIGHT_PAIR_SUM
        values = (weight / scales[:, None, None, None]).round().to(torch.int8).contiguous()
        self._geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)
        self._scales, self._zero_points = scales, torch.zeros(len(scales), dtype=torch.long)
        # With AVX-512, the weight layout depends on the input shape. oneDNN would convert another
        # shape's layout in every call, which takes longer than an fp32 convolution.
        pack = partial(torch.ops.onednn.qconv_prepack, values, scales, 1.0, 0, *self._geometry)
        self._pack_weights = lru_cache(MAX_PACKED_SHAPES)(pack)

    def forward(
        self, x: _QuantizedActivation, relu: bool = False, residual: Tensor | None = None
    ) -> Tensor:
        weights = (self._pack_weights(x.values.shape), self._scales, self._zero_points)
        inputs, activation = (x.values, x.scale, 0, *weights), "relu" if relu else "none"
        options = (self._bias, *self._geometry, 1.0, 0, torch.float32)
        convolve = torch.ops.onednn.qconv2d_pointwise
        if residual is None:
            return convolve.default(*inputs, *options, activation, [], "")
        return convolve.binary(*inputs, residual, *options, 1.0, 0, "sum", 1.0, activation, [], "")


def _quantize_activation(x: Tensor) -> _QuantizedActivation:
    scale = max(x.permute(0, 2, 3, 1).max().item(), 1e-12) / 255
    quantized = torch.quantize_per_tensor(x, scale, 0, torch.quint8)
    values = torch.empty(0, dtype=torch.uint8)  # a view, where `int_repr` would copy
    values.set_(quantized.untyped_storage(), 0, quantized.shape, quantized.stride())
    return _QuantizedActivation(values, scale)
