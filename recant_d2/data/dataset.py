"""A loaded dataset, and the checks that training, prediction and scoring require of it."""

import os
from dataclasses import dataclass, field

from ..annotations import lacks_masks
from ..errors import RecantError, format_truncated_list
from ..records import Record
from .image_checks import check_image_files


@dataclass
class Dataset:
    """The result of `load_dataset`.

    Attributes:
        name: the name that was passed to `load_dataset`.
        records: one Detectron2 dataset dict per expression.
        release: which release of gRefCOCO this is, or None for another dataset.
        annotation_files: the files that the records were read from.
    """

    name: str
    records: list[Record] = field(repr=False)
    release: str | None = None
    annotation_files: tuple[str, ...] = ()

    def describe(self) -> str:
        """Return the name, release and expression count as one line."""
        release = f" ({self.release})" if self.release else ""
        return f"{self.name}{release}: {len(self.records):,} expressions"

    def list_image_files(self) -> list[str]:
        """Return each distinct image path, in order of first use."""
        return list(dict.fromkeys(record["file_name"] for record in self.records))

    def list_input_files(self) -> list[str]:
        """Return the annotation files and images, as `inputs` for `check_no_overwrite`."""
        source_images = {r["source_image"] for r in self.records if "source_image" in r}
        return [*self.annotation_files, *self.list_image_files(), *source_images]

    def find_missing_images(self) -> list[str]:
        """Return the image paths that do not exist."""
        return [path for path in self.list_image_files() if not os.path.isfile(path)]

    def require_images(self) -> None:
        """Raise `RecantError` if an image does not exist. Opens no file."""
        if missing := self.find_missing_images():
            raise RecantError(
                f"{self.name} lacks {len(missing):,} of its images: "
                f"{format_truncated_list(missing, 3)}. Restore them, or name their directory with "
                "--images or RECANT.DATA.IMAGES. COCO's images (https://cocodataset.org) belong in "
                "$DETECTRON2_DATASETS/coco/train2014, val2014, train2017 or val2017."
            )

    def check_images(self) -> None:
        """Raise `RecantError` if an image is missing, unreadable or not of the stated size."""
        self.require_images()
        result = check_image_files(self.records)
        if errors := result.unreadable | result.wrong_size:
            raise RecantError(
                f"{self.name} cannot use {len(errors):,} of its images: "
                f"{format_truncated_list(errors, 3)}. {next(iter(errors.values()))}"
            )

    def require_labels(self) -> None:
        """Raise `RecantError` if a record has no `annotations`."""
        if ids := [record["id"] for record in self.records if "annotations" not in record]:
            raise RecantError(
                f"{self.name} has expressions with no `boxes` (ids {format_truncated_list(ids)}). "
                "Training and scoring need the field on every row; [] means no target."
            )

    def require_masks(self) -> None:
        """Raise `RecantError` unless every target has a mask that fits its image."""
        self.require_labels()
        if ids := [record["id"] for record in self.records if lacks_masks(record)]:
            raise RecantError(
                f"{self.name} has no masks for {len(ids):,} of its expressions (ids "
                f"{format_truncated_list(ids)}). Give each box a mask, or set MODEL.MASK_ON False."
            )
        unsized_records = [record for record in self.records if "height" not in record]
        if ids := check_image_files(unsized_records).find_wrong_size_masks(self.records):
            raise RecantError(
                f"{self.name} has RLE masks whose `size` is not their image's [height, width] (ids "
                f"{format_truncated_list(dict.fromkeys(ids))}). Encode masks at the image size."
            )
