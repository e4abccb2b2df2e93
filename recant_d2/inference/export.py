"""Exports a model as ONNX graphs. The image graph runs once for all of an image's expressions."""

import copy
import json
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..errors import RecantError
from ..modeling import RECANTFormer, phrases
from ..modeling.batching import get_spatial_dims
from ..utils.file_io import atomic_write
from .onnx_graphs import ExpressionGraph, ImageGraph, PhraseGraph

OPSET_VERSION = 18
# The trace's inputs. Their dynamic dimensions differ from each other, and from 1.
TRACE_IMAGE_SHAPE = (224, 288, 3)
TRACE_EXPRESSIONS = ["a dog and a cat", "the two on the left", "it"]
DYNAMIC_AXES = {
    "image": {0: "height", 1: "width"},
    "input_ids": {0: "expressions", 1: "length"},
    "attention_mask": {0: "expressions", 1: "length"},
    "phrase_ids": {0: "phrases"},
    "embeddings": {0: "phrases"},
    "phrase_embeddings": {0: "expressions", 1: "max_phrases"},
    "pred_boxes": {0: "expressions"},
    "scores": {0: "expressions"},
    "valid": {0: "expressions"},
    "mask_logits": {0: "masks", 1: "mask_height", 2: "mask_width"},
}


def list_onnx_files(model: RECANTFormer) -> list[str]:
    """Return the names of the files that `export_onnx` writes for `model`."""
    names = ["photo.onnx", "expressions.onnx", "tokenizer.json", "settings.json"]
    return names + (["phrases.onnx", "phrase_tokenizer.json"] if model.regions else [])


@torch.no_grad()
def export_onnx(cfg: CfgNode, model: RECANTFormer, directory: Path) -> None:
    """Write the fp32 graphs, tokenizers and settings that docs/export.md describes.

    Args:
        model: on the CPU, in eval mode, and not optimized for inference. It is not modified.
    """
    if not model.vision.traceable:
        raise RecantError(
            "This model's vision encoder cannot be traced for ONNX, as with any detector from "
            "RECANT.PROPOSALS. Use --format safetensors, and serve the model with `recant app`."
        )
    model = copy.copy(model)
    model.precision, model.buckets = "fp32", None
    image = torch.zeros(TRACE_IMAGE_SHAPE, dtype=torch.uint8)
    features = ImageGraph(model).compute_features(image)
    input_ids, attention_mask = model.text.tokenize(TRACE_EXPRESSIONS)
    inputs = {"input_ids": input_ids, "attention_mask": attention_mask.long()} | features
    tokenizer = copy.deepcopy(model.text.tokenizer)
    tokenizer.enable_padding(pad_id=model.text.padding_id)
    text_files = {"tokenizer.json": tokenizer.to_str()}
    settings: dict[str, Any] = {
        "long_side": cfg.RECANT.DATA.LONG_SIDE,
        "threshold": model.threshold,
    }

    graphs: dict[str, tuple[nn.Module, dict[str, Tensor], list[str]]] = {
        "photo.onnx": (ImageGraph(model), {"image": image}, list(features))
    }
    if model.regions is not None:
        inputs["phrase_embeddings"] = model.regions.embed_expressions(TRACE_EXPRESSIONS)
        text_files["phrase_tokenizer.json"] = model.regions.tokenizer.to_str()
        settings["phrase_separator"] = phrases.PHRASE_SEPARATOR.pattern
        settings["max_phrases"] = phrases.MAX_PHRASES
        phrase_inputs = {"phrase_ids": model.regions.tokenize(TRACE_EXPRESSIONS)}
        graphs["phrases.onnx"] = PhraseGraph(model.regions), phrase_inputs, ["embeddings"]
    output_names = ["pred_boxes", "scores", "valid"] + (["mask_logits"] if model.masks else [])
    graphs["expressions.onnx"] = ExpressionGraph(model, list(inputs)), inputs, output_names
    with ExitStack() as stack:  # an earlier export is replaced only after every file is written
        for name, arguments in graphs.items():
            _trace_graph(*arguments, stack.enter_context(atomic_write(directory / name)))
        for name, text in (text_files | {"settings.json": json.dumps(settings)}).items():
            stack.enter_context(atomic_write(directory / name)).write(text.encode())


def _trace_graph(
    graph: nn.Module, inputs: dict[str, Tensor], output_names: list[str], file: IO[bytes]
) -> None:
    dynamic_axes = {
        name: DYNAMIC_AXES.get(name) or {dim: f"{name}_{dim}" for dim in get_spatial_dims(name)}
        for name in [*inputs, *output_names]
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer warns about every Python condition on a shape
        torch.onnx.export(
            graph.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset_version=OPSET_VERSION,
            dynamo=False,  # tracing takes seconds, and supports a data-dependent number of masks
        )
