"""Ablations of quick/shapes.yaml, each trained on the same number of samples.

    python benchmarks/ablations.py [--steps 600] [--jobs 2]

The evaluation scenes are in neither recant_shapes_train nor recant_shapes_val.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from detectron2.data import DatasetCatalog
from tabulate import tabulate

from recant_d2 import configure_process
from recant_d2.config import load_config
from recant_d2.data.generate.shapes import shapes_records
from recant_d2.engine.run import train

VARIANTS = {
    "the recipe": "",
    "learned tokens": "RECANT.TOKENS.SOURCE learned RECANT.FUSION.VISUAL_TOKENS True",
    "one expression per image": "RECANT.DATA.EXPRESSIONS_PER_PHOTO 1",
    "no loss on every visual token": "RECANT.LOSS.SELECTION 0",
    "no text modulation": "RECANT.FUSION.MODULATE False",
    "no added positions": "RECANT.FUSION.ADD_POSITIONS False",
    "post-norm": "RECANT.FUSION.PRE_NORM False",
    "with a geometry bias": "RECANT.FUSION.GEOMETRY True",
    "a loss at the last layer only": "RECANT.LOSS.EVERY_LAYER False",
    "AdamW": "RECANT.SOLVER.OPTIMIZER adamw SOLVER.BASE_LR 0.002",
}

DatasetCatalog.register("tuning_scenes", lambda: shapes_records("val", seed=1))


def train_variant(steps, name):
    configure_process()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as output_directory:
        settings = ["OUTPUT_DIR", output_directory, "MODEL.DEVICE", "cpu", "SOLVER.MAX_ITER", steps]
        settings += ["DATASETS.TEST", ("tuning_scenes",), *VARIANTS[name].split()]
        start = time.perf_counter()
        results = train(load_config("quick/shapes.yaml", settings))["tuning_scenes"]["grec"]
    return name, results["Pr"], results["Pr_nothing"], time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=2, help="parallel runs, each on one core")
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs) as pool:
        rows = list(pool.map(partial(train_variant, args.steps), VARIANTS))
    print(tabulate(rows, ["variant", "Pr", "Pr_nothing", "seconds"], floatfmt=".1f"))
