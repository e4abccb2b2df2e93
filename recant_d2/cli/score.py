"""recant score: score any model's predictions against a dataset."""

import argparse
import json

from tabulate import tabulate

from ..data.catalog import load_dataset
from ..data.dataset import Dataset
from ..evaluation.coordinates import check_prediction_coordinates
from ..evaluation.gres import BENCHMARK_MASK_SIZE
from ..evaluation.predictions import read_predictions
from ..evaluation.scoring import (
    align_predictions,
    format_results,
    score_predictions,
    sweep_thresholds,
)
from ..records import DEFAULT_THRESHOLD, Prediction
from .options import DATASET_HELP, add_images_argument, add_threshold_argument

SWEEP_THRESHOLDS = [step / 20 for step in range(1, 20)]


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `read_inputs` uses, and `--threshold`."""
    parser.add_argument(
        "predictions", help="a JSON Lines file of id, boxes and scores, or a COCO results file"
    )
    parser.add_argument("--dataset", required=True, help=DATASET_HELP)
    add_images_argument(parser)
    add_threshold_argument(parser, DEFAULT_THRESHOLD)


def read_inputs(args: argparse.Namespace) -> tuple[Dataset, list[Prediction]]:
    """Return the dataset, and its validated predictions in the order of its records."""
    dataset = load_dataset(args.dataset, args.images)
    dataset.require_labels()
    records = dataset.records
    predictions = align_predictions(records, read_predictions(args.predictions, records))
    check_prediction_coordinates(records, predictions, args.predictions)
    return dataset, predictions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_input_arguments(parser)
    parser.add_argument("--sweep", action="store_true", help="add Pr at thresholds 0.05 to 0.95")
    parser.add_argument("--coco-ap", action="store_true", help="add COCO's box AP")
    parser.add_argument(
        "--rela-size",
        action="store_const",
        const=BENCHMARK_MASK_SIZE,
        help="score masks at %(const)s x %(const)s, as ReLA does, instead of at the image size",
    )
    parser.add_argument("--json", action="store_true", help="print only JSON")


def run(args: argparse.Namespace) -> None:
    """Print the results as tables or JSON."""
    dataset, predictions = read_inputs(args)
    records = dataset.records
    results = score_predictions(
        records, predictions, args.threshold, coco_ap=args.coco_ap, mask_size=args.rela_size
    )
    sweep = sweep_thresholds(records, predictions, SWEEP_THRESHOLDS) if args.sweep else {}
    if args.json:
        print(json.dumps(results | {f"grec@{t}": metrics for t, metrics in sweep.items()}))
        return
    print(f"{dataset.describe()}, threshold {args.threshold}\n\n{format_results(results)}")
    if sweep:
        rows = [{"threshold": threshold, **metrics} for threshold, metrics in sweep.items()]
        print("\n" + tabulate(rows, "keys", floatfmt=".2f"))
