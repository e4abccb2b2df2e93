"""Conversion of class labels to English nouns, and their singular, plural and article."""

import re
import unicodedata
from functools import cache

from pluralizer import Pluralizer

# Nouns without a singular. After "a" or "every" they take "pair of".
PLURAL_ONLY_NOUNS = re.compile(
    r"\b(binoculars|earphones|(eye|sun)?glasses|goggles|headphones|jeans|leggings|pants|pliers|"
    r"scissors|shears|shorts|skis|tongs|trousers|tweezers)$"
)
_PASCAL_VOC_LABELS = {
    "diningtable": "dining table",
    "pottedplant": "potted plant",
    "tvmonitor": "tv monitor",
}
_HEAD_NOUN = re.compile(r"(.*?)(\w+)((?: (?:of|with|without|in|on) .*)?)")

# The library's suffix rules are wrong for these.
_pluralizer = Pluralizer()
_IRREGULAR_NOUNS = (
    "lens/lenses virus/viruses larva/larvae pupa/pupae specimen/specimens abdomen/abdomens "
    "ottoman/ottomans caiman/caimans thermos/thermoses pancreas/pancreases mantis/mantises "
    "ibis/ibises pelvis/pelvises rhinoceros/rhinoceroses brownie/brownies trellis/trellises"
)
for _pair in _IRREGULAR_NOUNS.split():
    _pluralizer.add_irregular_rule(*_pair.split("/"))
for _noun in ("species", "luggage", "broccoli", "food", "data", "tennis", "ramen", "bitumen"):
    _pluralizer.add_uncountable_rule(_noun)


@cache
def normalize_category_name(label: str) -> str:
    """Return `label` as a lowercase singular noun phrase.

    For example, "Traffic_Cones" gives "traffic cone", "bus_(vehicle)" gives "bus", and "3" gives
    "class 3 object".
    """
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_|(?<=\w\w)-(?=\w)", " ", label)
    unqualified = re.sub(r"[(\[{].*?[)\]}]", " ", text)
    text = " ".join(re.sub(r"[()\[\]{}]", " ", unqualified.strip() or text).split())
    if re.fullmatch(r"[\d .]*|[A-Za-z]", text):
        return normalize_text(f"class {text} object")
    return singularize_name(_PASCAL_VOC_LABELS.get(text.lower(), text))


def normalize_text(text: str) -> str:
    """Return `text` in lowercase and Unicode NFC, with single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


def singularize_name(name: str) -> str:
    """Return the lowercase singular of the noun phrase `name`, which may already be singular."""
    if re.search(r"\b[A-Z]{2,3}$|(?<!tax|kiw)is$", name):  # "GPS" and "trellis" are not plurals
        return normalize_text(name)
    return _inflect_head_noun(normalize_text(name), count=1)


@cache
def pluralize_name(name: str) -> str:
    """Return the plural of the noun phrase `name`, such as "pieces of furniture"."""
    return _inflect_head_noun(name, count=2)


def fix_indefinite_articles(text: str) -> str:
    """Replace "a" with "an" before a vowel sound in lowercase `text`: "an owl", "an rbc"."""
    vowel_sound = r"[ai]|e(?!u)|o(?!ne\b)|u(?![^aeiou][aeiou]|sb)|hour|[fhlmnrsx][^aeiouy\W]*\b"
    return re.sub(rf"\ba (?={vowel_sound})", "an ", text)


def _inflect_head_noun(name: str, count: int) -> str:
    match = _HEAD_NOUN.fullmatch(name)
    if not match or PLURAL_ONLY_NOUNS.search(match[2]):
        return name
    return match[1] + _pluralizer.pluralize(match[2], count) + match[3]
