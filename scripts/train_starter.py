"""Retrain the shipped models, and replace their files in the package. See docs/starter.md.

Every step resumes, or is skipped if its result is in the output directory.
"""

import argparse
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit, logit

from recant_d2.checkpoint import (
    STARTER_PATHS,
    build_model_from_checkpoint,
    get_checkpoint_config,
    read_checkpoint,
    save_trainable_weights,
)
from recant_d2.cli.main import main as run_command
from recant_d2.config import load_config
from recant_d2.data.catalog import load_dataset
from recant_d2.data.synthesis.rows import write_records
from recant_d2.engine.output_directory import OutputDirectory
from recant_d2.evaluation.predictions import read_predictions
from recant_d2.evaluation.scoring import score_predictions, sweep_thresholds
from recant_d2.modeling.phrases import split_phrases
from recant_d2.modeling.pretrained import load_state_dict_strict
from recant_d2.records import DEFAULT_THRESHOLD, Record

CONFIGS = {"starter": "starter.yaml", "starter-large": "starter_large.yaml"}
# Calibration selects the lowest shift at which the dev `Pr` is at least this fraction of `top1`.
MIN_PR_FRACTION = {"starter": 0.88, "starter-large": 0.92}
INFERENCE_LONG_SIDE = 640  # independent of --long-side
DEV_PERCENT = 4  # of the images of --human
REPEATS = {"human": 3, "templates": 2}  # in one epoch
ROWS_PER_PHRASE = 35  # generated rows for each distinct phrase that is kept
MIN_PHRASES_PER_KIND = 150
MASK_SETTINGS = {
    "MODEL.MASK_ON": True,
    "RECANT.FUSION.FROZEN": True,
    "RECANT.SOLVER.EPOCHS": 5.0,
    "SOLVER.IMS_PER_BATCH": 16,
    "SOLVER.BASE_LR": 0.005,
    "SOLVER.WEIGHT_DECAY": 0.05,
    "SOLVER.WARMUP_ITERS": 50,
}


