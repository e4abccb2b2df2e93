"""Batch loading in worker processes."""

import mmap
import os
import signal
from collections.abc import Callable, Generator, Iterable
from multiprocessing import parent_process
from multiprocessing.util import Finalize
from threading import Thread
from typing import Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..errors import RecantError
from ..utils.devices import count_available_cores
from .packing import PackedBatch, pack_batch, unpack_batch

Task = TypeVar("Task")
Batch = TypeVar("Batch")


class BatchLoader(Generic[Task, Batch]):
    """Yields `load_batch(task)` for each of `tasks`, in order.

    Args:
        load_batch: returns any picklable object. Tensors that it shares stay shared.
        tasks: the arguments for `load_batch`.
        num_workers: the number of forked processes, at most one per core. 0 loads in this process.
        pin_memory: return the tensors that workers load in pinned memory.
    """

    def __init__(
        self,
        load_batch: Callable[[Task], Batch],
        tasks: Iterable[Task],
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        self._dataset, self._tasks = _TaskDataset(load_batch), tasks
        self._num_workers, self._pin_memory = min(num_workers, count_available_cores()), pin_memory
        self._exit_flag = mmap.mmap(-1, 1)  # shared; set just before Python terminates the workers
        Finalize(self, self._exit_flag.write_byte, (True,), exitpriority=0)

    def __len__(self) -> int:
        return len(self._tasks)  # type: ignore[arg-type]  # TypeError if the loader is infinite

    def __iter__(self) -> Generator[Batch, None, None]:
        return self._load_tasks(self._tasks)

    def _load_tasks(self, tasks: Iterable[Task]) -> Generator[Batch, None, None]:
        exit_flag = self._exit_flag
        loader = DataLoader(
            self._dataset,
            batch_size=None,
            sampler=tasks,
            collate_fn=lambda batch: batch,
            num_workers=self._num_workers,
            pin_memory=self._pin_memory and self._num_workers > 0,
            worker_init_fn=lambda _: _exit_with_parent(exit_flag),
            multiprocessing_context="fork" if self._num_workers else None,  # shares the records
            generator=torch.Generator(),  # otherwise iteration advances the global generator
        )
        batches = iter(loader)
        try:
            for batch in batches:
                if isinstance(batch, RecantError):
                    raise batch
                yield unpack_batch(batch) if isinstance(batch, PackedBatch) else batch
        finally:
            del batches  # stops the workers, even if a traceback references this frame


class _TaskDataset(Dataset):
    def __init__(self, load_batch: Callable[[Any], Any]) -> None:
        self.load_batch = load_batch

    def __getitem__(self, task: Any) -> Any:
        try:
            batch = self.load_batch(task)
        except RecantError as error:
            return error  # DataLoader would wrap a raised error's message in a traceback
        return pack_batch(batch) if get_worker_info() else batch


def _exit_with_parent(exit_flag: mmap.mmap) -> None:
    """Ignore the signals sent to the whole process group, so that the trainer can save first."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: exit_flag[0] and os._exit(0))

    def wait_for_parent() -> None:
        """If the parent is killed, a worker would otherwise block forever on its output queue."""
        if parent := parent_process():
            parent.join()
            os._exit(0)

    Thread(target=wait_for_parent, daemon=True).start()
