"""Each proposal generator gives its library's own detections, and is rebuilt from its spec."""

import json
import pickle
from pathlib import Path

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from PIL import Image

from recant_d2 import RecantError
from recant_d2.data.generate.shapes import FORMS
from recant_d2.modeling.encoders.detector import DetectorEncoder
from recant_d2.modeling.pretrained import STOCK_DETR
from recant_d2.modeling.proposal_generator.base import merge_detections
from recant_d2.modeling.proposal_generator.build import load_detector
from recant_d2.modeling.proposal_generator.detectron2 import Detectron2ProposalGenerator
from recant_d2.modeling.proposal_generator.detectron2_config import read_detector_config
from tests.factories import ROOT, build_image
from tests.generate_factories import write_text
from tests.proposal_factories import RETINANET_CONFIG, compute_recall, get_proposals, read_pixels


def assert_spec_rebuilds(generator, pixels):
    spec = json.loads(json.dumps(generator.get_spec()))
    rebuilt = type(generator).from_spec(spec, generator.num_proposals)
    rebuilt.load_state_dict(generator.state_dict())
    assert rebuilt.class_names == generator.class_names
    expected = get_proposals(generator, pixels)
    assert len(expected[0])
    torch.testing.assert_close(get_proposals(rebuilt, pixels), expected, atol=1e-3, rtol=0)


def test_merge_detections_keeps_each_class_score_of_one_object():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 10.5], [4, 0, 14, 10]])
    kept, classes = merge_detections(
        boxes, torch.tensor([0.3, 0.6, 0.5]), torch.tensor([0, 1, 1]), 2
    )
    torch.testing.assert_close(kept, boxes[1:])
    torch.testing.assert_close(classes, torch.tensor([[0.3, 0.6], [0, 0.5]]))


def test_detectron2_proposals_equal_default_predictor(retinanet_files, shapes_yolo):
    generator = load_detector(*retinanet_files, FORMS, 100)
    assert compute_recall(generator, shapes_yolo[1]["val"]) > 0.9
    cfg = get_cfg()
    cfg.merge_from_file(retinanet_files[0])
    cfg.MODEL.WEIGHTS = retinanet_files[1]
    pixels = read_pixels(Image.open(next(iter(shapes_yolo[1]["val"]))).resize((300, 260)))
    expected = DefaultPredictor(cfg)(pixels.flip(0).permute(1, 2, 0).numpy())["instances"]
    boxes, scores, labels = get_proposals(generator, pixels)
    indices = torch.cdist(boxes, expected.pred_boxes.tensor).argmin(1)
    assert indices[0] == 0 and 3 <= len(boxes) < 100
    torch.testing.assert_close(boxes, expected.pred_boxes.tensor[indices], atol=1e-2, rtol=0)
    torch.testing.assert_close(scores[0], expected.scores[0])
    assert labels[0] == expected.pred_classes[0]
    assert_spec_rebuilds(generator, pixels)


def test_model_zoo_pickle_loads_without_running_code(retinanet_files, tmp_path):
    weights = torch.load(retinanet_files[1])["model"]
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    path = tmp_path / "model.pkl"
    path.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2"}, protocol=2))
    generator = load_detector(retinanet_files[0], str(path), FORMS, 8)
    torch.testing.assert_close(generator.model.state_dict(), weights)
    path.write_bytes(pickle.dumps({"model": arrays, "directory": Path()}))
    with pytest.raises(RecantError, match="refers to pathlib"):
        load_detector(retinanet_files[0], str(path), FORMS, 8)


@pytest.mark.parametrize(
    "name",
    [
        "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
        "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.py",
    ],
)
def test_model_zoo_config_is_rebuilt_from_plain_data(name):
    torch.manual_seed(0)
    config = read_detector_config(name)
    assert (config.min_size, config.max_size, config.image_format) == (800, 1333, "BGR")
    generator = Detectron2ProposalGenerator(config._replace(min_size=64), (), 8)
    assert generator.class_names == MetadataCatalog.get("coco_2017_val").thing_classes
    rebuilt = Detectron2ProposalGenerator.from_spec(generator.get_spec(), 8)
    assert repr(rebuilt) == repr(generator)


