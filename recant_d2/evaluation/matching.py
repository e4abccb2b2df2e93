"""Box overlaps and greedy matching, in bounded memory."""

from collections.abc import Callable, Iterator

import numpy as np

MIN_OVERLAP = 0.5
MAX_PAIRS_PER_CHUNK = 2**18  # overlaps that are computed at once

OverlapFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the IoU of broadcastable (..., 4) arrays of [x0, y0, x1, y1] boxes."""
    return _safe_divide(*_compute_intersection_and_union(a, b))


def compute_giou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the generalized IoU of broadcastable (..., 4) arrays of [x0, y0, x1, y1] boxes."""
    intersection, union = _compute_intersection_and_union(a, b)
    hull = _compute_area(
        *(np.minimum(a[..., i], b[..., i]) for i in (0, 1)),
        *(np.maximum(a[..., i], b[..., i]) for i in (2, 3)),
    )
    return _safe_divide(intersection, union) - _safe_divide(hull - union, hull)


def split_into_chunks(indices: np.ndarray, pairs_per_index: int) -> Iterator[np.ndarray]:
    """Yield slices of `indices` that each need at most `MAX_PAIRS_PER_CHUNK` overlaps."""
    step = max(1, MAX_PAIRS_PER_CHUNK // pairs_per_index)
    return (indices[start : start + step] for start in range(0, len(indices), step))


def match_greedy(
    boxes: np.ndarray,
    targets: np.ndarray,
    compute_overlap: OverlapFunction,
    min_overlap: float = MIN_OVERLAP,
) -> np.ndarray:
    """Match boxes to targets in order of decreasing overlap, down to `min_overlap`.

    Ties go to the lower box index, then to the lower target index.

    Args:
        boxes: (num_rows, num_boxes, 4).
        targets: (num_rows, num_targets, 4).

    Returns:
        (num_rows, num_boxes): the index of each box's target, or -1.
    """
    (row_count, box_count), target_count = boxes.shape[:2], targets.shape[1]
    if box_count * target_count > MAX_PAIRS_PER_CHUNK:
        pairs = zip(boxes, targets, strict=True)
        return np.stack([_match_large_row(*pair, compute_overlap, min_overlap) for pair in pairs])
    overlaps = compute_overlap(boxes[:, :, None], targets[:, None])
    matched_indices, rows = np.full((row_count, box_count), -1), np.arange(row_count)
    for _ in range(min(box_count, target_count)):
        box, target = np.divmod(overlaps.reshape(row_count, -1).argmax(1), target_count)
        is_match = overlaps[rows, box, target] >= min_overlap
        matched_indices[is_match, box[is_match]] = target[is_match]
        overlaps[rows, box, :] = overlaps[rows, :, target] = -1
    return matched_indices


def _match_large_row(
    boxes: np.ndarray, targets: np.ndarray, compute_overlap: OverlapFunction, min_overlap: float
) -> np.ndarray:
    """Apply `match_greedy` to one row in linear memory, with the nearest-neighbour chain algorithm.

    Greedy matching always pairs a box and a target that are each other's best remaining choice.
    Following best choices from any box ends at such a pair.
    """
    sides = np.asfortranarray(boxes), np.asfortranarray(targets)  # contiguous coordinates
    is_used = np.zeros(len(boxes), bool), np.zeros(len(targets), bool)
    matched_indices = np.full(len(boxes), -1)
    for start in range(len(boxes)):
        chain = [] if is_used[0][start] else [start]  # box and target indices, alternating
        while chain:
            side = (len(chain) - 1) % 2
            overlaps = compute_overlap(sides[side][chain[-1]], sides[1 - side])
            overlaps[is_used[1 - side]] = -1
            best = int(overlaps.argmax())
            if overlaps[best] < min_overlap:
                is_used[side][chain.pop()] = True
            elif len(chain) > 1 and best == chain[-2]:
                box, target = (best, chain[-1]) if side else (chain[-1], best)
                matched_indices[box] = target
                is_used[0][box] = is_used[1][target] = True
                del chain[-2:]
            else:
                chain.append(best)
    return matched_indices


def _compute_area(*corners: np.ndarray) -> np.ndarray:
    x0, y0, x1, y1 = corners
    return np.maximum(x1 - x0, 0) * np.maximum(y1 - y0, 0)


def _compute_intersection_and_union(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    intersection = _compute_area(
        *(np.maximum(a[..., i], b[..., i]) for i in (0, 1)),
        *(np.minimum(a[..., i], b[..., i]) for i in (2, 3)),
    )
    area_a, area_b = (_compute_area(*(boxes[..., i] for i in range(4))) for boxes in (a, b))
    return intersection, area_a + area_b - intersection


def _safe_divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, 1)
