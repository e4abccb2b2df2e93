"""The text encoder."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from tokenizers import Tokenizer
from torch import Tensor

from ..errors import RecantError
from ..utils.devices import copy_to_device
from ..utils.registry import Registry
from .encoders import bert
from .encoders.bert import LanguageModel, LanguageModelSpec
from .freezable import FreezableModule

logger = logging.getLogger(__name__)

TEXT_ENCODER_REGISTRY = Registry("RECANT.TEXT.NAME")


@TEXT_ENCODER_REGISTRY.register()
class TextEncoder(FreezableModule):
    """Tokenizes expressions, and encodes them with a BERT-like model."""

    @configurable
    def __init__(
        self, *, language_model: LanguageModel, max_tokens: int = 40, frozen: bool = False
    ) -> None:
        """
        Args:
            language_model: a model and its tokenizer, from `encoders.bert`.
            max_tokens: longer expressions are truncated.
            frozen: don't train the encoder.
        """
        super().__init__()
        encoder, tokenizer = language_model
        if max_tokens > (max_positions := encoder.config.max_position_embeddings):
            raise RecantError(
                f"RECANT.TEXT.MAX_TOKENS is {max_tokens}, but the text encoder's "
                f"max_position_embeddings is {max_positions}. Set it to {max_positions} or less."
            )
        self.encoder: Any = encoder
        self.tokenizer: Tokenizer = tokenizer
        self.max_tokens, self.hidden_dim = max_tokens, encoder.config.hidden_size
        self.padding_id = encoder.config.pad_token_id or 0
        tokenizer.enable_truncation(max_tokens)
        tokenizer.no_padding()
        self._truncation_logged = False
        self._cached_spans: dict[str, tuple[int, int]] = {}  # (start, length) in `_cached_states`
        self._cached_states = torch.empty(0)
        self.train().freeze(frozen)

    @classmethod
    def from_config(cls, cfg: CfgNode, spec: LanguageModelSpec | None = None) -> dict[str, Any]:
        text = cfg.RECANT.TEXT
        if spec:
            language_model = bert.deserialize_language_model(spec)
        elif text.PRETRAINED:
            language_model = bert.load_language_model(text.PRETRAINED)
        else:
            dims = (text.WIDTH, text.LAYERS, text.MAX_TOKENS)
            language_model = bert.build_small_language_model(text.WORDS, *dims)
        return {
            "language_model": language_model,
            "max_tokens": text.MAX_TOKENS,
            "frozen": text.FROZEN,
        }

    @property
    def device(self) -> torch.device:
        return next(self.encoder.parameters()).device

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """(B, T, C) fp32 states, for the outputs of `tokenize`."""
        return self.encoder(input_ids, attention_mask=attention_mask)[0].float()

    def preprocess(self, expressions: list[str]) -> dict[str, Tensor]:
        """ "attention_mask" (B, T), with "input_ids" (B, T) or cached "text_states" (B, T, C)."""
        # The cache is fp16. Evaluation bypasses it, to give the same results as `Predictor`.
        if not (
            torch.is_grad_enabled() and all(text in self._cached_spans for text in expressions)
        ):
            input_ids, attention_mask = self.tokenize(expressions)
            return {"input_ids": input_ids, "attention_mask": attention_mask}
        starts, lengths = torch.tensor([self._cached_spans[text] for text in expressions]).T
        offsets = torch.arange(int(lengths.max()))
        attention_mask = offsets < lengths[:, None]
        states = self._cached_states[(starts[:, None] + offsets) * attention_mask]
        tensors = {"text_states": states, "attention_mask": attention_mask}
        return {name: copy_to_device(tensor, self.device) for name, tensor in tensors.items()}

    def tokenize(self, expressions: list[str]) -> tuple[Tensor, Tensor]:
        """(B, T) token ids and attention mask, on the encoder's device."""
        rows = [self._encode_ids(expression) for expression in expressions]
        padded = np.full((len(rows), max(map(len, rows))), -1)
        for padded_row, row in zip(padded, rows, strict=True):
            padded_row[: len(row)] = row
        input_ids = copy_to_device(torch.from_numpy(padded), self.device)
        return input_ids.masked_fill(input_ids < 0, self.padding_id), input_ids >= 0

    @torch.no_grad()
    def cache_embeddings(self, expressions: Iterable[str], batch_size: int = 256) -> None:
        """Encode a frozen encoder's training expressions once, and keep the states in memory."""
        lengths = {text: len(self._encode_ids(text)) for text in set(expressions)}
        texts = sorted(lengths, key=lambda text: (lengths[text], text))
        starts = np.cumsum([0] + [lengths[text] for text in texts]).tolist()
        self._cached_states = torch.empty(starts[-1], self.hidden_dim, dtype=torch.float16)
        for first in range(0, len(texts), batch_size):
            input_ids, attention_mask = self.tokenize(texts[first : first + batch_size])
            states = self(input_ids, attention_mask)[attention_mask]
            self._cached_states[starts[first] : starts[first] + len(states)] = states
        self._cached_spans = {text: (starts[i], lengths[text]) for i, text in enumerate(texts)}

    @torch.no_grad()
    def embed_class_names(self, names: list[str]) -> Tensor:
        """(len(names), C): the mean state of each name's tokens in the phrase "the NAME"."""
        training = self.training
        input_ids, attention_mask = self.tokenize([f"the {name}" for name in names])
        states = self.eval()(input_ids, attention_mask)
        self.train(training)
        name_mask = attention_mask[:, 3:, None]  # offset by one, to exclude the final [SEP]
        return (states[:, 2:-1] * name_mask).sum(1) / name_mask.sum(1)

    def is_truncated(self, expression: str) -> bool:
        return bool(self.tokenizer.encode(expression).overflowing)

    def serialize(self) -> LanguageModelSpec:
        return bert.serialize_language_model(self.encoder, self.tokenizer)

    def _encode_ids(self, expression: str) -> list[int]:
        encoding = self.tokenizer.encode(expression)
        if not self._truncation_logged and encoding.overflowing:
            self._truncation_logged = True
            logger.warning(
                "Expressions over RECANT.TEXT.MAX_TOKENS (%d) are truncated, the first before %r.",
                self.max_tokens,
                expression[max(end for _, end in encoding.offsets) :].strip()[:60],
            )
        return encoding.ids
