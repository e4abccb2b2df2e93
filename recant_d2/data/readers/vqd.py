"""VQD's JSON: a list of questions, each with its boxes."""

import msgspec

from ...annotations import Box, build_annotation, check_boxes, parse_image_size, xywh_to_xyxy
from ...records import Id, Record, get_labelled_size
from ...utils.box_fit import check_box_fit, sample_evenly
from ...utils.parsing import convert_content, read_json
from .coco import ImageSide
from .registry import DATASET_READER_REGISTRY, DatasetReader, DatasetSource

HINT = "A .json list is read as VQD's JSON. Save other rows one per line, in a .jsonl file."


class Question(msgspec.Struct):
    """One entry of the list."""

    question_id: Id
    question: str
    file_name: str
    gtbox: list[list[float]]  # [x, y, width, height] each; [[]] means no target
    question_type: str = ""
    height: ImageSide = None
    width: ImageSide = None


@DATASET_READER_REGISTRY.register()
class VqdReader(DatasetReader):
    """Reads a `.json` file that holds a list."""

    description = "VQD's JSON"
    returns_records = True

    def can_read(self, source: DatasetSource) -> bool:
        is_json = source.split is None and source.path.suffix.lower() == ".json"
        return is_json and source.head.startswith("[")

    def read(self, source: DatasetSource) -> list[Record]:
        questions = read_json(source.path, list[Question], HINT)
        image_fields = source.resolve_images(question.file_name for question in questions)
        records = []
        for question in questions:
            location = f"{source.path}, question {question.question_id}"
            boxes = convert_content([box for box in question.gtbox if box], list[Box], location)
            check_boxes(boxes, location, "gtbox", is_xywh=True)
            record: Record = {
                "id": question.question_id,
                "expression": question.question,
                **image_fields[question.file_name],
                **parse_image_size(question.height, question.width, location),
                "annotations": [build_annotation(xywh_to_xyxy(box)) for box in boxes],
            }
            if question.question_type:
                record["kind"] = question.question_type
            records.append(record)
        image_boxes = (
            (record["file_name"], get_labelled_size(record), annotation["bbox"])
            for record in sample_evenly(records)
            for annotation in record["annotations"]
        )
        check_box_fit(image_boxes, source.path, is_xywh=True)
        return records
