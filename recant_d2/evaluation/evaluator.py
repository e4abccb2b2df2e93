"""The metrics as a Detectron2 evaluator."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..errors import RecantError
from ..records import DEFAULT_THRESHOLD, Id, Prediction, Record
from .ground_truth import GroundTruthResolver
from .predictions import build_prediction, write_predictions
from .scoring import Results, score_predictions

PREDICTIONS_FILE_NAME = "predictions.jsonl"

Pair = tuple[Record, Prediction]


class GRECEvaluator(DatasetEvaluator):
    """Scores boxes (`grec`), and masks (`gres`) if both the model and the dataset have them.

    Args:
        dataset_name: a registered dataset with the ground truth for inputs that have no
            "annotations". Without it, such an input's "instances" are the ground truth.
        output_dir: the directory for predictions.jsonl, from which `recant score` reproduces the
            results.
        threshold: keep boxes with at least this score.
        coco_ap: add the task `bbox`: COCO's AP, with each expression as a separate image.
    """

    def __init__(
        self,
        dataset_name: str | None = None,
        output_dir: str | Path | None = None,
        *,
        threshold: float = DEFAULT_THRESHOLD,
        coco_ap: bool = False,
    ) -> None:
        self.output_dir, self.threshold, self.coco_ap = output_dir, threshold, coco_ap
        self._resolve_ground_truth = GroundTruthResolver(dataset_name)
        self.reset()

    def reset(self) -> None:
        """Discard the accumulated predictions."""
        self._pairs: list[Pair] = []

    def process(
        self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]
    ) -> None:
        """Accumulate a batch: the model's `inputs`, and `outputs` as `build_prediction` takes."""
        for sample, output in zip(inputs, outputs, strict=True):
            record = self._resolve_ground_truth(sample)
            prediction = build_prediction(record.get("id", len(self._pairs)), output)
            if "masks" not in prediction:  # Unused polygons would cost memory and gather time.
                for annotation in record["annotations"]:
                    annotation.pop("segmentation", None)
            self._pairs.append((record, prediction))

    def evaluate(self) -> Results:
        """Return {task: {metric: percent}} on the main process, and {} on the others."""
        pairs = _deduplicate_pairs(chain(*comm.gather(self._pairs)))
        if not pairs:
            return OrderedDict()
        records, predictions = zip(*pairs, strict=True)
        if self.output_dir:
            write_predictions(Path(self.output_dir) / PREDICTIONS_FILE_NAME, predictions)
        return OrderedDict(
            score_predictions(records, predictions, self.threshold, coco_ap=self.coco_ap)
        )


def _deduplicate_pairs(pairs: Iterable[Pair]) -> list[Pair]:
    """Sort by id, and remove the repeats with which a distributed sampler pads its shards."""
    pairs_by_id: dict[Id, Pair] = {}
    for index, (record, prediction) in enumerate(pairs):
        id = record.get("id", index)
        record = {**record, "id": id}
        first_record, _ = pairs_by_id.setdefault(id, (record, {**prediction, "id": id}))
        if first_record != record:
            raise RecantError(
                f'Two different expressions have the "id" {id!r}. Give each a unique id, or omit '
                "all ids."
            )
    return [pairs_by_id[id] for id in sorted(pairs_by_id, key=lambda id: (isinstance(id, str), id))]
