"""Checkpoints load strictly, or raise an error that names the cause."""

import json
import os
import shutil

import pytest
import torch
from detectron2.modeling import build_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, BertConfig, BertModel

from recant_d2 import RecantError, load_weights
from recant_d2.checkpoint import (
    FORMAT,
    build_model_from_checkpoint,
    get_checkpoint_config,
    read_checkpoint,
    save_checkpoint,
    save_trainable_weights,
)
from recant_d2.modeling.pretrained import load_detr
from tests import factories

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def load_model(name):
    checkpoint = read_checkpoint(name)
    cfg = get_checkpoint_config(checkpoint)
    cfg.MODEL.DEVICE = "cpu"
    return build_model_from_checkpoint(cfg, checkpoint)


def assert_same_state(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)


def flip_middle_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


class DirectoryCreatingPayload:
    def __reduce__(self):
        return os.mkdir, ("code ran",)


@pytest.fixture
def model():
    return factories.build_small_model()


@pytest.fixture
def checkpoint_path(model, tmp_path):
    save_checkpoint(tmp_path / "model.pth", model, model.config)
    return tmp_path / "model.pth"


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda saved: saved.update(format=FORMAT + 1), "newer release"),
        (lambda saved: saved.update(extra=DirectoryCreatingPayload()), "could run code"),
        (lambda saved: saved["model"].pop("heads.box.0.bias"), "lacks heads.box.0.bias"),
        (lambda saved: saved["model"].update(calibration=torch.ones(2)), r"calibration is \(2,\)"),
        (lambda saved: saved["model"].update(other=torch.ones(2)), "lacks: other"),
    ],
)
def test_modified_checkpoint_is_refused(checkpoint_path, monkeypatch, modify, message):
    monkeypatch.chdir(checkpoint_path.parent)
    saved = torch.load(checkpoint_path)
    modify(saved)
    torch.save(saved, checkpoint_path)
    with pytest.raises(RecantError, match=message):
        load_model(checkpoint_path)
    assert os.listdir() == ["model.pth"]


def test_missing_or_damaged_model_is_named(checkpoint_path, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.pth").write_bytes(checkpoint_path.read_bytes()[:5000])
    save_trainable_weights(tmp_path / "flipped.safetensors", model, model.config)
    for path in (checkpoint_path, tmp_path / "flipped.safetensors"):
        flip_middle_bit(path)
    for name, message in [
        ("cut.pth", "damaged"),
        ("model.pth", "damaged.*checksum"),
        ("flipped.safetensors", "damaged.*checksum"),
        (".", "Name one.*cut.pth"),
        ("absent", "no model at"),
        ("output/run", "no model at output/run. Give"),
    ]:
        with pytest.raises(RecantError, match=message):
            load_model(name)


@pytest.mark.parametrize(
    ("key", "value"),
    [("RECANT.FUSION.HEADS", 2), ("MODEL.PIXEL_MEAN", [0.0] * 3), ("RECANT.TEXT.WORDS", ["dog"])],
)
def test_load_weights_refuses_another_architecture(key, value, checkpoint_path):
    with pytest.raises(RecantError, match=key):
        load_weights(factories.build_small_model(settings={key: value}), checkpoint_path)


@pytest.mark.parametrize("name", ["model_final.pth", "model.safetensors"])
def test_model_loads_without_its_local_pretrained_files(name, tmp_path):
    sources = tmp_path / "sources"
    BertModel(BertConfig(hidden_size=24, num_hidden_layers=1)).save_pretrained(sources)
    AutoTokenizer.from_pretrained(MINILM).save_pretrained(sources)
    torch.save(factories.build_small_model().vision.state_dict(), sources / "detr.pth")
    settings = {"RECANT.TEXT.PRETRAINED": sources, "RECANT.TEXT.FROZEN": True}
    model = factories.build_small_model(settings=settings | {"RECANT.VISION.FROZEN": True})
    model.config.RECANT.VISION.PRETRAINED = str(sources / "detr.pth")
    save = save_checkpoint if name.endswith(".pth") else save_trainable_weights
    save(tmp_path / "shared" / name, model, model.config)
    shutil.rmtree(sources)
    assert_same_state(load_model(tmp_path / "shared"), model)


def test_only_an_unchanged_public_encoder_is_omitted_and_its_digest_is_verified(tmp_path):
    settings = {"RECANT.TEXT.PRETRAINED": MINILM, "RECANT.TEXT.FROZEN": True}
    cfg, path = factories.build_config(settings=settings), tmp_path / "model.safetensors"
    model = build_model(cfg)
    save_trainable_weights(path, model, cfg)
    assert not any(key.startswith("text.") for key in load_file(path))
    assert_same_state(load_model(path), model)

    next(model.text.parameters()).data[7, 7] += 1e-3
    with pytest.raises(RecantError, match=r"RECANT\.TEXT\.PRETRAINED.*is not the one"):
        load_weights(model, path)
    save_trainable_weights(tmp_path / "changed.safetensors", model, cfg)
    assert_same_state(load_model(tmp_path / "changed.safetensors"), model)

    with safe_open(path, "pt") as file:  # the first release stored no digests
        metadata = json.loads(file.metadata()["recant"]) | {"format": 1}
    del metadata["digests"], metadata["checksum"]
    save_file(load_file(path), tmp_path / "old.safetensors", {"recant": json.dumps(metadata)})
    assert_same_state(load_model(tmp_path / "old.safetensors").fusion, model.fusion)


def test_region_encoder_is_identified_by_its_digest(siglip_directory, tmp_path):
    source = shutil.copytree(siglip_directory, tmp_path / "siglip")
    model = factories.build_small_model("proposed", settings={"RECANT.REGIONS.PRETRAINED": source})
    save_checkpoint(tmp_path / "model.pth", model, model.config)
    assert load_model(tmp_path / "model.pth").regions is not None
    flip_middle_bit(source / "model.safetensors")
    with pytest.raises(RecantError, match=r"RECANT\.REGIONS\.PRETRAINED.*is not the one"):
        load_model(tmp_path / "model.pth")


@pytest.mark.parametrize(
    ("key", "converted_key"),
    [
        ("backbone.0.body.layer3.22.conv1.weight", "backbone.res4.22.conv1.weight"),
        ("transformer.encoder.layers.6.linear1.bias", "layers.6.feedforward.0.bias"),
    ],
)
def test_detr_weights_of_a_deeper_model_are_refused(key, converted_key, tmp_path):
    settings = {"MODEL.BACKBONE.NAME": "build_resnet_backbone", "RECANT.VISION.LAYERS": 0}
    settings |= {"MODEL.RESNETS.WIDTH_PER_GROUP": 2, "MODEL.RESNETS.RES2_OUT_CHANNELS": 8}
    vision = factories.build_small_model(settings=settings).vision
    weights = vision.state_dict() | {
        "class_embed.bias": torch.ones(92)
    }  # unused without a proposer
    torch.save(weights, tmp_path / "detr.pth")
    load_detr(vision, str(tmp_path / "detr.pth"))
    torch.save(weights | {key: torch.ones(3)}, tmp_path / "deeper.pth")
    with pytest.raises(RecantError, match=f"lacks: {converted_key}"):
        load_detr(vision, str(tmp_path / "deeper.pth"))
