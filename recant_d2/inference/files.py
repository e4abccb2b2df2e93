"""Predicts for many image files, in batches and in constant memory."""

import json
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import torch
from tqdm import tqdm

from ..errors import RecantError
from ..modeling.structures import Sample
from ..utils.file_io import atomic_write
from .predictor import Predictor
from .results import build_result_row

MAX_DECODER_THREADS = 8


def write_file_predictions(
    predictor: Predictor,
    paths: list[Path],
    expressions: list[str],
    output_path: Path,
    with_masks: bool = True,
) -> int:
    """Write a JSON line for each image and expression, with a progress bar on standard error.

    An unreadable image is reported on standard error and skipped. If none is readable, this
    raises `RecantError`, and `output_path` is unchanged.

    Returns:
        The number of unreadable images.
    """
    predictor.check_expressions(expressions)
    samples, success_count = _load_samples(predictor, paths), 0
    with atomic_write(output_path) as file:
        while batch := dict(islice(samples, predictor.batch_size)):
            predictions_per_image = predictor.predict_samples(
                list(batch.values()), [expressions] * len(batch), with_masks=with_masks
            )
            for path, predictions in zip(batch, predictions_per_image, strict=True):
                for row in map(build_result_row, expressions, predictions):
                    file.write(json.dumps({"image": str(path), **row}).encode() + b"\n")
            success_count += len(batch)
        if not success_count:
            raise RecantError(f"No image could be read, so {output_path} was not written.")
    return len(paths) - success_count


def _load_samples(predictor: Predictor, paths: list[Path]) -> Iterator[tuple[Path, Sample]]:
    """Yield the readable images in order. Threads decode one batch ahead of the consumer."""
    with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_DECODER_THREADS)) as executor:
        futures = (executor.submit(predictor.load_sample, path) for path in paths)
        pending: deque[Future[Sample]] = deque(islice(futures, predictor.batch_size))
        for path in tqdm(paths, "Predicting", unit="image"):
            pending.extend(islice(futures, 1))
            try:
                yield path, pending.popleft().result()
            except RecantError as error:
                tqdm.write(f"error: {error}", file=sys.stderr)
