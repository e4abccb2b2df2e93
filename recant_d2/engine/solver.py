"""The optimizer, and the conversion of the schedule from epochs to iterations."""

import logging
import math
from collections import defaultdict

import torch
from detectron2.config import CfgNode
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.parallel import DistributedDataParallel

from ..checkpoint import ENCODER_PREFIXES, MASK_HEAD_PREFIX
from ..errors import RecantError
from .muon import Muon

logger = logging.getLogger(__name__)

NORM_LAYERS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
MIN_MUON_DIMENSION = 8  # a narrower matrix, such as a head's last layer, is updated by AdamW


def build_optimizer(cfg: CfgNode, model: nn.Module, clip: bool = True) -> torch.optim.Optimizer:
    """Build AdamW or Muon over the trainable parameters of `model`.

    Args:
        cfg: gives the learning rates, the weight decays and RECANT.SOLVER.OPTIMIZER.
        model: the fusion encoder and heads learn at SOLVER.BASE_LR, the rest at multiples of it.
        clip: apply SOLVER.CLIP_GRADIENTS inside `step`, as Detectron2's trainers expect. Pass
            False if the training loop clips, as `recant_d2.Trainer` does.
    """
    name = cfg.RECANT.SOLVER.OPTIMIZER
    if name not in ("adamw", "muon"):
        raise RecantError(f"RECANT.SOLVER.OPTIMIZER is {name!r}. Use adamw or muon.")
    if not (cfg.RECANT.TEXT.PRETRAINED or cfg.RECANT.TEXT.WORDS):
        logger.warning(
            "RECANT.TEXT.WORDS is empty, so every word is split into characters. Build the model "
            "from recant_d2.prepare_config(cfg), which fills it from DATASETS.TRAIN."
        )
    if isinstance(model, DistributedDataParallel):
        model = model.module
    solver, recant_solver = cfg.SOLVER, cfg.RECANT.SOLVER
    groups = build_parameter_groups(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        encoder_lr_factor=recant_solver.STREAM_LR_FACTOR,
        mask_lr_factor=recant_solver.MASK_LR_FACTOR,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
        muon=name == "muon",
    )
    if not groups:
        raise RecantError(
            "The model has no trainable parameter. With RECANT.FUSION.FROZEN, set MODEL.MASK_ON."
        )
    optimizer: torch.optim.Optimizer
    if name == "muon":
        optimizer = Muon(groups, cfg.SOLVER.WEIGHT_DECAY)
    else:
        optimizer = torch.optim.AdamW(groups, weight_decay=cfg.SOLVER.WEIGHT_DECAY, fused=True)
    if clip and cfg.SOLVER.CLIP_GRADIENTS.ENABLED:
        _add_gradient_clipping(optimizer, cfg.SOLVER.CLIP_GRADIENTS.clone())
    return optimizer


def build_parameter_groups(
    model: nn.Module,
    base_lr: float,
    weight_decay: float,
    encoder_lr_factor: float = 0.1,
    mask_lr_factor: float = 1.0,
    bias_lr_factor: float = 1.0,
    weight_decay_norm: float | None = None,
    weight_decay_bias: float | None = None,
    muon: bool = False,
) -> list[dict[str, object]]:
    """Group the trainable parameters. Stored optimizer states depend on the order of the result.

    Args:
        model: not wrapped.
        base_lr, weight_decay: the defaults of every parameter.
        encoder_lr_factor, mask_lr_factor, bias_lr_factor: multiply the learning rate of the vision
            and text encoders, the mask head and the biases.
        weight_decay_norm, weight_decay_bias: unless None, the weight decay of normalization layers
            and of biases. The second takes precedence, as in Detectron2.
        muon: set "orthogonal" in the groups of weight matrices, for `Muon`.
    """
    grouped = defaultdict(list)
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        module_name, _, parameter_name = name.rpartition(".")
        module, lr, decay = model.get_submodule(module_name), base_lr, weight_decay
        if name.startswith(ENCODER_PREFIXES):
            lr *= encoder_lr_factor
        elif name.startswith(MASK_HEAD_PREFIX):
            lr *= mask_lr_factor
        if isinstance(module, NORM_LAYERS) and weight_decay_norm is not None:
            decay = weight_decay_norm
        if parameter_name == "bias":
            lr *= bias_lr_factor
            decay = decay if weight_decay_bias is None else weight_decay_bias
        orthogonal = (
            muon
            and isinstance(module, nn.Linear | nn.Conv2d)
            and parameter_name == "weight"
            and min(parameter.shape[:2]) >= MIN_MUON_DIMENSION
        )
        grouped[lr, decay, orthogonal].append(parameter)
    return [
        {"params": parameters, "lr": lr, "weight_decay": decay, "orthogonal": orthogonal}
        for (lr, decay, orthogonal), parameters in grouped.items()
    ]


def _add_gradient_clipping(optimizer: torch.optim.Optimizer, clip: CfgNode) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]

    def clip_gradients(*_: object) -> None:
        if clip.CLIP_TYPE == "value":
            nn.utils.clip_grad_value_(parameters, clip.CLIP_VALUE)
        else:
            nn.utils.clip_grad_norm_(parameters, clip.CLIP_VALUE, clip.NORM_TYPE)

    optimizer.register_step_pre_hook(clip_gradients)
    # Otherwise a GradScaler leaves unscaling to the fused step, and the hook sees scaled gradients.
    optimizer._step_supports_amp_scaling = False  # type: ignore[attr-defined]


def resolve_schedule(cfg: CfgNode, sample_count: int) -> None:
    """Fill an unset SOLVER.MAX_ITER and SOLVER.STEPS from the epochs, in place.

    Args:
        cfg: a mutable config.
        sample_count: the number of training expressions.
    """
    solver, recant_solver = cfg.SOLVER, cfg.RECANT.SOLVER
    iterations_per_epoch = sample_count / solver.IMS_PER_BATCH
    if solver.MAX_ITER <= 0:
        iteration_count = math.ceil(recant_solver.EPOCHS * iterations_per_epoch)
        solver.MAX_ITER = max(recant_solver.LEAST_STEPS, iteration_count)
    if not solver.STEPS and sample_count:
        steps = (math.ceil(epoch * iterations_per_epoch) for epoch in recant_solver.DROP_EPOCHS)
        solver.STEPS = tuple(step for step in steps if step < solver.MAX_ITER)
    if solver.WARMUP_ITERS >= solver.MAX_ITER:  # the run would end during its warm-up
        solver.WARMUP_ITERS = solver.MAX_ITER // 10
