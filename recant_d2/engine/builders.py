"""The class methods of `Trainer`, which have the signatures of `DefaultTrainer`'s."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..checkpoint import Checkpoint, build_empty_model, build_model_from_checkpoint, read_checkpoint
from ..config.nodes import clone_mutable
from ..config.validation import describe_invalid_values, describe_unsupported_keys
from ..data.loader import build_test_loader, build_train_loader
from ..errors import RecantError
from ..evaluation.evaluator import GRECEvaluator
from ..modeling import RECANTFormer
from ..modeling.structures import Sample
from ..utils.devices import resolve_config_device
from .evaluate import evaluate_loader
from .output_directory import OutputDirectory
from .preflight import raise_problems
from .results import write_results
from .run_data import RunData
from .solver import build_optimizer


@dataclass
class RunContext:
    """What a run has already loaded. Class methods have no `self` to read it from."""

    data: RunData
    checkpoint: Checkpoint | None = None

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the context that the class methods use."""
        token = _ACTIVE_CONTEXT.set(self)
        try:
            yield
        finally:
            _ACTIVE_CONTEXT.reset(token)


_ACTIVE_CONTEXT: ContextVar[RunContext | None] = ContextVar("recant_run", default=None)


def _get_active_data(cfg: CfgNode) -> RunData | None:
    context = _ACTIVE_CONTEXT.get()
    return context.data if context and context.data.matches(cfg) else None


class TrainerBuilders:
    """Builds a run's parts from a config. Each method also works without a `Trainer` instance."""

    auto_scale_workers = staticmethod(DefaultTrainer.auto_scale_workers)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> RECANTFormer:
        """Build the model on its device, with the weights of MODEL.WEIGHTS if it is set.

        Inside a `Trainer`, `resume_or_load` loads the weights, after an override has run.
        """
        cfg = clone_mutable(cfg)
        cfg.MODEL.DEVICE = resolve_config_device(cfg.MODEL.DEVICE)
        if (context := _ACTIVE_CONTEXT.get()) and context.checkpoint:
            return build_empty_model(cfg, context.checkpoint).to(cfg.MODEL.DEVICE)
        checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
        return build_model_from_checkpoint(cfg, checkpoint)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        """Build AdamW or Muon. The trainer clips the gradients of any optimizer itself."""
        return build_optimizer(cfg, model, clip=False)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        """Build Detectron2's scheduler. An override can return any of PyTorch's or fvcore's."""
        return build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable[list[Sample]]:
        """Build this rank's infinite loader. In a run, it omits the calibration split."""
        data = _get_active_data(cfg)
        return build_train_loader(cfg, data.train_records if data and data.is_train else None)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Iterable[list[Sample]]:
        """Build the loader of this rank's shard of `dataset_name`."""
        data = _get_active_data(cfg)
        dataset = data.test_sets.get(dataset_name) if data else None
        return build_test_loader(cfg, dataset.records if dataset else dataset_name)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        """Build a `GRECEvaluator` that writes its predictions under OUTPUT_DIR/inference."""
        directory = OutputDirectory(cfg.OUTPUT_DIR)
        return GRECEvaluator(
            output_dir=directory.get_prediction_directory(dataset_name, cfg.DATASETS.TEST),
            threshold=cfg.RECANT.THRESHOLD,
            coco_ap=cfg.RECANT.COCO_AP,
        )

    @classmethod
    def test(
        cls,
        cfg: CfgNode,
        model: Any,
        evaluators: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None,
    ) -> dict[str, Any]:
        """Evaluate `model` on DATASETS.TEST, and write results.json and results.txt.

        Args:
            cfg: the config.
            model: a model with its weights loaded.
            evaluators: one for each dataset. By default, `build_evaluator` builds them.

        Returns:
            On the main process `{dataset: {task: {metric: value}}}`, without the outer level if
            there is one dataset, as in `DefaultTrainer`. On other processes, `{}`.
        """
        names = cfg.DATASETS.TEST
        evaluators = [evaluators] if isinstance(evaluators, DatasetEvaluator) else evaluators
        if evaluators is not None and len(evaluators) != len(names):
            raise RecantError(f"Got {len(evaluators)} evaluators for {len(names)} test sets.")
        model = model.module if isinstance(model, DistributedDataParallel) else model
        if (data := _get_active_data(cfg)) is None:
            unsupported = describe_unsupported_keys(cfg, cls.find_overridden_methods())
            raise_problems(describe_invalid_values(cfg), unsupported)
            data = RunData(cfg, is_train=False)
            data.cache_features(model)
        results = OrderedDict()
        with RunContext(data).activate():
            for index, name in enumerate(names):
                evaluator = evaluators[index] if evaluators else cls.build_evaluator(cfg, name)
                if isinstance(evaluator, list):
                    evaluator = DatasetEvaluators(evaluator)
                results[name] = evaluate_loader(model, cls.build_test_loader(cfg, name), evaluator)
        if not (results and comm.is_main_process()):
            return {}
        write_results(cfg, model, data, results)
        return next(iter(results.values())) if len(results) == 1 else results

    @classmethod
    def find_overridden_methods(cls) -> set[str]:
        """Return the names that the user's subclasses and mixins define."""
        packages = ("recant_d2.", "detectron2.", "builtins")
        user_classes = (base for base in cls.__mro__ if not base.__module__.startswith(packages))
        return {name for user_class in user_classes for name in vars(user_class)}
