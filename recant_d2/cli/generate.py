"""recant generate: expressions for labelled boxes or unlabelled images."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from ..data.catalog import load_dataset
from ..data.generate.inflection import normalize_category_name
from ..data.generate.lexicon import Lexicon
from ..data.generate.sampling import MAX_TARGETS
from ..data.generate.writer import GenerationOptions, write_expressions
from ..data.importers.detections import import_detections
from ..data.importers.formats import import_labels
from ..data.importers.names_file import match_names, read_names_file
from ..data.importers.source import Source
from ..data.importers.splits import ImageSelector, infer_output_split, infer_source_split
from ..data.importers.unlabelled import list_unlabelled_images
from ..errors import RecantError
from ..utils.file_io import StrPath, check_no_overwrite
from ..utils.parsing import disable_gc
from .options import add_images_argument, parse_fraction


# fmt: off
def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    add = parser.add_argument
    add("source", type=Path, help="a COCO or LVIS file, a YOLO data.yaml or directory, a Pascal "
        "VOC directory, or a directory of unlabelled images")
    add("--output", type=Path, required=True, metavar="FILE.jsonl", help="the dataset to write")
    add_images_argument(parser)
    add("--split", default="", metavar="NAME", help="train, val, test or all (default: the split "
        "that --output is named after, else train; all images if the source has no splits)")
    add("--val-fraction", type=parse_fraction, metavar="FRACTION", help="hold out this fraction "
        "of the images as val, if the source has no val split (0.2 with --split train or val)")
    add("--only", metavar="DATASET", help="keep only the images that this dataset uses")
    add("--clip-boxes", action="store_true",
        help="clip YOLO and VOC boxes that are partly outside their image, instead of failing")
    add("--no-masks", action="store_true", help="omit the source's masks")

    add = parser.add_argument_group("expressions").add_argument
    add("--names", type=Path, metavar="FILE.yaml",
        help="display names and synonyms, as lines such as 'RBC: red blood cell, erythrocyte'")
    add("--absent", nargs="*", metavar="NOUN",
        help="objects that no image contains, for no-target rows (default: a built-in list)")
    add("--per-photo", type=_build_integer_parser(1), metavar="N", help="the maximum rows per "
        "image or view (default: 30, or up to 100 for fewer than 600 images)")
    add("--views", type=_build_integer_parser(0), default=0, metavar="N",
        help="add N views of each image: a horizontal flip, then crops (default: 0)")
    add("--min-area", type=parse_fraction, metavar="FRACTION", help="a box that covers less of "
        "its image is never a target (default: 0, or 0.01 for COCO's 80 categories)")
    add("--max-targets", type=_build_integer_parser(1), default=MAX_TARGETS, metavar="N",
        help="skip expressions with more targets (default: %(default)s)")
    add("--seed", type=int, default=0, metavar="S", help="the random seed (default: 0)")

    add = parser.add_argument_group("labelling images with a detector").add_argument
    add("--detector", nargs="?", const="", metavar="NAME", help="a Detectron2 config, a "
        "transformers model's name or directory, or an output directory (default: DETR)")
    add("--detector-weights", default="", metavar="FILE",
        help="a Detectron2 detector's trained weights")
    add("--detector-classes", nargs="+", default=(), metavar="NAME",
        help="its class names in order, if its config doesn't give them")
    add("--min-score", type=parse_fraction, metavar="SCORE",
        help="a detection with a lower score is never a target (default: 0.5 to 0.9, by detector)")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU, if there is one)")
# fmt: on


def run(args: argparse.Namespace) -> None:
    """Import the source, write the dataset, and print its statistics."""
    if args.output.suffix != ".jsonl" or args.output.is_dir():
        raise RecantError(f"--output is {args.output}. Name a file that ends in .jsonl.")
    inputs: list[StrPath | None] = [args.source, args.names, args.detector, args.detector_weights]
    selector = ImageSelector(
        args.split,
        infer_output_split(args.output),
        args.val_fraction,
        infer_source_split(args.source),
    )
    if args.only is not None:
        dataset = load_dataset(args.only, args.images)
        inputs += dataset.list_input_files()
        selector.only = set(map(os.path.realpath, {r["file_name"] for r in dataset.records}))
    check_no_overwrite([args.output], inputs)  # before a detector runs
    names = read_names_file(args.names) if args.names else {}

    with disable_gc():
        source = import_labels(
            args.source, selector, args.images, not args.no_masks, args.clip_boxes, tuple(names)
        )
    if source is None:
        source = _label_with_detector(args, selector)
    elif args.detector is not None:
        raise RecantError(
            f"{args.source} has labels, such as {source.annotation_files[0]}, so it is not "
            "model-labelled. Omit --detector, or pass a directory of unlabelled images."
        )
    lexicon = Lexicon(source.categories, match_names(names, source.categories, args.names))
    absent_names = args.absent and [normalize_category_name(noun) for noun in args.absent]
    options = GenerationOptions(
        args.per_photo, args.views, args.min_area, args.max_targets, absent_names, args.seed
    )
    counts, table = write_expressions(source, lexicon, args.output, options, inputs)
    total = counts.total()
    print(table, "", *selector.notes, *source.notes, sep="\n")
    print(
        f"Wrote {total:,} {'model-labelled ' * source.model_labelled}expressions to {args.output}, "
        f"from {len(source.images):,} images: {counts[0]:,} with no target, {counts[1]:,} with "
        f"one, {total - counts[0] - counts[1]:,} with several."
    )


def _label_with_detector(args: argparse.Namespace, selector: ImageSelector) -> Source:
    images = list_unlabelled_images(args.source, selector, force=args.detector is not None)
    from ..engine.detector import Detector  # imports PyTorch

    options = (args.detector_weights, args.detector_classes, args.device)
    detector = Detector(args.detector or "", *options)
    min_score = detector.confident_score if args.min_score is None else args.min_score
    return import_detections(images, detector.detect(list(images)), detector.class_names, min_score)


def _build_integer_parser(min_value: int) -> Callable[[str], int]:
    def integer(text: str) -> int:  # argparse shows this name in its error
        if int(text) < min_value:
            raise argparse.ArgumentTypeError(f"{text} is less than {min_value}")
        return int(text)

    return integer
