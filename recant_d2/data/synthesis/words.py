"""What the words of an expression say about its target."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from ...records import Record
from ..generate.lexicon import HYPERNYMS, Lexicon

MIN_WORD_COUNT = 3
MIN_CATEGORY_PROBABILITY = 0.9

# Words for position, size and grammar. They can be true of some object in any image.
_NON_ATTRIBUTE_TEXT = """
a an the this that these those one ones of in on at to from by is are was it its s with and or but
not no who which we us our you your me i can see seen there here very most more far farthest
furthest near nearest nearer close closest closer next left right top bottom middle center centre
mid central upper lower up down front back rear behind side corner edge end row first second third
fourth last 1st 2nd 3rd 4th leftmost rightmost topmost foreground background big bigger biggest
large larger largest small smaller smallest tall taller tallest short shorter little half part
partial partially cut off whole full main other two three picture pic photo image frame screen
camera view visible hand thing object piece all way just only above below under over between beside
lol sorry ok
"""
NON_ATTRIBUTE_WORDS = frozenset(_NON_ATTRIBUTE_TEXT.split())


def split_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


class WordStatistics:
    """Relates words to categories, by name and by their use in single-target `records`."""

    def __init__(self, records: Sequence[Record]) -> None:
        labels = {name for r in records for name in (*r["photo_categories"], *r["categories"])}
        lexicon = Lexicon(sorted(labels))
        self._name_patterns, self._name_words = {}, {}
        for label, name in lexicon.display_names.items():
            self._name_patterns[label] = re.compile(rf"\b{re.escape(name)}\b", re.IGNORECASE)
            names = [name, *lexicon.get_synonyms(name), *HYPERNYMS]
            self._name_words[label] = set(split_words(" ".join(names)))
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for record in records:
            for word in set(split_words(record["expression"])):
                self._counts[word][record["categories"][0]] += 1

    def implies_category(self, record: Record) -> bool:
        """Whether the text has its category's name, or a word such as "umpire" that implies it."""
        category, text = record["categories"][0], record["expression"]
        return bool(self._name_patterns[category].search(text)) or any(
            (counts := self._counts[word])[category]
            >= max(MIN_WORD_COUNT, MIN_CATEGORY_PROBABILITY * counts.total())
            for word in set(split_words(text)) - NON_ATTRIBUTE_WORDS
        )

    def has_attribute(self, record: Record) -> bool:
        """Whether the text says more than the target's category, position and size."""
        words = set(split_words(record["expression"])) - NON_ATTRIBUTE_WORDS
        return not words <= self._name_words[record["categories"][0]]

    def find_context_categories(self, record: Record) -> set[str]:
        """The other objects of the image that the text names, as in "man holding a kite"."""
        others = set(record["photo_categories"]) - set(record["categories"])
        # "Orange" is usually a color.
        return {
            x for x in others - {"orange"} if self._name_patterns[x].search(record["expression"])
        }

    def replace_category_name(self, record: Record, noun: str) -> str | None:
        """The text with `noun` for the category's name, or None unless that is its only content."""
        pattern = self._name_patterns[record["categories"][0]]
        text, count = pattern.subn(noun, record["expression"])
        return text if count == 1 and not self.has_attribute(record) else None
