import pickle

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators, inference_on_dataset
from detectron2.structures import Boxes, BoxMode, Instances
from detectron2.utils import comm

from recant_d2 import GRECEvaluator, RecantError
from recant_d2.data.catalog import load_dataset
from recant_d2.evaluation.predictions import read_predictions
from recant_d2.evaluation.scoring import score_predictions
from recant_d2.utils.rle import decode_segmentation
from tests.evaluation_factories import make_prediction, make_random_case, make_record
from tests.formats import FORMATS, HEIGHT, WIDTH

BOX = [10, 20, 50, 60]


def build_output(prediction):
    instances = Instances((HEIGHT, WIDTH))
    instances.pred_boxes = Boxes(torch.tensor(prediction["boxes"]))
    instances.scores = torch.tensor(prediction["scores"])
    if "masks" in prediction:
        masks = [decode_segmentation(mask, HEIGHT, WIDTH) for mask in prediction["masks"]]
        instances.pred_masks = torch.tensor(np.array(masks, bool).reshape(-1, HEIGHT, WIDTH))
    return {"instances": instances}


def build_evaluator(inputs, predictions, *args, **options):
    evaluator = GRECEvaluator(*args, **options)
    evaluator.process(inputs, [build_output(prediction) for prediction in predictions])
    return evaluator


@pytest.mark.parametrize("name", FORMATS)
def test_ground_truth_scores_100_in_every_format(name, tmp_path):
    records = load_dataset(FORMATS[name](tmp_path)).records
    predicted = [make_prediction(0, *(a["bbox"] for a in r["annotations"])) for r in records]
    metrics = build_evaluator(records, predicted).evaluate()["grec"]
    assert metrics["Pr"] == metrics["AP50"] == 100


def test_saved_predictions_reproduce_the_evaluation(tmp_path):
    records, predictions = make_random_case(0, 60, masks=True, tied=True)
    results = build_evaluator(records, predictions, None, tmp_path, coco_ap=True).evaluate()
    assert list(results) == ["grec", "gres", "bbox"]
    assert results == score_predictions(
        records, read_predictions(tmp_path / "predictions.jsonl"), coco_ap=True
    )


def test_overlapping_shards_match_single_process_results(monkeypatch):
    records, predictions = make_random_case(1, 40, masks=True, tied=True)
    expected = build_evaluator(records, predictions, coco_ap=True).evaluate()
    sent = []

    def send(data):
        sent.append(pickle.dumps(data))
        return []

    monkeypatch.setattr(comm, "gather", send)
    for shard in (slice(1, None, 2), slice(0, 3), slice(0, 0)):
        assert build_evaluator(records[shard], predictions[shard]).evaluate() == {}
    monkeypatch.setattr(comm, "gather", lambda data: [data, *map(pickle.loads, sent)])
    assert build_evaluator(records[::2], predictions[::2], coco_ap=True).evaluate() == expected


def test_different_expressions_with_one_id_are_rejected():
    with pytest.raises(RecantError, match='"id" 0'):
        build_evaluator(
            [make_record(0), make_record(0, BOX)], [make_prediction(0), make_prediction(0)]
        ).evaluate()


def test_evaluator_retains_no_image_tensors():
    inputs = [make_record(0, BOX, image=torch.zeros(3, HEIGHT, WIDTH))]
    assert (
        len(pickle.dumps(build_evaluator(inputs, [make_prediction(0, BOX, masks=True)])))
        < HEIGHT * WIDTH / 8
    )


@pytest.mark.parametrize("sample", [{"id": 1}, {"file_name": "1.jpg", "expression": "b"}])
def test_ground_truth_from_registered_dataset(sample, monkeypatch):
    box = {"bbox": [10, 20, 40, 40], "bbox_mode": BoxMode.XYWH_ABS}
    entries = [
        {"file_name": "1.jpg", "expression": "a", "annotations": []},
        {"file_name": "1.jpg", "expression": "b", "annotations": [box]},
    ]
    monkeypatch.setitem(DatasetCatalog.data, "custom", lambda: entries)
    assert (
        build_evaluator([sample], [make_prediction(1, BOX)], "custom").evaluate()["grec"]["Pr"]
        == 100
    )


def test_ground_truth_from_instances_is_rescaled():
    record = Instances((HEIGHT // 2, WIDTH // 2), gt_boxes=Boxes(torch.tensor([BOX]) / 2))
    inputs = [{"instances": record, "height": HEIGHT, "width": WIDTH}] * 2
    assert (
        build_evaluator(inputs, [make_prediction(0, BOX), make_prediction(1)]).evaluate()["grec"][
            "Pr"
        ]
        == 50
    )


def test_input_without_ground_truth_is_rejected():
    with pytest.raises(RecantError, match="no ground truth for 'a dog'"):
        build_evaluator([{"id": 0, "expression": "a dog"}], [make_prediction(0)])


def test_evaluator_works_in_inference_on_dataset():
    class Other(DatasetEvaluator):
        def evaluate(self):
            return {"other": {"metric": 1.0}}

    records, predictions = make_random_case(2, 10)
    evaluators = DatasetEvaluators([GRECEvaluator(), Other()])
    for _ in range(2):
        results = inference_on_dataset(
            lambda batch: [build_output(predictions[r["id"]]) for r in batch],
            [records[:4], records[4:]],
            evaluators,
        )
        assert results["grec"] == pytest.approx(score_predictions(records, predictions)["grec"])
        assert "other" in results
