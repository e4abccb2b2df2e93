"""Two processes on loopback give the results of one process."""

import json
import socket
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from detectron2.utils import comm

from recant_d2.cli.main import main
from recant_d2.engine.launch import create_gather_groups
from tests import factories

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def select_mostly_empty_records(records):
    """Select four records, so that one rank has only no-target samples in every batch."""
    empty = [record for record in records if not record["annotations"]]
    return empty[:3] + [next(record for record in records if len(record["annotations"]) == 2)]


def read_moments(directory):
    """Adam's first moments. Unlike the weights, they depend on the gradient's scale."""
    state = torch.load(directory / "model_final.pth")["optimizer"]["state"]
    return {index: values["exp_avg"] for index, values in state.items()}


@pytest.mark.parametrize(
    ("method", "masks"), [("flags", True), ("torchrun", False), ("machines", True)]
)
def test_two_processes_match_one_process(method, masks, tmp_path, shapes_file):
    data = factories.write_shapes(tmp_path / "four.jsonl", keep=select_mostly_empty_records)
    settings = {
        "MODEL.MASK_ON": masks,
        "SOLVER.IMS_PER_BATCH": 4,
        "SOLVER.BASE_LR": 1e-6,
        "RECANT.SOLVER.OPTIMIZER": "adamw",
        "SOLVER.CLIP_GRADIENTS.ENABLED": False,
        "RECANT.AUGMENT.SHRINK_STEPS": 1,
        "RECANT.THRESHOLD": 0.05,
        "DATASETS.TEST": (factories.write_shapes(tmp_path / "test.jsonl", scenes=18), data),
    }
    single, distributed = tmp_path / "one", tmp_path / "two"
    main(["train", *factories.build_train_arguments(single, data, settings)])

    def start_process(*flags, launcher=()):
        accumulated = settings | {"RECANT.SOLVER.ACCUMULATE": 1 + masks}
        return factories.start_train_net(
            factories.build_train_arguments(distributed, data, accumulated, flags), launcher
        )

    if method == "flags":
        processes = [start_process("--num-gpus", "2")]
    elif method == "torchrun":
        processes = [start_process(launcher=[*TORCHRUN, f"--master-port={find_free_port()}"])]
    else:
        rendezvous = ["--num-machines", "2", "--dist-url", f"tcp://127.0.0.1:{find_free_port()}"]
        processes = [start_process(*rendezvous, "--machine-rank", rank) for rank in "01"]
    for process in processes:
        factories.wait_for_exit(process)
    torch.testing.assert_close(
        read_moments(distributed), read_moments(single), atol=1e-4, rtol=1e-2
    )
    torch.testing.assert_close(
        factories.read_model_weights(distributed),
        factories.read_model_weights(single),
        atol=1e-5,
        rtol=0,
    )

    distributed_results = json.loads((distributed / "results.json").read_text())
    main(["train", *factories.build_train_arguments(distributed, data, settings, ["--eval-only"])])
    for dataset, tasks in json.loads((distributed / "results.json").read_text()).items():
        assert distributed_results[dataset] == {
            task: pytest.approx(tasks[task], abs=1e-3) for task in tasks
        }


def test_sigterm_to_the_launcher_saves_and_stops_every_rank(tmp_path, shapes_file):
    settings = {"SOLVER.MAX_ITER": 4000, "SOLVER.CHECKPOINT_PERIOD": 3}
    process = factories.start_train_net(
        factories.build_train_arguments(tmp_path, shapes_file, settings, ["--num-gpus", "2"])
    )
    factories.wait_for_file(tmp_path / "last_checkpoint", process)
    process.terminate()
    assert "Stopped and saved" in factories.wait_for_exit(process, 143)


def test_gather_groups_have_the_long_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(comm, "_get_global_gloo_group", comm._get_global_gloo_group)
    monkeypatch.setattr(comm, "_LOCAL_PROCESS_GROUP", None)
    dist.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        create_gather_groups(local_size=1)
        for group in (comm._get_global_gloo_group(), comm._LOCAL_PROCESS_GROUP):
            assert group._get_backend(torch.device("cpu")).options._timeout == timedelta(hours=12)
    finally:
        dist.destroy_process_group()
