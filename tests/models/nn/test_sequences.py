"""Padding, `recur` and the learnt poolings, in PyTorch."""

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import rawmodel as rm
import rawserve
from rawmodel.nn.poolings import make_pooling
from rawmodel.nn.sequences import pad

VALUES, OFFSETS = torch.tensor([7.0, 0.0, 4.0, 5.0]), torch.tensor([0, 3, 3, 4])
SIDES = ("right", "left")


@pytest.mark.parametrize(
    ("options", "values", "mask"),
    [
        ({}, [[7, 0, 4], [0, 0, 0], [5, 0, 0]], [[1, 1, 1], [0, 0, 0], [1, 0, 0]]),
        ({"side": "left"}, [[7, 0, 4], [0, 0, 0], [0, 0, 5]], [[1, 1, 1], [0, 0, 0], [0, 0, 1]]),
        ({"length": 4}, [[7, 0, 4, 0], [0] * 4, [5, 0, 0, 0]], [[1, 1, 1, 0], [0] * 4, [1, 0, 0, 0]]),
        ({"length": 2, "overflow": "keep_last"}, [[0, 4], [0, 0], [5, 0]], [[1, 1], [0, 0], [1, 0]]),
        ({"length": 2, "overflow": "keep_first", "side": "left"}, [[7, 0], [0, 0], [0, 5]], [[1, 1], [0, 0], [0, 1]]),
    ],
)
def test_padding_is_zeros_and_a_real_zero_is_data(options, values, mask):
    sequence = pad("x", VALUES, OFFSETS, rows=VALUES.long(), **options)
    assert sequence.values.tolist() == sequence.rows.tolist() == values
    assert sequence.mask.tolist() == mask
    assert sequence.lengths.tolist() == list(map(sum, mask))


def test_a_batch_of_empty_rows_has_one_slot():
    assert pad("x", torch.zeros(0, 2), torch.tensor([0, 0, 0])).values.tolist() == [[[0, 0]], [[0, 0]]]


def test_a_row_past_a_fixed_length_is_refused():
    with pytest.raises(rawserve.InputError, match=r"rows\[0\].x has 3 values.*at most 2"):
        pad("x", VALUES, OFFSETS, length=2)


@pytest.mark.parametrize("options", [{"side": "pre"}, {"length": 0}, {"length": 2.5}])
def test_a_bad_option_is_named(options):
    with pytest.raises(rm.SpecError, match=f"feature 'x': {next(iter(options))} is"):
        pad("x", VALUES, OFFSETS, **options)


@pytest.mark.parametrize("side", SIDES)
def test_ragged_is_the_way_back(side):
    sequence = pad("x", VALUES, OFFSETS, side=side, length=5)
    ragged = sequence.ragged(sequence.values + 1)
    assert (ragged.values.tolist(), ragged.offsets.tolist()) == ([8, 1, 5, 6], [0, 3, 3, 4])


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kind", [torch.nn.GRU, torch.nn.LSTM])
@pytest.mark.parametrize(("layers", "both", "batch_first"), [(1, False, True), (2, False, False), (3, True, True)])
def test_recur_equals_a_packed_sequence(side, kind, layers, both, batch_first):
    torch.manual_seed(0)
    rnn = kind(3, 4, layers, bidirectional=both, batch_first=batch_first)
    values, lengths = torch.randn(9, 3), [2, 6, 1]
    steps = torch.nn.utils.rnn.pad_sequence(list(values.split(lengths)))
    packed, state = rnn(pack_padded_sequence(steps, lengths, enforce_sorted=False))
    final = (state[0] if kind is torch.nn.LSTM else state)[-2 if both else -1 :]
    expected = torch.cat([pad_packed_sequence(packed)[0][:length, row] for row, length in enumerate(lengths)])

    sequence = pad("x", values, torch.tensor([0, 2, 8, 9, 9]), side=side, length=7)
    outputs, last = rm.recur(rnn, sequence)
    torch.testing.assert_close(outputs[sequence.mask], expected)
    torch.testing.assert_close(last[:3], torch.cat(list(final), 1))
    assert not outputs[~sequence.mask].any()
    assert not last[3].any()


@pytest.mark.parametrize("name", ["attention", "gru", "lstm", "transformer"])
def test_a_pooling_ignores_the_side_and_trains_beside_an_empty_row(name):
    torch.manual_seed(0)
    pooling, values = make_pooling(name, 1, 8, 3), VALUES.clone().requires_grad_()
    right, left = (pooling(pad("x", values, OFFSETS, side=side)) for side in SIDES)
    torch.testing.assert_close(right, left)
    assert right.shape == (3, pooling.width)
    assert not right[1].any()
    left.sum().backward()
    assert values.grad.all()
    assert all(each.grad.isfinite().all() for each in (values, *pooling.parameters()))
