"""The prediction heads."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .freezable import FreezableModule
from .structures import PADDING_LOGIT, HeadOutput, batched_gather
from .transformer import MLP

NUM_RANK_EMBEDDINGS = 8  # later ranks share the last embedding
VALIDITY_EXPONENT = 0.1  # of a token's own probability, in its score under a count head


class Heads(FreezableModule):
    """A box and a validity logit for each token, from two 3-layer MLPs.

    Args:
        hidden_dim: the token width.
        refine_boxes: predict offsets from reference boxes, initially zero.
    """

    def __init__(self, hidden_dim: int, refine_boxes: bool) -> None:
        super().__init__()
        self.box = MLP(hidden_dim, hidden_dim, hidden_dim, 4)
        self.validity = MLP(hidden_dim, hidden_dim, hidden_dim, 2)  # invalid, valid
        if refine_boxes:
            nn.init.zeros_(self.box.output_layer.weight)
            nn.init.zeros_(self.box.output_layer.bias)
            self.validity.output_layer.bias.data = torch.tensor([3.0, 0.0])  # a 5% prior

    def forward(
        self, states: Tensor, references: Tensor | None, attention_mask: Tensor
    ) -> HeadOutput:
        """(S, B, N, C) `states`, (B, N, 4) `references` and a (B, N) `attention_mask`."""
        boxes = self.box(states, fp32_output=True)  # bf16 is too coarse for coordinates
        if references is not None:
            boxes = boxes + references.clamp(1e-4, 1 - 1e-4).logit()
        invalid, valid = self.validity(states, fp32_output=True).unbind(-1)
        logits = (valid - invalid).masked_fill(~attention_mask, PADDING_LOGIT)
        return HeadOutput(boxes.sigmoid(), logits, attention_mask)


class CountHead(FreezableModule):
    """Predicts the number of targets, which separates "how many" from "which ones".

    If two tokens are equally likely to be the one target, each has a validity of 0.5, and a
    threshold of 0.7 rejects both. With this head, the validity only ranks the tokens.
    """

    def __init__(self, hidden_dim: int) -> None:
        super().__init__()
        self.ranks = nn.Embedding(NUM_RANK_EMBEDDINGS, 16)
        self.mlp = MLP(2 * hidden_dim + 16 + 4, hidden_dim, hidden_dim, 1)

    def forward(self, states: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """
        Args:
            states: (B, N, C), the last fusion layer's.
            logits: (B, N) validity logits.

        Returns:
            (B, N) count logits: entry k is for "more than k targets, given k or more".
            (B, N) score logits, in token order. The score of the token at rank k is the probability
            of more than k targets, times its validity to the power VALIDITY_EXPONENT.
        """
        sorted_logits, order = logits.detach().topk(logits.shape[1])
        states, validity = batched_gather(states, order), sorted_logits.sigmoid()
        pooled = (sorted_logits.softmax(1)[..., None] * states).sum(1, keepdim=True)
        ranks = torch.arange(logits.shape[1], device=logits.device).expand_as(order)
        total = validity.sum(1, keepdim=True)
        scalars = [
            2 * validity,
            sorted_logits.clamp(-8, 8) / 4,
            (total - ranks).clamp(-2, 2),
            (total - validity.cumsum(1)).clamp(max=2),
        ]
        rank_embeddings = self.ranks(ranks.clamp(max=NUM_RANK_EMBEDDINGS - 1))
        inputs = [states, pooled.expand_as(states), rank_embeddings, torch.stack(scalars, dim=-1)]
        count_logits = self.mlp(torch.cat(inputs, dim=-1), fp32_output=True)[..., 0]
        # The offset keeps the scores strictly decreasing, and under 1, in fp32.
        log_scores = (F.logsigmoid(count_logits) - 1e-4).cumsum(1)
        log_scores = log_scores + VALIDITY_EXPONENT * F.logsigmoid(sorted_logits)
        score_logits = log_scores - (1 - log_scores.exp()).log()
        return count_logits, torch.zeros_like(score_logits).scatter(1, order, score_logits)
