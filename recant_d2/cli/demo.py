"""`recant demo`: train on generated scenes, evaluate, and draw three predictions."""

import argparse
import logging
import shlex
import sys
from itertools import count
from pathlib import Path

from ..records import Record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the output directory and the config overrides."""
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("output/demo"),
        metavar="DIR",
        help="the output directory (%(default)s); if it holds a run, DIR/2, DIR/3 and so on",
    )
    parser.add_argument(
        "opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config overrides, as SEED 1"
    )


def run(args: argparse.Namespace) -> None:
    """Run the demo."""
    print("Training a small model from scratch on generated scenes. It takes a few minutes.")
    from ..config import load_config, shipped_config
    from ..engine.hooks import ProgressBarHook
    from ..engine.launch import LaunchConfig
    from ..engine.output_directory import OutputDirectory
    from ..engine.preflight import check_run
    from ..engine.trainer import Trainer
    from ..errors import RecantError
    from ..evaluation.scoring import format_results

    logging.basicConfig(format="%(message)s")  # only warnings: the progress bar replaces the log
    root = args.output.expanduser()
    candidates = (root / str(index) if index > 1 else root for index in count(1))
    directory = next(path for path in candidates if not OutputDirectory(path).has_checkpoint())
    overrides = [*args.opts, "OUTPUT_DIR", str(directory)]
    cfg = load_config(shipped_config("quick/shapes.yaml"), overrides)
    if len(cfg.DATASETS.TEST) != 1:
        raise RecantError("The demo needs exactly one dataset in DATASETS.TEST.")
    check_run(cfg, LaunchConfig(), resume=False, eval_only=False)
    trainer = Trainer(cfg)
    trainer.register_hooks([ProgressBarHook()])
    results = {task: scores for task, scores in trainer.train().items() if task != "data"}
    records = trainer.data.test_sets[cfg.DATASETS.TEST[0]].records
    print(f"\n{format_results(results)}\n")
    print(
        f"{results['grec']['Pr']:.1f}% of {len(records):,} expressions on new scenes got exactly "
        f"the right boxes. Always predicting no target scores {results['grec']['Pr_nothing']:.1f}%."
    )

    # The first records with no target, one and several, whether the predictions are right or not.
    by_target_count = {min(len(r["annotations"]), 2): r for r in reversed(records)}
    examples = [by_target_count[key] for key in sorted(by_target_count)]
    _draw_predictions(directory, trainer.cfg.MODEL.DEVICE, examples)
    command = [sys.argv[0], "predict", "--model", str(directory), examples[-1]["file_name"]]
    command += [examples[-1]["expression"], "the leftmost shape"]
    command += ["--draw", str(directory / "mine.png")]
    print(f"Predictions are drawn in {directory / 'answers.png'}. Try your own expressions:\n")
    print(f"  {shlex.join(command)}")


def _draw_predictions(directory: Path, device: str, records: list[Record]) -> None:
    from ..inference.predictor import Predictor
    from ..utils.image_io import read_image
    from ..visualization import drawing

    predictor, tiles = Predictor.load(directory, device=device), []
    for record in records:
        [instances] = predictor(record["file_name"], [record["expression"]])
        image, _ = read_image(record["file_name"], long_side=drawing.DISPLAY_LONG_SIDE)
        caption = f"{record['expression']}: {drawing.format_target_count(instances)}"
        tiles.append((drawing.draw_instances(image, instances), caption))
    drawing.save_image(drawing.make_image_grid(tiles), directory / "answers.png")
