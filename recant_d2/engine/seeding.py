"""Seeding the global random number generators without affecting the host program."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def fork_seeded_rng(seed: int, device: str) -> Iterator[None]:
    """Seed Python, NumPy and PyTorch (the CPU and `device`), and restore them afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.startswith("cuda") else []):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        seed_torch(seed, device)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def seed_torch(seed: int, device: str) -> None:
    """Seed the CPU's generator and that of `device`. `torch.manual_seed` would seed every GPU."""
    torch.default_generator.manual_seed(seed)
    if device.startswith("cuda"):
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
