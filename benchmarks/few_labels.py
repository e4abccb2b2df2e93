"""The effect of labels, unlabelled images, negatives and calibration on Pr.

    python benchmarks/few_labels.py DIRECTORY [--steps 1200] [--jobs 2]

DIRECTORY is in the refer layout, with the splits train and val. Every run uses custom.yaml on
expressions generated for the train images. The val expressions are only scored.
"""

import argparse
import json
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch
from scipy.special import expit, logit
from tabulate import tabulate

from recant_d2 import configure_process, load_dataset
from recant_d2.cli.main import main as run_command
from recant_d2.config import load_config
from recant_d2.engine.run import train
from recant_d2.evaluation.predictions import read_predictions
from recant_d2.evaluation.scoring import score_predictions

VARIANTS = {  # the training files, and the fraction of swapped negatives
    "a tenth of the images": (["tenth"], 0),
    "a tenth, and the rest model-labelled": (["tenth", "rest"], 0),
    "all": (["all"], 0),
    "all, with swapped negatives too": (["all"], 0.15),
    "all, without no-target rows": (["positive"], 0),
    "the same, with swapped negatives": (["positive"], 0.33),
}


def write_data(source, work_directory):
    images = sorted({record["file_name"] for record in load_dataset(f"{source}:train").records})
    random.Random(0).shuffle(images)
    tenth, boxes = len(images) // 10, source / "instances.json"
    for name, labels, selected in [
        ("tenth", boxes, images[:tenth]),
        ("rest", Path(images[0]).parent, images[tenth:]),
        ("all", boxes, images),
    ]:
        only = work_directory / "only.jsonl"
        only.write_text("\n".join(json.dumps({"image": p, "expression": "any"}) for p in selected))
        output = ["--output", f"{work_directory}/{name}.jsonl", "--per-photo=50", "--no-masks"]
        run_command(["generate", str(labels), "--only", str(only), *output])
    rows = (work_directory / "all.jsonl").read_text().splitlines()
    (work_directory / "positive.jsonl").write_text(
        "\n".join(r for r in rows if json.loads(r)["boxes"])
    )


def train_variant(source, work_directory, steps, name):
    configure_process()
    torch.set_num_threads(1)
    (files, swapped), val, output = VARIANTS[name], f"{source}:val", work_directory / name
    settings = ["DATASETS.TRAIN", [f"{work_directory}/{file}.jsonl" for file in files]]
    settings += ["DATASETS.TEST", [val], "RECANT.DATA.SWAPPED_NEGATIVES", swapped, "SEED", 0]
    settings += ["SOLVER.MAX_ITER", steps, "OUTPUT_DIR", output, "MODEL.DEVICE", "cpu"]
    results = train(load_config("custom.yaml", settings))[val]["grec"]
    # Moving the threshold by the calibration's shift undoes it.
    shift = torch.load(output / "model_final.pth")["model"]["calibration"].item()
    predictions = read_predictions(next(output.rglob("predictions.jsonl")))
    unshifted = score_predictions(
        load_dataset(val).records, predictions, expit(logit(0.7) + shift)
    )["grec"]
    return name, results["Pr"], results["N_acc"], unshifted["Pr"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_directory", type=Path)
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--jobs", type=int, default=2, help="parallel runs, each on one core")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_data(args.dataset_directory.resolve(), Path(temporary_directory))
        with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
            train_one = partial(
                train_variant,
                args.dataset_directory.resolve(),
                Path(temporary_directory),
                args.steps,
            )
            rows = list(pool.map(train_one, VARIANTS))
    print(tabulate(rows, ["trained on", "Pr", "N_acc", "Pr uncalibrated"], floatfmt=".1f"))
