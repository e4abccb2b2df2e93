"""Finds the ground truth of a model input, whichever data loader produced it."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from detectron2.data import DatasetCatalog

from ..annotations import build_annotation, normalize_annotation, parse_image_size
from ..errors import RecantError
from ..records import Annotation, Record

Entry = Mapping[str, Any]  # a dataset dict, or the model input that a mapper made from one
COPIED_FIELDS = ("id", "expression", "file_name", "kind")


class GroundTruthResolver:
    """Uses an input's "annotations", else the dataset `dataset_name`, else its "instances"."""

    def __init__(self, dataset_name: str | None) -> None:
        self.dataset_name = dataset_name

    def __call__(self, sample: Entry) -> Record:
        """Return the fields that scoring needs. "id" is absent if neither source has one."""
        entry = sample if "annotations" in sample else self._find_entry(sample) or sample
        if "annotations" in entry:
            targets = [normalize_annotation(annotation) for annotation in entry["annotations"]]
        elif "instances" in sample:
            targets = _convert_instances(sample)
        else:
            raise RecantError(
                f"GRECEvaluator has no ground truth for {sample.get('expression')!r}. Keep "
                '"annotations" or "instances" in each input, or pass the `dataset_name` of a '
                'registered dataset that has the input\'s "id".'
            )
        fields = {**sample, **entry}
        record: Any = {name: fields[name] for name in COPIED_FIELDS if name in fields}
        if isinstance(record.get("id"), np.generic):
            record["id"] = record["id"].item()
        size = parse_image_size(fields.get("height"), fields.get("width"), "GRECEvaluator's input")
        return record | size | {"annotations": targets}

    def _find_entry(self, sample: Entry) -> Entry | None:
        key = sample["id"] if "id" in sample else _get_content_key(sample)
        entries = self._entries_by_key.get(key, [])
        return entries[0] if len(entries) == 1 else None

    @cached_property
    def _entries_by_key(self) -> dict[object, list[Entry]]:
        """The dataset's entries by id, and by (file_name, expression) for inputs without an id."""
        entries: dict[object, list[Entry]] = defaultdict(list)
        if self.dataset_name in DatasetCatalog:
            for index, entry in enumerate(DatasetCatalog.get(self.dataset_name)):
                entry = {"id": index, **entry}
                entries[entry["id"]].append(entry)
                entries[_get_content_key(entry)].append(entry)
        return entries


def _get_content_key(entry: Entry) -> tuple[object, object]:
    return entry.get("file_name"), entry.get("expression")


def _convert_instances(sample: Entry) -> list[Annotation]:
    """Scale `gt_boxes` from the resized input to the original image, as the predictions are."""
    height, width = sample["instances"].image_size
    boxes = sample["instances"].gt_boxes.clone()
    boxes.scale(sample.get("width", width) / width, sample.get("height", height) / height)
    return [build_annotation(box) for box in boxes.tensor.tolist()]
