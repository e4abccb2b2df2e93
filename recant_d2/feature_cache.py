"""A disk cache of a frozen vision encoder's features, computed once for each image."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from detectron2.utils import comm
from torch import Tensor
from tqdm import tqdm

from .data.feature_files import Features, is_complete_feature_file, write_feature_file
from .data.loader import get_inference_batch_size
from .data.workers import BatchLoader
from .inference.optimize import optimize_for_inference
from .modeling import RECANTFormer
from .records import Record, get_labelled_size
from .utils.devices import count_available_cores, start_copy_to_host
from .utils.file_io import get_cache_directory
from .utils.image_io import Size, read_image_size
from .utils.image_tensors import read_image_tensor

VERSION = 2  # increment when the features that a model computes from an image change
MAX_WORKERS = 12

ImageReference = tuple[str, Size | None]  # a path, and the (height, width) that its labels state


class _Entry(NamedTuple):
    image_path: str
    size: Size  # as labelled, which decides whether EXIF rotation applies
    feature_path: Path


class FeatureCache:
    """Each file's path is a digest of the weights, the settings and the image, so none is stale.

    Args:
        model: its `extract_features` computes the features.
        long_side: images are resized to this. 0 keeps their size.
    """

    def __init__(self, model: RECANTFormer, long_side: int) -> None:
        self.model, self.long_side = model, long_side
        encoders = [encoder for encoder in (model.vision, model.regions) if encoder is not None]
        keys = [encoder.get_cache_key() for encoder in encoders]
        precision = "int8" if model.precision == "int8" else model.dtype
        settings = (VERSION, keys, long_side, precision, sorted(model.unused_features))
        digest = hashlib.sha256(repr(settings).encode()).hexdigest()
        self.directory = get_cache_directory() / "features" / digest[:24]

    def extract(self, images: Sequence[ImageReference], distributed: bool = False) -> list[Path]:
        """Compute the missing or truncated files, and return each image's feature file.

        Args:
            distributed: every rank makes this call, and each machine's ranks share the work.
        """
        sizes = [read_image_size(path) if size is None else size for path, size in images]
        paths = [path for path, _ in images]
        with ThreadPoolExecutor(min(MAX_WORKERS, count_available_cores())) as executor:
            feature_paths = list(executor.map(self._get_feature_path, paths, sizes))
        distinct = {entry.feature_path: entry for entry in map(_Entry, paths, sizes, feature_paths)}
        entries = list(distinct.values())
        process_count = comm.get_local_size() if distributed else 1
        shard = entries[comm.get_local_rank() if distributed else 0 :: process_count]
        if missing := [e for e in shard if not is_complete_feature_file(e.feature_path)]:
            self._compute(missing, count_available_cores() // process_count)
        if distributed:
            comm.synchronize()
        return feature_paths

    def _get_feature_path(self, image_path: str, size: Size) -> Path:
        try:
            digest = hashlib.sha256(Path(image_path).read_bytes())
        except OSError:
            read_image_size(image_path)  # raises the RecantError for an unreadable image
            raise
        digest.update(repr(size).encode())
        return self.directory / f"{digest.hexdigest()[:32]}.safetensors"

    @torch.no_grad()
    def _compute(self, entries: list[_Entry], core_count: int) -> None:
        model, on_gpu = optimize_for_inference(self.model), self.model.device.type == "cuda"
        batch_size = get_inference_batch_size(self.long_side, on_gpu)
        entries = sorted(entries, key=lambda entry: entry.size[0] / entry.size[1])  # less padding
        batches = [entries[i : i + batch_size] for i in range(0, len(entries), batch_size)]
        # On a CPU the model uses every core, and one worker decodes faster than it encodes.
        num_workers = min(MAX_WORKERS if on_gpu else 1, core_count - 1, len(batches) - 1)
        loader = BatchLoader(self._read_images, batches, max(num_workers, 0), pin_memory=on_gpu)
        hidden = not comm.is_main_process()
        progress = tqdm(desc="Features", total=len(entries), disable=hidden, mininterval=1)
        pending: Future[None] | None = None
        with progress, ThreadPoolExecutor(1) as writer:
            for batch, images in zip(batches, loader, strict=True):
                copies = [
                    start_copy_to_host({k: x[k] for k in x.keys() - model.unused_features})
                    for x in model.extract_features(images)
                ]
                if pending:
                    pending.result()
                pending = writer.submit(_write_files, batch, copies)
                progress.update(len(batch))
            if pending:
                pending.result()

    def _read_images(self, entries: list[_Entry]) -> list[Tensor]:
        bgr = self.model.vision.bgr
        return [read_image_tensor(e.image_path, e.size, self.long_side, bgr)[0] for e in entries]


def cache_features(model: RECANTFormer, records: Sequence[Record], long_side: int) -> None:
    """Extract the features of `records`, and set their "features_file". Every rank calls this."""
    references = [(record["file_name"], get_labelled_size(record)) for record in records]
    images = list(dict.fromkeys(references))
    paths = FeatureCache(model, long_side).extract(images, distributed=True)
    path_by_image = dict(zip(images, map(str, paths), strict=True))
    for record, reference in zip(records, references, strict=True):
        record["features_file"] = path_by_image[reference]


def _write_files(entries: list[_Entry], copies: list[Callable[[], Features]]) -> None:
    for entry, wait_for_copy in zip(entries, copies, strict=True):
        write_feature_file(entry.feature_path, wait_for_copy(), entry.size)
