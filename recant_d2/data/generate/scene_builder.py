"""Converts an imported image's boxes to a `Scene`."""

from collections import Counter, defaultdict

from ...utils.image_io import read_image_size
from ..importers.source import LabelledBox, LabelledImage
from .geometry import clip_box, compute_iou
from .lexicon import SYNONYMS, Lexicon
from .scene import Scene, SceneObject
from .scene_filters import BELOW_MIN_AREA

COCO_MIN_AREA = 0.01  # a pretrained detector misses most smaller objects of COCO's categories
DUPLICATE_IOU_THRESHOLD = 0.95


class SceneBuilder:
    """Builds scenes, and counts the boxes that can't be targets.

    Args:
        lexicon: gives each label's names.
        min_area: a box that covers a smaller fraction of its image is never a target. None means
            `COCO_MIN_AREA` for COCO's categories in a dataset that has all 80, and otherwise 0.

    Attributes:
        skipped_counts: {label: {reason: box count}}, over the original images.
    """

    def __init__(self, lexicon: Lexicon, min_area: float | None = None) -> None:
        self._lexicon, self._min_area = lexicon, min_area
        self.skipped_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._labels_by_name = defaultdict(set)
        for label, name in lexicon.display_names.items():
            self._labels_by_name[name].add(label)

    def build_scene(self, image: LabelledImage) -> Scene:
        """Return the scene of `image`, with clipped boxes and without duplicates."""
        size = image.size or read_image_size(image.path)
        objects = [self._build_object(box, *size) for box in self._remove_duplicates(image.boxes)]
        verified_names = None
        if (verified := image.verified_categories) is not None:
            names = {self._lexicon.display_names[label] for label in verified}
            verified_names = frozenset(n for n in names if self._labels_by_name[n] <= verified)
        return Scene(objects, *size, verified_names)

    def ignore_small_objects(self, scene: Scene, count_skipped: bool) -> None:
        """Mark the objects of `scene` that are below the minimum area as ignored."""
        for obj in scene.objects:
            min_area = self._min_area
            if min_area is None:
                is_coco = self._lexicon.includes_coco and obj.category in SYNONYMS
                min_area = COCO_MIN_AREA if is_coco else 0
            if not obj.ignore and obj.area < min_area * scene.height * scene.width:
                obj.ignore, obj.size = True, BELOW_MIN_AREA
                if count_skipped:
                    self.skipped_counts[obj.label][f"below --min-area {min_area:g}"] += 1

    def _build_object(self, labelled: LabelledBox, height: int, width: int) -> SceneObject:
        x0, y0, x1, y1 = clip_box(labelled.box, height, width)
        reason = labelled.ignore_reason
        if x1 - x0 < 1 or y1 - y0 < 1:
            x0, y0 = min(x0, width - 1), min(y0, height - 1)
            x1, y1, reason = x0 + 1, y0 + 1, reason or "side under 1 pixel"
        if reason:
            self.skipped_counts[labelled.category][reason] += 1
        return SceneObject(
            (x0, y0, x1, y1),
            self._lexicon.get_names(labelled.category),
            ignore=bool(reason),
            segmentation=labelled.segmentation,
            label=labelled.category,
        )

    def _remove_duplicates(self, boxes: list[LabelledBox]) -> list[LabelledBox]:
        """Keep one of the boxes that have the same name and nearly the same coordinates."""
        names = [(self._lexicon.display_names[b.category], b.ignore_reason) for b in boxes]
        order = sorted(range(len(boxes)), key=lambda index: (names[index], boxes[index].box[0]))
        duplicates = set()
        for position, index in enumerate(order):
            box = boxes[index].box
            max_x0 = box[0] + (1 - DUPLICATE_IOU_THRESHOLD) * (box[2] - box[0])
            for other in map(order.__getitem__, range(position + 1, len(order))):
                if index in duplicates or names[other] != names[index]:
                    break
                if boxes[other].box[0] > max_x0:
                    break
                if compute_iou(box, boxes[other].box) >= DUPLICATE_IOU_THRESHOLD:
                    # Keep the one with a mask, if only one has.
                    prefer_other = boxes[other].segmentation and not boxes[index].segmentation
                    duplicates.add(index if prefer_other else other)
        for index in duplicates:
            self.skipped_counts[boxes[index].category]["duplicate"] += 1
        return [box for index, box in enumerate(boxes) if index not in duplicates]
