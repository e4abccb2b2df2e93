"""ODVG, the grounding format of MMDetection and Open-GroundingDino."""

import re

import msgspec

from ...annotations import Box, build_annotation, check_boxes, parse_image_size
from ...errors import RecantError
from ...records import Record
from ...utils.parsing import convert_content, read_rows
from .coco import ImageSide
from .registry import DATASET_READER_REGISTRY, DatasetReader, DatasetSource

EXAMPLE_ROW = (
    '{"filename": "1.jpg", "grounding": {"caption": "the dog", '
    '"regions": [{"bbox": [8, 20, 90, 140], "phrase": "the dog"}]}}'
)


class Region(msgspec.Struct):
    """The targets of a phrase, or of each of several phrases."""

    bbox: list[float | list[float]]  # [x0, y0, x1, y1], or a list of them
    phrase: str | list[str]


class Grounding(msgspec.Struct):
    """A caption and its grounded phrases."""

    regions: list[Region]
    caption: str = ""


class OdvgRow(msgspec.Struct):
    """One line of the file."""

    filename: str
    grounding: Grounding | None = None  # absent in detection rows
    height: ImageSide = None
    width: ImageSide = None


@DATASET_READER_REGISTRY.register()
class OdvgReader(DatasetReader):
    """Reads one expression per distinct phrase of a row. MMDetection also names these `.json`."""

    description = "ODVG grounding rows"
    returns_records = True

    def can_read(self, source: DatasetSource) -> bool:
        if source.split is not None or not source.path.is_file():
            return False
        first_line = source.head.partition("\n")[0]
        keys = set(re.findall(r'"(filename|grounding|detection|expression)"\s*:', first_line))
        is_row = first_line.startswith("{") and "expression" not in keys
        return is_row and "filename" in keys and len(keys) > 1

    def read(self, source: DatasetSource) -> list[Record]:
        rows = list(read_rows(source.path, OdvgRow, EXAMPLE_ROW))
        image_fields = source.resolve_images(row.filename for _, row in rows)
        records: list[Record] = []
        for location, row in rows:
            if row.grounding is None:
                raise RecantError(
                    f"{location} is an ODVG detection row, which has no expression. Run "
                    "`recant generate` on the COCO file that it was converted from."
                )
            for phrase, boxes in _group_boxes_by_phrase(row.grounding, location).items():
                records.append(
                    {
                        "id": len(records),
                        "expression": phrase,
                        **image_fields[row.filename],
                        **parse_image_size(row.height, row.width, location),
                        "annotations": [build_annotation(box) for box in boxes],
                    }
                )
        return records


def _group_boxes_by_phrase(grounding: Grounding, location: str) -> dict[str, list[list[float]]]:
    """Return each phrase's distinct boxes. A caption without regions has no target."""
    boxes_by_phrase: dict[str, list[list[float]]] = {}
    for region in grounding.regions:
        is_single_box = bool(region.bbox) and not isinstance(region.bbox[0], list)
        boxes = convert_content(
            [region.bbox] if is_single_box else region.bbox, list[Box], location
        )
        check_boxes(boxes, location, "bbox")
        for phrase in [region.phrase] if isinstance(region.phrase, str) else region.phrase:
            phrase_boxes = boxes_by_phrase.setdefault(phrase, [])
            phrase_boxes.extend(box for box in boxes if box not in phrase_boxes)
    return boxes_by_phrase or {grounding.caption: []}
