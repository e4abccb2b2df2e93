"""The model and recipe of grec_r50.yaml, for Detectron2's tools/lazyconfig_train_net.py."""

import torch
from detectron2.config import LazyCall as L
from detectron2.modeling.backbone.resnet import BasicStem, ResNet
from fvcore.common.param_scheduler import MultiStepParamScheduler
from omegaconf import OmegaConf

from recant_d2 import GRECEvaluator, RECANTFormer, build_test_loader, build_train_loader
from recant_d2.data.mapper import ExpressionMapper
from recant_d2.engine.lazy import build_encoder_layers, load_records
from recant_d2.engine.solver import build_parameter_groups
from recant_d2.modeling.encoders.bert import load_language_model
from recant_d2.modeling.fusion import Fusion
from recant_d2.modeling.losses import SetCriterion
from recant_d2.modeling.text import TextEncoder
from recant_d2.modeling.tokens.learned import LearnedTokens
from recant_d2.modeling.vision import VisionEncoder

model = L(RECANTFormer)(
    vision=L(VisionEncoder)(
        backbone=L(ResNet)(
            stem=L(BasicStem)(in_channels=3, out_channels=64, norm="FrozenBN"),
            stages=L(ResNet.make_default_stages)(depth=50, stride_in_1x1=False, norm="FrozenBN"),
            out_features=["res2", "res3", "res4", "res5"],
            freeze_at=2,
        ),
        hidden_dim=256,
        layers=L(build_encoder_layers)(
            num_layers=6,
            hidden_dim="${..hidden_dim}",
            num_heads=8,
            dim_feedforward=2048,
            dropout=0.1,
        ),
        pixel_mean=[123.675, 116.28, 103.53],
        pixel_std=[58.395, 57.12, 57.375],
        pretrained="weights/detr-r50-unc.pth",  # DETR, trained without the test images
    ),
    text=L(TextEncoder)(
        language_model=L(load_language_model)(source="google-bert/bert-base-uncased"),
        max_tokens=40,
    ),
    fusion=L(Fusion)(
        source=L(LearnedTokens)(num_queries=5, hidden_dim="${..hidden_dim}"),
        layers=L(build_encoder_layers)(
            num_layers=6,
            hidden_dim="${..hidden_dim}",
            num_heads=8,
            dim_feedforward=2048,
            dropout=0.1,
        ),
        hidden_dim=256,
        visual_dim="${..vision.hidden_dim}",
        text_dim=768,
        max_tokens="${..text.max_tokens}",
    ),
    # Dataclasses are named by string, because OmegaConf would expand the class into its fields.
    criterion=L(SetCriterion)(
        matcher=L("recant_d2.modeling.matcher.HungarianMatcher")(validity=1.0, l1=5.0, giou=2.0)
    ),
    threshold=0.7,
    precision="auto",
)

dataloader = OmegaConf.create()
dataloader.train = L(build_train_loader)(
    records=L(load_records)(names="recant_grefcoco_train"),
    mapper=L(ExpressionMapper)(
        is_train=True,
        long_side=800,
        augmentation=L("recant_d2.data.augment.Augmentation")(shrink_steps=6, color_jitter=0.4),
        simd_resize=True,
    ),
    total_batch_size=64,
    expressions_per_image=4,
    seed=-1,
    num_workers=4,
)
dataloader.test = L(build_test_loader)(
    records=L(load_records)(names="recant_grefcoco_val"),
    mapper=L(ExpressionMapper)(
        is_train=False, long_side="${...train.mapper.long_side}", simd_resize=True
    ),
    num_workers=4,
)
dataloader.evaluator = L(GRECEvaluator)(threshold="${model.threshold}")

optimizer = L(torch.optim.AdamW)(
    # The training script sets `params.model`.
    params=L(build_parameter_groups)(
        base_lr="${..lr}", weight_decay="${..weight_decay}", encoder_lr_factor=0.1
    ),
    lr=1e-4,
    weight_decay=1e-4,
)

# The rate drops after two thirds of `train.max_iter`, which is 60 of the 90 epochs.
lr_multiplier = L(MultiStepParamScheduler)(values=[1.0, 0.1], milestones=[60, 90])

train = {
    "output_dir": "output/grec_r50_lazy",
    "init_checkpoint": "",
    "max_iter": 294_390,  # 90 epochs of 209,344 expressions
    "amp": {"enabled": False},  # the model applies its own `precision`
    "ddp": {"broadcast_buffers": False, "find_unused_parameters": False},
    "checkpointer": {"period": 5000, "max_to_keep": 2},
    "eval_period": 16_355,
    "log_period": 20,
    "device": "cuda",
}
