"""`recant train`, and the arguments that train_net.py shares with it."""

import argparse
from collections.abc import Sequence
from typing import Any

from ..errors import RecantError


class _OverridesAction(argparse.Action):
    """Rejects a flag after the overrides, which argparse would treat as a config key."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if flags := [word for word in values[::2] if word.startswith("--")]:
            raise RecantError(f"Put {flags[0]} before the KEY VALUE overrides.")
        setattr(namespace, self.dest, values)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of Detectron2's `default_argument_parser`, without importing PyTorch."""
    add = parser.add_argument
    add("--config-file", required=True, metavar="FILE", help="a file, or a shipped config's name")
    add("--resume", action="store_true", help="continue from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS or the run in OUTPUT_DIR")
    add("--num-gpus", type=int, default=1, help="the number of GPUs on each machine")
    add("--num-machines", type=int, default=1, help="the total number of machines")
    add("--machine-rank", type=int, default=0, help="this machine's index, from 0")
    add("--dist-url", default="auto", help="the rendezvous address, as tcp://HOST:PORT")
    add(
        "opts",
        nargs=argparse.REMAINDER,
        action=_OverridesAction,
        metavar="KEY VALUE",
        help="config overrides",
    )


def parse_arguments(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Parse the arguments of a training script, by default those of the process."""
    parser = argparse.ArgumentParser(description="Train or evaluate a model.")
    add_arguments(parser)
    return parser.parse_args(argv)


def run(args: argparse.Namespace) -> None:
    """Train or evaluate with the default `Trainer`."""
    from ..config import load_config

    cfg = load_config(args.config_file, args.opts)  # reports a typo before the slow imports

    from ..engine.run import launch, run_trainer

    launch(run_trainer, cfg, args)
