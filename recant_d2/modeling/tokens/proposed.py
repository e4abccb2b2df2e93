"""Localization tokens that a frozen detector proposes."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ..positions import BoxEmbedding
from ..proposal_generator.colors import COLOR_DIM
from ..structures import ImageFeatureBatch, Sequence, TextFeatures, Tokens
from ..text import TextEncoder
from ..transformer import MLP
from .noise import perturb_proposals
from .rank_features import RANK_FEATURE_DIM, compute_rank_features
from .rank_probabilities import RANK_PROBABILITY_DIM, compute_rank_probabilities
from .region_similarity import RegionSimilarity
from .source import TokenSource

FORMAT_1_NAMES = {"sureness.": "score_embed.", "mention.": "similarity_embed."}


class ProposedTokens(TokenSource, name="proposed"):
    """One token for each proposal, from its features, class, score, colors and box."""

    requires_proposals = True
    class_vectors: Tensor

    @configurable
    def __init__(
        self,
        *,
        hidden_dim: int,
        feature_dropout: float = 0.0,
        noise: float = 0.0,
        rank_features: bool = False,
        rank_probabilities: bool = False,
    ) -> None:
        """
        Args:
            hidden_dim: the token width.
            feature_dropout: the probability of zeroing an image's proposal features in training.
            noise: the `scale` of `perturb_proposals` in training.
            rank_features: also embed each proposal's rank within its class.
            rank_probabilities: also embed the result of `compute_rank_probabilities`.
        """
        super().__init__()
        self.hidden_dim, self.feature_dropout = hidden_dim, feature_dropout
        self.rank_features = rank_features
        self.noise, self.rank_probabilities = noise, rank_probabilities

    @classmethod
    def from_config(cls, cfg: CfgNode, text: TextEncoder) -> dict[str, Any]:
        return {
            "hidden_dim": cfg.RECANT.FUSION.WIDTH,
            "feature_dropout": cfg.RECANT.TOKENS.FEATURE_DROPOUT,
            "noise": cfg.RECANT.TOKENS.NOISE,
            "rank_features": cfg.RECANT.TOKENS.RANK_FEATURES,
            "rank_probabilities": cfg.RECANT.TOKENS.RANK_PROBABILITIES,
        }

    def bind_encoders(self, vision: Any, text: TextEncoder, regions: Any) -> None:
        hidden_dim = self.hidden_dim
        # Class names are in the text's embedding space, so unseen words match their classes.
        self.register_buffer("class_vectors", text.embed_class_names(vision.proposer.class_names))
        self.objects = nn.Linear(vision.proposer.feature_dim, hidden_dim)
        self.classes = nn.Linear(text.hidden_dim, hidden_dim)
        self.colours = nn.Linear(COLOR_DIM, hidden_dim)
        self.score_embed = MLP(2, hidden_dim, hidden_dim)
        self.similarity_embed = MLP(2, hidden_dim, hidden_dim)
        self.box_embedding = BoxEmbedding(hidden_dim)
        self.rank_embed = nn.Linear(RANK_FEATURE_DIM, hidden_dim) if self.rank_features else None
        self.rank_probability_embed = None
        if self.rank_probabilities:
            self.rank_probability_embed = nn.Linear(RANK_PROBABILITY_DIM, hidden_dim)
        self.region_embed = None
        if regions is not None:
            self.region_embed = RegionSimilarity(
                hidden_dim, regions.logit_scale, regions.logit_bias
            )

    def forward(
        self, image_features: ImageFeatureBatch, text: TextFeatures, visual: Sequence | None
    ) -> Tokens:
        features, gather = image_features.features, image_features.gather_per_expression
        boxes, objects = features["boxes"], features["objects"]
        inputs = (boxes, features["classes"], features["colours"])
        if self.training and self.noise:
            inputs = perturb_proposals(*inputs, self.noise)
        embedded_boxes, class_scores, colors = inputs
        scores = class_scores.amax(-1, keepdim=True).clamp(1e-5, 1 - 1e-5)
        classes = F.normalize(class_scores, p=1, dim=-1)
        # A single class is not centered, because that would make its embedding zero.
        class_mean = self.class_vectors.mean(0) * float(len(self.class_vectors) > 1)
        class_embeddings = classes @ F.normalize(self.class_vectors - class_mean, dim=-1)
        if self.training:  # These features identify an image, so they encourage overfitting.
            objects = objects * (torch.rand_like(objects[:, :1, :1]) >= self.feature_dropout)
        positions = self.box_embedding(embedded_boxes).float()
        states = (
            positions
            + self.objects(objects / 2)
            + self.classes(class_embeddings * class_embeddings.shape[-1] ** 0.5)
            + self.colours(4 * colors)
            + self.score_embed(torch.cat([2 * scores, scores.logit() / 2], dim=-1))
        )
        if self.rank_embed is not None:
            states = states + self.rank_embed(compute_rank_features(boxes, classes, scores[..., 0]))
        if self.rank_probability_embed is not None:
            rank_probabilities = compute_rank_probabilities(boxes, class_scores)
            states = states + self.rank_probability_embed(rank_probabilities)

        word_embeddings = F.normalize(text.states - class_mean, dim=-1)
        similarity = gather(class_embeddings) @ word_embeddings.transpose(1, 2)
        similarity = similarity.masked_fill(~text.attention_mask[:, None], -1)
        similarity = 4 * similarity.amax(-1, keepdim=True)
        similarity = torch.cat([similarity, similarity * gather(scores)], dim=-1)
        states = gather(states) + self.similarity_embed(similarity)
        if self.region_embed is not None:
            phrases = text.phrase_embeddings
            states = states + self.region_embed(image_features, phrases, classes, scores)

        if "proposal_mask" in features:
            attention_mask = gather(features["proposal_mask"])
        else:
            attention_mask = torch.ones_like(states[..., 0], dtype=torch.bool)
        return Tokens(Sequence(states, gather(positions), attention_mask), gather(boxes))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for old_name, new_name in FORMAT_1_NAMES.items():
            for key in [key for key in state_dict if key.startswith(prefix + old_name)]:
                state_dict[key.replace(prefix + old_name, prefix + new_name)] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *args)
