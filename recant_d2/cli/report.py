"""recant report: write an HTML page of metrics and errors."""

import argparse
from pathlib import Path

from ..errors import RecantError
from ..utils.file_io import atomic_write, check_no_overwrite
from ..visualization.report import MAX_EMBEDDED_IMAGES, render_report
from .score import add_input_arguments, read_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_input_arguments(parser)
    add = parser.add_argument
    add("--output", required=True, type=Path, metavar="REPORT.html", help="the file to write")
    add(
        "--photos",
        type=int,
        default=MAX_EMBEDDED_IMAGES,
        metavar="N",
        help="the maximum number of embedded images (%(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    """Write the report to `args.output`."""
    if args.output.suffix.lower() not in (".html", ".htm"):
        raise RecantError(f"--output is {args.output}. It must end with .html.")
    dataset, predictions = read_inputs(args)
    check_no_overwrite([args.output], [args.predictions, *dataset.list_input_files()])
    page = render_report(dataset, predictions, args.predictions, args.threshold, args.photos)
    with atomic_write(args.output) as file:
        file.write(page.encode())
    print(f"Wrote {args.output}")
