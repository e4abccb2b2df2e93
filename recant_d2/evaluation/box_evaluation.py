"""A dataset's targets and predicted boxes as flat arrays, for vectorized metrics."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from ..errors import RecantError
from ..records import Prediction, Record
from .matching import MIN_OVERLAP, OverlapFunction, compute_iou, match_greedy, split_into_chunks

MAX_PAIRS_PER_EXPRESSION = 20_000**2  # boxes times targets; matching time is proportional to it


class RaggedBoxes:
    """One list of boxes per expression, concatenated.

    Attributes:
        boxes: (num_boxes, 4) float32.
        counts: (num_expressions,), the length of each list.
        starts: (num_expressions,), the index of each list in `boxes`.
    """

    def __init__(self, box_lists: Sequence[Sequence[Sequence[float]]]) -> None:
        # The official evaluator uses float32, whose rounding decides overlaps of exactly 0.5.
        values = np.fromiter(chain.from_iterable(chain.from_iterable(box_lists)), np.float32)
        self.boxes = values.reshape(-1, 4)
        self.counts = np.array([len(boxes) for boxes in box_lists], dtype=np.int64)
        self.starts = self.counts.cumsum() - self.counts

    def gather_first(self, count: int, rows: np.ndarray) -> np.ndarray:
        """Return the first `count` boxes of the expressions `rows`, as (len(rows), count, 4)."""
        return self.boxes[self.starts[rows, None] + np.arange(count)]

    def get_row_indices(self) -> np.ndarray:
        """Return the (num_boxes,) index of each box's expression."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


class BoxEvaluation:
    """The targets and predicted boxes of `records`, with `predictions` in the same order.

    Attributes:
        targets: the ground-truth boxes.
        predicted: the predicted boxes, by decreasing score within each expression.
        scores: (num_predicted_boxes,).
    """

    def __init__(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> None:
        # Sorting makes the result of a tie independent of the order in the files.
        self.targets = RaggedBoxes([sorted(a["bbox"] for a in r["annotations"]) for r in records])
        rankings = [rank_boxes(prediction) for prediction in predictions]
        self.predicted = RaggedBoxes([[box for _, box in ranking] for ranking in rankings])
        self.scores = np.array([score for ranking in rankings for score, _ in ranking], dtype=float)
        pair_counts = self.targets.counts * self.predicted.counts
        if pair_counts.max(initial=0) > MAX_PAIRS_PER_EXPRESSION:
            row = int(pair_counts.argmax())
            raise RecantError(
                f"Expression {records[row]['id']!r} has {self.predicted.counts[row]:,} boxes and "
                f"{self.targets.counts[row]:,} targets. The limit on their product is "
                f"{MAX_PAIRS_PER_EXPRESSION:,}: remove the lowest-scoring boxes."
            )

    def get_scores_at_rank(self, rank: np.ndarray | int) -> np.ndarray:
        """Return the (num_expressions,) score of the box at `rank`, or -inf if there is none."""
        indices = np.where(rank < self.predicted.counts, self.predicted.starts + rank, -1)
        return np.append(self.scores, -np.inf)[indices]

    def match_top_boxes(self, compute_overlap: OverlapFunction) -> np.ndarray:
        """Return (num_expressions,): whether the top n boxes match all of the n targets."""
        is_matched = self.targets.counts == 0
        for count, in_group in self._group_by_target_count():
            group_rows = np.flatnonzero(in_group & (self.predicted.counts >= count))
            for rows in split_into_chunks(group_rows, count * count):
                boxes = self.predicted.gather_first(count, rows)
                targets = self.targets.gather_first(count, rows)
                is_matched[rows] = (match_greedy(boxes, targets, compute_overlap) >= 0).all(1)
        return is_matched

    def find_best_targets(self) -> np.ndarray:
        """Return each predicted box's index in `targets.boxes` by highest IoU, or -1 below 0.5."""
        row_indices = self.predicted.get_row_indices()
        best_targets = np.full(len(row_indices), -1)
        for count, in_group in self._group_by_target_count():
            for indices in split_into_chunks(np.flatnonzero(in_group[row_indices]), count):
                rows = row_indices[indices]
                # A chunk within one expression broadcasts its targets instead of copying them.
                targets = self.targets.gather_first(
                    count, rows[:1] if rows[0] == rows[-1] else rows
                )
                overlaps = compute_iou(self.predicted.boxes[indices, None], targets)
                best = self.targets.starts[rows] + overlaps.argmax(1)
                best_targets[indices] = np.where(overlaps.max(1) >= MIN_OVERLAP, best, -1)
        return best_targets

    def _group_by_target_count(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (target count, expression mask). Each group stacks without padding."""
        counts = self.targets.counts
        return ((count, counts == count) for count in np.unique(counts[counts > 0]).tolist())


def rank_boxes(prediction: Prediction) -> list[tuple[float, list[float]]]:
    """Return every (score, box) of a prediction, by decreasing score."""
    scores = chain(prediction["scores"], prediction.get("low_scores", ()))
    boxes = chain(prediction["boxes"], prediction.get("low_boxes", ()))
    return sorted(zip(scores, boxes, strict=True), reverse=True)
