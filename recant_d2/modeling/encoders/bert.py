"""BERT-like language models and their tokenizers: pretrained, from scratch, or from a checkpoint.

transformers takes seconds to import, so each function imports it on demand.
"""

import json
import string
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer

from ...errors import RecantError, format_truncated_list
from ..pretrained import build_download_error, read_weights
from .bert_model import BertEncoder, is_standard_bert

LanguageModel = tuple[Any, Tokenizer]  # a `BertEncoder` or transformers model, and its tokenizer
LanguageModelSpec = dict[str, str]  # "config" and "tokenizer", as JSON


def load_language_model(source: str) -> LanguageModel:
    """Load a pretrained model. `source` is a hub name or a directory."""
    if language_model := _load_local_bert(source):
        return language_model
    from transformers import AutoModel, AutoTokenizer

    def load(**options: bool) -> LanguageModel:
        encoder, report = AutoModel.from_pretrained(
            source, dtype="float32", output_loading_info=True, **options
        )
        tokenizer = AutoTokenizer.from_pretrained(source, **options)
        if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
            raise RecantError(f"{source} lacks the weights {format_truncated_list(missing)}.")
        # Pretraining heads are expected. Surplus layers mean that the config is another model's.
        if unexpected := sorted(name for name in report["unexpected_keys"] if ".layer." in name):
            raise RecantError(
                f"{source} has weights that its config.json does not describe: "
                f"{format_truncated_list(unexpected)}."
            )
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise OSError("it has no tokenizer")
        return _convert_encoder(encoder), tokenizer.backend_tokenizer

    with suppress(OSError):  # A cached copy needs no network request.
        return load(local_files_only=True)
    try:
        return load()
    except OSError as error:
        raise build_download_error(source, error) from None


def build_small_language_model(
    words: list[str], hidden_dim: int, num_layers: int, max_tokens: int
) -> LanguageModel:
    """A randomly initialized BERT, whose vocabulary is `words` and the ASCII characters."""
    from transformers import AutoModel, BertConfig

    characters = list(string.ascii_lowercase + string.digits + string.punctuation)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *characters, *(f"##{c}" for c in characters)]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys([*tokens, *words]))}
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=hidden_dim,
        num_hidden_layers=num_layers,
        num_attention_heads=4,
        intermediate_size=2 * hidden_dim,
        max_position_embeddings=max_tokens,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    tokenizer = Tokenizer.from_str(BertWordPieceTokenizer(vocabulary).to_str())
    encoder = AutoModel.from_config(config)
    # With BERT's standard deviation of 0.02, the first updates collapse the embeddings.
    encoder.embeddings.word_embeddings.weight.data.normal_()
    encoder.embeddings.position_embeddings.weight.data.normal_(std=0.5)
    return _convert_encoder(encoder), tokenizer


def build_vocabulary(expressions: Iterable[str], max_words: int = 4_000) -> list[str]:
    """The most frequent words, sorted alphabetically, for `build_small_language_model`."""
    splitter = BertWordPieceTokenizer()
    counts: Counter[str] = Counter()
    for chunk, count in Counter(" ".join(expressions).split()).items():
        for word, _ in splitter.pre_tokenizer.pre_tokenize_str(splitter.normalize(chunk)):
            counts[word] += count
    return sorted(sorted(counts, key=lambda word: (-counts[word], word))[:max_words])


def serialize_language_model(encoder: Any, tokenizer: Tokenizer) -> LanguageModelSpec:
    """Return everything about a language model except its weights."""
    if isinstance(encoder, BertEncoder):
        config = json.dumps(vars(encoder.config), indent=2)
    else:
        config = encoder.config.to_json_string()
    return {"config": config, "tokenizer": tokenizer.to_str()}


def deserialize_language_model(spec: LanguageModelSpec) -> LanguageModel:
    """Build the model with uninitialized weights, which the caller must load."""
    config, tokenizer = json.loads(spec["config"]), Tokenizer.from_str(spec["tokenizer"])
    if is_standard_bert(config):
        return _build_uninitialized_bert(config), tokenizer
    from transformers import AutoConfig, AutoModel
    from transformers.initialization import no_init_weights

    with no_init_weights():
        return _convert_encoder(AutoModel.from_config(AutoConfig.for_model(**config))), tokenizer


def _load_local_bert(source: str) -> LanguageModel | None:
    """Load a local or cached `BertModel` without transformers. None if it needs any conversion."""
    from huggingface_hub import try_to_load_from_cache

    directory = Path(source)
    if not directory.is_dir():
        with suppress(ValueError):  # not a valid hub name
            if isinstance(path := try_to_load_from_cache(source, "config.json"), str):
                directory = Path(path).parent
    paths = [directory / f"{name}.json" for name in ("config", "tokenizer_config", "tokenizer")]
    if not all(path.is_file() for path in [*paths, directory / "model.safetensors"]):
        return None
    config, options = (json.loads(path.read_bytes()) for path in paths[:2])
    if not is_standard_bert(config):
        return None
    tokenizer, encoder = Tokenizer.from_file(str(paths[2])), _build_uninitialized_bert(config)
    weights = read_weights(directory / "model.safetensors")
    shapes = {k: v.shape for k, v in weights.items() if "pooler" not in k and "_ids" not in k}
    # transformers lets tokenizer_config.json override the normalizer in tokenizer.json.
    lowercases = getattr(tokenizer.normalizer, "lowercase", None)
    is_consistent = lowercases == options.get("do_lower_case", True) and (
        getattr(tokenizer.normalizer, "strip_accents", None) == options.get("strip_accents")
    )
    if not is_consistent or shapes != {k: v.shape for k, v in encoder.state_dict().items()}:
        return None
    encoder.load_state_dict({name: weights[name] for name in shapes})
    return encoder, tokenizer


def _convert_encoder(encoder: Any) -> Any:
    """Remove a transformers model's pooler, and convert a standard BERT to a `BertEncoder`."""
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None  # it would get no gradient, an error in DistributedDataParallel
    config = json.loads(encoder.config.to_json_string())
    if not is_standard_bert(config):
        return encoder
    converted = _build_uninitialized_bert(config)
    converted.load_state_dict(encoder.state_dict())
    return converted


def _build_uninitialized_bert(config: dict[str, Any]) -> BertEncoder:
    with torch.device("meta"):
        encoder = BertEncoder(config)
    empty = {name: torch.empty(value.shape) for name, value in encoder.state_dict().items()}
    encoder.load_state_dict(empty, assign=True)
    return encoder
