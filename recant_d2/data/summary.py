"""The statistics and problems that `recant inspect` reports."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..annotations import lacks_masks
from ..errors import RecantError
from ..records import Id, Record
from .dataset import Dataset
from .image_checks import check_image_files
from .tokens import count_tokens

logger = logging.getLogger(__name__)

ROUNDING_TOLERANCE = 1.0  # pixels by which a box may pass the edge of its image

Problems = dict[str, Sequence[object]]  # {name: an image path or expression id per occurrence}


def summarize_dataset(
    dataset: Dataset, *, max_targets: int, max_tokens: int, tokenizer: str
) -> tuple[dict[str, Any], Problems]:
    """Return the statistics that docs/data-formats.md lists, and the occurrences of each problem.

    Args:
        max_targets: the number of localization tokens of the model.
        max_tokens: the number of text tokens at which the model truncates an expression.
        tokenizer: see `count_tokens`.
    """
    records = dataset.records
    labelled = [record for record in records if "annotations" in record]
    target_counts = Counter(len(record["annotations"]) for record in labelled)
    problems = _find_problems(records)
    problems["over_max_targets"] = [
        r["id"] for r in labelled if len(r["annotations"]) > max_targets
    ]
    try:
        token_counts = count_tokens([record["expression"] for record in records], tokenizer)
        pairs = zip(records, token_counts, strict=True)
        problems["over_max_tokens"] = [record["id"] for record, n in pairs if n > max_tokens]
    except RecantError as error:
        logger.warning(f"Tokens are not counted: {error}")

    statistics: dict[str, Any] = {
        "expressions": len(records),
        "images": len(dataset.list_image_files()),
        "release": dataset.release,
        "no_target": target_counts[0],
        "one_target": target_counts[1],
        "many_targets": len(labelled) - target_counts[0] - target_counts[1],
        "unlabelled": len(records) - len(labelled),
        "with_masks": sum(bool(r["annotations"]) and not lacks_masks(r) for r in labelled),
        "by_targets": dict(sorted(target_counts.items())),
        "by_kind": dict(Counter(r["kind"] for r in records if "kind" in r).most_common()),
    }
    for name, occurrences in problems.items():
        statistics[name] = len(occurrences)
        if name.startswith("over_"):
            statistics[f"{name}_percent"] = 100 * len(occurrences) / len(records)
    return statistics, problems


def _find_problems(records: list[Record]) -> Problems:
    images = check_image_files(records)
    outside_ids: list[Id] = []
    empty_ids: list[Id] = []
    repeated_ids: list[Id] = []
    for record in records:
        size = images.get_size(record)
        boxes = [tuple(annotation["bbox"]) for annotation in record.get("annotations", ())]
        repeated_ids += [record["id"]] * (len(boxes) - len(set(boxes)))
        for x0, y0, x1, y1 in boxes:
            if size and max(-x0, -y0, x1 - size[1], y1 - size[0]) > ROUNDING_TOLERANCE:
                outside_ids.append(record["id"])
            if x1 <= x0 or y1 <= y0:
                empty_ids.append(record["id"])
    return {
        "missing_photos": images.missing,
        "unreadable_photos": list(images.unreadable),
        "wrong_size_images": list(images.wrong_size),
        "wrong_size_masks": images.find_wrong_size_masks(records),
        "boxes_outside_photo": outside_ids,
        "empty_boxes": empty_ids,
        "repeated_boxes": repeated_ids,
    }
