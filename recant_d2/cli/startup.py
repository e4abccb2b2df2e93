"""Shortens the start-up of commands that only run a model."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

DYNAMO_UTILS = "torch._dynamo.utils"


def import_torchvision_without_dynamo() -> None:
    """Import torchvision, which Detectron2 needs, and defer its import of TorchDynamo and SymPy.

    Those take a third of the start-up, for one function that only RoIAlign calls. A placeholder
    module provides that function during this import. Any other attribute imports the real module.
    """
    import_module("torch")
    if DYNAMO_UTILS in sys.modules:
        return

    def remove_placeholder() -> None:
        if sys.modules.get(DYNAMO_UTILS) is placeholder:
            del sys.modules[DYNAMO_UTILS]

    def get_real_attribute(name: str) -> Any:
        if name.startswith("__"):  # read by the import system
            raise AttributeError(name)
        remove_placeholder()
        return getattr(import_module(DYNAMO_UTILS), name)

    placeholder: Any = ModuleType(DYNAMO_UTILS)
    placeholder.__getattr__ = get_real_attribute
    placeholder.is_compile_supported = lambda *args: get_real_attribute("is_compile_supported")(
        *args
    )
    sys.modules[DYNAMO_UTILS] = placeholder
    try:
        import_module("torchvision")
    finally:
        remove_placeholder()
