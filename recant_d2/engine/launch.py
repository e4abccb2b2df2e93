"""Starting a run's processes, from flags or under torchrun: NCCL on GPUs, gloo on CPUs."""

import os
import signal
import socket
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.queues import SimpleQueue

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm

from ..errors import RecantError
from ..utils.process import configure_process

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Ranks wait for each other's feature extraction and evaluation.
PROCESS_GROUP_TIMEOUT = timedelta(hours=12)

MainFunction = Callable[[], object]


@dataclass
class LaunchConfig:
    """Detectron2's launch flags. Under torchrun, its environment variables replace them.

    Args:
        local_size: the number of processes on each machine.
        machine_count: the number of machines.
        machine_rank: this machine's index.
        url: the rendezvous address, or "auto" for a free port on one machine.
    """

    local_size: int = 1
    machine_count: int = 1
    machine_rank: int = 0
    url: str = "auto"

    def __post_init__(self) -> None:
        self.local_size = max(self.local_size, 1)
        self.is_torchrun = "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ
        if self.is_torchrun:
            world_size = int(os.environ["WORLD_SIZE"])
            self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", world_size))
            self.machine_count, self.url = world_size // self.local_size, "env://"
            self.machine_rank = int(os.environ["RANK"]) // self.local_size

    @property
    def world_size(self) -> int:
        """The number of processes on all machines."""
        return self.local_size * self.machine_count


def launch_processes(main_func: MainFunction, config: LaunchConfig, use_gpus: bool) -> None:
    """Call `main_func`, which must be picklable, in each of this machine's processes."""
    if config.world_size == 1:
        main_func()
    elif config.is_torchrun:
        _run_worker(int(os.environ["LOCAL_RANK"]), main_func, config, use_gpus)
    else:
        _spawn_workers(main_func, config, use_gpus)


def _spawn_workers(main_func: MainFunction, config: LaunchConfig, use_gpus: bool) -> None:
    if config.url == "auto":
        if config.machine_count > 1:
            raise RecantError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT.")
        with socket.create_server(("127.0.0.1", 0)) as server:
            config.url = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    error_queue = mp.get_context("spawn").SimpleQueue()
    arguments = (main_func, config, use_gpus, error_queue)
    workers = mp.spawn(_run_spawned_worker, arguments, nprocs=config.local_size, join=False)

    def forward_signal(number: int, _: object) -> None:
        for process in workers.processes:
            if process.is_alive():
                os.kill(process.pid, number)

    for number in STOP_SIGNALS:
        signal.signal(number, forward_signal)
    try:
        while not workers.join(grace_period=5):
            pass
    except (mp.ProcessExitedException, mp.ProcessRaisedException) as failure:
        if not error_queue.empty():
            raise RecantError(error_queue.get()) from None
        if isinstance(failure, mp.ProcessRaisedException):
            raise
        if failure.exit_code > 0:
            sys.exit(failure.exit_code)
        raise RecantError(f"The run's {failure}. Continue with --resume.") from None


def _run_spawned_worker(
    local_rank: int,
    main_func: MainFunction,
    config: LaunchConfig,
    use_gpus: bool,
    error_queue: SimpleQueue,
) -> None:
    configure_process()
    torch.set_num_threads(max(1, torch.get_num_threads() // config.local_size))
    try:
        _run_worker(local_rank, main_func, config, use_gpus)
    except RecantError as error:
        error_queue.put(str(error))  # the parent prints it once
        sys.exit(1)


def _run_worker(
    local_rank: int, main_func: MainFunction, config: LaunchConfig, use_gpus: bool
) -> None:
    if use_gpus:
        torch.cuda.set_device(local_rank)
    rank = config.machine_rank * config.local_size + local_rank
    backend = "nccl" if use_gpus else "gloo"
    dist.init_process_group(backend, config.url, PROCESS_GROUP_TIMEOUT, config.world_size, rank)
    create_gather_groups(config.local_size)
    warnings.filterwarnings("ignore", "TypedStorage")  # raised by Detectron2's `comm.gather`
    try:
        main_func()
    except SystemExit:  # the ranks have agreed to stop
        _destroy_process_group()
        raise
    _destroy_process_group()


def create_gather_groups(local_size: int) -> None:
    """Create the groups that Detectron2's `comm` uses, with `PROCESS_GROUP_TIMEOUT`.

    A new group does not inherit the default group's timeout. Detectron2's own gloo group would
    time out after 30 minutes, while a rank waits for another rank's evaluation.
    """
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(local_size, timeout=PROCESS_GROUP_TIMEOUT)
    gloo_group = dist.new_group(backend="gloo", timeout=PROCESS_GROUP_TIMEOUT)
    comm._get_global_gloo_group = lambda: gloo_group


def _destroy_process_group() -> None:
    dist.barrier()  # otherwise a gloo thread can still be freeing tensors at exit, and abort
    dist.destroy_process_group()
