import sys

import pytest
import torch
import transformers

from recant_d2.modeling.encoders import bert
from recant_d2.modeling.encoders.bert_model import BertEncoder
from recant_d2.modeling.text import TextEncoder


@pytest.mark.parametrize(("activation", "is_converted"), [("gelu", True), ("relu", False)])
def test_encoder_equals_transformers_after_a_round_trip(activation, is_converted, tmp_path):
    _, tokenizer = bert.build_small_language_model(["dog"], 16, 1, 20)
    dims = {"hidden_size": 24, "num_hidden_layers": 2, "intermediate_size": 32, "vocab_size": 200}
    config = transformers.BertConfig(**dims, hidden_act=activation, initializer_range=0.3)
    reference = transformers.BertModel(config, add_pooling_layer=False).eval()
    reference.save_pretrained(tmp_path)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    loaded = TextEncoder(language_model=bert.load_language_model(str(tmp_path)))
    text = TextEncoder(language_model=bert.deserialize_language_model(loaded.serialize())).eval()
    text.load_state_dict(loaded.state_dict())

    assert isinstance(text.encoder, BertEncoder) == is_converted
    # Optimizer state is indexed by this order.
    assert list(dict(text.encoder.named_parameters())) == list(dict(reference.named_parameters()))
    input_ids, attention_mask = text.tokenize(["dog", "the dog, left"])
    actual = text(input_ids, attention_mask)[attention_mask]
    expected = reference(input_ids, attention_mask).last_hidden_state[attention_mask]
    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(states.sin().sum(), list(module.parameters()))
        for states, module in [(actual, text), (expected, reference)]
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_loading_without_transformers_gives_the_same_language_model(monkeypatch):
    source = "sentence-transformers/all-MiniLM-L6-v2"
    with monkeypatch.context() as patch:
        patch.setattr(bert, "_load_local_bert", lambda _: None)
        expected = TextEncoder(language_model=bert.load_language_model(source))
    monkeypatch.setitem(sys.modules, "transformers", None)
    actual = TextEncoder(language_model=bert.load_language_model(source))
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)
    expressions = ["The Café's 2nd-LEFT dog!", "左の犬 [SEP] [MASK]", "naïve\tcat " * 30]
    torch.testing.assert_close(actual.tokenize(expressions), expected.tokenize(expressions))
    assert actual.tokenizer.get_vocab() == expected.tokenizer.get_vocab()
