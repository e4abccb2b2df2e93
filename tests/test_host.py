"""Use inside another project's Detectron2 code."""

import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from detectron2.config import LazyConfig, get_cfg, instantiate
from detectron2.data import build_detection_test_loader
from detectron2.engine import DefaultTrainer, SimpleTrainer, hooks
from detectron2.evaluation import inference_on_dataset
from detectron2.modeling import BACKBONE_REGISTRY, build_model
from torch.nn.parallel import DistributedDataParallel

from recant_d2 import (
    GRECEvaluator,
    Predictor,
    add_recant_config,
    build_train_loader,
    load_dataset,
    load_weights,
    prepare_config,
    shipped_config,
)
from recant_d2.data.mapper import ExpressionMapper
from recant_d2.engine.solver import build_optimizer
from recant_d2.engine.step import NO_BUFFER_SYNC
from recant_d2.modeling.encoders.bert import build_small_language_model
from recant_d2.modeling.encoders.small_backbone import SmallBackbone
from tests import factories
from tests.engine.helpers import read_results

STOCK_SCRIPT = """
import sys, recant_d2
assert "torch" not in sys.modules
from detectron2.data import DatasetCatalog
assert "recant_grefcoco_testA" in DatasetCatalog
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from recant_d2 import add_recant_config

cfg = get_cfg()
add_recant_config(cfg)
cfg.merge_from_file(sys.argv[1] + "/config.yaml")
model = build_model(cfg).eval()
DetectionCheckpointer(model).load(sys.argv[1] + "/model_final.pth")
image = torch.zeros(3, 128, 128)
image[0, 20:50, 30:60] = 230
[output] = model([{"image": image, "expression": "the red square", "height": 256, "width": 256}])
print(output["candidates"].pred_boxes.tensor[0].tolist())
"""


def test_stock_script_registers_lazily_and_runs_a_trained_model(trained_run):
    output = subprocess.check_output([sys.executable, "-c", STOCK_SCRIPT, trained_run], text=True)
    assert eval(output) == pytest.approx([60, 40, 120, 100], abs=14)


def test_import_without_detectron2_gives_installation_commands():
    code = "import sys; sys.modules['detectron2'] = None; import recant_d2"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "conda install -c conda-forge detectron2" in process.stderr


def test_dependency_import_error_is_reported_as_the_cause():
    code = "import torch; del torch.jit.script; from recant_d2 import Predictor"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "'torch.jit' has no attribute 'script'" in process.stderr.splitlines()[-1]


def test_add_recant_config_changes_no_other_key():
    cfg = get_cfg()
    add_recant_config(cfg)
    assert cfg.pop("RECANT").THRESHOLD == 0.7
    assert cfg == get_cfg()


def test_stock_loader_and_inference_reproduce_the_runs_results(trained_run):
    [(dataset, expected)] = read_results(trained_run).items()
    cfg = factories.load_config(trained_run / "config.yaml", ["MODEL.MASK_ON", False])
    model = build_model(cfg)
    load_weights(model, trained_run)
    records = load_dataset(dataset).records
    loader = build_detection_test_loader(records, mapper=ExpressionMapper(cfg, False))
    scores = inference_on_dataset(model, loader, GRECEvaluator())["grec"]
    assert scores["Pr"] == pytest.approx(expected["grec"]["Pr"], abs=1)
    assert scores["Pr"] > scores["Pr_nothing"] + 15


class StockTrainer(DefaultTrainer):
    build_optimizer = staticmethod(build_optimizer)
    build_train_loader = staticmethod(build_train_loader)


def test_default_trainer_clips_and_saves_a_model_with_a_vocabulary(tmp_path, shapes_file):
    settings = {"DATASETS.TRAIN": (shapes_file,), "OUTPUT_DIR": tmp_path}
    cfg = prepare_config(factories.build_config(settings=settings))
    (tmp_path / "config.yaml").write_text(cfg.dump())  # as `default_setup` does
    trainer = StockTrainer(cfg)
    trainer.train()
    gradients = [parameter.grad for parameter in trainer.model.parameters()]
    assert torch.nn.utils.get_total_norm(gradients).item() == pytest.approx(1.0, rel=1e-3)
    assert trainer.max_iter == 6  # one epoch of 48 expressions
    tokenizer = Predictor.load(tmp_path, device="cpu").model.text.tokenizer
    assert tokenizer.encode("circle").tokens == ["[CLS]", "circle", "[SEP]"]


