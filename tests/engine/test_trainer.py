"""`Trainer` as a library user subclasses it."""

import random

import numpy as np
import pytest
import torch
from detectron2.data import build_detection_test_loader
from detectron2.engine import HookBase, hooks
from detectron2.evaluation import DatasetEvaluator
from detectron2.modeling import build_model
from detectron2.utils.events import EventWriter
from fvcore.common.param_scheduler import LinearParamScheduler

from recant_d2 import RecantError, Trainer, build_train_loader, load_dataset
from recant_d2.data.mapper import ExpressionMapper
from tests import factories
from tests.engine.helpers import assert_same_weights, read_results


def build_frozen_config(output_directory, dataset, settings=None, source="selected"):
    own = {"OUTPUT_DIR": output_directory, "DATASETS.TRAIN": (dataset,), "SOLVER.MAX_ITER": 6}
    cfg = factories.build_config(source, own | (settings or {}))
    cfg.freeze()
    return cfg


class Interrupt(HookBase):
    def before_step(self):
        if self.trainer.iter == 4:
            raise InterruptedError


class StepCounter(HookBase):
    count = 0

    def after_step(self):
        self.count += 1

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class SampleCounter(DatasetEvaluator):
    def reset(self):
        self.count = 0

    def process(self, inputs, outputs):
        self.count += len(outputs)

    def evaluate(self):
        return {"samples": {"count": self.count}}


class RateWriter(EventWriter):
    def __init__(self, trainer):
        self.trainer, self.rates = trainer, {}

    def write(self):
        rate, iteration = self.trainer.storage.latest()["lr"]
        self.rates[iteration] = rate


class CustomTrainer(Trainer):
    """Overrides every method, with parts that know nothing of exact resume."""

    @classmethod
    def build_model(cls, cfg):
        return build_model(cfg)

    @classmethod
    def build_optimizer(cls, cfg, model):
        return torch.optim.SGD(model.parameters(), cfg.SOLVER.BASE_LR, cfg.SOLVER.MOMENTUM)

    @classmethod
    def build_lr_scheduler(cls, cfg, optimizer):
        return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @classmethod
    def build_train_loader(cls, cfg):
        return (batch[::-1] for batch in build_train_loader(cfg))

    @classmethod
    def build_test_loader(cls, cfg, dataset_name):
        records = load_dataset(dataset_name).records[:5]
        return build_detection_test_loader(records, mapper=ExpressionMapper(cfg, False))

    @classmethod
    def build_evaluator(cls, cfg, dataset_name):
        return SampleCounter()

    def build_hooks(self):
        self.counter = StepCounter()
        return [*super().build_hooks(), self.counter]

    def build_writers(self):
        self.writer = RateWriter(self)
        return [self.writer]


def test_subclass_parts_are_used_and_resume_exactly(tmp_path, shapes_file):
    settings = {"DATASETS.TEST": (shapes_file,), "SOLVER.CHECKPOINT_PERIOD": 3}
    settings |= {"SOLVER.MOMENTUM": 0.8, "RECANT.FUSION.DROPOUT": 0.1}
    uninterrupted = CustomTrainer(build_frozen_config(tmp_path / "a", shapes_file, settings))
    uninterrupted.resume_or_load(resume=False)
    assert uninterrupted.train()["samples"] == {"count": 5}
    assert read_results(tmp_path / "a")[shapes_file]["samples"] == {"count": 5}
    assert uninterrupted.writer.rates == pytest.approx({i: 0.01 * 0.5**i for i in range(6)})

    cfg = build_frozen_config(tmp_path / "b", shapes_file, settings)
    interrupted = CustomTrainer(cfg)
    interrupted.register_hooks([Interrupt()])
    with pytest.raises(InterruptedError):
        interrupted.train()
    assert not (tmp_path / "b/results.json").exists()
    resumed = CustomTrainer(cfg)
    resumed.resume_or_load(resume=True)
    resumed.train()
    assert (resumed.start_iter, resumed.counter.count) == (3, 6)
    assert_same_weights(tmp_path / "b", tmp_path / "a")


