"""The generator's representation of an image: its objects and the nouns that match them."""

from dataclasses import dataclass
from typing import NamedTuple

from ...records import Segmentation

Box = tuple[float, float, float, float]  # (x0, y0, x1, y1) in pixels


class AmbiguousReferenceError(Exception):
    """The labels don't determine an expression's targets, so the expression is skipped."""


class Noun(NamedTuple):
    """A name with optional attributes: "circle", "small red shape" or "person in blue"."""

    name: str
    color: str = ""
    size: str = ""


@dataclass(eq=False, slots=True)
class SceneObject:
    """One labelled object. Instances compare and hash by identity.

    Attributes:
        box: (x0, y0, x1, y1) in pixels.
        names: the category's display name, followed by its hypernyms, such as "animal".
        color: the dominant color, or "" if there is none.
        possible_colors: the colors that the pixels don't rule out.
        size: a size attribute, such as "small".
        ignore: never a target, and any noun that matches the object is ambiguous. Set for crowds,
            boxes below the minimum area and low-score detections.
        segmentation: the mask, in one of COCO's formats.
        label: the class label as the source spells it.
    """

    box: Box
    names: tuple[str, ...]
    color: str = ""
    possible_colors: tuple[str, ...] = ()
    size: str = ""
    ignore: bool = False
    segmentation: Segmentation | None = None
    label: str = ""

    @property
    def category(self) -> str:
        return self.names[0]

    @property
    def center_x(self) -> float:
        return (self.box[0] + self.box[2]) / 2

    @property
    def center_y(self) -> float:
        return (self.box[1] + self.box[3]) / 2

    @property
    def area(self) -> float:
        return (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])


@dataclass(eq=False, slots=True)
class Scene:
    """The `objects` of an image of `height` by `width` pixels.

    If `verified_names` is set, objects with any other name may be present but unlabelled.
    """

    objects: list[SceneObject]
    height: int
    width: int
    verified_names: frozenset[str] | None = None

    def find_objects(self, noun: Noun) -> list[SceneObject]:
        """Return every object that matches `noun`.

        Raises:
            AmbiguousReferenceError: `noun` is unverified, it matches an ignored object, or its
                color can be neither confirmed nor ruled out for an object.
        """
        name, color, size = noun
        if self.verified_names is not None and name not in self.verified_names:
            raise AmbiguousReferenceError
        matches = []
        for obj in self.objects:
            if name not in obj.names or (size and size != obj.size):
                continue
            if color and color != obj.color:
                if color in obj.possible_colors:
                    raise AmbiguousReferenceError
            elif obj.ignore:
                raise AmbiguousReferenceError
            else:
                matches.append(obj)
        return matches

    def contains_name_and_color(self, noun: Noun) -> bool:
        """Return whether `noun`'s name and color both occur, possibly on different objects."""
        return any(noun.name in obj.names for obj in self.objects) and (
            not noun.color or any(noun.color == obj.color for obj in self.objects)
        )
