"""The result of `Predictor.look`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from detectron2.structures import Instances
from torch import Tensor

from ..modeling.attention_maps import compute_attention_maps
from ..modeling.structures import Sample
from .results import upsample_masks

if TYPE_CHECKING:
    from .predictor import Predictor


class EncodedImage:
    """An image's features, which later expressions reuse.

    Attributes:
        sample: a model input without an expression: "features", "height" and "width".
    """

    def __init__(self, predictor: "Predictor", sample: Sample) -> None:
        self.predictor, self.sample = predictor, sample

    def __call__(
        self, expressions: Iterable[str], threshold: float | None = None, with_masks: bool = True
    ) -> list[Instances]:
        """See `Predictor.__call__`."""
        expressions = self.predictor.check_expressions(expressions)
        [predictions] = self.predictor.predict_samples(
            [self.sample], [expressions], threshold, with_masks
        )
        return upsample_masks(predictions)

    def candidates(self, expression: str) -> Instances:
        """Return the boxes and scores of all N tokens, in descending order of score."""
        return self([expression], threshold=0, with_masks=False)[0]

    @torch.no_grad()
    def attention(self, expression: str) -> Tensor:
        """Return (N, rows, columns) attention maps in the order of `candidates`. Each sums to 1."""
        self.predictor.check_expressions([expression])
        features = self.sample["features"]
        return compute_attention_maps(self.predictor.model, features, expression).cpu()
