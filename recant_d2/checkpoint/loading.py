"""Building a model for a checkpoint, and loading the checkpoint's weights strictly."""

import json
import os
from contextlib import nullcontext

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch.nn.parallel import DistributedDataParallel

from ..config.compatibility import (
    adopt_architecture,
    build_conflict_error,
    find_differences,
    get_architecture,
)
from ..config.nodes import clone_mutable
from ..errors import RecantError
from ..modeling import RECANTFormer
from ..modeling.layers import SkipRandomInitialization
from ..modeling.pretrained import load_detr, load_state_dict_strict
from .digests import verify_digests
from .storage import Checkpoint, get_checkpoint_config, has_checkpoint_config, read_checkpoint

ENCODER_PREFIXES, MASK_HEAD_PREFIX = ("vision.", "text."), "masks."


def build_model_from_checkpoint(cfg: CfgNode, checkpoint: Checkpoint | None) -> RECANTFormer:
    """Build the model of `cfg` on its device.

    Args:
        cfg: not modified. The checkpoint's architecture takes precedence over it.
        checkpoint: the weights to load. With None, only the pretrained encoders are loaded.
    """
    if checkpoint and has_checkpoint_config(checkpoint):
        cfg = clone_mutable(cfg)
        adopt_architecture(cfg, get_checkpoint_config(checkpoint), checkpoint["path"])
    with torch.inference_mode(False):
        with SkipRandomInitialization() if checkpoint else nullcontext():
            model = build_empty_model(cfg, checkpoint)
        if checkpoint:
            load_checkpoint_weights(model, checkpoint)
        return model.to(cfg.MODEL.DEVICE)


def build_empty_model(cfg: CfgNode, checkpoint: Checkpoint | None) -> RECANTFormer:
    """Build the model of `cfg` on the CPU, reading only pretrained files that `checkpoint` lacks.

    The weights that `checkpoint` stores are uninitialized until `load_checkpoint_weights`.
    """
    name = cfg.MODEL.META_ARCHITECTURE
    model_class = dict(META_ARCH_REGISTRY).get(name)
    if not (isinstance(model_class, type) and issubclass(model_class, RECANTFormer)):
        raise RecantError(
            f"MODEL.META_ARCHITECTURE is {name!r}, which is not RECANTFormer or a registered "
            "subclass. Start from a shipped config."
        )
    checkpoint = checkpoint or {}
    spec, omitted = checkpoint.get("language_model"), _get_omitted_encoders(checkpoint)
    if omitted == ["text"]:
        cfg = clone_mutable(cfg)
        cfg.RECANT.VISION.PRETRAINED = ""
    proposal_spec = checkpoint.get("proposal_generator")
    model = model_class(cfg, spec, proposal_spec) if spec or proposal_spec else model_class(cfg)
    if omitted == ["vision"]:  # with a language model spec, the constructor reads no DETR
        load_detr(model.vision, cfg.RECANT.VISION.PRETRAINED)
    return model


def load_weights(model: RECANTFormer, name: str | os.PathLike[str]) -> None:
    """Load a stored model strictly, where Detectron2's checkpointer would only log a mismatch.

    Args:
        model: built with the checkpoint's architecture. Another raises `RecantError`.
        name: anything that `Predictor.load` accepts.
    """
    if isinstance(model, DistributedDataParallel):
        model = model.module
    checkpoint = read_checkpoint(name)
    if spec := checkpoint.get("language_model"):
        vocabulary = json.loads(model.text.tokenizer.to_str())["model"]["vocab"]
        if json.loads(spec["tokenizer"])["model"]["vocab"] != vocabulary:
            raise RecantError(
                f"{checkpoint['path']} was trained with another vocabulary (RECANT.TEXT.PRETRAINED "
                "or RECANT.TEXT.WORDS). Build the model from the run's config.yaml."
            )
    load_checkpoint_weights(model, checkpoint)


def load_checkpoint_weights(
    model: RECANTFormer, checkpoint: Checkpoint, allow_new_mask_head: bool = False
) -> None:
    """Load `checkpoint` into `model`. A box model ignores the weights of a mask head.

    Args:
        model: the destination.
        checkpoint: from `read_checkpoint`.
        allow_new_mask_head: accept a box model's checkpoint, to fine-tune it for masks.
    """
    weights, path = checkpoint["model"], checkpoint["path"]
    if (cfg := getattr(model, "config", None)) and has_checkpoint_config(checkpoint):
        architecture = get_architecture(cfg, get_checkpoint_config(checkpoint))
        del architecture["RECANT.REGIONS.PRETRAINED"]  # identified by its digest instead
        if differences := find_differences(cfg, architecture):
            raise build_conflict_error(cfg, differences, path)
    verify_digests(model, checkpoint.get("digests", {}), path)
    retained_prefixes = tuple(f"{name}." for name in _get_omitted_encoders(checkpoint))
    if model.masks is None:
        weights = {k: v for k, v in weights.items() if not k.startswith(MASK_HEAD_PREFIX)}
    elif not any(key.startswith(MASK_HEAD_PREFIX) for key in weights):
        if not allow_new_mask_head:
            raise RecantError(
                f"{path} lacks masks.*: it has no mask head. Set MODEL.MASK_ON False."
            )
        retained_prefixes += (MASK_HEAD_PREFIX,)
    retained = {k: v for k, v in model.state_dict().items() if k.startswith(retained_prefixes)}
    load_state_dict_strict(model, retained | weights, path)


def _get_omitted_encoders(checkpoint: Checkpoint) -> list[str]:
    """Return the encoders that a trainable-weights file leaves to the pretrained models."""
    names = ("vision", "text") if checkpoint.get("trained_part") else ()
    return [n for n in names if not any(key.startswith(f"{n}.") for key in checkpoint["model"])]
