"""No-target records: one image's expression, paired with an image of which it is false."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random
from typing import Protocol

import numpy as np

from ...records import Record
from .unlabelled_nouns import list_unlabelled_nouns
from .words import WordStatistics

MAX_ATTEMPTS = 20  # images tried for one negative
NUM_CANDIDATES = 24  # images that the image-text model scores for one expression
MIN_LOGIT_MARGIN = 2.0  # by which every region must score under the expression's real target
WRONG_ATTRIBUTE = "wrong attribute"


class RegionScorer(Protocol):
    """An image-text model's logits for a single-target record's expression."""

    def score_target(self, record: Record) -> float | None:
        """The logit of the record's target, or None if the model cannot score it."""

    def score_images(self, record: Record, image_paths: list[str]) -> np.ndarray:
        """For each image, the highest logit of any of its objects."""


class NegativeSampler:
    """Samples negatives from single-target `records` with `categories` and `photo_categories`."""

    def __init__(self, records: Sequence[Record], rng: Random) -> None:
        self.records, self.rng, self.words = records, rng, WordStatistics(records)
        self.images = list({record["file_name"]: record for record in records}.values())
        # Images in which an object of the category is referred to, so is large enough to be seen.
        self.by_category: defaultdict[str, list[Record]] = defaultdict(list)
        for record in records:
            self.by_category[record["categories"][0]].append(record)

    def sample_absent_category(self, count: int) -> Iterator[Record]:
        """Expressions that imply a category which the image's labels lack."""
        donors = [record for record in self.records if self.words.implies_category(record)]
        for donor in self.rng.choices(donors, k=count) if donors else []:
            for image in self.rng.choices(self.images, k=MAX_ATTEMPTS):
                if donor["categories"][0] not in image["photo_categories"]:
                    yield _build_negative(image, donor["expression"], "absent category")
                    break

    def sample_absent_context(self, count: int) -> Iterator[Record]:
        """Expressions that relate a present category to an absent one: "man holding a kite"."""
        contexts = [(record, self.words.find_context_categories(record)) for record in self.records]
        donors = [(record, context) for record, context in contexts if context]
        for donor, context in self.rng.choices(donors, k=min(count, 3 * len(donors))):
            for image in self.rng.choices(self.by_category[donor["categories"][0]], k=MAX_ATTEMPTS):
                if context.isdisjoint(image["photo_categories"]):
                    yield _build_negative(image, donor["expression"], "absent context")
                    break

    def sample_unlabelled_category(self, count: int) -> Iterator[Record]:
        """Nouns outside the label set. No labelled object matches them, so none may be returned."""
        nouns = list_unlabelled_nouns(self.records)
        for image in self.rng.choices(self.records, k=count) if nouns else []:
            noun = self.rng.choice(nouns)
            text = self.words.replace_category_name(image, noun)
            text = text or self.rng.choice(["{}", "the {}", "the {}", "every {}"]).format(noun)
            yield _build_negative(image, text, "unlabelled category")

    def sample_wrong_attribute(self, count: int, scorer: RegionScorer) -> Iterator[Record]:
        """Expressions about a present category that `scorer` finds clearly false of the image."""
        donors = [record for record in self.records if self.words.has_attribute(record)]
        per_donor = -(-2 * count // max(len(donors), 1))
        for donor in self.rng.sample(donors, len(donors)):
            if (target_logit := scorer.score_target(donor)) is None:
                continue
            sampled = self.rng.choices(self.by_category[donor["categories"][0]], k=NUM_CANDIDATES)
            images = {x["file_name"]: x for x in sampled if x["file_name"] != donor["file_name"]}
            if not images:
                continue
            logits = scorer.score_images(donor, list(images))
            # The median excludes images that pass only because the target scores unusually high.
            limit = min(target_logit - MIN_LOGIT_MARGIN, float(np.median(logits)))
            accepted = [path for path, logit in zip(images, logits, strict=True) if logit < limit]
            for path in accepted[: min(per_donor, count)]:
                count -= 1
                yield _build_negative(images[path], donor["expression"], WRONG_ATTRIBUTE)
            if not count:
                return


def _build_negative(image: Record, expression: str, kind: str) -> Record:
    return {**image, "expression": expression, "annotations": [], "categories": [], "kind": kind}
