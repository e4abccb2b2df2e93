"""The importer for a detector's predictions on unlabelled images."""

from collections.abc import Iterable

from ..generate.geometry import compute_ioa
from .source import LabelledBox, LabelledImage, Source
from .splits import Images

HIGH_SCORE_THRESHOLD = 0.9  # the default score from which a detection is a target
LOW_SCORE_RATIO = 5 / 9  # of the high threshold
DUPLICATE_OVERLAP_THRESHOLD = 0.85  # two boxes that each lie this much in the other are ambiguous

Detection = tuple[str, float, list[float]]  # category, score, [x0, y0, x1, y1]


def import_detections(
    images: Images,
    detections: Iterable[list[Detection]],
    categories: list[str],
    min_score: float = HIGH_SCORE_THRESHOLD,
) -> Source:
    """Build a model-labelled source.

    Args:
        images: {real path: name}.
        detections: a list for each of `images`, in order.
        categories: all of the detector's class names.
        min_score: a detection with a lower score is never a target.
    """
    labelled = [
        LabelledImage(path, name, None, _convert_detections(image_detections, min_score))
        for (path, name), image_detections in zip(images.items(), detections, strict=True)
    ]
    return Source(labelled, categories, model_labelled=True)


def _convert_detections(detections: list[Detection], min_score: float) -> list[LabelledBox]:
    """Drop a low-score detection beside a confident one of its category, as a likely duplicate.

    Without one it is kept as ignored, so that the category doesn't count as absent.
    """
    confident_categories = {category for category, score, _ in detections if score >= min_score}
    boxes = [
        LabelledBox(
            category, (x0, y0, x1, y1), ignore_reason="low score" if score < min_score else ""
        )
        for category, score, (x0, y0, x1, y1) in detections
        if score >= LOW_SCORE_RATIO * min_score or category not in confident_categories
    ]
    confident = [box for box in boxes if not box.ignore_reason]

    def has_duplicate(a: LabelledBox) -> bool:
        return any(
            min(compute_ioa(a.box, b.box), compute_ioa(b.box, a.box)) > DUPLICATE_OVERLAP_THRESHOLD
            for b in confident
            if b is not a
        )

    return [
        box._replace(ignore_reason="overlapping detections")
        if not box.ignore_reason and has_duplicate(box)
        else box
        for box in boxes
    ]
