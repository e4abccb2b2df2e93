"""The two expression generators for real images: plain and informal."""

import re
from collections.abc import Callable
from random import Random

from .colors import COLORS
from .generator import ExpressionGenerator, Pattern
from .inflection import fix_indefinite_articles
from .lexicon import PERSON, Lexicon
from .scene import Noun, Scene

SYNONYM_PROBABILITY = 0.45
PREFIXES = (
    "find|show me|please find|select|pick|click on|where is|can you find|i want|i mean|ok|"
    "look at|locate|point to|just|um|i'm looking for|it's|that would be"
)
SUFFIXES = "please|thanks|in the picture|in this photo|in the image|here|lol|that you can see"


class PlainGenerator(ExpressionGenerator):
    """Fills `patterns` with each category's display name from `lexicon`."""

    def __init__(self, lexicon: Lexicon, patterns: tuple[Pattern, ...]) -> None:
        super().__init__(*patterns)
        self._lexicon = lexicon
        names = "|".join(map(re.escape, lexicon.plural_only_names)) or "(?!)"
        self._plural_only_pattern = re.compile(
            rf"\b(a|every|each|single|this|that) (?=(({'|'.join(COLORS)}) )?({names})\b)"
        )

    def get_noun_forms(self, noun: Noun, rng: Random) -> tuple[str, str]:
        return noun.name, self._lexicon.get_plural(noun.name)

    def postprocess_text(self, text: str, rng: Random) -> str:
        return self._plural_only_pattern.sub(r"\1 pair of ", text)


class InformalGenerator(PlainGenerator):
    """Adds colors, synonyms, filler words, and random case and punctuation.

    `scene_filter` is a function of `scene_filters`, or None to consider every object.
    """

    def __init__(
        self,
        lexicon: Lexicon,
        patterns: tuple[Pattern, ...],
        scene_filter: Callable[[Scene], Scene] | None = None,
    ) -> None:
        super().__init__(lexicon, patterns)
        self._scene_filter = scene_filter

    def filter_scene(self, scene: Scene) -> Scene:
        return self._scene_filter(scene) if self._scene_filter else scene

    def get_noun_forms(self, noun: Noun, rng: Random) -> tuple[str, str]:
        name, synonyms = noun.name, self._lexicon.get_synonyms(noun.name)
        if synonyms and rng.random() < SYNONYM_PROBABILITY:
            name = rng.choice(synonyms)
        # A person's color describes clothing, so the template places it.
        prefix = f"{noun.color} " if noun.color and noun.name != PERSON else ""
        return prefix + name, prefix + self._lexicon.get_plural(name)

    def postprocess_text(self, text: str, rng: Random) -> str:
        text = fix_indefinite_articles(super().postprocess_text(text, rng))
        if rng.random() < 0.3:
            text = re.sub(r"\bgray\b", "grey", text)
        if rng.random() < 0.08:
            text = f"{rng.choice(PREFIXES.split('|'))} {text}"
        if rng.random() < 0.05:
            text = f"{text} {rng.choice(SUFFIXES.split('|'))}"
        if rng.random() < 0.12:
            text = text.upper() if rng.random() < 0.15 else text.capitalize()
        if rng.random() < 0.08:
            text += rng.choice("....!?")
        return text