def parse_arguments(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("instances", help="a COCO detection file, to generate expressions for")
    add("--images", default="", metavar="DIR", help="its image directory")
    add("--only", metavar="DATASET", help="use only this dataset's images, and also its rows")
    add("--human", metavar="DATASET", help="human-written single-target rows")
    add("--human-instances", metavar="FILE", help="a COCO detection file for their images")
    add("--max-images", type=int, metavar="N", help="use only its N images with the most rows")
    add("--init", metavar="MODEL", help="initialize the layers that this model has from it")
    add("--masks", metavar="DATASET", help="train a mask head on this dataset")
    add("--models", nargs="+", choices=list(CONFIGS), default=["starter"])
    add("--output", type=Path, default=Path("output/starter"), metavar="DIR")
    add("--long-side", type=int, default=INFERENCE_LONG_SIDE, help="the training resolution")
    args = parser.parse_args(argv)
    if bool(args.human) != bool(args.human_instances):
        parser.error("--human and --human-instances must be given together")
    return args


def write_once(output: Path, *command: object) -> str:
    """Run the `recant` command that writes `output`, unless it exists."""
    if not output.exists():
        run_command([*map(str, command), "--output", str(output)])
    return str(output)


def write_subset(
    dataset: str, output: Path, select: Callable[[list[Record]], Iterable[Record]]
) -> str:
    """Write `select(records)` to `output`, unless it exists."""
    if not output.exists():
        write_records(select(load_dataset(dataset).records), output)
    return str(output)


def select_images(records: list[Record], max_images: int | None) -> list[Record]:
    """Keep the images with the most rows. Ties are broken in a fixed random order."""
    counts = Counter(record["file_name"] for record in records)
    paths = sorted(counts, key=lambda path: (-counts[path], hash_file_name(path)))
    selected = set(paths[:max_images])
    return [record for record in records if record["file_name"] in selected]


def hash_file_name(path: str) -> int:
    return zlib.crc32(Path(path).name.encode())


def select_split(records: list[Record], is_dev: bool) -> list[Record]:
    """An image's name decides its split."""
    return [r for r in records if (hash_file_name(r["file_name"]) % 100 < DEV_PERCENT) == is_dev]


def select_frequent_phrases(records: list[Record]) -> list[Record]:
    """Each distinct phrase costs a SigLIP pass, and rare generated ones add little."""
    phrases = [split_phrases(record["expression"]) for record in records]
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record, row in zip(records, phrases, strict=True):
        counts[record["kind"]].update(row)
    frequent = {
        phrase
        for kind_counts in counts.values()
        for phrase, _ in kind_counts.most_common(
            max(kind_counts.total() // ROWS_PER_PHRASE, MIN_PHRASES_PER_KIND)
        )
    }
    return [record for record, row in zip(records, phrases, strict=True) if frequent >= set(row)]


def build_datasets(args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The training datasets, with repeats, and the dev datasets, the human-written one first."""

    def generate(name: str, instances: str, *options: str) -> str:
        command = ["generate", instances, "--no-masks", *options]
        rows = write_once(args.output / f"{name}-all.jsonl", *command)
        return write_subset(rows, args.output / f"{name}.jsonl", select_frequent_phrases)

    options = [f"--images={args.images}", *([f"--only={args.only}"] if args.only else [])]
    train = [generate("boxes", args.instances, "--per-photo=30", *options)]
    train += [args.only] * REPEATS["templates"] if args.only else []
    if not args.human:
        return train, []
    select = partial(select_images, max_images=args.max_images)
    human = write_subset(args.human, args.output / "human.jsonl", select)
    generated = generate("generated", args.human_instances, "--per-photo=10", f"--only={human}")
    model = load_config(CONFIGS["starter-large"]).RECANT.REGIONS.PRETRAINED
    options = [
        "--generated",
        generated,
        "--image-text-model",
        model,
        f"--long-side={args.long_side}",
    ]
    synthesized = write_once(args.output / "synthesized.jsonl", "synthesize", human, *options)
    dev = []
    for name, dataset in {
        "human": human,
        "generated": generated,
        "synthesized": synthesized,
    }.items():
        paths = [args.output / f"{name}-{split}.jsonl" for split in ("train", "dev")]
        train += [
            write_subset(dataset, paths[0], partial(select_split, is_dev=False))
        ] * REPEATS.get(name, 1)
        dev.append(write_subset(dataset, paths[1], partial(select_split, is_dev=True)))
    return train, dev


def write_initial_weights(name: str, source: str, path: Path) -> Path:
    """Write the model `name`, with the trained layers that `source` has, and new ones otherwise."""
    if not path.exists():
        cfg = load_config(CONFIGS[name], ["MODEL.DEVICE", "cpu"])
        torch.manual_seed(cfg.SEED)
        model = build_model_from_checkpoint(cfg, None)
        # With `strict=False`, FrozenBatchNorm2d would reset the statistics that `source` omits.
        weights = read_checkpoint(source)["model"]
        weights = {key: value for key, value in weights.items() if not key.startswith("masks.")}
        load_state_dict_strict(model, model.state_dict() | weights, source)
        save_trainable_weights(path, model, cfg)
    return path


def train_model(name: str, output_directory: Path, settings: dict[str, object]) -> Path:
    settings = settings | {"OUTPUT_DIR": output_directory}
    overrides = [str(item) for pair in settings.items() for item in pair]
    run_command(["train", "--config-file", CONFIGS[name], "--resume", *overrides])
    return output_directory


def select_calibration(name: str, run: Path, dev_dataset: str) -> float:
    """The lowest shift of the score logits that meets MIN_PR_FRACTION on single-target rows."""
    path = OutputDirectory(run).get_prediction_directory(dev_dataset, ()) / "predictions.jsonl"
    predictions = read_predictions(path)
    records = load_dataset(dev_dataset).records
    min_pr = MIN_PR_FRACTION[name] * score_predictions(records, predictions)["grec"]["top1"]
    shifts = np.linspace(-3, 3, 121)
    curve = sweep_thresholds(records, predictions, expit(logit(DEFAULT_THRESHOLD) - shifts))
    pr_values = np.array([metrics["Pr"] for metrics in curve.values()])
    return float(shifts[(pr_values >= min(min_pr, pr_values.max())).argmax()])


def write_starter(run: Path, calibration: float, path: Path) -> None:
    checkpoint = read_checkpoint(run)
    cfg = get_checkpoint_config(checkpoint)
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", "RECANT.FUSION.FROZEN", False])
    cfg.RECANT.DATA.LONG_SIDE = INFERENCE_LONG_SIDE
    model = build_model_from_checkpoint(cfg, checkpoint)
    model.calibration.fill_(calibration)
    save_trainable_weights(path, model, cfg, half=True)
    print(f"Wrote {path}: {path.stat().st_size / 1e6:.1f} MB, calibration {calibration:+.2f}")


def main(args: argparse.Namespace) -> None:
    train, dev = build_datasets(args)
    resolution = {"RECANT.DATA.LONG_SIDE": args.long_side}
    for name in args.models:
        settings: dict[str, object] = {"DATASETS.TRAIN": tuple(train), "DATASETS.TEST": tuple(dev)}
        settings |= resolution
        if args.init:
            path = args.output / f"{name}-init.safetensors"
            settings["MODEL.WEIGHTS"] = write_initial_weights(name, args.init, path)
        run = train_model(name, args.output / name, settings)
        calibration = select_calibration(name, run, dev[0]) if dev else 0.0
        if args.masks:
            settings = MASK_SETTINGS | {"MODEL.WEIGHTS": run, "DATASETS.TRAIN": (args.masks,)}
            run = train_model(name, args.output / f"{name}-masks", settings | resolution)
        write_starter(run, calibration, STARTER_PATHS[name])


if __name__ == "__main__":
    main(parse_arguments())
