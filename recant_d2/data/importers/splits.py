"""Selection of a source's images by split."""

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from ...errors import RecantError, format_suggestion

DEFAULT_VAL_FRACTION = 0.2
UNSPLIT = ""  # the key for images that the source assigns to no split

Images = dict[str, str]  # {real path: name}

_SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLIT_PATTERN = re.compile(
    r"(?<![a-z])(trainval|train(ing)?|val(id(ation)?)?|test(ing)?)(?![a-z])", re.IGNORECASE
)


def normalize_split_name(name: str) -> str:
    """Return `name` in lowercase, with aliases such as "valid" replaced."""
    return _SPLIT_ALIASES.get(name.lower(), name.lower())


def infer_split(relative_path: PurePath) -> str:
    """Return the innermost split name in a path such as "images/val2017", or `UNSPLIT`."""
    matches = list(_SPLIT_PATTERN.finditer(str(relative_path)))
    return normalize_split_name(matches[-1][0]) if matches else UNSPLIT


def infer_output_split(output: PurePath) -> str:
    """Return the split that the file `output` is named after. Any mention of "train" means that."""
    return "train" if "train" in output.stem.lower() else infer_split(PurePath(output.stem))


def infer_source_split(source: Path) -> str:
    """Return the split in the name of a file such as val.json, or of a directory such as valid/."""
    if source.is_file() and (split := infer_split(PurePath(source.stem))):
        return split
    directory = source.absolute().parent if source.is_file() else source.absolute()
    return normalize_split_name(directory.name)


@dataclass
class ImageSelector:
    """Chooses the images to import, as the command's options specify.

    Attributes:
        split: a split name, "all", or "" for the default.
        preferred_split: the default if the source has such a split. Otherwise it is "train".
        val_fraction: the fraction of training images to hold out, for a source without "val".
        source_split: the split that the source as a whole is named after, such as "val" for valid/.
        only: if set, the real paths of the images to keep.
        notes: messages that describe the selection, set by `select_images`.
    """

    split: str = ""
    preferred_split: str = ""
    val_fraction: float | None = None
    source_split: str = ""
    only: Collection[str] | None = None
    notes: list[str] = field(default_factory=list)

    def select_images(self, images_by_split: Mapping[str, Images], source: object) -> Images:
        """Return the selected images of `images_by_split`. `source` is named in errors."""
        splits = _separate_splits(images_by_split)
        if not splits:
            raise RecantError(f"{source} has no images. Check the path.")
        split = normalize_split_name(self.split)
        if split == self.source_split and [*splits] == [UNSPLIT] and self.val_fraction is None:
            split = UNSPLIT
        if self.val_fraction is not None or (split in ("train", "val") and [*splits] == [UNSPLIT]):
            splits = self._hold_out_val(splits, source)
        if not split:
            defaults = (self.preferred_split or "train", "train", UNSPLIT)
            split = next((name for name in defaults if name in splits), "train")

        counts = ", ".join(f"{name or 'unassigned'} {len(splits[name]):,}" for name in splits)
        if split == "all":
            images = {path: name for group in splits.values() for path, name in group.items()}
        elif split not in splits:
            raise RecantError(
                f"{source} has no images in a split {split!r}. Its images: {counts}."
                f"{format_suggestion(split, splits)} Choose one with --split, or hold out "
                "training images as `val` with --val-fraction."
            )
        else:
            images = splits[split]
            if [*splits] != [UNSPLIT]:
                self.notes.append(f"Split: {split or 'unassigned'}. Images by split: {counts}.")
        if self.only is not None:
            images = {path: name for path, name in images.items() if path in self.only}
        if not images:
            raise RecantError(
                f"{source} has none of the images that the --only dataset uses. Check that both "
                "name the same files and split, and pass --images if they are elsewhere."
            )
        return images

    def _hold_out_val(self, splits: dict[str, Images], source: object) -> dict[str, Images]:
        """Move a fraction of the training images to "val", by a hash of their names."""
        if "val" in splits:
            raise RecantError(f"{source} has its own `val` split. Omit --val-fraction.")
        fraction = DEFAULT_VAL_FRACTION if self.val_fraction is None else self.val_fraction
        images = splits.pop("train" if "train" in splits else UNSPLIT, {})
        # Roboflow's augmented copies of NAME are NAME.rf.HASH.jpg, and must stay together.
        keys = {
            path: hashlib.sha256(name.partition(".rf.")[0].encode(errors="replace")).digest()
            for path, name in images.items()
        }
        ranked_keys = sorted(set(keys.values()))
        val_keys = set(ranked_keys[: max(round(fraction * len(ranked_keys)), fraction > 0)])
        train = {path: name for path, name in images.items() if keys[path] not in val_keys}
        val = {path: name for path, name in images.items() if path not in train}
        self.notes.append(
            f"Held out {fraction:.0%} of the images as `val`. Generate the other split from the "
            f"same images with --val-fraction {fraction:g}, so that the two don't overlap."
        )
        splits = {"train": train, "val": val, **splits}
        return {name: group for name, group in splits.items() if group}


def _separate_splits(images_by_split: Mapping[str, Images]) -> dict[str, Images]:
    """Drop empty splits, and remove evaluation images from the training splits."""
    splits = {name: images for name, images in images_by_split.items() if images}
    if "train" not in splits and "trainval" in splits:
        splits = {"train": splits["trainval"], **splits}
    for name in ("val", "test"):
        # Ultralytics requires `val`, so a dataset without one repeats `train` there.
        if name in splits and splits[name].keys() == splits.get("train", {}).keys():
            del splits[name]
    held_out = {*splits.get("val", ()), *splits.get("test", ())}
    for name, excluded in (("train", held_out), (UNSPLIT, held_out | {*splits.get("train", ())})):
        if name in splits:
            splits[name] = {path: n for path, n in splits[name].items() if path not in excluded}
    return {name: images for name, images in splits.items() if images}
