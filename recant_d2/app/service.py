"""Computes the responses of the endpoint and of the playground."""

from base64 import b64encode
from functools import lru_cache
from io import BytesIO
from typing import Any

from PIL import Image

from ..inference.predictor import Predictor
from ..inference.results import build_result_row
from ..utils.image_io import read_image
from ..visualization import drawing
from .parsing import PredictionRequest

CACHED_IMAGE_COUNT = 4
VIEW_LONG_SIDE = 720
MAX_ATTENTION_VIEWS = 12


class PredictionService:
    """Caches the features of the most recent images, keyed by their encoded bytes."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._encode_image = lru_cache(CACHED_IMAGE_COUNT)(predictor.look)
        self._read_view_image = lru_cache(1)(_read_view_image)

    def predict(self, request: PredictionRequest) -> dict[str, Any]:
        """Return the image's "height" and "width", and a row of "predictions" per expression."""
        self.predictor.check_expressions(request.expressions)
        encoded_image = self._encode_image(request.image)
        predictions = encoded_image(request.expressions, request.threshold, request.masks)
        height, width = predictions[0].image_size
        rows = list(map(build_result_row, request.expressions, predictions))
        return {"height": height, "width": width, "predictions": rows}

    def draw_views(self, request: PredictionRequest) -> dict[str, Any]:
        """Return the playground's "summary" and "views" for the first expression."""
        expression, encoded_image = request.expressions[0], self._encode_image(request.image)
        image = self._read_view_image(request.image)
        if not expression.strip():
            return _serialize_views("Type an expression.", [(image, "input image")])
        [[instances]] = self.predictor.predict_samples(
            [encoded_image.sample], [[expression]], request.threshold
        )
        summary = f"{expression}: {drawing.format_target_count(instances)}"
        diagnostics = drawing.draw_diagnostics(
            image,
            encoded_image.candidates(expression),
            min(len(instances), MAX_ATTENTION_VIEWS),
            encoded_image.attention(expression).numpy(),
        )
        prediction_view = (drawing.draw_instances(image, instances), "prediction")
        return _serialize_views(summary, [prediction_view, *diagnostics])


def _read_view_image(content: bytes) -> Image.Image:
    return read_image(content, long_side=VIEW_LONG_SIDE)[0]


def _serialize_views(summary: str, views: drawing.CaptionedImages) -> dict[str, Any]:
    return {
        "summary": summary,
        "views": [{"url": _encode_data_url(image), "caption": caption} for image, caption in views],
    }


def _encode_data_url(image: Image.Image) -> str:
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"
