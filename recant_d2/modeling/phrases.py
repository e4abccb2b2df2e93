"""The phrases of an expression, and a disk cache of their embeddings."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..utils.file_io import atomic_write

MAX_PHRASES = 4
_COLORS = "black|white|red|green|blue|yellow|orange|pink|purple|brown|gray|grey|tan|silver|gold"
PHRASE_SEPARATOR = re.compile(
    # The first branch consumes "black and white", which joins attributes of one object.
    rf"\b(?:{_COLORS})(?: and (?:{_COLORS}))+\b|( (?:and|plus|as well as|except|but not) )"
)


def split_phrases(expression: str) -> list[str]:
    """Up to MAX_PHRASES lower-case phrases, split at conjunctions. The last has the remainder."""
    text = " ".join(expression.lower().split()).strip(".!? ")
    phrases: list[str] = []
    start = 0
    for match in PHRASE_SEPARATOR.finditer(text):
        if match[1] and len(phrases) < MAX_PHRASES - 1:
            phrases.append(text[start : match.start()].strip(", "))
            start = match.end()
    return [*phrases, text[start:]]


def read_phrase_cache(directory: Path, phrases: set[str]) -> dict[str, Tensor]:
    """The embeddings of those `phrases` that are cached. A damaged shard is skipped."""
    embeddings: dict[str, Tensor] = {}
    for path in sorted(directory.glob("*.safetensors")):
        with suppress(SafetensorError), safe_open(path, "pt") as shard:
            shard_phrases = json.loads(shard.metadata()["phrases"])
            if not phrases.isdisjoint(shard_phrases):
                rows = zip(shard_phrases, shard.get_tensor("embeddings"), strict=True)
                embeddings |= {phrase: row for phrase, row in rows if phrase in phrases}
    return embeddings


def write_phrase_shard(directory: Path, phrases: list[str], embeddings: Tensor) -> None:
    """Add the (len(phrases), D) `embeddings` to the cache."""
    index = json.dumps(phrases)
    name = hashlib.sha256(index.encode()).hexdigest()[:32]
    with atomic_write(directory / f"{name}.safetensors", durable=False) as file:
        file.write(save({"embeddings": embeddings}, {"phrases": index}))
