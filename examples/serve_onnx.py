"""Run an exported model without PyTorch or Detectron2.

pip install onnxruntime pillow tokenizers
python serve_onnx.py EXPORT_DIRECTORY image.jpg "every dog" "the leftmost cat"
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession, SessionOptions
from PIL import Image, ImageOps
from tokenizers import Tokenizer


class Grounder:
    """Predicts with the files that `recant export` wrote in `directory`."""

    def __init__(self, directory):
        directory, options = Path(directory), SessionOptions()
        # The graphs run in sequence, so one's idle threads must not spin while another runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.settings = json.loads((directory / "settings.json").read_text())
        self.image_graph = InferenceSession(directory / "photo.onnx", options)
        self.expression_graph = InferenceSession(directory / "expressions.onnx", options)
        self.tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        if "max_phrases" in self.settings:
            self.phrase_graph = InferenceSession(directory / "phrases.onnx", options)
            self.phrase_tokenizer = Tokenizer.from_file(str(directory / "phrase_tokenizer.json"))

    def __call__(self, image_path, expressions):
        """Return a dict per expression: "boxes" (N, 4) in pixels, "scores" and any "masks"."""
        encodings = tokenize_texts(self.tokenizer, expressions)
        inputs = {
            "input_ids": np.array([encoding.ids for encoding in encodings]),
            "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        }
        if "max_phrases" in self.settings:
            inputs["phrase_embeddings"] = self.embed_phrases(expressions)
        image = read_image(image_path)
        inputs |= self.encode_image(image)
        boxes, scores, valid, *mask_outputs = self.expression_graph.run(None, inputs)

        predictions = [
            {"boxes": boxes[row, is_valid] * (image.size * 2), "scores": scores[row, is_valid]}
            for row, is_valid in enumerate(valid)
        ]
        if mask_outputs:
            logits_per_expression = np.split(mask_outputs[0], valid.sum(1).cumsum()[:-1])
            for prediction, logits in zip(predictions, logits_per_expression, strict=True):
                prediction["masks"] = [upsample_mask(mask, image.size) for mask in logits]
        return predictions

    def encode_image(self, image):
        """Return the image features by name."""
        scale = self.settings["long_side"] / max(image.size)
        size = [max(1, round(side * scale)) for side in image.size]
        pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        names = [output.name for output in self.image_graph.get_outputs()]
        return dict(zip(names, self.image_graph.run(None, {"image": pixels}), strict=True))

    def embed_phrases(self, expressions):
        """Return (expressions, phrases, D) embeddings, with rows of zeros as padding."""
        phrase_lists = [self.split_phrases(expression) for expression in expressions]
        phrases = [phrase for phrase_list in phrase_lists for phrase in phrase_list]
        ids = [encoding.ids for encoding in tokenize_texts(self.phrase_tokenizer, phrases)]
        [embeddings] = self.phrase_graph.run(None, {"phrase_ids": np.array(ids)})
        counts = np.array([len(phrase_list) for phrase_list in phrase_lists])
        padded = np.zeros((len(counts), counts.max(), embeddings.shape[1]), np.float32)
        padded[np.arange(counts.max()) < counts[:, None]] = embeddings
        return padded

    def split_phrases(self, expression):
        """Split the normalized text wherever group 1 of the separator pattern matches."""
        text = " ".join(expression.lower().split()).strip(".!? ")
        matches = [m for m in re.finditer(self.settings["phrase_separator"], text) if m[1]]
        matches = matches[: self.settings["max_phrases"] - 1]
        starts = [0] + [match.end() for match in matches]
        phrases = [text[i : m.start()].strip(", ") for i, m in zip(starts, matches, strict=False)]
        return [*phrases, text[starts[-1] :]]


def tokenize_texts(tokenizer, texts):
    encodings = tokenizer.encode_batch(texts)
    for text, encoding in zip(texts, encodings, strict=True):
        if encoding.overflowing:
            raise ValueError(f"{text!r} has more than {len(encoding)} tokens. Shorten it.")
    return encodings


def read_image(path):
    """Return 8-bit RGB, with EXIF orientation applied and transparent pixels white."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def upsample_mask(logits, size):
    return np.asarray(Image.fromarray(logits).resize(size, Image.Resampling.BILINEAR)) > 0


if __name__ == "__main__":
    directory, image_path, *expressions = sys.argv[1:]
    predictions = Grounder(directory)(image_path, expressions)
    for expression, prediction in zip(expressions, predictions, strict=True):
        print(expression, prediction["boxes"].round(1).tolist(), prediction["scores"].tolist())
