"""Parses the command line, runs a subcommand, and reports input errors without a traceback."""

import argparse
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from ..errors import RecantError
from ..utils.process import configure_process

# Each is a module of this package with add_arguments(parser) and run(args), imported on demand.
COMMANDS = {
    "demo": "Train a small model on generated scenes, and draw its predictions.",
    "train": "Train or evaluate a model, with Detectron2's flags.",
    "predict": "Run a model on images, a directory or a dataset.",
    "score": "Score any model's predictions against a dataset.",
    "inspect": "Print a dataset's statistics, and check its images and labels.",
    "generate": "Generate expressions for labelled boxes or unlabelled images.",
    "synthesize": "Build no-target and many-target rows from human-written single-target rows.",
    "report": "Write an HTML report of metrics and prediction errors.",
    "export": "Export a model as ONNX graphs, or as safetensors with a model card.",
    "app": "Serve a playground and an HTTP endpoint for a model.",
}


@contextmanager
def command_line_context() -> Iterator[None]:
    """Apply the process-wide settings, and convert input errors and Ctrl-C to an exit status."""
    configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may have characters outside its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (RecantError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def main(argv: Sequence[str] | None = None) -> None:
    """Run `recant` with the arguments `argv`, by default those of the process."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="recant", description="Find the zero, one or many objects that an expression names."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    with command_line_context():
        for name, summary in COMMANDS.items():
            subparser = subparsers.add_parser(name, help=summary, description=summary)
            if argv and argv[0] == name:
                module = import_module(f".{name}", __package__)
                module.add_arguments(subparser)
                subparser.set_defaults(run=module.run)
        args = parser.parse_args(argv)
        args.run(args)
