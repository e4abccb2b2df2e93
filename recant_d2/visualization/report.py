"""A self-contained HTML report: metrics, a threshold curve, and a gallery of predictions."""

import json
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from ..data.dataset import Dataset
from ..evaluation.scoring import (
    align_predictions,
    build_result_tables,
    score_predictions,
    sweep_thresholds,
)
from ..records import DEFAULT_THRESHOLD, Prediction
from .report_gallery import build_gallery

MAX_EMBEDDED_IMAGES = 500

TABLE_CAPTIONS = {
    "grec": "Boxes (grec)",
    "gres": "Masks (gres)",
    "Pr by targets": "Pr by number of targets",
}
# docs/metrics.md has the full definitions.
METRIC_DEFINITIONS = {
    "Pr": "Expressions with every target matched (GIoU ≥ 0.5) and no extra box",
    "Pr_iou": "Pr with IoU instead of GIoU",
    "N_acc": "No-target expressions with no box kept",
    "T_acc": "Expressions with a target and at least one box kept",
    "AP50": "Average precision at IoU 0.5, over all listed boxes",
    "top1": "One-target expressions whose top box has IoU ≥ 0.5, at any score",
    "Pr_nothing": "Pr of always predicting no target",
    "gIoU": "Mean mask IoU per expression; a no-target expression scores 100% or 0%",
    "cIoU": "Total intersection over total union, in pixels",
    **{f"Pr{p}": f"Expressions with a target and mask IoU ≥ 0.{p // 10}" for p in (70, 80, 90)},
    "oIoU": "Ref-ZOM's cIoU: expressions with a target, 480 × 480, with crowds",
    "mIoU": "Ref-ZOM's mean IoU, on the same masks as oIoU",
}


def render_report(
    dataset: Dataset,
    predictions: Sequence[Prediction],
    predictions_file: str,
    threshold: float = DEFAULT_THRESHOLD,
    max_images: int = MAX_EMBEDDED_IMAGES,
) -> str:
    """Return the report's HTML, which lists every expression of `dataset`.

    Args:
        predictions: one per record, in any order.
        predictions_file: the name to display as their source.
        threshold: keep boxes with at least this score.
        max_images: the maximum number of images to embed.
    """
    records, predictions = dataset.records, align_predictions(dataset.records, predictions)
    results = score_predictions(records, predictions, threshold)
    thresholds = sorted({threshold, *(step / 100 for step in range(101))})
    data = {
        "title": f"{dataset.describe()}, threshold {threshold}",
        "predictionsFile": predictions_file,
        "threshold": threshold,
        "metrics": results["grec"],
        "tables": [_build_table(*item) for item in build_result_tables(results).items()],
        "curve": list(sweep_thresholds(records, predictions, thresholds).items()),
        **build_gallery(records, predictions, threshold, max_images),
    }
    # Escaping "<" prevents a dataset's text from closing the <script> element.
    data_text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return re.sub(
        r"\{\{([\w.]+)\}\}",
        lambda match: data_text if match[1] == "data" else _read_page_file(match[1]),
        _read_page_file("template.html"),
    )


def _build_table(title: str, metrics: dict[str, float]) -> dict[str, Any]:
    definitions = METRIC_DEFINITIONS if title in ("grec", "gres") else {}
    rows = [[name, value, definitions.get(name, "")] for name, value in metrics.items()]
    return {"caption": TABLE_CAPTIONS.get(title, title), "rows": rows}


def _read_page_file(name: str) -> str:
    return (files(__package__) / "report_page" / name).read_text(encoding="utf-8")
