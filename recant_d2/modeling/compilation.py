"""`torch.compile` for the model's methods, with CUDA graphs on a GPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..utils.devices import configure_backends

MAX_COMPILED_SHAPES = 128  # Dynamo's default, 8, is less than the number of buckets


def run_compiled(method: Any, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Call the compiled form of `method`, which is bound to a `RECANTFormer`, on `tensors`.

    The compiled function is not stored in the model, so the model can be copied and pickled, and
    its copies reuse the compiled code. In training on a GPU, the next call overwrites the result.
    """
    model = method.__self__
    on_gpu = model.device.type == "cuda"
    function = _compile_function(method.__func__, on_gpu)
    if on_gpu:
        torch.compiler.cudagraph_mark_step_begin()
    config = torch._dynamo.config
    limit_key = "recompile_limit" if hasattr(config, "recompile_limit") else "cache_size_limit"
    # `optimize_ddp` would split the graph at each gradient bucket.
    options = {limit_key: MAX_COMPILED_SHAPES, "optimize_ddp": False}
    with config.patch(options), configure_backends(model.dtype, cudnn_attention=True):
        outputs = function(model, **tensors)
    if on_gpu and not torch.is_grad_enabled():
        return {name: tensor.clone() for name, tensor in outputs.items()}
    return outputs


@cache
def _compile_function(function: Callable[..., Any], cuda_graphs: bool) -> Callable[..., Any]:
    mode = "reduce-overhead" if cuda_graphs else None
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)
