"""Common things that detection datasets seldom label."""

from collections import Counter
from collections.abc import Sequence

from ...records import Record
from ..generate.absent_names import ABSENT_NOUN_GROUPS
from .words import split_words

MAX_SHORT_USES = 3
_SCENE_NOUNS = """
tree, bush, grass, flower, leaf, rock, mountain, hill, cloud, sky, sun, moon, river, lake, ocean,
beach, road, sidewalk, bridge, building, house, tower, roof, wall, floor, ceiling, door, window,
curtain, fence, gate, stairs, ladder, pole, street lamp, lamp, light switch, fan, mirror, painting,
poster, shelf, cabinet, drawer, carpet, rug, pillow, blanket, towel, napkin, basket, bucket,
trash can, box, barrel, rope, chain, cable, pipe, wheel, tire, flag, balloon, tent, statue,
fountain, mailbox, billboard, fireplace, radiator, faucet, shower, soap, kettle, pan, pot, lid,
straw, pen, pencil, newspaper, envelope, key, coin, wallet, watch, ring, necklace, shoe, boot, sock,
belt, headphones, speaker, printer, camera, microphone, drum, hammer, wrench, screwdriver, shovel,
axe, gun, sword, battery, crayon, eraser, stapler, calendar, map, trophy, doll, robot, rocket,
dinosaur, dragon, monkey, pig, deer, frog, snake, turtle, fish, shark, whale, spider, butterfly,
bee, egg, cheese, tomato, potato, onion, lemon, grape, strawberry, mushroom, cookie, chopsticks,
saucer
"""


def list_unlabelled_nouns(records: Sequence[Record]) -> list[str]:
    """The nouns that share no word with a category, and that `records` seldom use for a target."""
    labels = {label for record in records for label in record["photo_categories"]}
    label_words = set(split_words(" ".join(labels).replace("_", " ")))
    texts = (split_words(record["expression"]) for record in records)
    short_uses = Counter(word for words in texts if len(words) <= 3 for word in words)
    groups = [_SCENE_NOUNS] + [
        nouns
        for triggers, nouns in ABSENT_NOUN_GROUPS.items()
        # A flamingo is a labelled object where "bird" is a category.
        if label_words.isdisjoint(set(triggers.split()) - {"ball", "plant"})
    ]
    nouns = {noun.strip() for group in groups for noun in group.split(",")}
    return sorted(
        noun
        for noun in nouns
        if all(w not in label_words and short_uses[w] <= MAX_SHORT_USES for w in noun.split())
    )
