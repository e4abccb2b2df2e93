"""Generalized referring expression comprehension for Detectron2.

Exports are imported on first use, so commands that need no model do not import PyTorch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

if find_spec("detectron2") is None:
    raise ImportError(
        "recant-d2 needs Detectron2, which is not on PyPI. Run `make env` in a checkout, or "
        "`conda install -c conda-forge detectron2`, or, with PyTorch installed, `pip install "
        "--no-build-isolation git+https://github.com/facebookresearch/detectron2.git`."
    )

if TYPE_CHECKING:
    from .checkpoint import load_weights as load_weights
    from .config import add_recant_config as add_recant_config
    from .config import shipped_config as shipped_config
    from .data.catalog import load_dataset as load_dataset
    from .data.loader import build_test_loader as build_test_loader
    from .data.loader import build_train_loader as build_train_loader
    from .engine.run_config import prepare_config as prepare_config
    from .engine.trainer import Trainer as Trainer
    from .errors import RecantError as RecantError
    from .evaluation.evaluator import GRECEvaluator as GRECEvaluator
    from .inference.predictor import Predictor as Predictor
    from .modeling import RECANTFormer as RECANTFormer
    from .utils.process import configure_process as configure_process

_EXPORT_MODULES = {
    "GRECEvaluator": "evaluation.evaluator",
    "Predictor": "inference.predictor",
    "RECANTFormer": "modeling",
    "RecantError": "errors",
    "Trainer": "engine.trainer",
    "add_recant_config": "config",
    "build_test_loader": "data.loader",
    "build_train_loader": "data.loader",
    "configure_process": "utils.process",
    "load_dataset": "data.catalog",
    "load_weights": "checkpoint",
    "prepare_config": "engine.run_config",
    "shipped_config": "config",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f".{_EXPORT_MODULES[name]}", __name__), name)
    except AttributeError as error:  # which `from ... import` would report without its cause
        raise ImportError(f"{name} can't be loaded: {error}") from error


# Register the model and the datasets when Detectron2's registries are imported.
register_post_import_hook(lambda _: import_module(".data.register", __name__), "detectron2.data")
register_post_import_hook(lambda _: import_module(".modeling", __name__), "detectron2.modeling")
