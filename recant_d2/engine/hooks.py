"""The hooks that Detectron2 does not provide."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from detectron2.engine import HookBase
from detectron2.utils import comm
from tqdm import tqdm

from .launch import STOP_SIGNALS

logger = logging.getLogger(__name__)


class CheckpointHook(HookBase):
    """Saves every `period` iterations, and before exiting on SIGTERM or Ctrl-C."""

    def __init__(self, period: int) -> None:
        self.period = period
        self._signal_number = 0

    @contextmanager
    def defer_stop_signals(self) -> Iterator[None]:
        """Record SIGTERM and SIGINT for `after_step`, and restore their handlers afterwards."""

        def record_signal(number: int, _: object) -> None:
            self._signal_number = number

        is_main_thread = threading.current_thread() is threading.main_thread()
        handlers = {n: signal.signal(n, record_signal) for n in STOP_SIGNALS if is_main_thread}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def after_step(self) -> None:
        completed = self.trainer.iter + 1
        # A signal to one rank stops all of them at the same iteration.
        signal_number = max(comm.all_gather(self._signal_number))
        if completed == self.trainer.max_iter:
            return  # the trainer saves the final checkpoint
        if signal_number or (self.period > 0 and completed % self.period == 0):
            self.trainer.checkpointer.save(f"model_{self.trainer.iter:07d}")
            comm.synchronize()
        if signal_number:
            logger.warning(f"Stopped and saved after step {completed}. Continue with --resume.")
            sys.exit(128 + signal_number)


class ProgressBarHook(HookBase):
    """Shows the iteration count and the mean loss on standard error."""

    def before_train(self) -> None:
        self._bar = tqdm(
            desc="Training",
            initial=self.trainer.start_iter,
            total=self.trainer.max_iter,
            mininterval=0.5 if sys.stderr.isatty() else 10,
        )

    def after_step(self) -> None:
        if self.trainer.iter % 20 == 0:
            loss = self.trainer.storage.history("total_loss").avg(20)
            self._bar.set_postfix(loss=f"{loss:.2f}", refresh=False)
        self._bar.update()
        if self.trainer.iter + 1 == self.trainer.max_iter:
            self._bar.close()
