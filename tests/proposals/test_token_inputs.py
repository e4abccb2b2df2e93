"""The rank probabilities and the training noise of proposed tokens."""

from itertools import product

import pytest
import torch

from recant_d2.modeling.tokens.noise import perturb_proposals
from recant_d2.modeling.tokens.rank_probabilities import (
    MARGINS,
    NUM_RANKS,
    SCORE_LOGIT_OFFSET,
    compute_rank_probabilities,
)
from tests.factories import build_small_model, build_training_batch


def test_rank_probabilities_equal_an_enumeration_of_scenes():
    x, labels = [0.5, 0.1, 0.9, 0.3, 0.7, 0.7, 0.2], [0, 0, 0, 0, 0, 0, 1]
    is_object = torch.tensor([0.9, 0.3, 0.8, 0.6, 0.5, 0.4, 0.9])
    boxes = torch.tensor([[center, 0.5, 0.1, 0.1] for center in x])
    classes = torch.eye(2)[labels] * (is_object.logit() + SCORE_LOGIT_OFFSET).sigmoid()[:, None]
    expected = torch.zeros(len(x), NUM_RANKS)
    for exists in product([False, True], repeat=len(x)):
        probability = torch.where(torch.tensor(exists), is_object, 1 - is_object).prod()
        for i in (i for i in range(len(x)) if exists[i]):
            others = [
                x[j] for j in range(len(x)) if j != i and exists[j] and labels[j] == labels[i]
            ]
            if (rank := sum(other < x[i] for other in others)) < NUM_RANKS and x[i] not in others:
                expected[i, rank] += probability
    features = compute_rank_probabilities(boxes[None], classes[None])
    from_left = features.view(len(x), 2, NUM_RANKS, 6, len(MARGINS))[:, 0, :, 0, -1]
    torch.testing.assert_close((4 * (from_left - 1)).exp(), expected, atol=1e-3, rtol=0)


def test_padding_changes_no_rank_probability_and_gets_no_class_noise():
    torch.manual_seed(0)
    boxes, classes = torch.rand(2, 6, 4), torch.rand(2, 6, 3)
    classes[:, 4:] = 0
    padded = compute_rank_probabilities(boxes, classes)
    assert padded.isfinite().all()
    torch.testing.assert_close(
        padded[:, :4], compute_rank_probabilities(boxes[:, :4], classes[:, :4])
    )
    _, noisy_classes, _ = perturb_proposals(boxes, classes, torch.zeros(2, 6, 8), 1.0)
    assert not noisy_classes[:, 4:].any() and (noisy_classes[:, :4] != classes[:, :4]).all()


@pytest.mark.parametrize("is_training", [False, True])
def test_noise_applies_only_in_training(is_training):
    settings = {"RECANT.TOKENS.NOISE": 1.0, "RECANT.TOKENS.RANK_PROBABILITIES": True}
    model = build_small_model("proposed", settings=settings).train(is_training)
    first, second = (model.run_network(build_training_batch())["scores"] for _ in range(2))
    assert torch.equal(first, second) != is_training
