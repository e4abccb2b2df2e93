"""Configs and helpers for the tests of RECANT.PROPOSALS."""

import torch
from torchvision.ops import box_iou

from recant_d2 import Trainer
from recant_d2.config import load_config, shipped_config
from recant_d2.utils.box_ops import box_cxcywh_to_xyxy
from recant_d2.utils.image_tensors import read_image_tensor
from tests.factories import to_overrides

RETINANET_CONFIG = """
VERSION: 2
MODEL:
  META_ARCHITECTURE: RetinaNet
  DEVICE: cpu
  PIXEL_STD: [60.0, 60.0, 60.0]
  BACKBONE: {NAME: build_recant_small_backbone}
  ANCHOR_GENERATOR: {SIZES: [[18, 33]], ASPECT_RATIOS: [[1.0]], OFFSET: 0.5}
  RETINANET: {NUM_CLASSES: 3, NUM_CONVS: 1, IN_FEATURES: [stage3], IOU_THRESHOLDS: [0.35, 0.45]}
INPUT: {MIN_SIZE_TEST: 128, FORMAT: BGR}
"""
SMALL_RUN_SETTINGS = {
    "MODEL.DEVICE": "cpu",
    "RECANT.PRECISION": "fp32",
    "RECANT.TEXT.PRETRAINED": "",
    "RECANT.FUSION.WIDTH": 32,
    "RECANT.FUSION.FEEDFORWARD": 64,
    "RECANT.FUSION.LAYERS": 2,
    "SOLVER.IMS_PER_BATCH": 16,
    "SOLVER.WARMUP_ITERS": 2,
    "SOLVER.MAX_ITER": 4,
}


def read_pixels(path):
    return read_image_tensor(path)[0]


def build_run_config(output_directory, train_file, settings):
    paths = {"OUTPUT_DIR": output_directory, "DATASETS.TRAIN": (train_file,)}
    overrides = to_overrides(SMALL_RUN_SETTINGS | paths | settings)
    return load_config(shipped_config("custom_objects.yaml"), overrides)


def run_training(cfg, resume=False):
    """Return the trainer and its results."""
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume)
    return trainer, trainer.train()


@torch.no_grad()
def get_proposals(generator, pixels):
    """Return the unpadded proposals of one image, as pixel boxes, scores and labels."""
    features = {name: value[0] for name, value in generator(pixels[None]).items()}
    mask = features["proposal_mask"]
    scale = torch.tensor(pixels.shape[:0:-1] * 2)
    return box_cxcywh_to_xyxy(features["boxes"][mask]) * scale, *features["classes"][mask].max(1)


def compute_recall(generator, labelled_images):
    """Return the fraction of the labelled boxes that a proposal overlaps with an IoU over 0.5."""
    is_found = [
        (box_iou(boxes, get_proposals(generator, read_pixels(path))[0]) > 0.5).any(1)
        for path, (boxes, _) in labelled_images.items()
    ]
    return torch.cat(is_found).float().mean()
