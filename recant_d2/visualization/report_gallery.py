"""The data of the report's gallery: one card per expression, and the embedded images."""

import io
import logging
import os
from base64 import b64encode
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

from ..errors import RecantError
from ..evaluation.box_evaluation import rank_boxes
from ..evaluation.error_analysis import ERROR_TYPES, classify_errors
from ..records import Prediction, Record, Segmentation, get_labelled_size
from ..utils.image_io import Size, compute_resized_size, read_image, read_image_size
from ..utils.rle import convert_to_rle, merge_rles
from ..utils.rle_resize import resize_rle

logger = logging.getLogger(__name__)

THUMBNAIL_LONG_SIDE = 512
JPEG_QUALITY = 65
MAX_DRAWN_BOXES = 100  # per card, for targets and for predictions
MAX_MASK_CARDS_WITHOUT_IMAGE = 1_000
CORRECT = "correct"
OUTCOMES = (*ERROR_TYPES, CORRECT)

Json = dict[str, Any]


def build_gallery(
    records: Sequence[Record], predictions: Sequence[Prediction], threshold: float, max_images: int
) -> Json:
    """Return the `outcomes`, `images` and `cards` that report_page/gallery.js displays.

    Args:
        predictions: in the order of `records`.
        threshold: draw boxes with at least this score.
        max_images: the maximum number of images to embed. Their cards come first.
    """
    cards = [_build_card(*pair, threshold) for pair in zip(records, predictions, strict=True)]
    thumbnails = _encode_thumbnails(records, cards, max_images)
    paths = list(dict.fromkeys(record["file_name"] for record in records))
    root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    images = [{"name": os.path.relpath(path, root), **thumbnails.get(path, {})} for path in paths]
    image_indices = {path: index for index, path in enumerate(paths)}
    for index, (card, record) in enumerate(zip(cards, records, strict=True)):
        card["image"] = image_indices[record["file_name"]]
        image = images[card["image"]]
        if "jpeg" in image or index < MAX_MASK_CARDS_WITHOUT_IMAGE:
            _add_masks(card, record, predictions[index], image.get("size"))
    cards.sort(key=lambda card: "jpeg" not in images[card["image"]])
    return {"outcomes": OUTCOMES, "images": images, "cards": cards}


def _build_card(record: Record, prediction: Prediction, threshold: float) -> Json:
    kept = [(score, box) for score, box in rank_boxes(prediction) if score >= threshold]
    targets = [annotation["bbox"] for annotation in record["annotations"]]
    outcomes = classify_errors([box for _, box in kept], targets) or [CORRECT]
    card = {
        "id": str(record["id"]),
        "text": record["expression"],
        "kind": record.get("kind"),
        "size": get_labelled_size(record),
        "targets": [[round(value, 1) for value in box] for box in targets[:MAX_DRAWN_BOXES]],
        "boxes": [
            [*(round(value, 1) for value in box), round(score, 2)]
            for score, box in kept[:MAX_DRAWN_BOXES]
        ],
        "outcomes": [OUTCOMES.index(outcome) for outcome in outcomes],
    }
    if max(len(kept), len(targets)) > MAX_DRAWN_BOXES:
        card["note"] = (
            f"{len(targets):,} targets, {len(kept):,} boxes; {MAX_DRAWN_BOXES} of each drawn"
        )
    return card


def _add_masks(card: Json, record: Record, prediction: Prediction, size: Size | None) -> None:
    """Add `targetMasks` and `masks` to `card`, in the order of its boxes."""
    size = size or get_labelled_size(record)
    targets = [a.get("segmentation") for a in record["annotations"][:MAX_DRAWN_BOXES]]
    masks = zip(
        prediction["scores"], prediction["boxes"], prediction.get("masks", ()), strict=False
    )
    ranked_masks = [mask for *_, mask in sorted(masks, key=lambda row: row[:2], reverse=True)]
    for name, group in (("targetMasks", targets), ("masks", ranked_masks[: len(card["boxes"])])):
        if any(group):
            card[name] = [_encode_mask(mask, size) if mask else None for mask in group]


def _encode_mask(mask: Segmentation, size: Size | None) -> Json | None:
    """Return `mask` as compressed RLE of at most thumbnail size, or None if its size is unknown."""
    size = tuple(mask["size"]) if isinstance(mask, dict) else size
    if size is None:
        return None
    display_size = compute_resized_size(size, min(THUMBNAIL_LONG_SIDE, max(size)))
    return merge_rles([resize_rle(convert_to_rle(mask, *size), *display_size)])


def _encode_thumbnails(
    records: Sequence[Record], cards: list[Json], max_images: int
) -> dict[str, Json]:
    """Return {path: thumbnail}. Outcomes select round-robin, so rare ones get images too."""
    queues = [
        [record for record, card in zip(records, cards, strict=True) if index in card["outcomes"]]
        for index in range(len(OUTCOMES))
    ]
    candidates = {record["file_name"]: record for record in chain(*zip_longest(*queues)) if record}
    thumbnails: dict[str, Json] = {}
    errors = []
    for path, record in candidates.items():
        if len(thumbnails) >= max_images:
            break
        try:
            size = get_labelled_size(record) or read_image_size(path)
            image, _ = read_image(path, size, min(THUMBNAIL_LONG_SIDE, max(size)))
        except RecantError as error:
            errors.append(str(error))
            continue
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=JPEG_QUALITY)
        thumbnails[path] = {"size": size, "jpeg": b64encode(buffer.getvalue()).decode()}
    if errors:
        logger.warning(f"The report omits {len(errors):,} of its images. {errors[0]}")
    return thumbnails
