"""The checks before any process starts, reported in one message."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from detectron2.config import CfgNode

from ..checkpoint import find_checkpoint
from ..config.nodes import get_origin
from ..config.validation import describe_invalid_values
from ..data.catalog import describe_missing_files
from ..errors import RecantError
from ..modeling.pretrained import describe_missing_detr
from ..utils.file_io import check_no_overwrite
from .launch import LaunchConfig
from .output_directory import OutputDirectory


def check_run(cfg: CfgNode, launch_config: LaunchConfig, resume: bool, eval_only: bool) -> None:
    """Raise `RecantError` listing every invalid value, missing file and unavailable GPU."""
    raise_problems(
        _describe_missing_gpus(cfg, launch_config),
        describe_invalid_values(cfg),
        _describe_missing_files(cfg, resume, eval_only),
        describe_existing_run(cfg) if not (resume or eval_only) else (),
        _describe_unwritable_directory(Path(cfg.OUTPUT_DIR).absolute()),
    )
    directory = OutputDirectory(cfg.OUTPUT_DIR)
    inputs = [*get_origin(cfg).files, *cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]
    check_no_overwrite(directory.list_output_files(), inputs)


def raise_problems(*problem_groups: Iterable[str]) -> None:
    """Raise one `RecantError` with all the messages of `problem_groups`, if there are any."""
    problems = [problem for group in problem_groups for problem in group]
    if len(problems) > 1:
        raise RecantError("This run can't start:\n" + "\n".join(f"- {p}" for p in problems))
    if problems:
        raise RecantError(problems[0])


def describe_existing_run(cfg: CfgNode) -> Iterator[str]:
    """Yield a message if a new run would overwrite the checkpoints in OUTPUT_DIR."""
    if OutputDirectory(cfg.OUTPUT_DIR).has_checkpoint():
        yield (
            f"{Path(cfg.OUTPUT_DIR).absolute()} already holds a run. Add --resume (resume=True), "
            "or choose another OUTPUT_DIR."
        )


def _describe_missing_gpus(cfg: CfgNode, launch_config: LaunchConfig) -> Iterator[str]:
    gpu_count = torch.cuda.device_count()
    # torchrun's process count does not request GPUs, so without any its ranks use the CPU.
    uses_gpus = cfg.MODEL.DEVICE.startswith("cuda") and (gpu_count or not launch_config.is_torchrun)
    if uses_gpus and launch_config.local_size > max(gpu_count, 1):
        yield (
            f"{launch_config.local_size} GPUs were requested, but PyTorch sees {gpu_count}. Lower "
            "--num-gpus, or add MODEL.DEVICE cpu for that many processes on the CPU."
        )


def _describe_missing_files(cfg: CfgNode, resume: bool, eval_only: bool) -> Iterator[str]:
    key = "TEST" if eval_only else "TRAIN"
    if not cfg.DATASETS[key]:
        yield f"DATASETS.{key} is empty. Name one, as in: DATASETS.{key} '(\"my/data.jsonl\",)'"
    for name in dict.fromkeys([*cfg.DATASETS[key], *cfg.DATASETS.TEST]):
        if problem := describe_missing_files(name):
            yield problem
    if eval_only or (resume and OutputDirectory(cfg.OUTPUT_DIR).get_last_checkpoint()):
        return
    if cfg.MODEL.WEIGHTS:
        try:
            find_checkpoint(cfg.MODEL.WEIGHTS)
        except RecantError as error:
            yield f"MODEL.WEIGHTS: {error}"
    elif problem := describe_missing_detr(cfg.RECANT.VISION.PRETRAINED):
        yield f"Missing: {problem}"


def _describe_unwritable_directory(directory: Path) -> Iterator[str]:
    try:
        ancestor = next(path for path in (directory, *directory.parents) if path.exists())
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        yield f"OUTPUT_DIR {directory} can't be written ({error.strerror}). Choose another."
