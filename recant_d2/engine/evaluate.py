"""Inference over a dataset: for evaluation, for predictions, and for calibration."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, inference_context
from detectron2.utils import comm
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from ..data.loader import build_test_loader
from ..evaluation.predictions import build_prediction
from ..evaluation.scoring import sweep_thresholds
from ..inference.optimize import optimize_for_inference
from ..modeling import RECANTFormer
from ..modeling.feature_extraction import INFERENCE_CHUNK_SIZE
from ..modeling.structures import Output, Sample
from ..records import Prediction, Record
from ..utils.devices import start_copy_to_host

logger = logging.getLogger(__name__)

CALIBRATION_SHIFTS = np.linspace(-4, 4, 81)  # candidate offsets of the validity logit


def run_inference(
    model: nn.Module, loader: Iterable[list[Sample]]
) -> Iterator[tuple[list[Sample], list[Output]]]:
    """Yield each batch of `loader` with its outputs. `model` itself is left unchanged.

    A `RECANTFormer` runs as an `optimize_for_inference` copy. On a GPU, a model without masks
    returns its outputs on the CPU, and runs the next batch while the caller processes this one.
    """
    if isinstance(model, DistributedDataParallel):
        model = model.module
    if isinstance(model, RECANTFormer):
        model = optimize_for_inference(model)
    hidden = None if comm.is_main_process() else True  # None shows the bar only on a terminal
    pending: list[tuple[list[Sample], Callable[[], list[Output]]]] = []
    with inference_context(model):
        for inputs in tqdm(loader, "Inference", leave=False, disable=hidden):
            pending.append((inputs, _start_inference(model, inputs)))
            if len(pending) == 2:
                inputs, wait_for_outputs = pending.pop(0)
                yield inputs, wait_for_outputs()
        for inputs, wait_for_outputs in pending:
            yield inputs, wait_for_outputs()


@torch.no_grad()
def _start_inference(model: Any, inputs: list[Sample]) -> Callable[[], list[Output]]:
    """Return a function that waits for the outputs. A subclass's `forward` is never bypassed."""
    is_asynchronous = (
        type(model) is RECANTFormer
        and model.device.type == "cuda"
        and model.masks is None
        and 0 < len(inputs) <= INFERENCE_CHUNK_SIZE["cuda"]
    )
    if not is_asynchronous:
        results = model(inputs)
        return lambda: results
    outputs = model.run_network(inputs)
    names = ("pred_boxes", "scores", "token_mask")
    wait_for_copies = start_copy_to_host({name: outputs[name] for name in names})
    return lambda: model.postprocess(wait_for_copies(), inputs, model.threshold)


def evaluate_loader(
    model: nn.Module, loader: Iterable[list[Sample]], evaluator: DatasetEvaluator
) -> dict[str, Any]:
    """Like Detectron2's `inference_on_dataset`, but a rank's `loader` can be empty."""
    evaluator.reset()
    for inputs, outputs in run_inference(model, loader):
        evaluator.process(inputs, outputs)
    return evaluator.evaluate() or {}


def predict_records(
    cfg: CfgNode, model: RECANTFormer, records: Sequence[Record]
) -> Iterator[Prediction]:
    """Yield the predictions for this rank's shard of `records`, in no particular order."""
    for inputs, outputs in run_inference(model, build_test_loader(cfg, records)):
        for sample, output in zip(inputs, outputs, strict=True):
            yield build_prediction(sample["id"], output)


def calibrate_model(cfg: CfgNode, model: RECANTFormer, records: Sequence[Record]) -> None:
    """Set `model.calibration` so that Pr on `records` peaks at the model's threshold."""
    model.calibration.zero_()
    shards = comm.all_gather(list(predict_records(cfg, model, records)))
    thresholds = expit(logit(model.threshold) - CALIBRATION_SHIFTS).tolist()
    metrics = sweep_thresholds(records, [p for shard in shards for p in shard], thresholds)
    curve = np.array([metrics[threshold]["Pr"] for threshold in thresholds])
    # Smoothing suppresses sampling noise, and the penalty breaks ties toward the smaller shift.
    best = (gaussian_filter1d(curve, 3, mode="nearest") - 1e-3 * abs(CALIBRATION_SHIFTS)).argmax()
    model.calibration.fill_(CALIBRATION_SHIFTS[best])
    logger.info(
        f"Validity bias shifted by {CALIBRATION_SHIFTS[best]:+.1f}: Pr on {len(records):,} "
        f"calibration expressions goes from {curve[len(curve) // 2]:.1f} to {curve[best]:.1f}."
    )