def test_stored_lazy_config_cannot_call_other_functions():
    model = json.dumps({"_target_": {"_callable_": "json:dumps"}, "obj": 1})
    config = {"model": model, "is_lazy": True, "min_size": 0, "max_size": 0}
    config |= {"image_format": "RGB", "datasets": []}
    spec = {"config": json.dumps(config), "class_names": "[]"}
    with pytest.raises(RecantError, match="calls json:dumps"):
        Detectron2ProposalGenerator.from_spec(spec, 8)


def test_transformers_detr_proposals_equal_its_pipeline():
    from transformers import pipeline

    generator = load_detector(STOCK_DETR, "", (), 32)
    assert len(generator.class_names) == 80
    generator.processor.size = type(generator.processor.size)(shortest_edge=256, longest_edge=400)
    path = ROOT / "docs/pictures/coffee.jpg"
    detect = pipeline("object-detection", generator.model, image_processor=generator.processor)
    expected = sorted(detect(str(path), threshold=0.8), key=lambda row: -row["score"])
    boxes, scores, labels = (
        x[: len(expected)] for x in get_proposals(generator, read_pixels(path))
    )
    assert "cup" in [row["label"] for row in expected]
    assert [generator.class_names[label] for label in labels] == [row["label"] for row in expected]
    assert scores.tolist() == pytest.approx([row["score"] for row in expected], abs=1e-4)
    expected_boxes = torch.tensor([list(row["box"].values()) for row in expected])
    torch.testing.assert_close(boxes, expected_boxes.clamp(min=0).float(), atol=3, rtol=0)
    assert_spec_rebuilds(generator, read_pixels(path))


def test_cache_key_covers_weights_preprocessing_and_count(retinanet_files, tmp_path):
    config_file, weights_file = retinanet_files
    resized = write_text(tmp_path / "a.yaml", RETINANET_CONFIG.replace("TEST: 128", "TEST: 96"))
    generators = [load_detector(config_file, weights_file, FORMS, count) for count in (8, 8, 8, 9)]
    generators.append(load_detector(str(resized), weights_file, FORMS, 8))
    generators[2].model.head.cls_score.bias.data += 1
    keys = [DetectorEncoder(generator).get_cache_key() for generator in generators]
    assert keys[0] == keys[1] and len(set(keys)) == 4


def test_image_without_detections_is_all_padding(retinanet_files):
    generator = load_detector(*retinanet_files, FORMS, 8)
    generator.model.head.cls_score.bias.data -= 100
    features = DetectorEncoder(generator)(build_image()[None])
    assert features["proposal_mask"].tolist() == [[False] * 8]
    assert not features["classes"].any()
    assert all(value.isfinite().all() for value in features.values())


def test_invalid_detector_errors_name_the_cause(retinanet_files, dinov2_directory, tmp_path):
    config_file, weights_file = retinanet_files

    def write_config(name, old, new):
        return str(write_text(tmp_path / name, RETINANET_CONFIG.replace(old, new)))

    for arguments, message in [
        (("missing.yaml", weights_file, ()), "no Detectron2 config at missing.yaml"),
        ((config_file, "", ()), "needs its trained weights"),
        ((config_file, "missing.pth", ()), "no weights file at missing.pth"),
        ((config_file, weights_file, ["a"]), "1 class names .* has 3 classes"),
        ((write_config("a.yaml", "CLASSES: 3", "CLASSES: 4"), weights_file, ()), "cls_score"),
        ((write_config("b.yaml", "CONVS: 1", "CONVS: 2"), weights_file, ()), "lacks head"),
        ((write_config("c.yaml", "RetinaNet", "MyNet"), weights_file, ()), "MyNet.*Import"),
        ((write_config("d.yaml", "MODEL", "model"), weights_file, ()), "not describe a detector"),
        ((dinov2_directory, "", ()), "AutoModelForObjectDetection cannot load"),
        ((STOCK_DETR, weights_file, ()), "need a Detectron2 config"),
    ]:
        with pytest.raises(RecantError, match=message):
            load_detector(*arguments, 8)
