"""`recant export`."""

import argparse
from pathlib import Path

from ..errors import RecantError
from ..utils.file_io import check_no_overwrite
from .options import add_model_arguments, list_model_files, load_predictor, require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--output", required=True, type=Path, metavar="DIR", help="the output directory"
    )
    parser.add_argument(
        "--format",
        choices=["onnx", "safetensors"],
        default="onnx",
        help="onnx (the default): graphs that run without PyTorch; safetensors: the trained "
        "weights and a model card, for --model and Predictor.load",
    )
    parser.add_argument("--no-masks", action="store_true", help="omit the mask head")


def run(args: argparse.Namespace) -> None:
    if args.format == "onnx":
        require_extra("export", "onnx")
        if args.precision not in (None, "fp32"):
            raise RecantError(f"--precision is {args.precision}, but ONNX graphs are always fp32.")
    args.device = "cpu"  # the files do not depend on the device
    predictor = load_predictor(args, optimize=False)
    if args.no_masks:
        predictor.model.masks, predictor.cfg.MODEL.MASK_ON = None, False

    from ..inference import export, sharing

    if args.format == "onnx":
        file_names, export_model = export.list_onnx_files(predictor.model), export.export_onnx
    else:
        file_names, export_model = sharing.SHARED_FILE_NAMES, sharing.export_safetensors
    check_no_overwrite([args.output / name for name in file_names], list_model_files(predictor.cfg))
    export_model(predictor.cfg, predictor.model, args.output)
    print(f"Wrote {', '.join(file_names)} in {args.output}")
