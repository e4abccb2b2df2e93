import os
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image

from recant_d2 import RecantError, build_test_loader, build_train_loader
from recant_d2.annotations import build_annotation
from recant_d2.data.augment import Augmentation
from recant_d2.data.mapper import ExpressionMapper
from recant_d2.data.packing import pack_batch, unpack_batch
from tests import factories


def build_loader(shapes_file, num_workers, batch_size=8):
    settings = {
        "DATASETS.TRAIN": (shapes_file,),
        "RECANT.AUGMENT.COLOUR_JITTER": 0.4,
        "DATALOADER.NUM_WORKERS": num_workers,
        "SOLVER.IMS_PER_BATCH": batch_size,
        "MODEL.MASK_ON": True,
    }
    return build_train_loader(factories.build_config(settings=settings))


def test_workers_load_the_same_batches_with_shared_images(shapes_file):
    expected = next(islice(build_loader(shapes_file, 0), 2, None))
    actual = next(build_loader(shapes_file, 2).iterate_from(2))
    assert len({id(sample["image"]) for sample in actual}) == 2
    for left, right in zip(actual, expected, strict=True):
        assert left["id"] == right["id"]
        torch.testing.assert_close(left["image"], right["image"], check_stride=True)
        assert torch.equal(left["instances"].gt_masks.tensor, right["instances"].gt_masks.tensor)


def test_retained_batches_hold_no_file_descriptors(shapes_file):
    batches = iter(build_loader(shapes_file, 1, batch_size=256))
    initial_count = len(os.listdir("/dev/fd"))
    retained = list(islice(batches, 8))
    assert sum(map(len, retained)) == 2_048
    assert len(os.listdir("/dev/fd")) < initial_count + 30


def test_packing_preserves_values_of_any_layout():
    values = torch.rand(4, 6)
    batch = [values.T, values[:, ::2], torch.zeros(0, 4, dtype=torch.long), torch.tensor(True)]
    torch.testing.assert_close(unpack_batch(pack_batch(batch)), batch)


def test_test_loader_reads_each_image_once(shapes_file):
    loader = build_test_loader(factories.build_config(), shapes_file)
    samples = [sample for batch in loader for sample in batch]
    assert sorted(sample["id"] for sample in samples) == list(range(48))
    assert len({id(sample["image"]) for sample in samples}) == 6
    assert any(sample["annotations"] == [] for sample in samples)
    assert list(build_test_loader(factories.build_config(), [])) == []


def test_error_in_a_worker_keeps_its_type_and_message(tmp_path):
    mapper = ExpressionMapper(is_train=False, long_side=32)
    records = [{"file_name": str(tmp_path / "missing.jpg")}]
    with pytest.raises(RecantError, match=r"missing\.jpg") as error:
        list(build_test_loader(records, mapper=mapper, num_workers=1))
    assert "Traceback" not in str(error.value)


def test_aspect_ratio_grouping_leaves_under_ten_percent_padding(tmp_path):
    rng, records = np.random.default_rng(0), []
    for index, short_side in enumerate(rng.choice([18, 21, 24, 24, 27, 32], 100).tolist()):
        size = (short_side, 32) if rng.random() < 0.3 else (32, short_side)
        Image.new("RGB", size).save(path := str(tmp_path / f"{index}.png"))
        record = {"file_name": path, "annotations": [build_annotation([4, 4, 9, 9])]}
        records += [record | {"expression": text} for text in ["left", "dog", "cat"] * 2]

    def measure_padding(grouping):
        augmentation = Augmentation(shrink_steps=2, crop=True)
        mapper = ExpressionMapper(is_train=True, long_side=128, augmentation=augmentation)
        loader = build_train_loader(
            records, mapper=mapper, total_batch_size=24, aspect_ratio_grouping=grouping
        )
        sizes = np.array([[s["image"].shape[1:] for s in batch] for batch in islice(loader, 25)])
        return 1 - sizes.prod(2).mean(1).sum() / sizes.max(1).prod(1).sum()

    assert measure_padding(True) < 0.1 < 0.25 < measure_padding(False)


@pytest.mark.parametrize(("ending", "exit_code"), [("", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_workers_exit_with_their_parent(ending, exit_code):
    script = f"""
import itertools, os
from recant_d2.data.workers import BatchLoader
batches = iter(BatchLoader(bytes, itertools.repeat(1 << 20), num_workers=2))
print(len(next(batches)), flush=True)
{ending}
"""
    # The pipes stay open, and this call blocks, for as long as any worker is alive.
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (process.returncode, process.stdout) == (exit_code, b"1048576\n")
    assert exit_code or b"Traceback" not in process.stderr
