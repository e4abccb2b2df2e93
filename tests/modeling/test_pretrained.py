import argparse
import re

import pytest
import torch
from detectron2.modeling import build_backbone
from safetensors.torch import load_file
from transformers import AutoTokenizer, DetrForObjectDetection, DistilBertConfig, DistilBertModel

from recant_d2.config import load_config
from recant_d2.errors import RecantError
from recant_d2.modeling.batching import unbatch_features
from recant_d2.modeling.layers import fold_frozen_norms
from recant_d2.modeling.pretrained import STOCK_DETR, load_detr, resolve_model_directory
from recant_d2.modeling.proposal_generator.detr import CLASSES
from recant_d2.modeling.text import TextEncoder
from recant_d2.modeling.vision import VisionEncoder
from tests import factories


def build_encoder(source=""):
    return VisionEncoder(load_config("custom.yaml", ["RECANT.VISION.PRETRAINED", str(source)]))


@pytest.fixture(scope="module")
def stock():
    return build_encoder(STOCK_DETR)


@pytest.fixture(scope="module")
def original_layout():
    """The stock weights under the names that DETR's own repository gives them."""
    weights = load_file(
        resolve_model_directory(STOCK_DETR, "model.safetensors") / "model.safetensors"
    )
    names = [
        (r"model.backbone.conv_encoder.model", "backbone.0.body"),
        (r"model.input_projection", "input_proj"),
        (r"model.query_position_embeddings", "query_embed"),
        (r"class_labels_classifier", "class_embed"),
        (r"bbox_predictor", "bbox_embed"),
        (r"decoder.layernorm", "decoder.norm"),
        (r"self_attn_layer_norm", "norm1"),
        (r"encoder_attn_layer_norm", "norm2"),
        (r"(encoder.layers.\d).final_layer_norm", r"\1.norm2"),
        (r"final_layer_norm", "norm3"),
        (r"encoder_attn", "multihead_attn"),
        (r"\.fc", ".linear"),
        (r"^model", "transformer"),
    ]
    for pattern, replacement in names:
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    for name in [name for name in weights if "q_proj" in name]:
        projections = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(projections)
    return weights


def test_vision_encoder_equals_transformers_detr(stock):
    reference = DetrForObjectDetection.from_pretrained(STOCK_DETR).eval()
    pixels = factories.build_image(200, 333)
    with torch.no_grad():
        expected = reference(((pixels - stock.pixel_mean) / stock.pixel_std)[None])
        [features] = unbatch_features(stock(pixels[None]))
    tolerances = {"atol": 1e-3, "rtol": 0}
    visual = expected.encoder_last_hidden_state[0]
    torch.testing.assert_close(features["visual"].flatten(0, 1), visual, **tolerances)
    classes = expected.logits[0].softmax(-1)[:, list(CLASSES)]
    topk_indices = classes.amax(-1).topk(32).indices
    torch.testing.assert_close(features["classes"], classes[topk_indices], **tolerances)
    torch.testing.assert_close(
        features["boxes"], expected.pred_boxes[0, topk_indices], **tolerances
    )


def test_original_detr_layout_loads_the_same_weights(stock, original_layout, tmp_path):
    torch.save({"model": original_layout, "args": argparse.Namespace(lr=1)}, tmp_path / "detr.pth")
    loaded = build_encoder(tmp_path / "detr.pth")
    torch.testing.assert_close(loaded.state_dict(), stock.state_dict(), atol=0, rtol=0)


def test_missing_or_mismatched_weight_is_named(original_layout, tmp_path):
    name, vision = "backbone.0.body.layer3.1.bn2.running_var", build_encoder()
    torch.save({k: v for k, v in original_layout.items() if k != name}, tmp_path / "a.pth")
    with pytest.raises(RecantError, match=r"lacks backbone.res4.1.conv2.norm.running_var\."):
        load_detr(vision, str(tmp_path / "a.pth"))
    torch.save(original_layout | {name: torch.ones(3)}, tmp_path / "b.pth")
    with pytest.raises(RecantError, match=r"running_var is \(3,\), not \(256,\)"):
        load_detr(vision, str(tmp_path / "b.pth"))
    with pytest.raises(RecantError, match=r"c\.pth.*TransVG"):
        load_detr(vision, str(tmp_path / "c.pth"))


def test_folded_norms_give_the_stock_outputs_and_gradients(stock):
    cfg = load_config("base.yaml")
    plain, folded = build_backbone(cfg), build_backbone(cfg)
    fold_frozen_norms(folded)
    results = []
    for backbone in (plain, folded):
        backbone.load_state_dict(stock.backbone.state_dict())
        maps = backbone(factories.build_image()[None] / 128 - 1)
        maps["res5"].square().mean().backward()
        results.append(
            (maps, backbone.res3[0].conv1.weight.grad, backbone.res5[2].conv3.weight.grad)
        )
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-2)


def test_bert_like_directory_loads(tmp_path):
    config = DistilBertConfig(dim=32, hidden_dim=32, n_layers=1, n_heads=2)
    encoder = DistilBertModel(config).eval()
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    encoder.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    text = TextEncoder(load_config("base.yaml", ["RECANT.TEXT.PRETRAINED", str(tmp_path)])).eval()
    expected = encoder(tokenizer("Two café dogs", return_tensors="pt").input_ids).last_hidden_state
    torch.testing.assert_close(text(*text.tokenize(["Two café dogs"])), expected)
