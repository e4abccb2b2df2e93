"""`NounSampler` functions, which choose the noun that describes an object in a real image."""

from random import Random

from .lexicon import PERSON
from .scene import AmbiguousReferenceError, Noun, SceneObject


def sample_category(obj: SceneObject, _: Random) -> Noun:
    """Return the category of `obj`."""
    return Noun(obj.category)


def sample_name(obj: SceneObject, rng: Random) -> Noun:
    """Return the category of `obj` or, less often, a hypernym such as "animal"."""
    return Noun(rng.choice(obj.names) if rng.random() < 0.3 else obj.category)


def sample_person(obj: SceneObject, _: Random) -> Noun:
    """Return the category of `obj`, which must be a person."""
    if obj.category != PERSON:
        raise AmbiguousReferenceError
    return Noun(obj.category)


def sample_clothing_color(obj: SceneObject, rng: Random) -> Noun:
    """Return the category and torso color of `obj`, which must be a person with a color."""
    if not obj.color:
        raise AmbiguousReferenceError
    return sample_person(obj, rng)._replace(color=obj.color)


def sample_colored_name(obj: SceneObject, rng: Random) -> Noun:
    """Return a name and the color of `obj`. Not for a person, nor a "red red blood cell"."""
    if not obj.color or obj.category == PERSON or obj.color in obj.category.split():
        raise AmbiguousReferenceError
    return sample_name(obj, rng)._replace(color=obj.color)
