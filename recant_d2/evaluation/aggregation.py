"""Aggregation of per-expression values, shared by the box and mask metrics."""

from math import fsum

import numpy as np

Metrics = dict[str, float]  # in percent


def compute_percentages(samples: dict[str, np.ndarray]) -> Metrics:
    """Return 100 times the mean of each 1-D array. Metrics without samples are omitted."""
    # `fsum` is exact, so the result does not depend on the order of the rows.
    return {
        name: 100 * fsum(values.tolist()) / len(values)
        for name, values in samples.items()
        if len(values)
    }


def compute_no_target_accuracy(
    has_target: np.ndarray, has_prediction: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the samples of `N_acc` and `T_acc`, from two (num_expressions,) boolean arrays."""
    return {"N_acc": ~has_prediction[~has_target], "T_acc": has_prediction[has_target]}
