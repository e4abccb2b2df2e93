"""Scores predictions against records, and formats the results."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from ..annotations import lacks_masks
from ..errors import RecantError, format_truncated_list
from ..records import DEFAULT_THRESHOLD, Prediction, Record
from ..utils.parsing import disable_gc
from .aggregation import Metrics
from .box_evaluation import BoxEvaluation
from .grec import KIND_PREFIX, TARGET_COUNT_PREFIX, compute_grec_metrics, compute_grec_sweep
from .gres import compute_gres_metrics

logger = logging.getLogger(__name__)

Results = dict[str, Metrics]  # {task: {metric: percent}}


@disable_gc()
def score_predictions(
    records: Sequence[Record],
    predictions: Sequence[Prediction],
    threshold: float = DEFAULT_THRESHOLD,
    *,
    coco_ap: bool = False,
    mask_size: int | None = None,
) -> Results:
    """Return the task `grec`, and `gres` if both the records and the predictions have masks.

    Args:
        predictions: one per record, in any order, matched by id.
        threshold: keep boxes with at least this score.
        coco_ap: add the task `bbox`, with COCO's AP.
        mask_size: score masks on a square with this side. ReLA's published results use 480.
    """
    predictions = align_predictions(records, predictions)
    boxes = BoxEvaluation(records, predictions)
    results = {"grec": compute_grec_metrics(boxes, [r.get("kind", "") for r in records], threshold)}
    if any("masks" in prediction for prediction in predictions):
        if reason := _get_gres_skip_reason(records, predictions, threshold):
            logger.warning(f"gres is omitted: {reason}")
        else:
            results["gres"] = compute_gres_metrics(records, predictions, threshold, mask_size)
    if coco_ap:
        from .coco_ap import compute_coco_metrics

        results["bbox"] = compute_coco_metrics(boxes)
    return results


@disable_gc()
def sweep_thresholds(
    records: Sequence[Record], predictions: Sequence[Prediction], thresholds: Iterable[float]
) -> dict[float, Metrics]:
    """Return {threshold: {"Pr", "N_acc", "T_acc"}}, for about the cost of one threshold."""
    boxes = BoxEvaluation(records, align_predictions(records, predictions))
    return compute_grec_sweep(boxes, thresholds)


def align_predictions(
    records: Sequence[Record], predictions: Sequence[Prediction]
) -> list[Prediction]:
    """Return the predictions in the order of `records`. Each record must have exactly one."""
    expected_ids = dict.fromkeys(record["id"] for record in records)
    id_counts = Counter(prediction["id"] for prediction in predictions)
    mismatches = {
        "missing": [id for id in expected_ids if id not in id_counts],
        "unknown": [id for id in id_counts if id not in expected_ids],
        "repeated": [id for id, count in id_counts.items() if count > 1],
    }
    descriptions = [
        f"{len(ids):,} {name} ({format_truncated_list(map(repr, ids))})"
        for name, ids in mismatches.items()
        if ids
    ]
    if descriptions:
        raise RecantError(
            f"The predictions' ids do not match the dataset's: {'; '.join(descriptions)}. Check "
            'the split, and write one row per expression, with "boxes": [] for no target.'
        )
    predictions_by_id = {prediction["id"]: prediction for prediction in predictions}
    return [predictions_by_id[record["id"]] for record in records]


def build_result_tables(results: Results) -> dict[str, Metrics]:
    """Return {table title: metrics}, with separate tables for Pr by target count and by kind."""
    titles = {TARGET_COUNT_PREFIX: "Pr by targets", KIND_PREFIX: "Pr by kind"}
    tables: dict[str, Metrics] = {}
    for task, metrics in results.items():
        for name, value in metrics.items():
            prefix = next((prefix for prefix in titles if name.startswith(prefix)), "")
            tables.setdefault(titles.get(prefix, task), {})[name.removeprefix(prefix)] = value
    return tables


def format_results(results: Results) -> str:
    """Return `results` as plain-text tables."""
    return "\n\n".join(
        tabulate([["%", *metrics.values()]], [title, *metrics], floatfmt=".2f")
        for title, metrics in build_result_tables(results).items()
    )


def _get_gres_skip_reason(
    records: Sequence[Record], predictions: Sequence[Prediction], threshold: float
) -> str | None:
    if ids := [record["id"] for record in records if lacks_masks(record)]:
        return f"the dataset has targets with no mask (ids {format_truncated_list(ids)})."
    ids = [
        prediction["id"]
        for prediction in predictions
        if any(score >= threshold for score in prediction.get("low_scores", []))
        or ("masks" not in prediction and any(s >= threshold for s in prediction["scores"]))
    ]
    if ids:
        return (
            f"at threshold {threshold}, boxes that have no mask are kept (ids "
            f"{format_truncated_list(ids)}). Predict again at this threshold."
        )
    return None
