"""Reading weights files, strict loading, and conversion of DETR's weights."""

import argparse
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import RecantError, format_truncated_list

STOCK_DETR = "facebook/detr-resnet-50"

# From DETR's and transformers' state-dict keys to the vision encoder's. Applied in order.
RENAMES = [
    (r"^(model|transformer)\.", ""),
    (r"^backbone\.(0\.body|conv_encoder\.model|model)\.", "backbone."),
    (r"^backbone\.(conv1|bn1)", r"backbone.stem.\1"),
    (r"^backbone\.layer(\d)", lambda match: f"backbone.res{int(match[1]) + 1}"),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
    (r"^input_proj(ection)?", "projection"),
    (r"^(decoder.*)\.norm2", r"\1.cross_norm"),
    (r"\.(norm1|self_attn_layer_norm)", ".attention_norm"),
    (r"\.(norm2|norm3|final_layer_norm)", ".feedforward_norm"),
    (r"\.encoder_attn_layer_norm", ".cross_norm"),
    (r"\.self_attn", ".attention"),
    (r"\.(multihead_attn|encoder_attn)", ".cross"),
    (r"\.q_proj", ".query"),
    (r"\.k_proj", ".key"),
    (r"\.v_proj", ".value"),
    (r"\.(out_proj|o_proj)", ".out"),
    (r"\.(linear|fc|mlp\.fc)(\d)", lambda match: f".feedforward.{int(match[2]) - 1}"),
    (r"^encoder\.", ""),
    (r"^decoder\.(layer)?norm", "proposer.norm"),
    (r"^decoder\.", "proposer."),
    (r"^(query_embed|query_position_embeddings)", "proposer.queries"),
    (r"^(class_embed|class_labels_classifier)", "proposer.classifier"),
    (r"^(bbox_embed|bbox_predictor)\.layers", "proposer.box"),
]


def read_weights(path: str | Path, lazy: bool = False) -> dict[str, Any]:
    """Read a safetensors or PyTorch file. Only tensors and plain data load, so no code can run.

    Args:
        path: the file.
        lazy: memory-map a PyTorch file and skip its checksums, to read only its metadata.
    """
    if not Path(path).is_file():
        raise RecantError(f"There is no weights file at {path}. Check the path.")
    try:
        if Path(path).suffix == ".safetensors":
            return load_file(path)
        is_zip = zipfile.is_zipfile(path)
        if is_zip and not lazy:
            _verify_checksums(path)
        with torch.serialization.safe_globals([argparse.Namespace]):  # DETR stores its arguments
            content = torch.load(path, "cpu", weights_only=True, mmap=is_zip and lazy)
    except pickle.UnpicklingError:
        raise RecantError(
            f"{path} is damaged, or holds more than tensors and plain data, which could run code. "
            "Get an intact copy, or save only its weights."
        ) from None
    except Exception as error:  # a damaged pickle or archive can raise any exception type
        raise RecantError(
            f"{path} is damaged, or is not a weights file ({error!s:.100}). Get an intact copy."
        ) from None
    if not isinstance(content, dict):
        raise RecantError(f"{path} holds a {type(content).__name__}, not a state dict.")
    return content


def _verify_checksums(path: str | Path) -> None:
    """`torch.load` does not verify the CRC-32 of the archive's members."""
    with zipfile.ZipFile(path) as archive:
        if not any(member.CRC for member in archive.infolist()):
            return  # saved under `torch.serialization.set_crc32_options(False)`
        if member_name := archive.testzip():
            raise zipfile.BadZipFile(f"{member_name} fails its checksum")


def load_state_dict_strict(
    module: nn.Module, weights: Mapping[str, Tensor], source: object
) -> None:
    """Load `weights` into `module`, or raise `RecantError` naming the keys that do not fit.

    Missing and unexpected keys are determined after the submodules' `_load_from_state_dict` has
    converted older names.

    Args:
        module: the destination.
        weights: a state dict.
        source: the path or name of `weights`, for error messages.
    """
    expected = module.state_dict()
    hint = "Use the config that these weights were trained with."
    if mismatched := [
        f"{name} is {tuple(weights[name].shape)}, not {tuple(tensor.shape)}"
        for name, tensor in expected.items()
        if name in weights and weights[name].shape != tensor.shape
    ]:
        raise RecantError(f"In {source}, {format_truncated_list(mismatched, 3)}. {hint}")
    state_dict: Any = OrderedDict(weights)
    # Without version metadata, FrozenBatchNorm2d substitutes defaults for missing statistics.
    state_dict._metadata = expected._metadata  # type: ignore[attr-defined]
    try:
        missing, unexpected = module.load_state_dict(state_dict, strict=False)
    except RuntimeError as error:  # a converted key has the wrong shape
        raise RecantError(f"In {source}: {' '.join(str(error).split()):.400} {hint}") from None
    if missing:
        raise RecantError(f"{source} lacks {format_truncated_list(missing)}. {hint}")
    if unexpected:
        raise RecantError(
            f"{source} has weights that this config's model lacks: "
            f"{format_truncated_list(unexpected)}. {hint}"
        )


def describe_missing_detr(source: str) -> str | None:
    """Return download instructions if `source` names a weights file that does not exist."""
    if Path(source).suffix not in (".pth", ".pt", ".bin", ".safetensors") or Path(source).exists():
        return None
    return (
        f"DETR's weights, {source}. TransVG publishes weights trained without the test images: "
        "https://github.com/djiajunustc/TransVG/blob/main/docs/GETTING_STARTED.md. "
        f"For the stock weights, trained with them, add: RECANT.VISION.PRETRAINED {STOCK_DETR}"
    )


def load_detr(vision: nn.Module, source: str) -> None:
    """Load DETR's weights into the vision encoder `vision`, strictly.

    Args:
        vision: the encoder. DETR's decoder and heads are skipped unless it has a `proposer`.
        source: a Hugging Face id, a directory saved by transformers, or a file.
    """
    if problem := describe_missing_detr(source):
        raise RecantError(f"Missing: {problem}")
    path = Path(source)
    skipped = () if getattr(vision, "proposer", None) else ("proposer.",)
    if not path.is_file():
        path = resolve_model_directory(source, "model.safetensors") / "model.safetensors"
    content = read_weights(path)
    weights = {}
    for name, tensor in content.get("model", content).items():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        if name.startswith(skipped) or name.endswith("num_batches_tracked"):
            continue
        if "in_proj_" in name:
            for part, chunk in zip(("query.", "key.", "value."), tensor.chunk(3), strict=True):
                weights[name.replace("in_proj_", part)] = chunk
        else:
            weights[name] = tensor
    load_state_dict_strict(vision, weights, source)


def resolve_model_directory(source: str, *files: str) -> Path:
    """Return `source` if it is a directory, or else the Hugging Face cache directory of `files`.

    Files that are already cached cause no network request.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if Path(source).is_dir():
        return Path(source)
    try:
        for file in files:
            cached = try_to_load_from_cache(source, file)
            path = cached if isinstance(cached, str) else hf_hub_download(source, file)
    except Exception as error:  # the exception types depend on the HTTP backend
        raise build_download_error(source, error) from None
    return Path(path).parent


def build_download_error(source: str, error: Exception) -> RecantError:
    """Build the error for a model `source` whose download raised `error`."""
    return RecantError(
        f"{source} is not on this machine, and could not be fetched from huggingface.co "
        f"({type(error).__name__}). Check the name and the network, which only the first use "
        "needs, or give the path of a local copy."
    )
