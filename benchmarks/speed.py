"""Time this project, a plain implementation of the paper, and Grounding DINO.

    python benchmarks/speed.py DATASET [--device cuda] [--rounds 5] [--only SECTION ...]

DATASET is any labelled dataset of real images. Each section runs in two processes: one with
`configure_process`'s tuned allocator and one with the stock allocator. A ratio compares two
workloads of the same process. Workloads alternate, so that a noisy machine slows all of them.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from multiprocessing import get_context

import speed_workloads as workloads
import torch
from PIL import Image
from tabulate import tabulate

from recant_d2 import configure_process
from recant_d2.inference.quantization import supports_int8
from recant_d2.utils.devices import get_compute_dtype

ALLOCATORS = {"tuned": configure_process, "stock": None}
SECTIONS = ("inference", "evaluation", "training", "grounding-dino", "onnx")
SLOW_WORKLOADS = ("training", "evaluation", "Grounding DINO")  # one call per 3 rounds; no warm-up


def list_workloads(section, device):
    """Return {label: (builder, *arguments)}. The baseline is first."""
    floats = ["fp32"] if get_compute_dtype("auto", device) == torch.float32 else ["fp32", "bf16"]
    precisions = floats + ["int8"] * supports_int8(device)
    if section == "training":
        rows = {f"paper, {p}, training": (workloads.build_training, p, 3) for p in floats}
        return {"baseline, training": (workloads.build_baseline_training,)} | rows
    rows = {"baseline": (workloads.build_baseline_inference, "Baseline")}
    if section == "grounding-dino":
        rows["Grounding DINO"] = (workloads.build_baseline_inference, "GroundingDino")
    elif section == "evaluation":
        rows |= {f"paper, {p}, evaluation": (workloads.build_evaluation, p) for p in precisions}
    elif section == "onnx":
        for name, count in (("paper", 1), ("starter", 100)):
            rows[f"{name}, ONNX on the CPU, {count}"] = (
                workloads.build_onnx_inference,
                name,
                count,
            )
    else:
        for name, counts in (("paper", (1, 10)), ("starter", (1, 100)), ("starter-large", (1, 10))):
            for precision in precisions:
                for count in counts:
                    arguments = (name, precision, count)
                    rows[f"{name}, {precision}, {count}"] = (workloads.build_inference, *arguments)
            if name != "paper":
                label, arguments = f"{name}, {floats[-1]}", (name, floats[-1])
                rows[f"{label}, 1, encoded image"] = (workloads.build_encoded_inference, *arguments)
                rows[f"{label}, predict_batch"] = (workloads.build_batch_inference, *arguments, 4)
    return rows


@cache
def build_workload(inputs, warms_up, build, *arguments):
    work = build(inputs, *arguments)
    if warms_up:
        work()
    return work


def measure_seconds_per_expression(clock, *arguments):
    work = build_workload(*arguments)
    time.sleep(0.2)  # the previous workload's threads spin before they sleep
    start = clock()
    expression_count = work()
    return (clock() - start) / expression_count


def run_section(section, inputs, pools, rounds, clock):
    rows, times = list_workloads(section, torch.device(inputs.device)), defaultdict(list)
    for round_index in range(rounds):
        for label, workload in rows.items():
            is_slow = label.endswith(SLOW_WORKLOADS) and inputs.device == "cpu"
            if is_slow and round_index % 3:
                continue
            for allocator, pool in pools.items():
                task = pool.submit(
                    measure_seconds_per_expression, clock, inputs, not is_slow, *workload
                )
                times[label, allocator].append(task.result())
    medians = {key: statistics.median(values) for key, values in times.items()}
    baseline, headers = next(iter(rows)), [section]
    table = [[label] for label in rows]
    for allocator in pools:
        headers += [f"{allocator}: ms per expression", "x baseline"]
        for row in table:
            seconds = medians[row[0], allocator]
            row += [1000 * seconds, medians[baseline, allocator] / seconds]
    print(tabulate(table, headers, floatfmt=".2f"), "\n", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--allocators", nargs="+", choices=ALLOCATORS, default=list(ALLOCATORS))
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; set OMP_NUM_THREADS=1"
    )
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        inputs = workloads.Inputs(args.dataset, args.device, f"{directory}/image.jpg")
        image = Image.open(workloads.load_records(args.dataset)[0]["file_name"])
        image.convert("RGB").resize((640, 480)).save(inputs.image_path, quality=90)
        pools = {
            name: stack.enter_context(
                ProcessPoolExecutor(1, get_context("spawn"), ALLOCATORS[name])
            )
            for name in args.allocators
        }
        for section in args.only:
            run_section(section, inputs, pools, args.rounds, clock)
            for pool in pools.values():
                pool.submit(release_workloads).result()


def release_workloads():
    build_workload.cache_clear()
    workloads.load_predictor.cache_clear()


if __name__ == "__main__":
    main()
