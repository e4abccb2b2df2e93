"""No-target expressions about objects that a dataset doesn't have.

With few classes, nearly every noun in the positives is present in every image, and a model learns
to ignore the noun. These rows teach it that an unknown noun has no target.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from random import Random

from .generator import Expression, ExpressionGenerator
from .scene import AmbiguousReferenceError, Scene

MAX_ATTEMPTS_PER_NEGATIVE = 30

# {words in a class name that may cover the group's nouns: the nouns}. The nouns are specific, so
# that none is a hypernym of a user's class ("dog" for "beagle"), and rarely appear unlabelled.
ABSENT_NOUN_GROUPS = {
    "animal mammal wildlife livestock pet pest predator prey creature herbivore carnivore": (
        "giraffe, zebra, elephant, camel, kangaroo, koala, panda, hippo, rhino, gorilla, llama, "
        "donkey, otter, beaver, hedgehog, sloth, walrus, moose, bison, cheetah, leopard, lion, "
        "tiger, wolf, fox, badger, skunk, hamster, squirrel, rabbit, goat, crocodile, iguana"
    ),
    "animal mammal pet dog cat puppy kitten canine feline": "poodle, dalmatian, bulldog, tabby cat",
    "animal wildlife bird poultry creature": (
        "flamingo, ostrich, peacock, toucan, pelican, swan, owl, rooster, woodpecker"
    ),
    "animal wildlife creature fish insect bug pest": (
        "octopus, lobster, seahorse, dolphin, scorpion, ladybug, dragonfly, grasshopper"
    ),
    "vehicle car truck bus van bike motorbike motorcycle machine machinery equipment traffic": (
        "tractor, bulldozer, ambulance, fire engine, forklift, tram, limousine, unicycle, "
        "snowmobile, golf cart, rickshaw, steam locomotive, school bus, tricycle"
    ),
    "vehicle aircraft airplane aeroplane plane drone boat ship vessel": (
        "helicopter, blimp, hot air balloon, space shuttle, submarine, canoe, sailboat, gondola"
    ),
    "food fruit vegetable produce crop plant dish meal product item object thing": (
        "pineapple, watermelon, coconut, banana, pumpkin, artichoke, eggplant, broccoli, pizza, "
        "pretzel, croissant, taco, waffle, donut, hot dog, cupcake, lollipop, hamburger"
    ),
    "instrument equipment product item object thing": (
        "piano, violin, trumpet, saxophone, harp, accordion, banjo, tuba, xylophone, guitar"
    ),
    "appliance furniture device electronic tool equipment product item object thing trash waste": (
        "toaster, typewriter, teapot, bathtub, chandelier, hammock, rocking chair, sewing machine, "
        "hourglass, telescope, wheelbarrow, chainsaw, anvil, blender, hair dryer, gramophone, "
        "toothbrush, umbrella, suitcase, candle, broom, corkscrew, microwave"
    ),
    "toy ball sport equipment product item object thing": (
        "teddy bear, kite, frisbee, skateboard, surfboard, snowboard, tennis racket, boomerang, "
        "trampoline, chessboard, baseball bat, bowling pin, dartboard, sled"
    ),
    "building structure tower house landmark": (
        "lighthouse, windmill, pyramid, castle, igloo, pagoda, ferris wheel, totem pole, carousel"
    ),
    "person people human pedestrian man woman worker face head": (
        "astronaut, clown, ballerina, pirate, cowboy, snowman, scarecrow, mermaid"
    ),
}


def list_absent_names(dataset_names: Iterable[str]) -> list[str]:
    """Return the built-in nouns that none of `dataset_names` is likely to cover or contain."""
    words = {word for name in dataset_names for word in name.split()}
    return [
        noun
        for triggers, nouns in ABSENT_NOUN_GROUPS.items()
        if words.isdisjoint(triggers.split())
        for noun in nouns.split(", ")
        if not any(a in b or b in a for a in noun.split() for b in words if len(b) > 2)
    ]


def generate_absent_name_negatives(
    scene: Scene,
    layout: Scene,
    generators: Mapping[ExpressionGenerator, float],
    absent_names: Sequence[str],
    count: int,
    rng: Random,
) -> dict[str, Expression]:
    """Return up to `count` no-target expressions for `scene`, by text.

    Each is a positive of `layout` with its categories renamed to `absent_names`, so the noun is all
    that distinguishes it from a positive.
    """
    negatives: dict[str, Expression] = {}
    categories = list(dict.fromkeys(obj.category for obj in layout.objects))
    # The renamed objects are created once, and get new names for each attempt.
    renamed = replace(layout, objects=[replace(obj) for obj in layout.objects])
    for _ in range(MAX_ATTEMPTS_PER_NEGATIVE * count):
        if len(negatives) == count:
            break
        names = {category: (rng.choice(absent_names),) for category in categories}
        for obj, original in zip(renamed.objects, layout.objects, strict=True):
            obj.names = names[original.category]
        [generator] = rng.choices(list(generators), list(generators.values()))
        filtered = generator.filter_scene(renamed)
        candidates = [obj for obj in filtered.objects if not obj.ignore]
        if not candidates:
            continue
        expression = generator.generate_expression(filtered, candidates, len(candidates), rng)
        try:
            if expression and not expression.query.resolve_targets(scene):
                negatives[expression.text] = expression._replace(kind="absent", targets=[])
        except AmbiguousReferenceError:  # the text has no noun
            continue
    return negatives
