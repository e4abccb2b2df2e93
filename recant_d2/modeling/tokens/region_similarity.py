"""Embeds how well each proposal's region matches the phrases of an expression."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..structures import ImageFeatureBatch
from ..transformer import MLP

NUM_SCALARS = 11


class RegionSimilarity(nn.Module):
    """An MLP over the similarity statistics of each region and phrase.

    Args:
        hidden_dim: the token width.
        logit_scale, logit_bias: the image-text model's map from a cosine to a logit.
    """

    def __init__(self, hidden_dim: int, logit_scale: float, logit_bias: float) -> None:
        super().__init__()
        self.logit_scale, self.logit_bias = logit_scale, logit_bias
        self.mlp = MLP(NUM_SCALARS, hidden_dim, hidden_dim)
        # The output starts at zero, so a model without regions can be fine-tuned with them.
        nn.init.zeros_(self.mlp.output_layer.weight)
        nn.init.zeros_(self.mlp.output_layer.bias)

    def forward(
        self, image_features: ImageFeatureBatch, phrases: Tensor, classes: Tensor, scores: Tensor
    ) -> Tensor:
        """
        Args:
            image_features: with "regions" (P, K + 1, D), whose last row is the whole image.
            phrases: (B, M, D), zero on padding.
            classes: (P, K, num_classes) probabilities that sum to 1.
            scores: (P, K, 1) detection scores.

        Returns:
            (B, K, hidden_dim): the maximum over each expression's phrases.
        """
        gather, regions = image_features.gather_per_expression, image_features.features["regions"]
        phrase_mask = phrases.abs().amax(-1) > 0
        with torch.autocast(regions.device.type, enabled=False):
            weights = F.normalize(scores.square() + 1e-8, p=1, dim=1)
            centered = regions[:, :-1] - (weights * regions[:, :-1]).sum(1, keepdim=True)
            centered = F.normalize(centered, dim=-1, eps=1e-3)
            class_weights = (classes @ classes.transpose(1, 2) + 1e-6) * weights.transpose(1, 2)
            class_weights = gather(F.normalize(class_weights, p=1, dim=-1))
            weights, phrase_columns = gather(weights), phrases.transpose(1, 2)
            logits = gather(regions) @ phrase_columns * self.logit_scale + self.logit_bias
            logits, image_logits = logits[:, :-1], logits[:, -1:]
            posterior = (logits + weights.log()).softmax(1)
            expected = (posterior * logits).sum(1, keepdim=True)
            phrase_numbers = phrase_mask.long().cumsum(1)[:, None]
            scalars = [
                logits / 4 + 1.5,
                (logits - (weights * logits).sum(1, keepdim=True)) / 2,
                (logits - class_weights @ logits).clamp(-6, 6) / 1.5,
                (logits - expected) / 3,
                (logits - image_logits) / 4,
                2 * posterior,
                expected / 4 + 1,
                image_logits / 4 + 1,
                20 * gather(centered) @ phrase_columns,
                (phrase_numbers == 1).float(),
                (phrase_numbers == phrase_numbers[..., -1:]).float(),
            ]
            inputs = torch.stack([scalar.expand_as(logits) for scalar in scalars], dim=-1)
        embeddings = self.mlp(inputs).float()
        return embeddings.masked_fill(~phrase_mask[:, None, :, None], -torch.inf).amax(2)
