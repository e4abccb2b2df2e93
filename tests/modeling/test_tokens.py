import pytest
import torch

from recant_d2.errors import RecantError
from recant_d2.modeling import TEXT_ENCODER_REGISTRY, VISION_ENCODER_REGISTRY
from recant_d2.modeling.text import TextEncoder
from recant_d2.modeling.tokens import ProposedTokens, TokenSource
from recant_d2.modeling.tokens.rank_features import NUM_BINS, compute_rank_features
from recant_d2.modeling.vision import VisionEncoder
from tests import factories


class RenamedTokens(ProposedTokens, name="renamed"):
    pass


@VISION_ENCODER_REGISTRY.register()
class RenamedVisionEncoder(VisionEncoder):
    pass


@TEXT_ENCODER_REGISTRY.register()
class RenamedTextEncoder(TextEncoder):
    pass


def test_registered_subclasses_give_the_base_class_losses():
    settings = {
        "RECANT.TOKENS.SOURCE": "renamed",
        "RECANT.VISION.NAME": "RenamedVisionEncoder",
        "RECANT.TEXT.NAME": "RenamedTextEncoder",
    }
    model, batch = (
        factories.build_small_model("proposed", settings=settings),
        factories.build_training_batch(),
    )
    parts = (model.fusion.source, model.vision, model.text)
    assert tuple(map(type, parts)) == (RenamedTokens, RenamedVisionEncoder, RenamedTextEncoder)
    torch.testing.assert_close(model(batch), factories.build_small_model("proposed")(batch))


def test_duplicate_names_are_refused():
    with pytest.raises(RecantError, match="'learned' is already"):
        type("Duplicate", (TokenSource,), {}, name="learned")
    with pytest.raises(RecantError, match="'VisionEncoder' is already"):
        VISION_ENCODER_REGISTRY.register(VisionEncoder)


def test_rank_features_count_confident_proposals_of_the_same_class():
    boxes = torch.tensor([[[x, 0.5, 0.1, 0.1] for x in (0.7, 0.1, 0.4, 0.2, 0.3)]])
    classes = torch.eye(2)[[0, 0, 0, 1, 0]][None]
    features = compute_rank_features(boxes, classes, torch.tensor([[1, 1, 1, 1, 0.1]]))
    ranks_from_left = features[0, :, :NUM_BINS].argmax(-1)
    assert ranks_from_left.tolist() == [2, 0, 1, 0, 1]
