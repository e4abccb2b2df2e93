"""Training, prediction and labelling with a user's detector."""

import shutil
from pathlib import Path

import pytest
import torch
from torchvision.ops import box_iou

from recant_d2 import Predictor, RecantError, Trainer
from recant_d2.cli.main import main
from recant_d2.data.generate.shapes import FORMS
from tests.factories import assert_same_instances
from tests.generate_factories import get_imported_boxes, run_generate
from tests.proposal_factories import build_run_config, run_training


def get_detector_settings(config_file, weights_file):
    return {
        "RECANT.PROPOSALS.DETECTOR": config_file,
        "RECANT.PROPOSALS.WEIGHTS": weights_file,
        "RECANT.PROPOSALS.CLASS_NAMES": list(FORMS),
    }


@pytest.fixture(scope="module")
def detectron2_run(retinanet_files, shapes_expressions, tmp_path_factory):
    """A run, and its results. Its detector's files are deleted afterwards."""
    directory = tmp_path_factory.mktemp("detectron2_run")
    copies = [shutil.copy(path, directory) for path in retinanet_files]
    settings = get_detector_settings(*copies) | {"DATASETS.TEST": (shapes_expressions[1],)}
    settings |= {"SOLVER.MAX_ITER": 150, "SOLVER.IMS_PER_BATCH": 32, "SOLVER.BASE_LR": 0.01}
    _, results = run_training(build_run_config(directory / "run", shapes_expressions[0], settings))
    for path in copies:
        Path(path).unlink()
    return directory / "run", results["grec"]


def test_run_learns_and_has_no_detr(detectron2_run):
    directory, results = detectron2_run
    assert results["Pr"] > results["Pr_nothing"] + 5
    keys = torch.load(directory / "model_final.pth")["model"]
    assert all(key.startswith("vision.proposer.") for key in keys if key.startswith("vision."))


def test_checkpoint_and_export_are_self_contained(detectron2_run, shapes_yolo, tmp_path):
    checkpoint = shutil.copy(detectron2_run[0] / "model_final.pth", tmp_path)
    image = next(iter(shapes_yolo[1]["val"]))
    predictor = Predictor.load(checkpoint, threshold=0.0)
    [expected] = predictor(image, ["all circles"])
    assert 3 <= len(expected) <= 16
    maps = predictor.look(image).attention("all circles")
    torch.testing.assert_close(torch.as_tensor(maps).sum((1, 2)), torch.ones(len(expected)))

    export = ["export", "--model", checkpoint, "--output", str(tmp_path / "export")]
    with pytest.raises(SystemExit, match="cannot be traced"):
        main(export)
    main([*export, "--format", "safetensors"])
    [actual] = Predictor.load(tmp_path / "export", threshold=0.0)(image, ["all circles"])
    assert_same_instances(actual, expected)


def test_image_without_detections_has_no_target(detectron2_run, shapes_yolo):
    predictor = Predictor.load(detectron2_run[0], threshold=0.0)
    predictor.model.vision.proposer.model.test_score_thresh = 1.0
    [instances] = predictor(next(iter(shapes_yolo[1]["val"])), ["the square"])
    assert len(instances) == 0


def test_mask_head_adds_a_visual_encoder(retinanet_files, shapes_file, shapes_yolo, tmp_path):
    settings = get_detector_settings(*retinanet_files) | {
        "MODEL.MASK_ON": True,
        "MODEL.BACKBONE.NAME": "build_recant_small_backbone",
        "RECANT.DATA.LONG_SIDE": 128,
        "RECANT.VISION.PRETRAINED": "",
        "RECANT.VISION.LAYERS": 0,
    }
    run_training(build_run_config(tmp_path, shapes_file, settings))
    image = next(iter(shapes_yolo[1]["val"]))
    [instances] = Predictor.load(tmp_path, threshold=0.0)(image, ["the circle"])
    assert len(instances) and instances.pred_masks.shape == (len(instances), 128, 128)


def test_conflicting_settings_are_rejected(retinanet_files, shapes_expressions, tmp_path):
    detector = get_detector_settings(*retinanet_files)
    for settings, message in [
        (detector | {"MODEL.WEIGHTS": "starter"}, "was trained with RECANT.PROPOSALS"),
        (detector | {"RECANT.TOKENS.SOURCE": "selected"}, "requires RECANT.TOKENS.SOURCE proposed"),
        (detector | {"RECANT.PROPOSALS.DETECTOR": ""}, "WEIGHTS requires"),
    ]:
        with pytest.raises(RecantError, match=message):
            Trainer(build_run_config(tmp_path, shapes_expressions[0], settings))


def test_generate_labels_with_a_detector_or_a_run(
    retinanet_files, detectron2_run, shapes_yolo, tmp_path
):
    images = shutil.copytree(shapes_yolo[0] / "val/images", tmp_path / "images")
    output, options = tmp_path / "rows.jsonl", ["--detector", retinanet_files[0]]
    options += ["--detector-weights", retinanet_files[1]]
    with pytest.raises(SystemExit, match="does not name its 3 classes"):
        run_generate(images, output, *options)
    rows = run_generate(images, output, *options, "--detector-classes", *FORMS)
    assert {row["labels"] for row in rows} == {"model"}
    is_correct = []
    for stem, objects in get_imported_boxes(rows).items():
        boxes, labels = shapes_yolo[1]["val"][shapes_yolo[0] / f"val/images/{stem}.png"]
        for name, box in objects:
            iou, index = box_iou(torch.tensor([box]), boxes)[0].max(0)
            is_correct.append(bool(iou > 0.5) and FORMS[labels[index]] == name)
    assert len(is_correct) >= 10 and sum(is_correct) >= 0.8 * len(is_correct)
    run_rows = run_generate(images, output, "--detector", detectron2_run[0])
    assert get_imported_boxes(run_rows) == get_imported_boxes(rows)
