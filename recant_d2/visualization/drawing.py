"""Draws predictions and attention maps on images."""

from io import BytesIO
from pathlib import Path
from textwrap import wrap

import numpy as np
from detectron2.structures import Instances
from PIL import Image, ImageDraw, ImageFont

from ..errors import RecantError
from ..utils.file_io import atomic_write

Color = tuple[int, int, int]
CaptionedImages = list[tuple[Image.Image, str]]
GREEN, YELLOW, RED = (0, 220, 110), (255, 215, 0), (255, 40, 40)
DISPLAY_LONG_SIDE = 512
MASK_ALPHA = 130
GRID_GAP, LINE_HEIGHT, LABEL_PADDING = 8, 24, 2  # in pixels


def draw_instances(image: Image.Image, instances: Instances, color: Color = GREEN) -> Image.Image:
    """Return a copy of `image` with the boxes, scores and any masks of `instances`.

    Args:
        image: RGB, at any scale of `instances.image_size`.
        instances: on the CPU, with `pred_boxes`, `scores`, and optionally `pred_masks` (N, H, W)
            or `mask_logits` (N, h, w).
    """
    canvas = image.copy()
    if (union := _compute_mask_union(instances, image.size)) is not None:
        canvas.paste(color, mask=Image.fromarray(union * np.uint8(MASK_ALPHA)).resize(image.size))
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(13)
    scale = np.array(image.size * 2) / (tuple(instances.image_size[::-1]) * 2)
    boxes = (instances.pred_boxes.tensor.numpy() * scale).tolist()
    for box in boxes:
        draw.rectangle(box, outline=color, width=3 if color == GREEN else 1)
    # In ascending order of score, so that the highest score is on top.
    for box, score in reversed(list(zip(boxes, instances.scores.tolist(), strict=True))):
        label = f"{score:.2f}"
        _, _, text_width, text_height = font.getbbox(label, anchor="lt")
        width, height = text_width + 2 * LABEL_PADDING, text_height + 2 * LABEL_PADDING
        left, top = max(min(box[0], image.width - width - 1), 0), max(box[1] - height, 0)
        draw.rectangle((left, top, left + width, top + height), fill=color)
        draw.text((left + LABEL_PADDING, top + LABEL_PADDING), label, "black", font, anchor="lt")
    return canvas


def draw_attention(image: Image.Image, weights: np.ndarray) -> Image.Image:
    """Overlay (rows, columns) `weights`, relative to their maximum, in red on a grayscale copy."""
    alpha = Image.fromarray((220 * weights / weights.max()).astype(np.uint8))
    canvas = image.convert("L").point(lambda value: value * 0.7).convert("RGB")
    canvas.paste(RED, mask=alpha.resize(image.size, Image.Resampling.BICUBIC))
    return canvas


def draw_diagnostics(
    image: Image.Image, candidates: Instances, valid_count: int, attention: np.ndarray
) -> CaptionedImages:
    """Draw every token's box (the paper's Figure 6) and each valid token's attention (Figure 7).

    Args:
        candidates: all N tokens, in descending order of score.
        valid_count: the number of leading tokens to draw attention for. With 0, the top token's
            attention is drawn and captioned as below the threshold.
        attention: (N, rows, columns), in the order of `candidates`.
    """
    views = [(draw_instances(image, candidates, YELLOW), "all tokens, before the threshold")]
    for index in range(valid_count or min(len(candidates), 1)):
        heat_map = draw_attention(image, attention[index])
        token_name = f"target {index + 1}" if valid_count else "the top token, below the threshold"
        view = draw_instances(heat_map, candidates[index], GREEN if valid_count else YELLOW)
        views.append((view, f"attention (red) of {token_name}"))
    return views


def format_target_count(instances: Instances) -> str:
    """Return "no target", "1 target", "2 targets" and so on."""
    return {0: "no target", 1: "1 target"}.get(len(instances), f"{len(instances)} targets")


def make_image_grid(*groups: CaptionedImages, columns: int = 3) -> Image.Image:
    """Arrange images in a grid, each below its caption. Each group starts a new row."""
    rows = [group[i : i + columns] for group in groups for i in range(0, len(group), columns)]
    images, captions = zip(*(pair for row in rows for pair in row), strict=True)
    cell_width = max(256, *(image.width for image in images))
    lines = {caption: wrap(caption, cell_width // 9, max_lines=3) for caption in captions}
    caption_height = LINE_HEIGHT * max(map(len, lines.values()))
    x_step = GRID_GAP + cell_width
    y_step = GRID_GAP + caption_height + max(image.height for image in images)
    grid_size = (GRID_GAP + x_step * max(map(len, rows)), GRID_GAP + y_step * len(rows))
    grid = Image.new("RGB", grid_size, "white")
    draw, font = ImageDraw.Draw(grid), ImageFont.load_default(17)
    for row_index, row in enumerate(rows):
        for column_index, (image, caption) in enumerate(row):
            x, y = GRID_GAP + column_index * x_step, GRID_GAP + row_index * y_step
            draw.text((x, y), "\n".join(lines[caption]), "black", font)
            grid.paste(image, (x, y + caption_height))
    return grid


def save_image(image: Image.Image, path: Path) -> None:
    """Write `image` atomically, in the format of the extension of `path`."""
    buffer = BytesIO()
    buffer.name = path.name  # Pillow selects the format from it
    try:
        image.save(buffer)
    except (ValueError, KeyError):
        raise RecantError(f"{path} has no image extension. Use .png or .jpg.") from None
    with atomic_write(path, durable=False) as file:
        file.write(buffer.getvalue())


def _compute_mask_union(instances: Instances, display_size: tuple[int, int]) -> np.ndarray | None:
    if len(instances) and instances.has("pred_masks"):
        return instances.pred_masks.numpy().any(0)
    if len(instances) and instances.has("mask_logits"):
        max_logits = Image.fromarray(instances.mask_logits.numpy().max(0))
        return np.asarray(max_logits.resize(display_size, Image.Resampling.BILINEAR)) > 0
    return None
