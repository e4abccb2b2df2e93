import subprocess
import sys

PROGRAM = """
import sys
from recant_d2.cli.startup import import_torchvision_without_dynamo

import_torchvision_without_dynamo()
assert not [name for name in sys.modules if name.startswith("torch._dynamo")]

import torch
from torchvision.ops import roi_align

assert roi_align(torch.ones(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 3, 3]]), 1).item() == 1
assert sys.modules["torchvision.ops.roi_align"].is_compile_supported("cpu")
assert sys.modules["torch._dynamo.utils"].__file__
"""


def test_torchvision_imports_dynamo_only_when_it_is_used():
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
