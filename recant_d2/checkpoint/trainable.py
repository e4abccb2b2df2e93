"""Safetensors files that omit the pretrained encoders, for sharing a model."""

import json
import os
from pathlib import Path

import torch
from detectron2.config import CfgNode
from safetensors.torch import save

from ..config.loading import dump_config
from ..config.nodes import clone_mutable, get_value, set_value
from ..errors import RecantError
from ..modeling import RECANTFormer
from ..utils.file_io import atomic_write
from .digests import (
    ENCODER_SOURCE_KEYS,
    compute_digests,
    compute_encoder_digest,
    compute_tensor_digest,
)
from .loading import build_empty_model
from .paths import WEIGHTS_SUFFIXES
from .storage import FORMAT, get_proposal_spec

# The values that replace a run's local paths and device.
PORTABLE_VALUES = {
    "DATASETS.TEST": (),
    "DATASETS.TRAIN": (),
    "MODEL.DEVICE": "cuda",
    "MODEL.WEIGHTS": "",
    "OUTPUT_DIR": "./output",
    "RECANT.DATA.IMAGES": "",
}


def save_trainable_weights(
    path: str | Path, model: RECANTFormer, cfg: CfgNode, half: bool = False
) -> None:
    """Write `model` as safetensors, without the encoders that loading can download again.

    An encoder is omitted only if it is frozen and equals the Hugging Face model that `cfg` names.
    Its digest is stored instead, and verified on loading.

    Args:
        path: the output file.
        model: a model that is not optimized for inference.
        cfg: the model's config. It is stored without its datasets and local paths.
        half: store the parameters outside the encoders as fp16, which rounds them.
    """
    cfg = clone_mutable(cfg)
    for key, value in PORTABLE_VALUES.items():
        set_value(cfg, key, value)
    omitted = _find_pretrained_encoders(model, cfg)
    for name in {"vision", "text"} - set(omitted):  # keep a local source's name, not its directory
        source = get_value(cfg, ENCODER_SOURCE_KEYS[name])
        if os.path.isabs(source):
            set_value(cfg, ENCODER_SOURCE_KEYS[name], Path(source).name)
    for name in ("DETECTOR", "WEIGHTS", "BACKBONE"):
        if os.path.isabs(source := cfg.RECANT.PROPOSALS[name]):
            cfg.RECANT.PROPOSALS[name] = Path(source).name
    weights = {}
    for key, tensor in model.state_dict().items():
        module_name = key.partition(".")[0]
        if module_name not in omitted:
            rounds = half and tensor.is_floating_point() and module_name not in ENCODER_SOURCE_KEYS
            dtype = torch.float16 if rounds else tensor.dtype
            weights[key] = tensor.to("cpu", dtype, copy=True).contiguous()
    metadata = {
        "format": FORMAT,
        "trained_part": True,
        "config": dump_config(cfg),
        "digests": compute_digests(model, omitted),
        "checksum": compute_tensor_digest(weights.values()),
    }
    if proposal_spec := get_proposal_spec(model):
        metadata["proposal_generator"] = proposal_spec
    if "text" not in omitted:
        metadata["language_model"] = model.text.serialize()
    with atomic_write(path) as file:
        file.write(save(weights, {"recant": json.dumps(metadata)}))


def _find_pretrained_encoders(model: RECANTFormer, cfg: CfgNode) -> list[str]:
    """A frozen encoder can differ from its source, if an earlier run in its lineage trained it."""
    reference_cfg, names = cfg.clone(), []
    for name in ("vision", "text"):
        source = get_value(cfg, ENCODER_SOURCE_KEYS[name])
        is_local = os.path.exists(source) or source.startswith(("/", "."))
        is_public = source and not is_local and not source.endswith(WEIGHTS_SUFFIXES)
        if is_public and getattr(model, name).frozen:
            names.append(name)
        else:
            set_value(reference_cfg, ENCODER_SOURCE_KEYS[name], "")
    if not names:
        return []
    try:
        with torch.random.fork_rng(devices=[]):
            reference = build_empty_model(
                reference_cfg, {"proposal_generator": get_proposal_spec(model)}
            )
    except RecantError:  # the source cannot be downloaded, so the file stores every encoder
        return []
    return [
        name
        for name in names
        if compute_encoder_digest(model, name) == compute_encoder_digest(reference, name)
    ]
