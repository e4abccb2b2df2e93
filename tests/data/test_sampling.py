from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest

from recant_d2.data.sampling import (
    GroupedTrainingSampler,
    build_evaluation_batches,
    compute_aspect_ratio_bins,
)


def get_record_indices(groups):
    return [index for group in groups for index in group.record_indices[group.selection]]


def build_sampler(seed, record_count=101, group_size=4, batch_size=16, grouping=True):
    rng = np.random.default_rng(seed)
    image_indices = rng.integers(12, size=record_count)
    bins = rng.integers(-2, 3, size=12)[image_indices] if grouping else None
    return GroupedTrainingSampler(image_indices, group_size, batch_size, seed, bins)


@pytest.mark.parametrize("grouping", [False, True])
@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("record_count", [3, 16, 20, 101])
def test_each_record_is_sampled_once_per_epoch(record_count, group_size, grouping):
    sampler = build_sampler(record_count, record_count, group_size, grouping=grouping)
    batches = list(islice(sampler.iterate_batches(), record_count))  # 16 epochs
    assert {len(get_record_indices(batch)) for batch in batches} == {16}
    groups = [group for batch in batches for group in batch]
    epochs = np.reshape(get_record_indices(groups), (16, record_count))
    assert (np.sort(epochs) == np.arange(record_count)).all()
    assert record_count < 16 or len(np.unique(epochs, axis=0)) > 1
    for group in groups:
        assert len(group.record_indices) <= group_size
        assert len(set(sampler.image_indices[group.record_indices])) == 1


@pytest.mark.parametrize("grouping", [False, True])
@pytest.mark.parametrize("world_size", [2, 3])
def test_global_batch_is_independent_of_world_size_and_start_iter(world_size, grouping):
    def describe_samples(groups):
        return [(i, g.seed, g.scale_seed) for g in groups for i in get_record_indices([g])]

    expected_batches = islice(build_sampler(1, grouping=grouping).iterate_batches(), 15)
    for iteration, expected in enumerate(expected_batches):
        sampler = build_sampler(1, grouping=grouping)
        shards = [
            next(sampler.iterate_batches(iteration, r, world_size)) for r in range(world_size)
        ]
        assert describe_samples(chain(*shards)) == describe_samples(expected)


def test_order_without_grouping_is_that_of_format_1_runs():
    sampler = GroupedTrainingSampler(np.arange(10) // 5, 4, 6, seed=3)
    batches = islice(sampler.iterate_batches(), 3)
    assert [get_record_indices(batch) for batch in batches] == [
        [2, 8, 0, 4, 1, 3],
        [9, 7, 5, 6, 4, 6],
        [7, 9, 8, 5, 0, 2],
    ]


def test_batches_hold_one_aspect_ratio_across_epoch_boundaries():
    image_indices = np.arange(1_003) // 7
    bins = compute_aspect_ratio_bins([(480, 640), (640, 480), (480, 640)])[image_indices % 3]
    sampler = GroupedTrainingSampler(image_indices, 4, 16, 0, bins)
    batches = islice(sampler.iterate_batches(), 5 * 1_003 // 16)
    bin_counts = Counter(len(set(bins[get_record_indices(batch)])) for batch in batches)
    assert bin_counts[2] <= 5  # one per epoch, where portrait meets landscape


def test_evaluation_batches_respect_both_limits():
    image_indices = np.repeat([0, 1, 2, 3, 4, 1], [1, 1, 1, 9, 3, 1])
    batches = build_evaluation_batches(image_indices, max_images=2, max_expressions=4)
    assert [[len(group.record_indices) for group in batch] for batch in batches] == [
        [1, 2],
        [1],
        [9],
        [3],
    ]
    assert sorted(get_record_indices(chain(*batches))) == list(range(16))
