"""Reading a Detectron2 detector's config as plain data, and building the detector from that."""

import dataclasses
import json
import sys
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import detectron2
import yaml
from detectron2.config import CfgNode, LazyConfig, get_cfg, instantiate
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_model
from omegaconf import OmegaConf
from torch import nn

from ...errors import RecantError

CONFIG_SUFFIXES = (".yaml", ".yml", ".py")
MODEL_ZOO_DIRECTORY = Path(detectron2.__file__).parent / "model_zoo" / "configs"
# Besides subclasses of nn.Module, a stored LazyConfig can call only what these packages define.
CALLABLE_PACKAGES = ("detectron2.modeling.", "detectron2.layers.")


class DetectorConfig(NamedTuple):
    """All that inference needs from a config, in JSON's types."""

    model: str  # a yacs config as YAML, or a LazyConfig's `model` node as JSON
    is_lazy: bool
    min_size: int
    max_size: int
    image_format: str
    datasets: list[str]  # whose metadata can name the classes


def read_detector_config(name: str) -> DetectorConfig:
    """Read a yacs or LazyConfig file, given by its path or its path in Detectron2's model zoo."""
    paths = [
        path for path in (Path(name).expanduser(), MODEL_ZOO_DIRECTORY / name) if path.is_file()
    ]
    if not paths:
        raise RecantError(f"There is no Detectron2 config at {name}. Check the path.")
    try:
        config = (_read_lazy_config if name.endswith(".py") else _read_yacs_config)(str(paths[0]))
    except Exception as error:  # a config can run any code
        raise RecantError(f"{name} is not a usable Detectron2 detector config: {error}") from None
    if config.image_format not in ("RGB", "BGR"):
        raise RecantError(f"{name} has the image format {config.image_format!r}. Use RGB or BGR.")
    return config


def build_detector(config: DetectorConfig) -> nn.Module:
    """Build the detector on the CPU, with random weights."""
    if config.is_lazy:
        return instantiate(json.loads(config.model, object_hook=_decode_node))
    cfg = get_cfg()
    cfg.set_new_allowed(True)
    cfg.merge_from_other_cfg(CfgNode(yaml.safe_load(config.model)))
    try:
        return build_model(cfg)
    except KeyError as error:
        raise RecantError(
            f"The Detectron2 detector cannot be built: {error.args[0]} Import the module that "
            "registers it first."
        ) from None


def _read_yacs_config(path: str) -> DetectorConfig:
    own_keys = CfgNode.load_yaml_with_base(path, allow_unsafe=True)
    if "MODEL" not in own_keys or own_keys["MODEL"].get("META_ARCHITECTURE") == "RECANTFormer":
        raise ValueError("its MODEL does not describe a detector. For a LazyConfig, give the .py.")
    cfg = get_cfg()
    cfg.set_new_allowed(True)  # the keys of a project, or of another Detectron2 version
    cfg.merge_from_file(path)
    cfg.MODEL.DEVICE, cfg.MODEL.WEIGHTS, cfg.OUTPUT_DIR = "cpu", "", ""
    if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":  # only the boxes are used
        cfg.MODEL.MASK_ON = cfg.MODEL.KEYPOINT_ON = False
    sizes = (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    datasets = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]
    return DetectorConfig(cfg.dump(), False, *sizes, cfg.INPUT.FORMAT, datasets)


def _read_lazy_config(path: str) -> DetectorConfig:
    cfg = LazyConfig.load(path)
    test = cfg.dataloader.test
    augmentations = instantiate(test.mapper.augmentations)
    if [type(augmentation) for augmentation in augmentations] not in ([], [ResizeShortestEdge]):
        raise ValueError("dataloader.test.mapper.augmentations must be one ResizeShortestEdge.")
    sizes = [(int(a.short_edge_length[0]), int(a.max_size)) for a in augmentations] or [(0, 0)]
    names = OmegaConf.select(test, "dataset.names", default=[])
    datasets = [names] if isinstance(names, str) else list(names)
    model = json.dumps(_encode_node(cfg.model))
    return DetectorConfig(model, True, *sizes[0], test.mapper.image_format, datasets)


def _encode_node(node: Any) -> Any:
    """Convert a LazyConfig node to JSON's types. `_decode_node` is the inverse."""
    if isinstance(node, ShapeSpec):
        is_dataclass = dataclasses.is_dataclass(node)  # a namedtuple in Detectron2 0.6
        node = {"_target_": ShapeSpec, **(vars(node) if is_dataclass else node._asdict())}
    if isinstance(node, Mapping):
        if OmegaConf.is_config(node) and OmegaConf.get_type(node) is ShapeSpec:
            node = {"_target_": ShapeSpec, **node}
        return {key: _encode_node(node[key]) for key in node}
    if isinstance(node, Sequence) and not isinstance(node, str):
        return [_encode_node(item) for item in node]
    if isinstance(node, partial) and not node.args:
        return _encode_node(node.func) | {"keywords": _encode_node(node.keywords)}
    if callable(node):
        reference = f"{node.__module__}:{getattr(node, '__qualname__', node)}"
        _resolve_callable(reference)
        return {"_callable_": reference}
    return node


def _decode_node(node: dict[str, Any]) -> Any:
    if "_callable_" in node:
        function = _resolve_callable(node["_callable_"])
        return partial(function, **node["keywords"]) if "keywords" in node else function
    if isinstance(target := node.get("_target_"), str):
        node["_target_"] = _resolve_callable(":".join(target.rsplit(".", 1)))
    return node


def _resolve_callable(reference: str) -> Any:
    """Look up "module:qualname". It imports only Detectron2's modules, so no stored code runs."""
    module, _, qualname = reference.partition(":")
    if module.startswith(CALLABLE_PACKAGES):
        __import__(module)
    value = reduce(
        lambda x, name: getattr(x, name, None), qualname.split("."), sys.modules.get(module)
    )
    is_module_class = isinstance(value, type) and issubclass(value, nn.Module)
    if not (is_module_class or getattr(value, "__module__", "").startswith(CALLABLE_PACKAGES)):
        raise RecantError(
            f"The detector's config calls {reference}. A checkpoint can refer only to Detectron2's "
            "modeling code and to subclasses of nn.Module whose module is already imported."
        )
    return value
