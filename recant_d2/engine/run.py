"""The command line's part of a run: checks, process launch, logging and the default `main`."""

import logging
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from ..utils.devices import is_gpu_device
from .launch import LaunchConfig, launch_processes
from .preflight import check_run
from .run_config import resolve_evaluation_config
from .trainer import Trainer

logger = logging.getLogger(__name__)

Main = Callable[[CfgNode, Namespace], object]


def launch(main_func: Main, cfg: CfgNode, args: Namespace) -> None:
    """Check the run, start its processes, and call `main_func(cfg, args)` in each.

    Args:
        main_func: a module-level function. With `--eval-only`, its config has the checkpoint's
            settings, and MODEL.WEIGHTS names the checkpoint.
        cfg: from `load_config`.
        args: from `recant_d2.cli.train.parse_arguments`.
    """
    config = LaunchConfig(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    check_run(cfg, config, args.resume, args.eval_only)
    use_gpus = is_gpu_device(cfg.MODEL.DEVICE)
    launch_processes(partial(_run_process, main_func, cfg, args), config, use_gpus)


def run_trainer(cfg: CfgNode, args: Namespace) -> None:
    """Train with `Trainer` or, with `args.eval_only`, evaluate MODEL.WEIGHTS."""
    if args.eval_only:
        results = Trainer.test(cfg, Trainer.build_model(cfg))
        if comm.is_main_process():
            verify_results(cfg, results)
    else:
        trainer = Trainer(cfg)
        trainer.resume_or_load(resume=args.resume)
        trainer.train()


def train(cfg: CfgNode, resume: bool = False) -> dict[str, Any]:
    """Train in this process, and return `{dataset: {task: {metric: value}}}`."""
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume)
    results, names = trainer.train(), list(trainer.data.test_sets)
    return {names[0]: results} if len(names) == 1 else results


def _run_process(main_func: Main, cfg: CfgNode, args: Namespace) -> None:
    for name in ("detectron2", "recant_d2"):
        logging.getLogger(name).handlers.clear()  # those of an earlier run in this process
        setup_logger.__wrapped__(cfg.OUTPUT_DIR, comm.get_rank(), name=name)  # bypass its cache
    if args.eval_only:
        cfg = resolve_evaluation_config(cfg, args.resume)
        cfg.freeze()
        logger.info(f"Evaluating {cfg.MODEL.WEIGHTS}")
    else:
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    main_func(cfg, args)
