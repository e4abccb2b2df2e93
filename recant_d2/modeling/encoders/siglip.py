"""A frozen SigLIP model that embeds image regions and phrases in one space."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from ...errors import RecantError, format_truncated_list
from ...utils.box_ops import box_cxcywh_to_xyxy, box_intersection_area
from ...utils.file_io import compute_file_digest, get_cache_directory
from ...utils.parsing import read_json
from ..freezable import FreezableModule
from ..phrases import read_phrase_cache, split_phrases, write_phrase_shard
from ..positions import cell_boxes
from ..pretrained import read_weights, resolve_model_directory

FILES = ("config.json", "tokenizer.json", "model.safetensors")


class SiglipRegionEncoder(FreezableModule):
    """Its weights are loaded by name, and are never part of a state dict.

    Args:
        pretrained: a fixed-resolution SigLIP or SigLIP 2 model's hub name or directory.
        long_side: the image is resized to about this long side, keeping its aspect ratio.
    """

    def __init__(self, pretrained: str, long_side: int = 288) -> None:
        super().__init__()
        self.directory = resolve_model_directory(pretrained, *FILES)
        model = _load_siglip(self.directory)
        self.vision_model: Any = model.vision_model
        self.text_model: Any = model.text_model
        self.hidden_dim = model.config.vision_config.hidden_size
        self.logit_scale, self.logit_bias = model.logit_scale.exp().item(), model.logit_bias.item()
        self.patch_size = model.config.vision_config.patch_size
        self.grid_size = max(1, long_side // self.patch_size)
        # SigLIP was trained on text padded to its full length, with no attention mask.
        text_length = model.config.text_config.max_position_embeddings
        self.tokenizer = Tokenizer.from_file(str(self.directory / "tokenizer.json"))
        self.tokenizer.enable_truncation(text_length)
        self.tokenizer.enable_padding(**(self.tokenizer.padding or {}) | {"length": text_length})
        self._cached_phrases: dict[str, Tensor] = {}
        self.register_load_state_dict_post_hook(_ignore_missing_region_keys)
        self.freeze(True)

    def state_dict(self, *args: Any, destination: Any = None, **kwargs: Any) -> Any:
        return {} if destination is None else destination

    def compute_digest(self) -> str:
        """The SHA-256 of the weights file."""
        return compute_file_digest(self.directory / "model.safetensors")

    def get_cache_key(self) -> str:
        return f"{self.compute_digest()}-{self.grid_size}"

    def forward(self, images: list[Tensor], boxes: Tensor) -> Tensor:
        """
        Args:
            images: P RGB images, each (3, h, w) from 0 to 255.
            boxes: (P, K, 4) normalized cxcywh.

        Returns:
            (P, K + 1, D) unit vectors: one for each box, then one for the whole image.
        """
        boxes = torch.cat([box_cxcywh_to_xyxy(boxes), torch.ones_like(boxes[:, :1])], dim=1)
        boxes[:, -1, :2] = 0
        groups = defaultdict(list)
        for index, pixels in enumerate(map(self._resize_image, images)):
            groups[tuple(map(int, pixels.shape))].append((index, pixels))
        embeddings: dict[int, Tensor] = {}
        for group in groups.values():
            indices, resized = zip(*group, strict=True)
            group_boxes = torch.stack([boxes[index] for index in indices])
            rows = self._embed_regions(torch.cat(resized), group_boxes)
            embeddings |= {index: rows[row] for row, index in enumerate(indices)}
        return torch.stack([embeddings[index] for index in range(len(images))])

    def encode_phrases(self, input_ids: Tensor) -> Tensor:
        """(M, D) unit vectors, for the (M, 64) output of `tokenize`."""
        embeddings = self.text_model.embeddings
        x = embeddings.token_embedding(input_ids) + embeddings.position_embedding.weight
        for layer in self.text_model.encoder.layers:
            x = layer(x, None)
        x = self.text_model.head(self.text_model.final_layer_norm(x[:, -1]))
        return F.normalize(x.float(), dim=-1)

    def tokenize(self, phrases: list[str]) -> Tensor:
        input_ids = [self.tokenizer.encode(phrase).ids for phrase in phrases]
        return torch.tensor(input_ids, device=self._get_device())

    def is_truncated(self, expression: str) -> bool:
        return any(self.tokenizer.encode(x).overflowing for x in split_phrases(expression))

    @torch.no_grad()
    def embed_expressions(self, expressions: list[str]) -> Tensor:
        """(B, M, D): the embeddings of each expression's phrases, zero-padded to M."""
        phrase_lists = [split_phrases(expression) for expression in expressions]
        phrases = list(dict.fromkeys(phrase for row in phrase_lists for phrase in row))
        embeddings = {p: self._cached_phrases[p] for p in phrases if p in self._cached_phrases}
        for batch in self._split_batches([p for p in phrases if p not in embeddings]):
            rows = self.encode_phrases(self.tokenize(batch)).cpu()
            embeddings |= zip(batch, rows, strict=True)
        stacked = [torch.stack([embeddings[phrase] for phrase in row]) for row in phrase_lists]
        return pad_sequence(stacked, batch_first=True).to(self._get_device(), non_blocking=True)

    @torch.no_grad()
    def cache_embeddings(self, expressions: Iterable[str], dtype: torch.dtype) -> None:
        """Load the phrases' embeddings from the disk cache, and compute and add the others."""
        name = f"{self.compute_digest()[:24]}-{str(dtype).removeprefix('torch.')}"
        directory = get_cache_directory() / "phrases" / name
        phrases = {phrase for text in set(expressions) for phrase in split_phrases(text)}
        self._cached_phrases |= read_phrase_cache(directory, phrases - self._cached_phrases.keys())
        batches = self._split_batches(sorted(phrases - self._cached_phrases.keys()))
        for batch in tqdm(batches, "Phrases", disable=not batches, mininterval=1):
            embeddings = self.encode_phrases(self.tokenize(batch)).cpu()
            write_phrase_shard(directory, batch, embeddings)
            self._cached_phrases |= zip(batch, embeddings, strict=True)

    def get_cached_embedding(self, phrase: str) -> Tensor:
        """(D,) on the CPU, for a phrase of an expression that `cache_embeddings` has received."""
        return self._cached_phrases[phrase]

    def _get_device(self) -> torch.device:
        return self.text_model.final_layer_norm.weight.device

    def _split_batches(self, phrases: list[str]) -> list[list[str]]:
        size = 32 if self._get_device().type == "cpu" else 512
        return [phrases[start : start + size] for start in range(0, len(phrases), size)]

    def _resize_image(self, image: Tensor) -> Tensor:
        """(1, 3, H, W) from -1 to 1, with whole patches. ONNX can trace this integer arithmetic."""
        height, width = image.shape[1], image.shape[2]
        long_side = (height + width + abs(height - width)) // 2
        # Each side is rounded to the nearest count of patches, or up if it is under one patch.
        rounded = [(2 * self.grid_size * x + long_side) // (2 * long_side) for x in (height, width)]
        size = [(x + 1 + abs(x - 1)) // 2 * 2 * self.patch_size for x in rounded]
        # Supersampling replaces `antialias=True`, which has no ONNX export.
        pixels = F.interpolate(image[None].to(self._get_device()).float(), size, mode="bilinear")
        return F.avg_pool2d(pixels, 2) / 127.5 - 1

    def _embed_regions(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """The pooling head, with its attention replaced by each xyxy box's patch coverage."""
        model = self.vision_model
        patches = model.embeddings.patch_embedding(pixels)
        rows, columns = patches.shape[2], patches.shape[3]
        table = model.embeddings.position_embedding.weight
        side = model.config.image_size // self.patch_size
        positions = table.T.reshape(1, -1, side, side)
        x = (patches + F.interpolate(positions, (rows, columns), mode="bicubic")).flatten(2)
        x = x.transpose(1, 2).contiguous()
        for layer in model.encoder.layers:
            x = layer(x, None)
        patch_boxes = box_cxcywh_to_xyxy(cell_boxes(rows, columns, boxes.device))
        coverage = box_intersection_area(boxes[:, :, None], patch_boxes) + 1e-12
        x = (coverage / coverage.sum(-1, keepdim=True)) @ model.post_layernorm(x)
        attention, value_start = model.head.attention, 2 * self.hidden_dim
        x = F.linear(
            x, attention.in_proj_weight[value_start:], attention.in_proj_bias[value_start:]
        )
        x = attention.out_proj(x).float()
        return F.normalize(x + model.head.mlp(model.head.layernorm(x)), dim=-1)


def _load_siglip(directory: Path) -> Any:
    """The weights stay memory-mapped, so unused rows of the 786 MB vocabulary are never read."""
    from transformers import SiglipConfig, SiglipModel

    settings = read_json(directory / "config.json", dict)
    if (model_type := settings.get("model_type")) != "siglip":
        raise RecantError(
            f"RECANT.REGIONS.PRETRAINED has model_type {model_type!r}. Expected 'siglip', as in "
            "google/siglip2-base-patch16-224."
        )
    # These ids are unused, and their defaults are outside the vocabulary, which logs a warning.
    text_config = settings.get("text_config", {}) | {"bos_token_id": None, "eos_token_id": None}
    config = SiglipConfig(text_config=text_config, vision_config=settings.get("vision_config"))
    with torch.device("meta"):
        model = SiglipModel._from_config(config, attn_implementation="sdpa")
    weights = {k: v.float() for k, v in read_weights(directory / "model.safetensors").items()}
    if missing := model.load_state_dict(weights, strict=False, assign=True).missing_keys:
        raise RecantError(f"{directory} lacks the weights {format_truncated_list(missing)}.")
    for tower in (model.vision_model, model.text_model):
        del tower.embeddings.position_ids  # an unused buffer, still on the meta device
    return model


def _ignore_missing_region_keys(_: Any, result: Any) -> None:
    result.missing_keys[:] = [key for key in result.missing_keys if "regions." not in key]
