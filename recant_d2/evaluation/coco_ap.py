"""COCO's box AP, with each expression as a separate image."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from .aggregation import Metrics
from .box_evaluation import BoxEvaluation, RaggedBoxes

METRIC_NAMES = ("AP", "AP50", "AP75", "APs", "APm", "APl")


def compute_coco_metrics(boxes: BoxEvaluation) -> Metrics:
    """Return pycocotools' AP metrics in percent, omitting those without samples."""
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        ground_truth = _build_coco(boxes.targets, np.ones(len(boxes.targets.boxes)))
        evaluation = COCOeval(ground_truth, _build_coco(boxes.predicted, boxes.scores), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    statistics = zip(METRIC_NAMES, evaluation.stats, strict=False)
    return {name: 100 * float(value) for name, value in statistics if value >= 0}


def _build_coco(ragged: RaggedBoxes, scores: np.ndarray) -> COCO:
    row_indices = ragged.get_row_indices().tolist()
    rows = zip(row_indices, ragged.boxes.tolist(), scores.tolist(), strict=True)
    annotations: list[dict[str, Any]] = [
        {
            "id": annotation_id,
            "image_id": row_index,
            "category_id": 0,
            "iscrowd": 0,  # As in Pr, a crowd is an ordinary target.
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": (x1 - x0) * (y1 - y0),
            "score": score,
        }
        for annotation_id, (row_index, (x0, y0, x1, y1), score) in enumerate(rows, start=1)
    ]
    coco = COCO()
    images = [{"id": row_index} for row_index in range(len(ragged.counts))]
    coco.dataset = {"images": images, "annotations": annotations, "categories": [{"id": 0}]}
    coco.createIndex()
    return coco
