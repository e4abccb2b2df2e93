"""CPU time and memory to load and score generated files of gRefCOCO's size, and of a tenth of it.

python benchmarks/data_files.py [--scale 0.1]
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import msgspec
import numpy as np
from tabulate import tabulate

from recant_d2.annotations import build_annotation, xywh_to_xyxy
from recant_d2.data.catalog import load_dataset
from recant_d2.evaluation.gres import compute_gres_metrics
from recant_d2.evaluation.predictions import read_predictions, write_predictions
from recant_d2.evaluation.scoring import score_predictions, sweep_thresholds
from recant_d2.records import DEFAULT_THRESHOLD
from recant_d2.utils.rle import convert_to_rle, decode_segmentation

IMAGE_COUNT, OBJECTS_PER_IMAGE, EXPRESSIONS_PER_IMAGE = 20_000, 10, 14
HEIGHT, WIDTH = 480, 640
BOXES_PER_PREDICTION = 5
BITMAP_SAMPLE_SIZE = 2_000  # The bitmap baseline is extrapolated from this many expressions.

Measurements = dict[str, float]


def generate_files(directory: Path, scale: float) -> Measurements:
    """At scale 1: 200,000 polygons of 24 points, and 260,000 + 20,000 expressions."""
    rng, image_count = np.random.default_rng(0), round(IMAGE_COUNT * scale)
    boxes = rng.uniform(
        [0, 0, 40, 40], [380, 220, 250, 250], (image_count * OBJECTS_PER_IMAGE, 4)
    ).round(2)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    oval = (np.stack([np.cos(angles), np.sin(angles)], 1) + 1) / 2
    polygons = (boxes[:, None, :2] + oval * boxes[:, None, 2:]).reshape(-1, 1, 48).round(2)
    names = [f"COCO_train2014_{image_id:012d}.jpg" for image_id in range(image_count)]
    instances = {
        "images": [
            {"id": i, "file_name": name, "height": HEIGHT, "width": WIDTH}
            for i, name in enumerate(names)
        ],
        "annotations": [
            {
                "id": i,
                "image_id": i // OBJECTS_PER_IMAGE,
                "category_id": 1,
                "bbox": b,
                "segmentation": p,
            }
            for i, (b, p) in enumerate(zip(boxes.tolist(), polygons.tolist(), strict=True))
        ],
        "categories": [{"id": 1, "name": "oval"}],
    }
    refs, box_predictions, mask_predictions = [], [], []
    for id, count in enumerate(
        rng.choice([0, 1, 1, 1, 2, 2, 3], image_count * EXPRESSIONS_PER_IMAGE).tolist()
    ):
        image_id, expression_index = divmod(id, EXPRESSIONS_PER_IMAGE)
        objects = [
            image_id * OBJECTS_PER_IMAGE + (expression_index + k) % OBJECTS_PER_IMAGE
            for k in range(BOXES_PER_PREDICTION)
        ]
        text = f"the oval that is number {id} from the left"
        sentences = [{"sent_id": id, "raw": text, "sent": text, "tokens": text.split()}]
        ref = {"ref_id": id, "image_id": image_id, "ann_id": objects[:count] or [-1]}
        refs.append(ref | {"split": "train" if expression_index else "val", "sentences": sentences})
        if not expression_index:
            shift = rng.normal(0, 8)
            predicted_boxes = [
                xywh_to_xyxy(box) for box in (boxes[objects] + [shift, shift, 0, 0]).tolist()
            ]
            scores = [0.9] * count + [0.1] * (BOXES_PER_PREDICTION - count)
            rles = [
                convert_to_rle((polygons[i] + shift).tolist(), HEIGHT, WIDTH)
                for i in objects[:count]
            ]
            masks = [rle | {"counts": rle["counts"].decode()} for rle in rles]
            box_predictions.append({"id": id, "boxes": predicted_boxes, "scores": scores})
            mask_predictions.append(
                {
                    "id": id,
                    "boxes": predicted_boxes[:count],
                    "scores": scores[:count],
                    "masks": masks,
                }
            )
    (directory / "images").mkdir()
    for name in names:
        (directory / "images" / name).touch()
    (directory / "instances.json").write_bytes(msgspec.json.encode(instances))
    (directory / "grefs(unc).json").write_bytes(msgspec.json.encode(refs))
    write_predictions(directory / "boxes.jsonl", box_predictions)
    write_predictions(directory / "masks.jsonl", mask_predictions)
    return {"expressions": len(refs), "annotations": len(boxes), "scored": len(box_predictions)}


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def get_peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure_loading(directory: Path) -> Measurements:
    seconds = measure_seconds(lambda: load_dataset(f"{directory}:train"))
    return {"load train (s)": seconds, "load train, peak (MB)": get_peak_megabytes()}


def measure_box_scoring(directory: Path) -> Measurements:
    records, path = load_dataset(f"{directory}:val").records, directory / "boxes.jsonl"
    predictions, thresholds = read_predictions(path), np.linspace(0, 1, 100)
    return {
        "read box predictions (s)": measure_seconds(lambda: read_predictions(path)),
        "score boxes (s)": measure_seconds(lambda: score_predictions(records, predictions)),
        "sweep 100 thresholds (s)": measure_seconds(
            lambda: sweep_thresholds(records, predictions, thresholds)
        ),
    }


def measure_mask_scoring(directory: Path) -> Measurements:
    records = load_dataset(f"{directory}:val").records
    predictions = read_predictions(directory / "masks.jsonl")
    seconds = measure_seconds(lambda: compute_gres_metrics(records, predictions, DEFAULT_THRESHOLD))
    peak = get_peak_megabytes()
    sample = list(zip(records, predictions, strict=True))[:BITMAP_SAMPLE_SIZE]

    def decode_union(masks: list) -> np.ndarray:
        pixels = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
        for mask in masks:
            pixels |= decode_segmentation(mask, HEIGHT, WIDTH)
        return pixels

    def count_on_bitmaps() -> None:
        for record, prediction in sample:
            target_mask = decode_union(
                [annotation["segmentation"] for annotation in record["annotations"]]
            )
            predicted_mask = decode_union(prediction["masks"])
            (
                np.count_nonzero(target_mask & predicted_mask),
                np.count_nonzero(target_mask | predicted_mask),
            )

    bitmap_seconds = measure_seconds(count_on_bitmaps) * len(records) / len(sample)
    return {
        "score masks (s)": seconds,
        "load val and score masks, peak (MB)": peak,
        "score masks as bitmaps (s)": bitmap_seconds,
        "speed-up over bitmaps": bitmap_seconds / seconds,
    }


def measure_large_rows(_: Path, scale: float) -> Measurements:
    """At scale 1: one row of 10,000 boxes and targets, and one of 1,000 masks on 12 megapixels."""
    size = {"height": 3000, "width": 4000}
    corners = np.random.default_rng(0).uniform(0, 2700, (round(10_000 * scale), 2))
    boxes = np.hstack([corners, corners + 300]).tolist()
    polygons = [[[x0, y0, x1, y0, x0, y1]] for x0, y0, x1, y1 in boxes[: len(boxes) // 10]]
    masks = [convert_to_rle(polygon, **size) for polygon in polygons]

    def score_row(targets: list, **fields: list) -> None:
        prediction = {"id": 0, "boxes": boxes[: len(targets)], "scores": [0.9] * len(targets)}
        score_predictions([{"id": 0, "annotations": targets, **size}], [prediction | fields])

    box_targets = list(map(build_annotation, boxes))
    mask_targets = list(map(build_annotation, boxes, polygons))
    return {
        "one row of 10,000 boxes (s)": measure_seconds(lambda: score_row(box_targets)),
        "one row of 1,000 masks (s)": measure_seconds(lambda: score_row(mask_targets, masks=masks)),
        "both rows, peak (MB)": get_peak_megabytes(),
    }


def run_steps(scale: float) -> Measurements:
    """Run each step in a new process, to measure its peak memory separately."""
    measurements: Measurements = {}
    steps = [
        (generate_files, scale),
        (measure_loading,),
        (measure_box_scoring,),
        (measure_mask_scoring,),
        (measure_large_rows, scale),
    ]
    with tempfile.TemporaryDirectory() as directory:
        for step, *arguments in steps:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                measurements |= process.submit(step, Path(directory), *arguments).result()
    return measurements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is gRefCOCO's size")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    args = parser.parse_args()
    small, large = run_steps(args.scale / 10), run_steps(args.scale)
    rows = [[name, small[name], large[name], large[name] / small[name]] for name in large]
    table = tabulate(rows, ["", "a tenth", "full", "ratio"], floatfmt=",.2f")
    print(json.dumps({"tenth": small, "full": large}) if args.json else table)


if __name__ == "__main__":
    main()
