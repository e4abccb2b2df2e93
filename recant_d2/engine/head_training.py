"""Training the detector of RECANT.PROPOSALS.TRAIN, before the fusion encoder."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, islice
from random import Random

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from safetensors.torch import load_file, save
from tqdm import trange

from ..data.feature_files import is_complete_feature_file
from ..modeling import RECANTFormer
from ..modeling.proposal_generator.dense_head import DenseHead, decode_detections, parse_output
from ..modeling.proposal_generator.dense_loss import (
    compute_dense_loss,
    fit_score_weights,
    label_detections,
)
from ..modeling.proposal_generator.trained import NUM_FOLDS, TrainedProposalGenerator
from ..records import Record
from ..utils.file_io import atomic_write
from .head_data import HeadSample, build_head_samples, get_backbone_cache_directory
from .muon import Muon
from .proposal_config import collect_box_annotations
from .seeding import fork_seeded_rng

logger = logging.getLogger(__name__)

IMAGES_PER_BATCH = 4
LEARNING_RATE, WEIGHT_DECAY, WARMUP_ITERATIONS = 0.008, 0.1, 20
STATISTICS_IMAGE_COUNT, CALIBRATION_IMAGE_COUNT = 64, 500


@contextmanager
def use_out_of_fold_proposals(
    cfg: CfgNode, model: RECANTFormer, records: Sequence[Record]
) -> Iterator[None]:
    """Within the block, `model` proposes boxes with a head that did not train on the image.

    Untrained heads are trained first. Without such heads it does nothing. Every rank calls this.

    Args:
        records: every record of DATASETS.TRAIN.
    """
    generator = getattr(model.vision, "proposer", None)
    if not isinstance(generator, TrainedProposalGenerator):
        yield
        return
    generator.feature_directory = get_backbone_cache_directory(model)
    try:
        if not generator.is_trained:
            images = collect_box_annotations(records)
            samples = build_head_samples(model, images, cfg.RECANT.DATA.LONG_SIDE)
            if comm.is_main_process():
                _train_generator(generator, samples, cfg.RECANT.PROPOSALS.MAX_ITER)
            _broadcast_trained_weights(generator)
        generator.out_of_fold = True
        yield
    finally:
        generator.out_of_fold, generator.feature_directory = False, None


def _train_generator(
    generator: TrainedProposalGenerator, samples: list[HeadSample], max_iter: int
) -> None:
    """Each head is cached under a digest of its inputs, so an interrupted run loses at most one."""
    logger.info(
        f"Training {NUM_FOLDS} detection heads on {sum(len(s.targets.boxes) for s in samples):,} "
        f"boxes of {generator.feature_dim} classes in {len(samples):,} images, at "
        f"{generator.num_patches} patches an image."
    )
    samples = Random(0).sample(samples, len(samples))
    files = (load_file(sample.feature_path) for sample in samples[:STATISTICS_IMAGE_COUNT])
    patches = torch.cat([file["patches"].flatten(0, 1)[::3].float() for file in files])
    generator.feature_mean.copy_(patches.mean(0))
    generator.feature_std.copy_(patches.std(0, correction=0) + 1e-3)

    digest = hashlib.sha256(repr((generator.feature_dim, max_iter)).encode())
    for sample in samples:
        digest.update(
            repr((sample.feature_path.name, [x.tolist() for x in sample.targets])).encode()
        )
    for fold, head in enumerate(generator.heads):
        path = samples[0].feature_path.with_name(
            f"head-{digest.hexdigest()[:24]}-{fold}.safetensors"
        )
        if not is_complete_feature_file(path):
            others = [sample for sample in samples if sample.fold != fold] or samples
            with fork_seeded_rng(fold, str(generator.feature_mean.device)):
                weights = _train_head(generator, others, max_iter, fold).state_dict()
            with atomic_write(path) as file:
                file.write(save({name: tensor.cpu() for name, tensor in weights.items()}))
        head.load_state_dict(load_file(path))
    _calibrate_scores(generator, samples[:CALIBRATION_IMAGE_COUNT])
    generator.is_trained.fill_(True)


def _train_head(
    generator: TrainedProposalGenerator, samples: list[HeadSample], max_iter: int, fold: int
) -> DenseHead:
    head = generator.build_head().to(generator.feature_mean.device)
    output_layers = {*head.predictor.parameters(), *head.probe.parameters()}
    matrices = {p for p in head.parameters() if p.ndim > 1} - output_layers
    groups = [
        {"params": [p for p in head.parameters() if (p in matrices) == flag], "orthogonal": flag}
        for flag in (True, False)
    ]
    optimizer, rng = Muon(groups, WEIGHT_DECAY), Random(fold)
    stream = (sample for _ in count() for sample in rng.sample(samples, len(samples)))
    for iteration in trange(max_iter, desc=f"Detection head {fold + 1}/{NUM_FOLDS}", mininterval=1):
        factor = min((iteration + 1) / WARMUP_ITERATIONS, 1, 1.5 * (1 - iteration / max_iter))
        for group in optimizer.param_groups:
            group["lr"] = LEARNING_RATE * factor
        batch = list(islice(stream, IMAGES_PER_BATCH))
        inputs = (generator.prepare_head_inputs(load_file(s.feature_path)) for s in batch)
        predictions = [parse_output(head(*arguments)) for arguments in inputs]
        optimizer.zero_grad()
        compute_dense_loss(predictions, [sample.targets for sample in batch]).backward()
        optimizer.step()
    return head


def _calibrate_scores(generator: TrainedProposalGenerator, samples: list[HeadSample]) -> None:
    """Fit the scores to out-of-fold detections, and log the recall that bounds the model's."""
    statistics, labels = [], []
    for sample in samples:
        output = generator.heads[sample.fold](
            *generator.prepare_head_inputs(load_file(sample.feature_path))
        )
        boxes, _, values = decode_detections(parse_output(output), generator.num_proposals)
        is_positive, is_counted = label_detections(boxes, sample.targets)
        statistics.append(values[is_counted])
        labels.append(is_positive[is_counted])
    generator.score_weights.copy_(fit_score_weights(torch.cat(statistics), torch.cat(labels)))
    recall = torch.cat(labels).sum() / max(1, sum(len(s.targets.boxes) for s in samples))
    logger.info(f"Out-of-fold recall of {generator.num_proposals} proposals: {recall:.1%}.")


def _broadcast_trained_weights(generator: TrainedProposalGenerator) -> None:
    weights = generator.state_dict().items() if comm.is_main_process() else ()
    trained = {name: x.cpu() for name, x in weights if not name.startswith("backbone.")}
    generator.load_state_dict(comm.all_gather(trained)[0], strict=False)
