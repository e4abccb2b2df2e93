"""`recant predict` for one image: prints, draws and saves its predictions."""

import argparse
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from ..errors import RecantError
from ..utils.file_io import check_no_overwrite
from ..utils.image_io import read_image, verify_image_file
from .options import list_model_files, load_predictor

if TYPE_CHECKING:
    from detectron2.structures import Instances

    from ..inference.predictor import EncodedImage

MASK_FILE_PATTERN = re.compile(r"(0|[1-9]\d*)-(0|[1-9]\d*)\.png")


def predict_image(args: argparse.Namespace) -> None:
    """Run `args.expressions` on `args.image`. Most input errors precede loading the model."""
    if args.explain and not args.draw:
        raise RecantError("--explain requires --draw OUT.png.")
    if args.masks and args.no_masks:
        raise RecantError("--masks cannot be used with --no-masks.")
    old_mask_paths = _list_mask_files(args.masks) if args.masks else []
    check_no_overwrite([args.draw, *old_mask_paths], [args.image])
    verify_image_file(args.image)
    predictor = load_predictor(args)
    check_no_overwrite([args.draw], list_model_files(predictor.cfg))
    if args.masks and not predictor.model.masks:
        raise RecantError(f"{args.model} has no mask head. Train one with MODEL.MASK_ON True.")

    from ..inference.results import build_result_row

    encoded_image = predictor.look(args.image)
    with_masks = bool(args.json or args.draw or args.masks) and not args.no_masks
    [predictions] = predictor.predict_samples(
        [encoded_image.sample], [args.expressions], with_masks=with_masks
    )
    if args.draw:
        _draw_predictions(args, encoded_image, predictions)
    if args.masks:
        _replace_masks(args.masks, old_mask_paths, predictions)
    if args.json:
        print(json.dumps(list(map(build_result_row, args.expressions, predictions))))
    else:
        _print_predictions(args.expressions, predictions)


def _print_predictions(expressions: list[str], predictions: list["Instances"]) -> None:
    from ..visualization.drawing import format_target_count

    for expression, instances in zip(expressions, predictions, strict=True):
        print(f"{expression}: {format_target_count(instances)}")
        for box, score in zip(instances.pred_boxes, instances.scores, strict=True):
            print(f"  {score:.2f}  {[round(value, 1) for value in box.tolist()]}")


def _draw_predictions(
    args: argparse.Namespace, encoded_image: "EncodedImage", predictions: list["Instances"]
) -> None:
    from ..visualization import drawing

    image, _ = read_image(args.image, long_side=drawing.DISPLAY_LONG_SIDE)
    groups: list[drawing.CaptionedImages] = []
    for expression, instances in zip(args.expressions, predictions, strict=True):
        if args.explain or not groups:
            groups.append([])
        caption = f"{expression}: {drawing.format_target_count(instances)}"
        groups[-1].append((drawing.draw_instances(image, instances), caption))
        if args.explain:
            candidates = encoded_image.candidates(expression)
            attention = encoded_image.attention(expression).numpy()
            groups[-1] += drawing.draw_diagnostics(image, candidates, len(instances), attention)
    drawing.save_image(drawing.make_image_grid(*groups), args.draw)


def _list_mask_files(directory: Path) -> list[Path]:
    """Return the masks of an earlier call. Any other file with such a name is an error."""
    paths = [path for path in directory.glob("*.png") if MASK_FILE_PATTERN.fullmatch(path.name)]
    for path in paths:
        with suppress(OSError), Image.open(path) as image:
            if image.mode == "1":
                continue
        raise RecantError(
            f"{path} is named like a mask but is not one, so it is not replaced. "
            "Choose another directory for --masks."
        )
    return paths


def _replace_masks(directory: Path, old_paths: list[Path], predictions: list["Instances"]) -> None:
    from ..inference.results import iterate_masks
    from ..visualization.drawing import save_image

    directory.mkdir(parents=True, exist_ok=True)
    stale_paths = set(old_paths)
    for expression_index, instances in enumerate(predictions):
        for target_index, mask in enumerate(iterate_masks(instances)):
            path = directory / f"{expression_index}-{target_index}.png"
            save_image(Image.fromarray(mask.numpy()), path)
            stale_paths.discard(path)
    for path in stale_paths:
        path.unlink()
