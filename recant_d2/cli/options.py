"""Options and helpers that several subcommands share."""

import argparse
import gc
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import RecantError
from ..records import DEFAULT_THRESHOLD
from ..utils.parsing import disable_gc
from .startup import import_torchvision_without_dynamo

if TYPE_CHECKING:
    from detectron2.config import CfgNode

    from ..inference.predictor import Predictor

DATASET_HELP = "a registered name, DIRECTORY:SPLIT, REFS_FILE:SPLIT, or a JSON or JSON Lines file"
MODEL_HELP = (
    "starter, starter-large, an output directory, a checkpoint, a directory from "
    "`recant export --format safetensors`, or a Hugging Face repository id"
)


def parse_fraction(text: str) -> float:
    """Parse a number from 0 to 1, as an argparse type."""
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def add_images_argument(parser: argparse.ArgumentParser) -> None:
    """Add --images."""
    parser.add_argument("--images", default="", metavar="DIR", help="the dataset's image directory")


def add_threshold_argument(parser: argparse.ArgumentParser, default: float | None = None) -> None:
    """Add --threshold, with the value `default` when it is omitted."""
    parser.add_argument(
        "--threshold",
        type=parse_fraction,
        default=default,
        help=f"the minimum score of a valid box (default: {DEFAULT_THRESHOLD}, or the model's)",
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `load_predictor` reads."""
    parser.add_argument("--model", required=True, help=MODEL_HELP)
    add_threshold_argument(parser)
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if available)")
    parser.add_argument(
        "--precision",
        choices=["auto", "fp32", "bf16", "fp16", "int8"],
        help="the compute dtype; int8 requires an x86 CPU (default: the model's RECANT.PRECISION)",
    )


@disable_gc()
def load_predictor(args: argparse.Namespace, optimize: bool = True) -> "Predictor":
    """Load `args.model`. See `Predictor` for `optimize`."""
    import_torchvision_without_dynamo()

    from ..inference.predictor import Predictor

    predictor = Predictor.load(
        args.model, args.threshold, args.device, args.precision, optimize=optimize
    )
    gc.freeze()  # these objects live until exit, and each full collection of them takes a second
    return predictor


def list_model_files(cfg: "CfgNode") -> Iterator[Path]:
    """Yield the checkpoint of a loaded model, the files of its run, and its local encoders."""
    checkpoint_path = Path(cfg.MODEL.WEIGHTS)
    yield checkpoint_path
    for pattern in ("*.pth", "config.yaml", "last_checkpoint"):
        yield from checkpoint_path.parent.glob(pattern)
    for node in cfg.RECANT.values():
        if isinstance(node, dict) and node.get("PRETRAINED"):
            path = Path(node["PRETRAINED"]).expanduser()
            yield from path.iterdir() if path.is_dir() else [path]


def require_extra(extra: str, *packages: str) -> None:
    """Raise `RecantError` unless the `packages` of the setup.py extra `extra` are installed."""
    if missing := [package for package in packages if find_spec(package) is None]:
        raise RecantError(
            f"This command requires {', '.join(missing)}. In a checkout: pip install '.[{extra}]'"
        )
