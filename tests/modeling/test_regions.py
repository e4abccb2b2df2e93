import pytest
import torch
import torch.nn.functional as F
from transformers import SiglipModel

from recant_d2.errors import RecantError
from recant_d2.modeling.encoders.siglip import SiglipRegionEncoder
from recant_d2.modeling.phrases import split_phrases
from tests import factories


@pytest.fixture
def model(siglip_directory):
    settings = {"RECANT.REGIONS.PRETRAINED": siglip_directory}
    return factories.build_small_model("proposed", masks=True, settings=settings)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("Left  dog AND the cat.", ["left dog", "the cat"]),
        ("black and white cat and a sandwich", ["black and white cat", "a sandwich"]),
        ("every dog, except the leftmost", ["every dog", "the leftmost"]),
        ("a and b and c and d and e", ["a", "b", "c", "d and e"]),
        ("and", ["and"]),
    ],
)
def test_split_phrases(expression, expected):
    assert split_phrases(expression) == expected


def test_embeddings_equal_transformers_with_uniform_pooling(siglip_directory):
    encoder = SiglipRegionEncoder(siglip_directory, long_side=64)
    reference = SiglipModel.from_pretrained(siglip_directory).eval()
    attention = reference.vision_model.head.attention
    attention.in_proj_weight.data[: encoder.hidden_dim] = 0  # Zero queries attend uniformly.
    attention.in_proj_bias.data[: encoder.hidden_dim] = 0
    image, input_ids = factories.build_image(96, 128), encoder.tokenize(["a dog", "the left one"])
    pixels = F.avg_pool2d(image[None].float(), 2) / 127.5 - 1
    expected = reference(input_ids, pixels, interpolate_pos_encoding=True)
    [regions] = encoder([image], torch.tensor([[[0.5, 0.5, 1, 1], [0.2, 0.2, 0.3, 0.3]]]))
    torch.testing.assert_close(
        regions[[0, 2]], expected.image_embeds.expand(2, -1), atol=1e-5, rtol=0
    )
    assert not torch.allclose(regions[1], regions[0], atol=1e-3)
    torch.testing.assert_close(encoder.encode_phrases(input_ids), expected.text_embeds)


def test_prediction_is_independent_of_the_batch(model):
    batch = factories.build_training_batch()
    batch[0]["expression"] = "a dog and a cat and a bird"
    outputs = model.eval().inference(batch, threshold=0.0)
    for sample, output in zip(batch, outputs, strict=True):
        [expected] = model.inference([sample], threshold=0.0)
        factories.assert_same_instances(output["instances"], expected["instances"])


def test_training_is_one_graph_with_finite_gradients(model):
    batch = factories.build_training_batch()
    torch.compiler.reset()
    compiled = torch.compile(model.forward_tensors, fullgraph=True, backend="eager")
    sum(model.compute_losses(compiled(**model.preprocess(batch)), batch).values()).backward()
    for parameter in model.fusion.source.region_embed.parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any()


def test_state_dict_omits_the_image_text_model(model):
    weights = model.state_dict()
    assert not [name for name in weights if name.startswith("regions.")]
    assert model.load_state_dict(weights) == ([], [])


def test_phrase_cache_resumes_and_replaces_a_damaged_shard(siglip_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    expressions = [f"dog {number} and the cat" for number in range(40)]

    def count_encoded_phrases():
        encoder, counts = SiglipRegionEncoder(siglip_directory), []
        expected = encoder.embed_expressions(expressions)
        encoder.text_model.head.register_forward_pre_hook(lambda _, x: counts.append(len(x[0])))
        encoder.cache_embeddings(expressions, torch.float32)
        torch.testing.assert_close(encoder.embed_expressions(expressions), expected)
        return sum(counts)

    assert [count_encoded_phrases(), count_encoded_phrases()] == [41, 0]
    shard = min(tmp_path.rglob("*.safetensors"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:-9])
    assert [count_encoded_phrases(), count_encoded_phrases()] == [9, 0]


def test_regions_require_proposals(siglip_directory):
    with pytest.raises(RecantError, match=r"requires RECANT\.TOKENS\.SOURCE proposed"):
        factories.build_small_model(settings={"RECANT.REGIONS.PRETRAINED": siglip_directory})
