"""The trainer."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, default_writers, hooks
from detectron2.evaluation import verify_results
from detectron2.solver import LRMultiplier
from detectron2.utils import comm
from detectron2.utils.events import EventStorage, EventWriter
from detectron2.utils.logger import setup_logger
from fvcore.common.param_scheduler import ParamScheduler

from ..checkpoint import (
    FINAL_CHECKPOINT_NAME,
    FORMAT,
    get_ignored_settings,
    load_checkpoint_weights,
    read_checkpoint,
)
from ..errors import RecantError
from ..modeling.structures import Sample
from .builders import RunContext, TrainerBuilders
from .checkpointer import RunCheckpointer
from .evaluate import calibrate_model
from .hooks import CheckpointHook
from .output_directory import OutputDirectory
from .preflight import describe_existing_run, raise_problems
from .resume import check_resume_compatibility, read_last_checkpoint, restore_optimizer
from .run_config import resolve_training_config
from .seeding import fork_seeded_rng, seed_torch
from .step import TrainStep

logger = logging.getLogger(__name__)


class Trainer(TrainerBuilders, TrainerBase):
    """`DefaultTrainer`'s interface, with exact resume, accumulation and feature caching.

    An iteration's samples, augmentation, dropout and learning rate are functions of the seed and
    the iteration number, so the weights and the optimizer state suffice for an exact resume.

    Args:
        cfg: not modified, and can be frozen. If its OUTPUT_DIR holds a run, the trainer can only
            resume that run.

    Attributes:
        cfg: a copy of `cfg` with the seed, the schedule and the vocabulary filled in.
        model: the model, never wrapped in DistributedDataParallel.
        optimizer, scheduler, checkpointer, data_loader: as in `DefaultTrainer`.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        for name in ("detectron2", "recant_d2"):
            if not logging.getLogger(name).hasHandlers():  # as DefaultTrainer does
                setup_logger(distributed_rank=comm.get_rank(), name=name)
        self._directory = OutputDirectory(cfg.OUTPUT_DIR)
        with ExitStack() as on_error:
            if comm.is_main_process():
                self._directory.acquire_lock()
                on_error.callback(self._directory.release_lock)
            self._load_inputs(cfg)
            with self._context.activate(), fork_seeded_rng(self.cfg.SEED, self.cfg.MODEL.DEVICE):
                self._build_parts()
            on_error.pop_all()

    def _load_inputs(self, cfg: CfgNode) -> None:
        checkpoint = last = read_last_checkpoint(self._directory)
        if last is None and cfg.MODEL.WEIGHTS:
            checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS)
        self._is_resumed, self._is_loaded = last is not None, False
        overridden_methods = self.find_overridden_methods()
        self.cfg, self.data = resolve_training_config(
            cfg, checkpoint, self._is_resumed, overridden_methods
        )
        if cfg.is_frozen():
            self.cfg.freeze()
        if last:
            check_resume_compatibility(self.cfg, self.data, last)
        self._context = RunContext(self.data, checkpoint)
        self._run_state = {
            "best": last["best"] if last else -1.0,
            "data": self.data.compute_fingerprint(FORMAT),
            "ignored_settings": get_ignored_settings(last) if last else {},
        }
        self.start_iter = last["iteration"] + 1 if last else 0
        self.max_iter = self.cfg.SOLVER.MAX_ITER
        self.data.overlap_counts  # noqa: B018  (warns before training rather than after it)

    def _build_parts(self) -> None:
        self.model = self.build_model(self.cfg).train()
        self.optimizer = self.build_optimizer(self.cfg, self.model)
        self.scheduler = self.build_lr_scheduler(self.cfg, self.optimizer)
        if isinstance(self.scheduler, ParamScheduler):
            self.scheduler = LRMultiplier(self.optimizer, self.scheduler, self.max_iter)
        self.checkpointer = RunCheckpointer(self.model, self.cfg, self.state_dict)
        self._last_eval_results: dict[str, Any] = {}
        self.register_hooks(self.build_hooks())

    def resume_or_load(self, resume: bool = True) -> None:
        """Load the last checkpoint of OUTPUT_DIR with its training state, or else MODEL.WEIGHTS.

        Args:
            resume: if False and OUTPUT_DIR holds a checkpoint, raise `RecantError`.
        """
        if not resume:
            raise_problems(describe_existing_run(self.cfg))
        if (checkpoint := self._context.checkpoint) is not None:
            load_checkpoint_weights(self.model, checkpoint, not self._is_resumed)
            if not (self._is_resumed or self.cfg.RECANT.FUSION.FROZEN):
                self.model.calibration.zero_()  # it was fitted to the weights before fine-tuning
        self._is_loaded = True

    def build_hooks(self) -> list[HookBase | None]:
        """Build the hooks for timing, the learning rate, evaluation, saving and the writers."""
        writer = None
        if comm.is_main_process():
            writer = hooks.PeriodicWriter(
                self.build_writers(), min(20, max(1, self.max_iter // 20))
            )
        return [
            hooks.IterationTimer(),
            hooks.LRScheduler(),
            hooks.EvalHook(self.cfg.TEST.EVAL_PERIOD, self._evaluate),
            CheckpointHook(self.cfg.SOLVER.CHECKPOINT_PERIOD),
            writer,
        ]

    def register_hooks(self, hooks: list[HookBase | None]) -> None:
        """Append `hooks`. Saving stays last, so a checkpoint follows every hook's `after_step`."""
        super().register_hooks(hooks)
        self._hooks.sort(key=lambda hook: isinstance(hook, CheckpointHook))

    def build_writers(self) -> list[EventWriter]:
        """Build Detectron2's console, metrics.json and TensorBoard writers."""
        return default_writers(self.cfg.OUTPUT_DIR, self.max_iter)

    @cached_property
    def data_loader(self) -> Iterable[list[Sample]]:
        """The training loader. It is built on first use, after the frozen encoders have run."""
        if not self._is_loaded:
            self.resume_or_load(resume=self._is_resumed)
        self.data.cache_features(self.model)
        with self._context.activate():
            return self.build_train_loader(self.cfg)

    def train(self) -> dict[str, Any]:
        """Train, save `model_final.pth`, and return the results of the final `test`.

        Unlike in `TrainerBase`, `after_train` is not called after an exception.
        """
        with ExitStack() as stack:
            stack.callback(self._directory.release_lock)
            if not self._is_loaded:
                self.resume_or_load(resume=False)
            stack.enter_context(fork_seeded_rng(self.cfg.SEED + comm.get_rank(), self._device))
            stack.enter_context(self._context.activate())
            self._prepare_loop()
            stack.callback(getattr(self._batches, "close", lambda: None))
            self.storage = stack.enter_context(EventStorage(self.start_iter))
            with ExitStack() as signal_handlers:
                for hook in self._hooks:
                    if isinstance(hook, CheckpointHook):
                        signal_handlers.enter_context(hook.defer_stop_signals())
                self._run_loop()
            self.iter = self.max_iter
            self.after_train()
        if self.cfg.TEST.EXPECTED_RESULTS and comm.is_main_process():
            verify_results(self.cfg, self._last_eval_results)
        return self._last_eval_results

    def run_step(self) -> None:
        """Train on the next batch, and record its losses."""
        start = time.perf_counter()
        if (batch := next(self._batches, None)) is None:
            raise RecantError(f"The training loader ended at iteration {self.iter}. Repeat it.")
        self.storage.put_scalar("data_time", time.perf_counter() - start)
        seed = np.random.SeedSequence([self.cfg.SEED, self.iter, comm.get_rank()])
        seed_torch(int(seed.generate_state(1)[0]), self._device)
        losses = self._train_step(batch)
        self.storage.put_scalars(total_loss=sum(losses.values()), **losses)

    def state_dict(self) -> dict[str, Any]:
        """Return the training state: the iteration, optimizer, loss scaler and stateful hooks."""
        return {
            **super().state_dict(),
            **self._run_state,
            "iteration": min(self.iter, self.max_iter - 1),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self._train_step.scaler.state_dict(),
        }

    @property
    def _device(self) -> str:
        return str(self.model.device)

    @cached_property
    def _train_step(self) -> TrainStep:
        return TrainStep(self.cfg, self.model, self.optimizer)

    def _prepare_loop(self) -> None:
        checkpoint, self._context.checkpoint = self._context.checkpoint, None
        if comm.is_main_process():
            self._directory.write_config(self.cfg)
            self._directory.truncate_metrics(self.start_iter)
        self._batches = _iterate_from(self.data_loader, self.start_iter)
        if self.model.buckets and (size := getattr(self.data_loader, "mean_group_size", None)):
            self.model.buckets = replace(self.model.buckets, mean_group_size=size)
        if checkpoint and self._is_resumed:
            iteration = min(self.start_iter, self.max_iter - 1)
            restore_optimizer(self.optimizer, self.scheduler, checkpoint["optimizer"], iteration)
            if checkpoint["scaler"]:
                self._train_step.scaler.load_state_dict(checkpoint["scaler"])
            hook_states = checkpoint.get("hooks", {})
            hook_states.pop(hooks.LRScheduler.__qualname__, None)  # restored with the optimizer
            self.load_state_dict({"iteration": checkpoint["iteration"], "hooks": hook_states})
            self.checkpointer.load_checkpointables(checkpoint)
            logger.info(f"Resuming from {checkpoint['path']} at step {self.start_iter:,}.")

    def _run_loop(self) -> None:
        self.iter = self.start_iter
        last_path = self._directory.get_last_checkpoint()
        is_finished = self.start_iter == self.max_iter and (
            last_path is not None and last_path.name == FINAL_CHECKPOINT_NAME
        )
        self.before_train()
        for self.iter in range(self.start_iter, self.max_iter):  # noqa: B020
            self.before_step()
            self.run_step()
            self.after_step()
        if not is_finished:
            self._calibrate()
            self.checkpointer.save(FINAL_CHECKPOINT_NAME.removesuffix(".pth"))
            comm.synchronize()

    def _calibrate(self) -> None:
        if self.data.calibration_records and not self.cfg.RECANT.FUSION.FROZEN:
            calibrate_model(self.cfg, self.model, self.data.calibration_records)

    def _evaluate(self) -> dict[str, Any]:
        """Run `test`, and save `model_best.pth` if Pr on the first test set has improved."""
        names = list(self.data.test_sets)
        if names and self.iter < self.max_iter:  # the final model is already calibrated
            self._calibrate()
        results = self._last_eval_results = self.test(self.cfg, self.model)
        if results and names and self.cfg.TEST.EVAL_PERIOD > 0:
            score = results.get(names[0], results).get("grec", {}).get("Pr", -1.0)
            if score > self._run_state["best"]:
                self._run_state["best"] = float(score)
                self.checkpointer.save("model_best", iteration=min(self.iter, self.max_iter - 1))
        return results


def _iterate_from(loader: Iterable[list[Sample]], iteration: int) -> Iterator[list[Sample]]:
    """A loader without `iterate_from` is advanced by reading and discarding its first batches."""
    if hasattr(loader, "iterate_from"):
        return loader.iterate_from(iteration)
    if iteration:
        logger.info(f"Skipping {iteration:,} batches, since the loader has no `iterate_from`.")
    return islice(loader, iteration, None)
