"""MDETR's JSON: COCO's format, with one `images` entry per expression."""

from ...annotations import parse_image_size
from ...errors import FormatError, RecantError, format_truncated_list
from ...records import Record, normalize_id
from .coco import CocoAnnotation, read_coco
from .registry import DATASET_READER_REGISTRY, DatasetReader, DatasetSource

NO_TARGET_CATEGORY_ID = -1
HINT = "A .json object is read as MDETR's JSON. A JSON Lines file needs the suffix .jsonl."


@DATASET_READER_REGISTRY.register()
class MdetrReader(DatasetReader):
    """Reads a `.json` file that holds an object."""

    description = "MDETR's JSON"
    returns_records = True

    def can_read(self, source: DatasetSource) -> bool:
        is_json = source.split is None and source.path.suffix.lower() == ".json"
        return is_json and not source.head.startswith("[")

    def read(self, source: DatasetSource) -> list[Record]:
        path, coco = source.path, read_coco(source.path, HINT)
        annotations_by_image = coco.group_annotations_by_image()
        if unknown_ids := annotations_by_image.keys() - {image.id for image in coco.images}:
            raise RecantError(
                f"{path} has annotations whose `image_id` is not in `images`: "
                f"{format_truncated_list(sorted(map(repr, unknown_ids)))}. Correct or remove them."
            )
        image_fields = source.resolve_images(image.file_name for image in coco.images)
        records: list[Record] = []
        for image in coco.images:
            if image.caption is None:
                raise FormatError(
                    f"{path}: image {image.id} has no `caption`, as MDETR's JSON has."
                )
            targets = _select_targets(annotations_by_image[image.id])
            records.append(
                {
                    "id": image.id,
                    "expression": image.caption,
                    **image_fields[image.file_name],
                    **parse_image_size(image.height, image.width, str(path)),
                    "annotations": [target.build_target(path) for target in targets],
                }
            )
        return records


def _select_targets(annotations: list[CocoAnnotation]) -> list[CocoAnnotation]:
    """Remove the "no target" marker, and repeats of an annotation with the same id and box."""
    distinct = {(a.id, *(a.bbox or ())): a for a in annotations}
    return [a for a in distinct.values() if normalize_id(a.category_id) != NO_TARGET_CATEGORY_ID]
