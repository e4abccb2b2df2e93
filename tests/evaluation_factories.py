"""Records and predictions for the scoring tests."""

import random
import tracemalloc
from contextlib import contextmanager

from recant_d2.annotations import build_annotation
from recant_d2.utils.rle import encode_bitmap
from tests.formats import HEIGHT, WIDTH, build_bitmap, build_polygon


def make_record(id, *boxes, **fields):
    """A record whose masks fill its boxes."""
    return {
        "id": id,
        "expression": f"object {id}",
        "file_name": "absent.jpg",
        "height": HEIGHT,
        "width": WIDTH,
        "annotations": [build_annotation(box, build_polygon(box)) for box in boxes],
        **fields,
    }


def make_prediction(id, *boxes, scores=None, masks=False):
    prediction = {"id": id, "boxes": list(boxes), "scores": scores or [0.9] * len(boxes)}
    return prediction | (
        {"masks": [encode_bitmap(build_bitmap(box)) for box in boxes]} if masks else {}
    )


def make_random_case(seed, count=200, masks=False, tied=False):
    """Overlapping targets, and predictions that are close, distant, duplicated or missing."""
    rng = random.Random(seed)

    def sample_box():
        x, y = rng.randrange(5, 40), rng.randrange(5, 30)
        return [x, y, x + rng.randrange(14, 50), y + rng.randrange(14, 50)]

    records, predictions = [], []
    for id in range(count):
        targets = [sample_box() for _ in range(rng.choice([0, 1, 1, 2, 3, 6]))]
        detected = [t for t in targets for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 2]))]
        boxes = [[v + rng.randint(-5, 5) for v in t] for t in detected]
        scores = [rng.uniform(0.62, 1) for _ in boxes]
        for _ in range(rng.randrange(3)):
            boxes.append(sample_box())
            scores.append(rng.uniform(0, 0.9))
        scores = [round(score, 1) for score in scores] if tied else scores
        records.append(make_record(id, *targets, kind=rng.choice("ab")))
        predictions.append(make_prediction(id, *boxes, scores=scores, masks=masks))
    return records, predictions


@contextmanager
def measure_peak_bytes():
    """Yields a list that receives the peak of Python's and NumPy's allocations in the block."""
    peak = []
    tracemalloc.start()
    try:
        yield peak
        peak.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
