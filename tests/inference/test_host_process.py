"""Loading and running a model leaves the host process's settings unchanged."""

import json
import platform
import subprocess
import sys

import pytest

HOST_PROGRAM = """
import ctypes, json, logging, random, sys, warnings
import detectron2.modeling, numpy, torch, transformers
from detectron2.utils.file_io import PathManager
from huggingface_hub.utils import are_progress_bars_disabled
from transformers import BertModel  # some libraries add warning filters on import

def read_settings():
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": [
        (name, ctypes.c_int) for name in "arena a b mmap_count c d e f g h".split()
    ]})
    mmap_count = libc.mallinfo().mmap_count
    block = bytes(200 << 20)  # untouched, and memory-mapped unless M_MMAP_THRESHOLD is raised
    return {
        "malloc": libc.mallinfo().mmap_count > mmap_count,
        "torch random state": torch.get_rng_state().tolist(),
        "other random states": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype(),
                  torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()),
        "transformers": transformers.logging.get_verbosity(),
        "progress bars": (transformers.logging.is_progress_bar_enabled(),
                          are_progress_bars_disabled()),
        "iopath": PathManager._enable_logging,
        "warning filters": list(warnings.filters),
        "root logger": (logging.root.level, list(logging.root.handlers)),
    }

def print_changes():
    print(json.dumps([name for name, value in read_settings().items() if value != settings[name]]))

settings = read_settings()
from recant_d2 import Predictor, configure_process
for model in sys.argv[1:]:
    Predictor.load(model)(numpy.zeros((20, 200, 3), "uint8"), ["it"])
print_changes()
configure_process()
print_changes()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's malloc statistics")
def test_only_configure_process_changes_process_settings(trained_run):
    command = [sys.executable, "-c", HOST_PROGRAM, "starter", trained_run]
    after_prediction, after_opt_in = map(json.loads, subprocess.check_output(command).splitlines())
    assert after_prediction == []
    assert after_opt_in == ["malloc", "transformers", "progress bars", "iopath", "warning filters"]