def test_config_and_global_random_state_are_unchanged(tmp_path, shapes_file):
    def get_state():
        return cfg.dump(), random.getstate(), np.random.get_state()[1].tolist()

    cfg = build_frozen_config(tmp_path, shapes_file, {"SEED": -1, "SOLVER.MAX_ITER": 0})
    state, torch_state = get_state(), torch.get_rng_state()
    trainer = Trainer(cfg)
    trainer.train()
    assert get_state() == state
    assert torch.get_rng_state().equal(torch_state)
    assert (trainer.cfg.SOLVER.MAX_ITER, trainer.cfg.is_frozen()) == (6, True)
    assert "circle" in trainer.cfg.RECANT.TEXT.WORDS

    model = factories.read_model_weights(tmp_path)
    for start in (Trainer.train, lambda trainer: trainer.resume_or_load(resume=False)):
        with pytest.raises(RecantError, match="already holds a run"):
            start(Trainer(cfg))
    torch.testing.assert_close(factories.read_model_weights(tmp_path), model, atol=0, rtol=0)


def test_wrapped_loader_keeps_feature_caching_and_accumulation(tmp_path, shapes_file):
    class WrappingTrainer(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            yield from super().build_train_loader(cfg)

    settings, micro_batches = {"RECANT.SOLVER.ACCUMULATE": 2}, []
    trainer = WrappingTrainer(build_frozen_config(tmp_path, shapes_file, settings, "proposed"))
    trainer.model.register_forward_pre_hook(lambda _, inputs: micro_batches.append(inputs[0]))
    trainer.train()
    assert [len(micro_batch) for micro_batch in micro_batches] == [4] * 12
    assert all("features" in sample for batch in micro_batches for sample in batch)


def test_stock_best_checkpointer_and_param_scheduler(tmp_path, shapes_file):
    class BestTrainer(Trainer):
        @classmethod
        def build_lr_scheduler(cls, cfg, optimizer):
            return LinearParamScheduler(1.0, 0.4)

        def build_hooks(self):
            best = hooks.BestCheckpointer(2, self.checkpointer, "grec/Pr", file_prefix="top")
            return [*super().build_hooks(), best]

    settings = {"DATASETS.TEST": (shapes_file,), "TEST.EVAL_PERIOD": 2}
    trainer = BestTrainer(build_frozen_config(tmp_path, shapes_file, settings))
    trainer.train()
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(0.004)
    assert torch.load(tmp_path / "top.pth")["iteration"] in (1, 3, 6)
    assert (tmp_path / "last_checkpoint").read_text() == "model_final.pth"


def test_class_methods_evaluate_without_an_instance(trained_run, tmp_path, shapes_file):
    [(dataset, expected)] = read_results(trained_run).items()
    settings = {"MODEL.WEIGHTS": trained_run, "OUTPUT_DIR": tmp_path, "MODEL.DEVICE": "cpu"}
    settings |= {"DATASETS.TEST": (dataset, shapes_file), "DATASETS.TRAIN": ()}
    cfg = factories.load_config("quick/shapes.yaml", factories.to_overrides(settings))
    cfg.freeze()
    model = Trainer.build_model(cfg)
    results = Trainer.test(cfg, model, [Trainer.build_evaluator(cfg, dataset), SampleCounter()])
    assert results[dataset]["grec"] == pytest.approx(expected["grec"], abs=0.6)
    assert results[shapes_file] == {"samples": {"count": 48}}


def test_reference_world_size_scales_the_recipe(tmp_path, shapes_file):
    cfg = build_frozen_config(tmp_path, shapes_file, {"SOLVER.REFERENCE_WORLD_SIZE": 2})
    solver = Trainer(cfg).cfg.SOLVER
    assert (solver.IMS_PER_BATCH, solver.BASE_LR, solver.MAX_ITER) == (4, 0.005, 12)
