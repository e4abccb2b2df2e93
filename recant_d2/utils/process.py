"""Process-wide settings. The command line applies them; the library never does."""

import ctypes
import platform
import warnings
from functools import cache
from typing import Any

from wrapt import register_post_import_hook

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # mallopt parameters, from glibc's malloc.h


def configure_process() -> None:
    """Apply the command line's process-wide settings. It imports none of the libraries.

    Calls `configure_malloc`, limits transformers' log to errors, disables iopath's telemetry, and
    ignores two warnings that a user cannot act on.
    """
    configure_malloc()
    warnings.filterwarnings("ignore", "`torch.jit.script` is")  # raised by Detectron2's import
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # MAX_PIXELS is the limit
    register_post_import_hook(_configure_transformers_logging, "transformers")
    # iopath 0.1.9's telemetry prints a traceback whenever it opens a file.
    register_post_import_hook(
        lambda module: module.PathManager.set_logging(False), "detectron2.utils.file_io"
    )


def configure_malloc() -> None:
    """Make glibc reuse large blocks instead of returning each to the kernel.

    Otherwise every activation causes new page faults, which can double the CPU time of an image.
    The process then retains up to 1 GiB of freed memory.
    """
    if glibc := _load_glibc():
        glibc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
        for size in (32 << 20, 256 << 20):  # older glibc versions reject the second value
            glibc.mallopt(M_MMAP_THRESHOLD, size)


def trim_malloc() -> None:
    """Return free heap pages to the kernel. Fragmentation can exceed the memory in use."""
    if glibc := _load_glibc():
        glibc.malloc_trim(0)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _configure_transformers_logging(_: Any) -> None:
    from huggingface_hub.constants import HF_HUB_DISABLE_PROGRESS_BARS
    from huggingface_hub.utils import enable_progress_bars
    from transformers.utils import logging

    logging.set_verbosity_error()  # otherwise it lists the unused pretraining heads
    logging.disable_progress_bar()
    if not HF_HUB_DISABLE_PROGRESS_BARS:
        enable_progress_bars()  # for downloads, which the previous call also disables
