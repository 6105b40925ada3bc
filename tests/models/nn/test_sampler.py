import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from rawmodel.errors import SpecError
from rawmodel.nn.sampler import BucketSampler


@given(st.lists(st.integers(0, 30), max_size=60), st.integers(1, 9), st.booleans())
def test_every_row_comes_once_in_batches_of_the_size(lengths, size, exact):
    sampler = BucketSampler(lengths, size, exact=exact)
    batches = list(sampler)
    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))
    assert len(batches) == len(sampler)
    assert all(1 <= len(batch) <= size for batch in batches)
    assert not exact or all(len({lengths[row] for row in batch}) == 1 for batch in batches)


def test_epochs_differ_a_seed_repeats_them_and_targets_stay_paired():
    rows = [(length, 2 * length) for length in range(200)]
    loader = DataLoader(rows, batch_sampler=BucketSampler(range(200), 8))

    def two_epochs():
        torch.manual_seed(0)
        return [[(lengths.tolist(), targets.tolist()) for lengths, targets in loader] for _ in range(2)]

    first, second = two_epochs()
    assert [first, second] == two_epochs()
    assert {frozenset(lengths) for lengths, _ in first} != {frozenset(lengths) for lengths, _ in second}
    assert all(targets == [2 * length for length in lengths] for lengths, targets in first)


@pytest.mark.parametrize(
    "draw", [lambda random: random.zipf(1.5, 20_000), lambda random: random.lognormal(3, 1, 20_000)]
)
def test_bucketing_removes_most_of_the_padding_of_skewed_lengths(draw):
    lengths = draw(np.random.default_rng(0)).clip(1, 2000).astype(int)

    def padding(batches):
        return sum(len(batch) * lengths[batch].max() - lengths[batch].sum() for batch in batches)

    torch.manual_seed(0)
    assert padding(BucketSampler(lengths, 64)) < 0.2 * padding(np.array_split(np.arange(20_000), 20_000 // 64))


@pytest.mark.parametrize(
    ("lengths", "size", "named"),
    [([1.5], 1, "lengths"), ([-1], 1, "lengths"), ([[1]], 1, "lengths"), ([1], 0, "batch_size")],
)
def test_a_bad_argument_is_named(lengths, size, named):
    with pytest.raises(SpecError, match=f"^{named} "):
        BucketSampler(lengths, size)
