"""Checks that a predictions file uses the same coordinates as its dataset."""

from collections.abc import Sequence

import numpy as np

from ..errors import RecantError
from ..records import Prediction, Record
from ..utils.box_fit import THOUSANDTHS_HINT, ImageBox, check_box_fit, sample_evenly
from ..utils.image_sizes import read_record_sizes
from .box_evaluation import rank_boxes
from .matching import MIN_OVERLAP, compute_iou


def check_prediction_coordinates(
    records: Sequence[Record], predictions: Sequence[Prediction], source: object
) -> None:
    """Raise `RecantError` if the predicted boxes are clearly not in their images' pixels.

    Args:
        predictions: in the order of `records`. The top box of a sample of them is checked.
        source: the predictions file, for the message.
    """
    pairs = zip(records, predictions, strict=True)
    sample = sample_evenly([(r, p) for r, p in pairs if p["boxes"] or p.get("low_boxes")])
    sizes = read_record_sizes([record for record, _ in sample])
    image_boxes: list[ImageBox] = []
    matches = []  # per expression: (as given, predictions rescaled, targets rescaled)
    for (record, prediction), size in zip(sample, sizes, strict=True):
        _, box = rank_boxes(prediction)[0]
        image_boxes.append((record["file_name"], size, box))
        if size and record["annotations"]:
            targets = np.array([annotation["bbox"] for annotation in record["annotations"]])
            scale = np.tile(size[::-1], 2) / 1000
            variants = np.array([box, box * scale, box / scale])
            matches.append(compute_iou(variants[:, None], targets).max(1) >= MIN_OVERLAP)

    # On images larger than 1000 pixels, such boxes lie inside the image: only matching shows them.
    match_rate, *rescaled_rates = np.mean(matches, 0) if matches else np.zeros(3)
    for name, rate in zip(("predicted", "dataset's"), rescaled_rates, strict=True):
        if rate >= max(0.5, 3 * match_rate) and rate * len(matches) >= min(2, len(matches)):
            raise RecantError(
                f"{source}: the {name} boxes are probably scaled to 0 to 1000: {match_rate:.0%} of "
                f"the top boxes match a target as given, and {rate:.0%} after conversion to "
                f"pixels. {THOUSANDTHS_HINT}"
            )
    check_box_fit(image_boxes, source)
