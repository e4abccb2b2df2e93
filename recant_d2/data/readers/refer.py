"""The refer layout: COCO's `instances.json` beside a list of refs.

RefCOCO, RefCOCO+, RefCOCOg, gRefCOCO and Ref-ZOM use it.
"""

from functools import cache
from pathlib import Path

import msgspec

from ...annotations import parse_image_size
from ...errors import RecantError, format_suggestion, format_truncated_list
from ...records import Annotation, Id, Record, normalize_id
from ...utils.parsing import read_json, read_pickle
from .coco import CocoAnnotation, read_coco
from .registry import DATASET_READER_REGISTRY, DatasetReader, DatasetSource

INSTANCES_FILE_NAME = "instances.json"
REFS_PATTERNS = ("refs*.json", "grefs*.json", "*.p")


class Sentence(msgspec.Struct):
    """One expression of a ref."""

    sent_id: Id | None = None
    raw: str = ""  # as typed by the annotator
    sent: str = ""  # lower case, without punctuation


class Ref(msgspec.Struct):
    """A set of targets in one image, and the sentences that refer to it."""

    image_id: Id
    split: str
    ann_id: Id | list[Id] | None
    sentences: list[Sentence]
    ref_id: Id | None = None
    source: str | None = None
    kind: str | None = None

    def get_target_ids(self) -> list[Id]:
        """Return the distinct annotation ids.

        "No target" is [-1] in gRefCOCO, and [] or the source "zero" in Ref-ZOM.
        """
        if self.source == "zero":
            return []
        ids = map(normalize_id, self.ann_id if isinstance(self.ann_id, list) else [self.ann_id])
        return [ann_id for ann_id in dict.fromkeys(ids) if ann_id is not None and ann_id != -1]


@DATASET_READER_REGISTRY.register()
class ReferReader(DatasetReader):
    """Reads one split of a refs file, with one expression per sentence."""

    description = "the refer layout (DIRECTORY:SPLIT)"
    returns_records = True

    def can_read(self, source: DatasetSource) -> bool:
        return source.split is not None and source.path.with_name(INSTANCES_FILE_NAME).is_file()

    def list_annotation_files(self, source: DatasetSource) -> list[Path]:
        return [source.path, source.path.with_name(INSTANCES_FILE_NAME)]

    def read(self, source: DatasetSource) -> list[Record]:
        path, instances_path = self.list_annotation_files(source)
        refs, coco = _read_split(path, source.split or ""), read_coco(instances_path)
        category_names, objects = coco.get_category_names(), coco.group_annotations_by_image()
        images = {normalize_id(image.id): image for image in coco.images}
        used_images = [images[i] for i in {normalize_id(r.image_id) for r in refs} & images.keys()]
        paths = source.resolve_images(sorted(image.file_name for image in used_images))

        def list_categories(annotations: list[CocoAnnotation]) -> list[str]:
            ids = {annotation.category_id for annotation in annotations}
            return sorted({category_names[i] for i in ids if i in category_names})

        @cache
        def build_image_fields(image_id: Id) -> Record:
            if (image := images.get(image_id)) is None:
                raise LookupError(f"`image_id` {image_id!r}, which {instances_path} lacks")
            return {
                **paths[image.file_name],
                **parse_image_size(image.height, image.width, str(instances_path)),
                "photo_categories": list_categories(objects[image.id]),
            }

        @cache
        def find_target(image_id: Id, ann_id: Id) -> tuple[CocoAnnotation, Annotation]:
            # Some exporters restart annotation ids on each image, so only this image is searched.
            matches = [o for o in objects[images[image_id].id] if normalize_id(o.id) == ann_id]
            if not matches or any(match.bbox != matches[0].bbox for match in matches):
                problem = "repeats with different boxes" if matches else "lacks"
                raise LookupError(
                    f"`ann_id` {ann_id!r}, which {instances_path} {problem} in image {image_id!r}"
                )
            return matches[0], matches[0].build_target(instances_path)

        records: list[Record] = []
        for ref in refs:
            image_id = normalize_id(ref.image_id)
            try:
                image_fields = build_image_fields(image_id)
                targets = [find_target(image_id, ann_id) for ann_id in ref.get_target_ids()]
            except LookupError as error:
                raise RecantError(
                    f"{path}: ref {ref.ref_id} has {error}. Use the {INSTANCES_FILE_NAME} that was "
                    "published with these refs."
                ) from None
            ref_fields: Record = {
                **image_fields,
                "annotations": [target for _, target in targets],
                "categories": list_categories([annotation for annotation, _ in targets]),
            }
            if ref.kind:
                ref_fields["kind"] = ref.kind
            for sentence in ref.sentences:
                record_id = len(records) if sentence.sent_id is None else sentence.sent_id
                expression = sentence.raw.strip() or sentence.sent
                records.append({"id": record_id, "expression": expression, **ref_fields})
        return records


def find_refs_files(directory: Path) -> list[Path]:
    """Return the refs files in `directory`. JSON is preferred to a pickle with the same stem."""
    paths_by_stem: dict[str, Path] = {}
    for pattern in REFS_PATTERNS:
        for path in sorted(directory.glob(pattern)):
            if not path.name.startswith("."):  # macOS writes a "._" metadata file for each file.
                paths_by_stem.setdefault(path.stem, path)
    return list(paths_by_stem.values())


def _read_split(path: Path, split: str) -> list[Ref]:
    refs = (read_json if path.suffix.lower() == ".json" else read_pickle)(path, list[Ref])
    splits = sorted({ref.split for ref in refs})
    spellings = {name for name in splits if name.strip().lower() == split.strip().lower()}
    if not spellings:
        raise RecantError(
            f"{path} has no split {split!r}. Its splits are: "
            f"{format_truncated_list(splits, 10) or 'none'}.{format_suggestion(split, splits)}"
        )
    return [ref for ref in refs if ref.split in spellings and ref.sentences]
