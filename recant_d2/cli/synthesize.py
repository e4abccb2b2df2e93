"""`recant synthesize`: no-target and many-target rows from human-written single-target rows."""

import argparse
from pathlib import Path

from tabulate import tabulate

from ..data.catalog import load_dataset
from ..data.synthesis.negatives import RegionScorer
from ..data.synthesis.rows import select_single_target_records, synthesize_records, write_records
from ..errors import RecantError
from ..records import Record
from ..utils.file_io import check_no_overwrite
from ..utils.parsing import disable_gc
from .options import DATASET_HELP, add_images_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", help=DATASET_HELP)
    add("--output", type=Path, required=True, metavar="FILE.jsonl", help="the dataset to write")
    add_images_argument(parser)
    add("--generated", metavar="DATASET", help="`recant generate`'s rows for the same images")
    add(
        "--image-text-model",
        metavar="NAME",
        help="add model-labelled negatives with wrong attributes, verified by this SigLIP model",
    )
    add(
        "--long-side",
        type=int,
        default=640,
        metavar="PIXELS",
        help="for that model's detector (default: 640)",
    )
    add("--device", help="for that model: cpu, cuda or cuda:N (default: a GPU, if there is one)")
    add("--seed", type=int, default=0, help="the random seed (default: 0)")


def run(args: argparse.Namespace) -> None:
    if args.output.suffix != ".jsonl":
        raise RecantError(f"--output is {args.output}. Expected a file name that ends in .jsonl.")
    datasets = [load_dataset(name, args.images) for name in (args.dataset, args.generated) if name]
    check_no_overwrite([args.output], [path for x in datasets for path in x.list_input_files()])
    records = select_single_target_records(datasets[0])
    generated: list[Record] = []
    if args.generated:
        datasets[1].require_labels()
        generated = datasets[1].records
        if set(datasets[0].list_image_files()).isdisjoint(datasets[1].list_image_files()):
            raise RecantError(f"--generated {args.generated} shares no image with {args.dataset}.")
    scorer = None
    if args.image_text_model:
        datasets[0].require_images()
        scorer = _build_scorer(args, records)
    with disable_gc():
        counts = write_records(
            synthesize_records(records, generated, scorer, args.seed), args.output
        )
    print(tabulate(counts.items(), ["kind", "rows"], intfmt=","))
    print(f"Wrote {counts.total():,} rows to {args.output}. Train on them with {args.dataset}.")


def _build_scorer(args: argparse.Namespace, records: list[Record]) -> RegionScorer:
    from ..config import load_config, shipped_config
    from ..engine.region_scorer import ProposalRegionScorer
    from ..utils.devices import select_device

    overrides = ["MODEL.DEVICE", select_device(args.device)]
    overrides += ["RECANT.REGIONS.PRETRAINED", args.image_text_model]
    overrides += ["RECANT.DATA.LONG_SIDE", args.long_side]
    return ProposalRegionScorer(load_config(shipped_config("custom.yaml"), overrides), records)
