"""The display name, synonyms and hypernyms of each category."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...errors import RecantError
from .inflection import PLURAL_ONLY_NOUNS, normalize_category_name, normalize_text, pluralize_name

PERSON = "person"

# COCO's categories. A synonym must be true of every instance of its category, so there are no
# words for gender, age or subtype ("woman", "puppy", "mug"). Repeating one makes it more frequent.
_SYNONYM_TABLE = """
person: person, person, person, person, person, human; bicycle: bike, cycle; car: automobile, auto;
motorcycle: motorbike, bike; airplane: plane, aircraft, aeroplane; bus; train; truck: lorry;
boat: vessel; traffic light: stoplight, traffic signal; fire hydrant: hydrant; stop sign;
parking meter: meter; bench; bird; cat: kitty; dog: doggy; horse; sheep; cow; elephant; bear; zebra;
giraffe; backpack: rucksack, back pack; umbrella; handbag: purse; tie: necktie; suitcase: luggage;
frisbee: disc; skis; snowboard: snow board; sports ball: ball; kite; baseball bat: bat;
baseball glove: glove, mitt; skateboard: skate board; surfboard: surf board;
tennis racket: racket, racquet; bottle; wine glass: wineglass; cup; fork; knife; spoon; bowl;
banana; apple; sandwich; orange; broccoli; carrot; hot dog: hotdog; pizza; donut: doughnut; cake;
chair; couch: sofa; potted plant: plant; bed; dining table: table; toilet: loo;
tv: television, screen; laptop: computer, notebook computer; mouse;
remote: remote control, controller; keyboard; cell phone: phone, cellphone, mobile;
microwave: microwave oven; oven; toaster; sink: basin; refrigerator: fridge; book; clock; vase;
scissors; teddy bear: teddy, stuffed animal, plush toy; hair drier: hair dryer;
toothbrush: tooth brush
"""
_ENTRIES = [re.split(r"[:,]\s+", entry.strip()) for entry in _SYNONYM_TABLE.split(";")]
SYNONYMS = {category: synonyms for category, *synonyms in _ENTRIES}

# No key is a COCO category or one of the synonyms above.
HYPERNYMS = {
    "animal": "bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe",
    "vehicle": "bicycle, car, motorcycle, airplane, bus, train, truck, boat",
    "fruit": "banana, apple, orange",
    "vegetable": "broccoli, carrot",
    "food": "banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake",
    "piece of furniture": "chair, couch, bed, dining table, bench",
    "appliance": "microwave, oven, toaster, refrigerator",
    "device": "tv, laptop, mouse, remote, keyboard, cell phone",
    "bag": "backpack, handbag, suitcase",
    "utensil": "fork, knife, spoon",
}


class CategoryNames(NamedTuple):
    """A category's singular display `name`, its `synonyms`, and its `plural` if irregular."""

    name: str
    synonyms: tuple[str, ...] = ()
    plural: str = ""


class Lexicon:
    """The words that are unambiguous for a dataset.

    Args:
        categories: every category label of the dataset. Labels with one display name are merged.
        overrides: the user's names for some of those labels. A synonym that several of them share
            becomes their hypernym.

    Attributes:
        display_names: each label's singular display name.
        includes_coco: whether the display names include all 80 of COCO's.
    """

    def __init__(
        self, categories: Iterable[str], overrides: Mapping[str, CategoryNames] | None = None
    ) -> None:
        overrides = overrides or {}
        self.display_names = _build_display_names(categories)
        self.display_names |= {label: entry.name for label, entry in overrides.items()}
        self._plurals = {entry.name: entry.plural for entry in overrides.values()}
        names = set(self.display_names.values())
        self.includes_coco = names >= set(SYNONYMS)

        synonyms = {name: SYNONYMS.get(name, []) for name in names}
        owners = defaultdict(set)
        for label, entry in overrides.items():
            for word in set(entry.synonyms) - {entry.name}:
                if word in names:
                    raise RecantError(
                        f"{word!r} is a synonym of {label!r} and another class's name."
                    )
                owners[word].add(entry.name)
            synonyms[entry.name] = [*synonyms[entry.name], *entry.synonyms]
        # Drop a synonym that is another category's name, or that two categories share ("bike").
        counts = Counter(word for words in synonyms.values() for word in set(words))
        self._synonyms = {
            name: [w for w in words if w == name or (w not in names and counts[w] == 1)]
            for name, words in synonyms.items()
        }
        # "Every animal" needs labels for all of its members, and no category outside COCO's.
        members = {hypernym: set(text.split(", ")) for hypernym, text in HYPERNYMS.items()}
        self._hypernyms = {
            hypernym: group for hypernym, group in members.items() if group <= names <= {*SYNONYMS}
        }
        self._hypernyms |= {word: group for word, group in owners.items() if len(group) > 1}
        self.plural_only_names = sorted(filter(PLURAL_ONLY_NOUNS.search, names | set(counts)))

    def get_names(self, category: str) -> tuple[str, ...]:
        """Return the display name of the label `category`, followed by its hypernyms."""
        name = self.display_names[category]
        return name, *(hypernym for hypernym, group in self._hypernyms.items() if name in group)

    def get_synonyms(self, name: str) -> list[str]:
        """Return the synonyms of the display name `name`."""
        return self._synonyms.get(name, [])

    def get_plural(self, name: str) -> str:
        """Return the plural of a display name, synonym or hypernym."""
        return self._plurals.get(name) or pluralize_name(name)


def _build_display_names(categories: Iterable[str]) -> dict[str, str]:
    """Map labels to names. A qualifier is kept only to separate homonyms: "weapon bow"."""
    names = {label: normalize_category_name(label) for label in categories}
    counts = Counter(names.values())
    for label, name in names.items():
        if counts[name] > 1 and (qualifier := re.search(r"[(\[](.+?)[)\]]", label)):
            names[label] = normalize_text(f"{qualifier[1]} {name}".replace("_", " "))
    return names
