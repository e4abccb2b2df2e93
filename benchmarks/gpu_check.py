"""Run the GPU tests, and time the paper's model beside the baselines. Nothing is downloaded.

    python benchmarks/gpu_check.py [--rows 'train-64-*' tests] [--profile DIRECTORY]
    python benchmarks/gpu_check.py --tiny    # checks this script on a CPU

The exit status is 1 if any row fails.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # the package need not be installed

from recant_d2.utils.process import configure_process  # noqa: E402

configure_process()

import gpu_workloads as workloads  # noqa: E402
import torch  # noqa: E402
from detectron2.utils import comm  # noqa: E402
from row_runner import run_rows  # noqa: E402
from tabulate import tabulate  # noqa: E402

from recant_d2.engine.launch import LaunchConfig, launch_processes  # noqa: E402
from recant_d2.utils.devices import count_available_cores  # noqa: E402

UNITS = {"train": "pairs/s", "loader": "pairs/s", "latency": "ms", "evaluation": "expressions/s"}


def list_workloads():
    """Return {row name: (builder, *arguments)}. Compiled rows take longest, so they are first."""
    rows = {}
    for mode in ("compiled", "eager"):
        for size in (64, 16):
            rows[f"train-{size}-{mode}"] = (workloads.build_training, size, mode == "compiled")
        rows[f"latency-{mode}"] = (workloads.build_latency, mode == "compiled")
        rows[f"evaluation-{mode}"] = (workloads.build_evaluation, mode == "compiled")
    infer = workloads.build_baseline_inference
    for precision in ("bf16", "fp32"):
        for size in (64, 16):
            train = (workloads.build_baseline_training, size, precision)
            rows[f"train-{size}-baseline-{precision}"] = train
        rows[f"latency-baseline-{precision}"] = (infer, "Baseline", precision)
    rows["evaluation-baseline-bf16"] = (infer, "Baseline", "bf16", 64)
    rows["latency-grounding-dino-bf16"] = (infer, "GroundingDino", "bf16")
    rows["evaluation-grounding-dino-bf16"] = (infer, "GroundingDino", "bf16", 8)
    rows["loader-4-cores"] = (workloads.build_loading,)
    return rows


def time_calls(work, seconds, min_calls=1):
    """Call `work` for `seconds`, and return each call's (duration, item count)."""
    calls, end = [], time.perf_counter() + seconds
    while len(calls) < min_calls or time.perf_counter() < end:
        start = time.perf_counter()
        item_count = work()  # a training step's backward pass is timed with the next call
        calls.append((time.perf_counter() - start, item_count))
    return calls


def measure_row(name, workload, fixtures, args, acquire_exclusive):
    on_gpu, (build, *arguments) = fixtures.device == "cuda", workload
    torch.set_num_threads(min(4, torch.get_num_threads()))
    if fixtures.tiny:
        torch.compiler.set_stance(force_backend="aot_eager")  # C++ compilation takes minutes
    work, start = build(fixtures, *arguments), time.perf_counter()
    if "compiled" not in name:
        acquire_exclusive()  # before the warm-up, which can need most of the GPU's memory
        start = time.perf_counter()
    work()
    result = {"first call, s": time.perf_counter() - start}
    is_short = not fixtures.tiny and build is not workloads.build_evaluation
    if "compiled" in name:
        time_calls(work, 0, 3 * is_short)  # records the CUDA graphs
        acquire_exclusive()
    warm_up_count = 3 if "baseline" in name or "dino" in name else 12  # empties the loader's queue
    time_calls(work, 0, warm_up_count * is_short)
    durations, counts = zip(*time_calls(work, args.seconds), strict=True)
    is_latency = name.startswith("latency")
    result["value"] = (
        1e3 * statistics.median(durations) if is_latency else sum(counts) / sum(durations)
    )
    result["peak GPU memory, GB"] = torch.cuda.max_memory_reserved() / 1e9 if on_gpu else None
    if args.profile and name.endswith(("eager", "compiled")):
        write_profile(work, args.profile / f"{name}.txt", 1 if name.startswith("eval") else 3)
    return result


def write_profile(work, path, call_count):
    with torch.profiler.profile() as profile:
        time_calls(work, 0, call_count)
    averages, keys = profile.key_averages(), ("self_device_time_total", "self_cpu_time_total")
    tables = [averages.table(key, row_limit=30, max_name_column_width=70) for key in keys]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{call_count} calls\n" + "\n".join(tables))


