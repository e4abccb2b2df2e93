"""Device and precision selection, host-to-device copies, and backend settings."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from ..errors import RecantError

PRECISIONS = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "int8": torch.float32,  # except for the ResNet blocks that `optimize_for_inference` quantizes
}


def select_device(requested: str | torch.device | None = None) -> str:
    """Validate the `requested` device. None selects "cuda" if it is available, else "cpu"."""
    if requested is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(requested)
    except RuntimeError:
        raise RecantError(f"There is no device {requested!r}. Use cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise RecantError(
            f"The device is {requested}, but PyTorch sees {torch.cuda.device_count()} GPUs. "
            "Use cpu."
        )
    return str(device)


def resolve_config_device(device: str) -> str:
    """Validate MODEL.DEVICE. Detectron2's default, "cuda", becomes "cpu" if there is no GPU."""
    return select_device(None if device == "cuda" else device)


def is_gpu_device(device: str) -> bool:
    """Return whether the MODEL.DEVICE value `device` selects a GPU on this machine."""
    return resolve_config_device(device).startswith("cuda")


def get_compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype that the RECANT.PRECISION value `precision` selects on `device`."""
    if precision == "auto":
        return torch.bfloat16 if _has_native_bf16(device) else torch.float32
    if precision not in PRECISIONS:
        raise RecantError(f"RECANT.PRECISION is {precision!r}. Use auto, fp32, bf16, fp16 or int8.")
    return PRECISIONS[precision]


def count_available_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return `tensor` on `device`. A copy to a GPU reads pinned memory and doesn't block."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)  # no copy if already pinned
    return tensor.to(device)


def start_copy_to_host(tensors: dict[str, Tensor]) -> Callable[[], dict[str, Tensor]]:
    """Start copying `tensors`, which are on one device, to the CPU.

    The returned function waits for these copies, but not for the work queued after them.
    """
    device = next(iter(tensors.values())).device
    if device.type != "cuda":
        return lambda: {name: tensor.cpu() for name, tensor in tensors.items()}
    copies = {name: x.contiguous().to("cpu", non_blocking=True) for name, x in tensors.items()}
    event = torch.cuda.current_stream(device).record_event()

    def wait_for_copies() -> dict[str, Tensor]:
        event.synchronize()
        return copies

    return wait_for_copies


@contextmanager
def configure_backends(dtype: torch.dtype, cudnn_attention: bool = False) -> Iterator[None]:
    """Select PyTorch's kernels for one call of the model, then restore the host's settings.

    Args:
        dtype: the compute dtype. `torch.float32` disables TF32.
        cudnn_attention: allow cuDNN attention. It builds a plan for each new shape, so it only
            suits bucketed shapes.
    """
    with ExitStack() as stack:
        if not cudnn_attention and torch.backends.cuda.cudnn_sdp_enabled():
            torch.backends.cuda.enable_cudnn_sdp(False)
            stack.callback(torch.backends.cuda.enable_cudnn_sdp, True)
        if dtype == torch.float32:
            _disable_tf32(stack)
        yield


def _disable_tf32(stack: ExitStack) -> None:
    """Disable TF32 until `stack` closes, through the API that the host has used."""
    backends = torch.backends
    try:
        matmul_precision = torch.get_float32_matmul_precision()
        cudnn_allows_tf32 = backends.cudnn.allow_tf32
    except RuntimeError:  # These getters raise once the host has set `fp32_precision`.
        for backend in (backends.cuda.matmul, backends.cudnn.conv):  # type: ignore[attr-defined]
            if backend.fp32_precision == "tf32":
                backend.fp32_precision = "ieee"
                stack.callback(setattr, backend, "fp32_precision", "tf32")
        return
    if matmul_precision != "highest":
        torch.set_float32_matmul_precision("highest")
        stack.callback(torch.set_float32_matmul_precision, matmul_precision)
    if cudnn_allows_tf32:
        backends.cudnn.allow_tf32 = False
        stack.callback(setattr, backends.cudnn, "allow_tf32", True)


def _has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so it doesn't count."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
    )


# The effect of `torch.compiler.assume_constant_result`, without its slow import of Dynamo.
_has_native_bf16._dynamo_marked_constant = True  # type: ignore[attr-defined]
