"""`recant predict`: selects the mode from the arguments, and handles datasets and directories."""

import argparse
import os
import sys
from contextlib import suppress
from pathlib import Path

from ..errors import RecantError
from ..records import check_expression
from ..utils.file_io import check_no_overwrite
from ..utils.image_files import has_image_extension, list_image_files
from ..utils.image_io import read_image_size
from .options import (
    DATASET_HELP,
    add_images_argument,
    add_model_arguments,
    list_model_files,
    load_predictor,
)
from .predict_image import predict_image


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("image", nargs="?", metavar="PATH", help="an image or a directory; more paths may follow")
    add("expressions", nargs="*", metavar="EXPRESSION", help="each is applied to every image")
    add("--output", type=Path, metavar="FILE.jsonl", help="write the predictions as JSON Lines")
    add("--no-masks", action="store_true", help="predict only boxes, which is faster")
    add = parser.add_argument_group("one image, without --output").add_argument
    add("--json", action="store_true", help="print JSON, with any masks as COCO RLE")
    add("--draw", type=Path, metavar="OUT.png", help="draw the predictions")
    add("--explain", action="store_true", help="also draw every token's box, and attention maps")
    add("--masks", type=Path, metavar="DIR", help="save masks as EXPRESSION_INDEX-TARGET_INDEX.png")
    add = parser.add_argument_group("a dataset, with --output").add_argument
    add("--dataset", help=DATASET_HELP)
    add_images_argument(parser)


def run(args: argparse.Namespace) -> None:
    if args.output and (args.json or args.draw or args.explain or args.masks):
        raise RecantError("--json, --draw, --explain and --masks cannot be used with --output.")
    if args.dataset and args.output and not args.image:
        _predict_dataset(args)
        return
    extra_paths = [argument for argument in args.expressions if _is_input_path(argument)]
    expressions = [argument for argument in args.expressions if argument not in extra_paths]
    if args.dataset or not expressions:
        raise RecantError("Give either PATH EXPRESSION..., or --dataset and --output.")
    for expression in expressions:
        check_expression(expression)
    if args.output:
        _predict_files(args, _expand_paths([args.image, *extra_paths]), expressions)
    elif extra_paths or os.path.isdir(args.image):
        reason = f"{extra_paths[0]} is a second path" if extra_paths else "PATH is a directory"
        raise RecantError(f"{reason}. For several images, add --output FILE.jsonl.")
    else:
        predict_image(args)


def _is_input_path(argument: str) -> bool:
    """Whether an argument after the first is an image or a directory, and not an expression."""
    if os.path.isdir(argument):
        if os.sep in argument:
            return True
        if list_image_files(argument):
            raise RecantError(
                f"{argument!r} is ambiguous. Write {argument}{os.sep} for the directory, or "
                f"'the {argument}' for an expression."
            )
    if os.path.isfile(argument):
        with suppress(RecantError):
            return bool(read_image_size(argument))
        return has_image_extension(argument) or os.sep in argument
    return has_image_extension(argument) and " " not in argument  # a misspelled path


def _expand_paths(paths: list[str]) -> list[Path]:
    image_paths = []
    for path in map(Path, paths):
        if not path.exists():
            raise RecantError(f"There is no image or directory at {path}. Check the path.")
        if not (expanded_paths := list_image_files(path) if path.is_dir() else [path]):
            raise RecantError(f"{path} has no image files.")
        image_paths += expanded_paths
    return list(dict.fromkeys(image_paths))


def _predict_files(args: argparse.Namespace, paths: list[Path], expressions: list[str]) -> None:
    check_no_overwrite([args.output], paths)
    predictor = load_predictor(args)
    check_no_overwrite([args.output], list_model_files(predictor.cfg))

    from ..inference.files import write_file_predictions

    failure_count = write_file_predictions(
        predictor, paths, expressions, args.output, with_masks=not args.no_masks
    )
    row_count = (len(paths) - failure_count) * len(expressions)
    print(f"Wrote {row_count:,} predictions to {args.output}", file=sys.stderr)
    if failure_count:
        raise RecantError(f"{failure_count:,} of {len(paths):,} images could not be read.")


def _predict_dataset(args: argparse.Namespace) -> None:
    from ..data.catalog import load_dataset

    dataset = load_dataset(args.dataset, args.images)
    check_no_overwrite([args.output], dataset.list_input_files())
    dataset.check_images()
    predictor = load_predictor(args)
    check_no_overwrite([args.output], list_model_files(predictor.cfg))

    from ..engine.evaluate import predict_records
    from ..evaluation.predictions import write_predictions

    if args.no_masks:
        predictor.model.masks = None
    write_predictions(args.output, predict_records(predictor.cfg, predictor.model, dataset.records))
    print(f"Wrote {len(dataset.records):,} predictions to {args.output}")