@pytest.mark.parametrize("masks", [False, True])
def test_fpn_trains_under_default_distributed_data_parallel(masks, tmp_path):
    settings = {
        "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
        "MODEL.FPN.IN_FEATURES": ["res2", "res3", "res4", "res5"],
        "MODEL.FPN.OUT_CHANNELS": 16,
        "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    }
    model = factories.build_small_model(masks=masks, settings=settings)
    batch = factories.build_training_batch()
    dist.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        wrapped = DistributedDataParallel(model, **NO_BUFFER_SYNC)
        for samples in (batch[:1], batch, batch):  # an unused parameter fails the next forward
            sum(wrapped(samples).values()).backward()
    finally:
        dist.destroy_process_group()
    assert model.vision.backbone.fpn_output5.weight.grad.abs().sum() > 0
    assert bool(model.vision.backbone.fpn_output2.weight.grad.any()) == masks


@BACKBONE_REGISTRY.register()
class BackboneWithoutDivisibility(SmallBackbone):
    """Like Swin on Detectron2's main branch, its property reads an attribute that is never set."""

    def __init__(self, cfg, input_shape):
        super().__init__()

    @property
    def size_divisibility(self):
        return self._size_divisibility


def test_backbone_without_size_divisibility_gives_the_same_losses():
    settings = {"MODEL.BACKBONE.NAME": "BackboneWithoutDivisibility"}
    batch = factories.build_training_batch()
    actual = factories.build_small_model(masks=True, settings=settings)(batch)
    torch.testing.assert_close(actual, factories.build_small_model(masks=True)(batch))


def test_lazy_config_builds_the_yaml_model_and_trains(shapes_file):
    lazy = LazyConfig.load(shipped_config("lazy/grec_r50.py"))
    lazy.model.vision.pretrained, lazy.model.fusion.text_dim = "", 64
    lazy.model.text.language_model = {
        "_target_": build_small_language_model,
        **{"words": [], "hidden_dim": 64, "num_layers": 1, "max_tokens": 40},
    }
    for loader in (lazy.dataloader.train, lazy.dataloader.test):
        loader.records.names, loader.num_workers = shapes_file, 0
    lazy.dataloader.train.mapper.long_side, lazy.dataloader.train.total_batch_size = 64, 2
    overrides = ["RECANT.VISION.PRETRAINED", "", "RECANT.TEXT.PRETRAINED", ""]
    cfg = factories.load_config("grec_r50.yaml", [*overrides, "MODEL.DEVICE", "cpu"])
    model, reference = instantiate(lazy.model), build_model(cfg)
    reference.load_state_dict(model.state_dict())
    batch, losses = next(iter(instantiate(lazy.dataloader.train))), []
    for module in (model, reference):
        torch.manual_seed(0)
        losses.append(module(batch))
    torch.testing.assert_close(*losses)

    lazy.optimizer.params.model = model
    optimizer = instantiate(lazy.optimizer)
    summaries = [
        [(len(g["params"]), g["lr"], g["weight_decay"]) for g in each.param_groups]
        for each in (optimizer, build_optimizer(cfg, reference))
    ]
    assert summaries[0] == summaries[1]
    trainer = SimpleTrainer(model, instantiate(lazy.dataloader.train), optimizer)
    trainer.register_hooks([hooks.LRScheduler(scheduler=instantiate(lazy.lr_multiplier))])
    trainer.train(0, 3)
    rates = [rate for rate, _ in trainer.storage.history("lr").values()]
    assert rates == pytest.approx([rates[0], rates[0], rates[0] / 10])
    loader, evaluator = instantiate(lazy.dataloader.test), instantiate(lazy.dataloader.evaluator)
    assert inference_on_dataset(model, loader, evaluator)["grec"]["Pr_nothing"] == 25


def test_paper_model_overfits_samples_with_zero_to_three_targets(shapes_file):
    """The paper's architecture and losses, at a reduced size."""
    torch.manual_seed(0)
    cfg = factories.load_config(
        "grec_r50.yaml", factories.to_overrides(factories.SMALL_MODEL_SETTINGS)
    )
    cfg.MODEL.BACKBONE.NAME, cfg.RECANT.DATA.LONG_SIDE = "build_recant_small_backbone", 128
    cfg.RECANT.AUGMENT.merge_from_list(["SHRINK_STEPS", 0, "COLOUR_JITTER", 0.0])
    cfg.RECANT.VISION.merge_from_list(["PRETRAINED", "", "WIDTH", 64])
    cfg.RECANT.FUSION.merge_from_list(["WIDTH", 64, "FEEDFORWARD", 128, "DROPOUT", 0.0])
    cfg.RECANT.TEXT.PRETRAINED = ""
    cfg.RECANT.TEXT.MAX_TOKENS = 80
    all_records = load_dataset(shapes_file).records
    records = [
        r for n in range(4) for r in [r for r in all_records if len(r["annotations"]) == n][:2]
    ]
    model, batch = build_model(cfg), list(map(ExpressionMapper(cfg), records))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=400)
    for _ in range(400):
        optimizer.zero_grad()
        sum(model(batch).values()).backward()
        optimizer.step()
        scheduler.step()
    loader = [list(map(ExpressionMapper(cfg, False), records))]
    results = inference_on_dataset(model, loader, GRECEvaluator())["grec"]
    assert [results[f"Pr_targets_{count}"] for count in ("0", "1", "2", "3+")] == [100] * 4
