"""A module that does not export gets its true cause, and the line that is marked `at fault`."""

import inspect
import math

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

import rawmodel as rm
import rawserve
from tests.models.wrapping.graphs import wrap

ROWS = [{"x": [1, 2, 3, at], "seen": [at, 1][: at % 3]} for at in range(6)]


class Net(torch.nn.Module):
    """Takes a batch from `export`, or a tensor from `wrap`. Its BatchNorm is unfit, but never runs."""

    def __init__(self, body):
        super().__init__()
        self.encoder = rm.Encoder(rm.Spec({"x": rm.Vector(size=4), "seen": rm.IdList(dim=4, pooling="none")}).fit(ROWS))
        self.cell, self.gru, self.body = torch.nn.GRUCell(4, 4), torch.nn.GRU(4, 4, batch_first=True), body
        self.unused = torch.nn.BatchNorm1d(4, track_running_stats=False)

    def forward(self, x):
        encoded = None if isinstance(x, torch.Tensor) else self.encoder(x)
        return self.body(self, x if encoded is None else encoded.concat(), encoded)


def in_chunks(net, x, encoded):
    count = math.ceil(x.shape[0] / 64)
    return torch.cat([part.tanh() for part in x.chunk(count)])  # at fault


def branch_on_rows(net, x, encoded):
    if x.shape[0] > 5000:  # at fault
        x = x * 2
    return x


def branch_on_selection(net, x, encoded):
    chosen = x[x[:, 0] > 0]
    if chosen.shape[0] == 0:  # at fault
        return x * 0
    return x


def in_numpy(net, x, encoded):
    return torch.from_numpy(x.numpy() * 2)  # at fault


def untranslated(net, x, encoded):
    return torch.special.i0e(x)  # at fault


def in_float64(net, x, encoded):
    wide = x.double()
    return wide.erf()  # at fault


def loop_over_padding(net, x, encoded, length=None):
    seen = encoded.sequence("seen", length=length)
    for step in range(seen.values.shape[1]):  # at fault
        x = torch.where(seen.mask[:, step, None], net.cell(seen.values[:, step], x), x)
    return x


def loop_to_longest(net, x, encoded):
    seen = encoded.sequence("seen")
    for step in range(int(seen.lengths.max())):  # at fault
        x = x + seen.values[:, step]
    return x


def packed(net, x, encoded):
    seen = encoded.sequence("seen")
    steps = pack_padded_sequence(seen.values, seen.lengths.clamp(min=1), batch_first=True, enforce_sorted=False)
    return net.gru(steps)[1][0]  # at fault


CASES = [
    ("export", in_chunks, "cut a batch into chunks"),
    ("export", branch_on_selection, "a mask that selects rows"),
    ("export", untranslated, "cannot translate .*i0e"),
    ("export", in_float64, "no Erf on the CPU, such as float64"),
    ("export", loop_over_padding, "padded length of 'seen'.*Python loop"),
    ("export", loop_to_longest, "value into a Python number"),
    ("export", packed, r"PackedSequence.*rawmodel\.recur"),
    ("wrap", branch_on_rows, "branch on a size"),
    ("wrap", in_numpy, "computes in NumPy"),
    ("wrap", in_float64, "no Erf on the CPU, such as float64"),
]


@pytest.mark.parametrize(("how", "body", "cause"), CASES)
def test_the_message_has_the_cause_and_the_line(tmp_path, how, body, cause):
    save = {
        "export": lambda model: rm.export(model, tmp_path / "out.onnx"),
        "wrap": lambda model: wrap(tmp_path, model, {"x": {"kind": "vector", "size": 4}}),
    }
    with pytest.raises(rm.ExportError, match=cause) as caught:
        save[how](Net(body))
    lines, first = inspect.getsourcelines(body)
    [(number, line)] = [each for each in enumerate(lines, first) if "# at fault" in each[1]]
    assert str(caught.value).endswith(f"{__file__}, line {number}: {line.strip()}")


def test_a_cell_of_one_s_own_exports_over_a_fixed_length(tmp_path):
    net = Net(lambda net, x, encoded: loop_over_padding(net, x, encoded, length=2)).eval()
    rm.export(net, tmp_path / "out.onnx")
    found = torch.tensor(rawserve.load(tmp_path / "out.onnx", device="cpu").predict(ROWS))
    torch.testing.assert_close(found, net(net.encoder.features.collate(ROWS)), atol=1e-5, rtol=1e-4)