def measure_scaling(process_count, fixtures, acquire_exclusive):
    """Eager training with 16 pairs in each process: NCCL on GPUs, and Gloo on a CPU."""
    acquire_exclusive()
    train = partial(_train_distributed, fixtures)
    launch_processes(train, LaunchConfig(process_count), use_gpus=fixtures.device == "cuda")
    return {"value": float((fixtures.directory / "scaling.txt").read_text())}


def _train_distributed(fixtures):
    work, call_count = workloads.build_training(fixtures, 16, False), 2 if fixtures.tiny else 30
    time_calls(work, 0, call_count // 3)
    durations, counts = zip(*time_calls(work, 0, call_count), strict=True)
    if comm.is_main_process():
        (fixtures.directory / "scaling.txt").write_text(str(sum(counts) / sum(durations)))


def run_tests(_acquire_exclusive):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/test_gpu.py"]
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    summary = process.stdout.strip().rpartition("\n")[2]
    if process.returncode:
        print(process.stdout, process.stderr, file=sys.stderr, flush=True)
    return {"error" if process.returncode else "summary": summary or "pytest did not start"}


def format_table(results):
    rows = []
    for name, result in sorted(results.items(), key=lambda item: (item[0] != "tests", item[0])):
        if "value" not in result:
            rows.append([name, result.get("summary") or f"FAILED: {result['error']}"])
            continue
        unit = UNITS[name.partition("-")[0]]
        prefix = "-".join(name.split("-")[: 2 if name.startswith("train") else 1])
        baseline = results.get(f"{prefix}-baseline-bf16", {}).get("value")
        ratio = baseline and (result["value"] / baseline) ** (-1 if unit == "ms" else 1)
        extras = [result.get(key) for key in ("peak GPU memory, GB", "first call, s")]
        rows.append([name, f"{result['value']:,.1f} {unit}", ratio, *extras])
    headers = ["row", "result", "x bf16 baseline", "peak GPU memory, GB", "first call, s"]
    return tabulate([row + [None] * (5 - len(row)) for row in rows], headers, floatfmt=".1f")


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", nargs="+", default=["*"], help="glob patterns of the rows to run")
    parser.add_argument("--timeout", type=int, default=420, help="seconds before a row is killed")
    parser.add_argument("--seconds", type=float, default=2, help="how long each row is timed for")
    parser.add_argument("--profile", type=Path, help="a directory for operator profiles")
    parser.add_argument("--tiny", action="store_true", help="tiny models, on the CPU")
    args = parser.parse_args()
    if args.tiny:
        args.seconds, os.environ["CUDA_VISIBLE_DEVICES"] = 0, ""
    elif not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. Use --tiny to check this script on a CPU.")
    return parser, args


def main():
    parser, args = parse_arguments()
    with tempfile.TemporaryDirectory() as directory:
        fixtures = workloads.Fixtures(Path(directory), "cpu" if args.tiny else "cuda", args.tiny)
        rows = {"tests": run_tests} | {
            name: partial(measure_row, name, workload, fixtures, args)
            for name, workload in list_workloads().items()
        }
        if (count := 2 if args.tiny else torch.cuda.device_count()) > 1:
            rows[f"train-16-eager-on-{count}-devices"] = partial(measure_scaling, count, fixtures)
        selected = {n: row for n, row in rows.items() if any(fnmatch(n, p) for p in args.rows)}
        if not selected:
            parser.error(f"--rows matches none of {', '.join(rows)}.")
        core_count = count_available_cores()
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(1, core_count // 3)))
        torch.set_num_threads(1)  # a fork can't use its parent's OpenMP threads
        fixtures.write_files()
        results, start = {}, time.monotonic()
        start_method = "fork" if args.tiny else "spawn"  # a fork can't use CUDA
        for name, result in run_rows(selected, core_count, args.timeout, start_method):
            results[name] = result
            print(f"[{time.monotonic() - start:4.0f} s] {name}: {result}", flush=True)
    device_name = "CPU, tiny models" if args.tiny else torch.cuda.get_device_name()
    print(f"\n{device_name}; {core_count} cores; PyTorch {torch.__version__}")
    print(format_table(results))
    return int(any("error" in result for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
