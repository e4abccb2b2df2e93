"""recant inspect: print a dataset's statistics, and the problems in its labels and images."""

import argparse
import json

from tabulate import tabulate

from ..data.catalog import load_dataset
from ..data.summary import summarize_dataset
from ..errors import format_truncated_list
from .options import DATASET_HELP, add_images_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("dataset", help=DATASET_HELP)
    add_images_argument(parser)
    add("--max-targets", type=int, default=5, metavar="N", help="the model's box limit (5)")
    add("--max-tokens", type=int, default=40, metavar="N", help="the model's text token limit (40)")
    add(
        "--tokenizer",
        default="google-bert/bert-base-uncased",
        help="a Hugging Face repository id, or a directory with tokenizer.json (%(default)s)",
    )
    add("--json", action="store_true", help="print only JSON")


def run(args: argparse.Namespace) -> None:
    """Print the statistics as a table or JSON."""
    statistics, problems = summarize_dataset(
        load_dataset(args.dataset, args.images),
        max_targets=args.max_targets,
        max_tokens=args.max_tokens,
        tokenizer=args.tokenizer,
    )
    if args.json:
        print(json.dumps(statistics))
        return
    titles = {
        "over_max_targets": f"over {args.max_targets} targets",
        "over_max_tokens": f"over {args.max_tokens} tokens",
    }
    rows = []
    for name, value in statistics.items():
        if name.endswith("_percent") or value in (None, {}):
            continue
        text = _format_value(value)
        if percent := statistics.get(f"{name}_percent"):
            text += f" ({percent:.2f}%)"
        if cases := problems.get(name):
            prefix = "" if name.endswith(("_photos", "_images")) else "ids "
            text += f": {prefix}{format_truncated_list(dict.fromkeys(cases), 3)}"
        rows.append([titles.get(name, name.replace("_", " ")), text])
    print(tabulate(rows, tablefmt="plain", disable_numparse=True))


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return "   ".join(f"{key}: {count:,}" for key, count in value.items())
    return f"{value:,}" if isinstance(value, int) else str(value)
