"""The results files of an evaluation."""

import json
import logging
from typing import Any

from detectron2.config import CfgNode
from torch import nn

from ..evaluation.scoring import format_results
from .output_directory import OutputDirectory
from .run_data import RunData

logger = logging.getLogger(__name__)

SCORED_TASKS = ("grec", "gres", "bbox")  # the tasks that `format_results` prints


def write_results(
    cfg: CfgNode, model: nn.Module, data: RunData, results: dict[str, dict[str, Any]]
) -> None:
    """Log `results`, and write results.json and results.txt.

    Args:
        cfg: gives OUTPUT_DIR.
        model: the evaluated model, not wrapped.
        data: the run's datasets.
        results: `{dataset: {task: {metric: value}}}`. A dataset with truncated expressions or with
            training images gains the task "data", which counts them.
    """
    reports = []
    for name, tasks in results.items():
        dataset, overlap_count = data.test_sets[name], data.overlap_counts.get(name)
        truncated = [model.text.is_truncated(r["expression"]) for r in dataset.records]  # type: ignore[union-attr,operator]
        lines = [
            f"{dataset.describe()}. {_describe_vision_source(cfg)}",
            f"Expressions truncated to RECANT.TEXT.MAX_TOKENS: {sum(truncated):,}. Images that are "
            f"also in the training data: {'unknown' if overlap_count is None else overlap_count}.",
            "",
        ]
        scores = {task: tasks[task] for task in tasks if task in SCORED_TASKS}
        lines += [format_results(scores)] if scores else []
        lines += [f"{task}: {tasks[task]}" for task in tasks if task not in SCORED_TASKS]
        reports.append("\n".join(lines) + "\n")
        logger.info(reports[-1])
        counts = {"truncated_expressions": sum(truncated), "overlapping_images": overlap_count}
        if any(counts.values()):
            tasks["data"] = {key: count for key, count in counts.items() if count is not None}
    directory = OutputDirectory(cfg.OUTPUT_DIR)
    directory.write_text("results.json", json.dumps(results, indent=2, default=float) + "\n")
    directory.write_text("results.txt", "\n".join(reports))


def _describe_vision_source(cfg: CfgNode) -> str:
    proposals, pretrained = cfg.RECANT.PROPOSALS, cfg.RECANT.VISION.PRETRAINED
    if proposals.DETECTOR:
        return f"The detector is {proposals.DETECTOR}."
    if proposals.TRAIN:
        return f"The detector was trained on DATASETS.TRAIN, over {proposals.BACKBONE}."
    return f"The vision encoder was initialized from {pretrained or 'random weights'}."
