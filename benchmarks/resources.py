"""Start-up times, large inputs, the loader, and memory over a long run. For Linux.

python benchmarks/resources.py DATASET [--only MEASUREMENT ...]
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from detectron2.engine import CallbackHook
from PIL import Image

from recant_d2 import Predictor, Trainer, build_train_loader, configure_process, load_dataset
from recant_d2.annotations import build_annotation
from recant_d2.config import load_config
from recant_d2.data.mapper import ExpressionMapper
from recant_d2.modeling.batching import deduplicate_images
from recant_d2.modeling.buckets import ShapeBuckets


def read_megabytes(field, process="self"):
    lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1e3


def measure_median_seconds(work, rounds=3):
    return statistics.median(timeit.repeat(work, "gc.enable()", repeat=rounds, number=1))


def measure_commands(dataset, image_path, directory):
    records = load_dataset(dataset).records
    rows = (json.dumps({"id": r["id"], "boxes": [[0, 0, 99, 99]], "scores": [1]}) for r in records)
    (directory / "predictions.jsonl").write_text("\n".join(rows))
    for arguments in (
        ["--help"],
        ["score", "--dataset", dataset, directory / "predictions.jsonl"],
        ["inspect", dataset],
        ["predict", "--model", "starter", image_path, "every dog"],
        ["predict", "--model", "starter-large", image_path, "every dog"],
    ):
        command = [sys.executable, "-m", "recant_d2", *arguments]
        run = partial(subprocess.run, command, check=True, capture_output=True)
        label = " ".join(arguments[: 3 if arguments[0] == "predict" else 1])
        print(f"recant {label}: {measure_median_seconds(run):.2f} s")


def measure_large_inputs(dataset, image_path, directory):
    starter, path = Predictor.load("starter", device="cpu"), directory / "resized.jpg"
    for size in [(600, 400), (6000, 4000)]:
        Image.open(image_path).resize(size).save(path, quality=92)
        seconds = measure_median_seconds(partial(starter, path, ["the dog"]))
        print(f"starter, a JPEG of {size}: {seconds:.3f} s")
    for count in (100, 1000, 10_000):
        expressions = [f"person {number} from the left" for number in range(count)]
        seconds = measure_median_seconds(partial(starter, image_path, expressions), 1)
        print(f"starter, {count:,} expressions: {seconds:.2f} s, {read_megabytes('Rss'):.0f} MB")


def measure_mask_head(dataset, image_path, directory):
    """The paper's model, with no valid token and with five."""
    settings = ["MODEL.MASK_ON", True, "MODEL.DEVICE", "cpu", "RECANT.VISION.PRETRAINED", ""]
    predictor = Predictor(load_config("grec_r50.yaml", settings))
    encoded_image = predictor.look(image_path)
    for threshold, mask_count in [(1, 0), (0, 5)]:
        predictor.model.threshold = threshold
        seconds = measure_median_seconds(lambda: encoded_image(["it"]), 9)
        print(f"an expression with {mask_count} masks: {1000 * seconds:.0f} ms")


def measure_loader(dataset, image_path, directory):
    """The paper's augmentation, on gRefCOCO's number of rows, with seven per 640 x 480 image."""
    record = {"height": 480, "width": 640, "expression": "it"}
    record["annotations"] = [build_annotation([100, 100, 300, 300])]
    paths = [directory / f"loader-{index}.jpg" for index in range(40_000)]
    Image.open(image_path).convert("RGB").resize((640, 480)).save(paths[0], quality=95)
    for path in paths[1:]:
        path.symlink_to(paths[0])
    records = [record | {"file_name": str(path)} for path in paths for _ in range(7)]
    cfg = load_config("grec_r50.yaml", ["DATALOADER.NUM_WORKERS", 1, "SEED", 0])
    for device, simd_resize in (("CPU", False), ("GPU", True)):
        mapper = ExpressionMapper(cfg, True, simd_resize=simd_resize)
        batches = iter(build_train_loader(cfg, records, mapper=mapper))
        next(batches)
        rate = 640 / measure_median_seconds(lambda b=batches: sum(1 for _ in islice(b, 10)))
        megabytes = read_megabytes("Private_Dirty", multiprocessing.active_children()[0].pid)
        print(f"one worker, for a {device}: {rate:.0f} pairs/s, {megabytes:.0f} MB private")
        batches.close()


def measure_padding(dataset, image_path, directory):
    """The fraction of pixels that are padding, over one epoch of the paper's training batches."""
    records = load_dataset(dataset).records
    cfg = load_config("grec_r50.yaml", ["DATALOADER.NUM_WORKERS", 0, "SEED", 0])
    loader, batch_size = build_train_loader(cfg, records), cfg.SOLVER.IMS_PER_BATCH
    buckets = ShapeBuckets(cfg.RECANT.DATA.LONG_SIDE, loader.mean_group_size)
    pixel_counts, shapes = np.zeros(3), set()
    for batch in islice(loader, len(records) // batch_size):
        sizes = np.array([image.shape[1:] for image in deduplicate_images(batch)[0]])
        shapes.add(shape := buckets.select_shape(batch_size, len(sizes), sizes.max(0), True))
        eager_area, compiled_area = (-(-sizes.max(0) // 32) * 32).prod(), np.prod(shape[2])
        pixel_counts += (sizes.prod(1).sum(), len(sizes) * eager_area, shape[1] * compiled_area)
    eager, compiled = 1 - pixel_counts[0] / pixel_counts[1:]
    print(f"padding: {eager:.1%} eager, {compiled:.1%} compiled in {len(shapes)} shapes")


def measure_long_run(dataset, image_path, directory):
    def report_memory(trainer):
        if (trainer.iter + 1) % 500 == 0:
            print(f"after step {trainer.iter + 1:,}: {read_megabytes('Rss'):.0f} MB")

    settings = ["OUTPUT_DIR", directory / "run", "MODEL.DEVICE", "cpu", "DATASETS.TEST", ()]
    settings += ["SOLVER.MAX_ITER", 2000, "SOLVER.IMS_PER_BATCH", 8]
    trainer = Trainer(load_config("quick/shapes_masks.yaml", settings))
    trainer.register_hooks([CallbackHook(after_step=report_memory)])
    trainer.train()


def main():
    measurements = {
        "commands": measure_commands,
        "large-inputs": measure_large_inputs,
        "mask-head": measure_mask_head,
        "loader": measure_loader,
        "padding": measure_padding,
        "long-run": measure_long_run,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a labelled dataset of real images")
    parser.add_argument("--only", nargs="+", choices=measurements, default=list(measurements))
    args = parser.parse_args()
    configure_process()
    image_path = load_dataset(args.dataset).records[0]["file_name"]
    with tempfile.TemporaryDirectory() as directory:
        for name in args.only:  # a process for each, so that memory figures are independent
            arguments = (args.dataset, image_path, Path(directory))
            context = multiprocessing.get_context("fork")
            (process := context.Process(target=measurements[name], args=arguments)).start()
            process.join()
            if process.exitcode:
                sys.exit(f"The measurement {name} failed.")


if __name__ == "__main__":
    main()
