"""A wrapped model's embeddings and bags become the file's functions, and still answer as PyTorch does."""

import random
from itertools import accumulate

import numpy as np
import onnx
import pytest
import torch

import rawmodel as rm
import rawserve
from tests.forms import FORMS, load_on_cuda, open_as
from tests.graphs import graph_bytes
from tests.placement import place
from tests.stock import assert_portable

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")

KEYS = [17, -(2**63), 2**63 - 1, 0, 99]
ROWS_OF = {key: row for row, key in enumerate(KEYS)}
UNKNOWN = len(KEYS)
VOCABULARY = {"vocabulary": KEYS, "first_row": 0, "unknown_row": UNKNOWN}


def operators(path):
    return [node.op_type.partition("_")[0] for node in onnx.load(path).graph.node]


def assert_answers(path, rows, expected):
    for form in FORMS:
        np.testing.assert_allclose(open_as(path, form).predict(rows), expected.detach(), atol=1e-5, err_msg=form)


class Bag(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        torch.manual_seed(0)
        self.bag = torch.nn.EmbeddingBag(UNKNOWN + 1, 3, **options)
        torch.nn.init.normal_(self.bag.weight)

    def forward(self, seen, starts, dwell=None):
        return self.bag(seen, starts, dwell)


def bag_spec(weighted=False, **kind):
    features = {"seen": {"kind": "id_list", **kind}}
    if weighted:
        features = {"seen": features["seen"] | {"weights": "dwell"}, "dwell": {"kind": "number_list"}}
    return {"features": features, "inputs": {"starts": {"offsets": "seen"}}}


def bag_case(model, weighted):
    draw = random.Random(0)
    bags = [draw.choices([*KEYS, 5], k=length) for length in (3, 0, 1, 40, 0, 9, 2, 0)] + [[5, 5], [17]]
    rows = [{"seen": bag} | ({"dwell": [draw.uniform(-1, 2) for _ in bag]} if weighted else {}) for bag in bags]
    starts = list(accumulate(map(len, bags), initial=0))[: None if model.bag.include_last_offset else -1]
    tensors = [torch.tensor([ROWS_OF.get(key, UNKNOWN) for bag in bags for key in bag]), torch.tensor(starts)]
    return rows, tensors + ([torch.tensor([each for row in rows for each in row["dwell"]])] if weighted else [])


@pytest.mark.parametrize(
    ("options", "weighted"),
    [
        ({"mode": "sum", "include_last_offset": True}, True),
        ({"mode": "mean"}, False),
        ({"mode": "max"}, False),
        ({"mode": "mean", "padding_idx": UNKNOWN}, False),
        ({"mode": "sum", "padding_idx": 0}, True),
    ],
)
def test_an_embedding_bag_becomes_pool(tmp_path, options, weighted):
    model, path = Bag(**options).eval(), tmp_path / "m.onnx"
    rm.wrap(model, bag_spec(weighted, **VOCABULARY), path)
    rows, tensors = bag_case(model, weighted)
    assert ("Pool" in operators(path), "Loop" in operators(path)) == (True, False)
    assert_answers(path, rows, model(*tensors))
    assert_portable(path, rows)


@pytest.mark.parametrize(("mode", "weighted", "opset"), [("sum", True, 13), ("sum", False, 20), ("mean", False, 17)])
def test_so_does_that_of_the_older_exporter(tmp_path, mode, weighted, opset):
    model, path = Bag(mode=mode, include_last_offset=weighted).eval(), tmp_path / "m.onnx"
    rows, tensors = bag_case(model, weighted)
    names = ["seen", "starts", "dwell"][: len(tensors)]
    options = {"input_names": names, "dynamic_axes": {name: [0] for name in names}, "opset_version": opset}
    torch.onnx.export(model, tuple(tensors), tmp_path / "plain.onnx", dynamo=False, **options)
    rm.wrap(tmp_path / "plain.onnx", bag_spec(weighted, **VOCABULARY), path)
    assert "Loop" not in operators(path)
    assert_answers(path, rows, model(*tensors))


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
def test_bags_and_embeddings_give_pytorchs_answers_on_cuda(tmp_path, form):
    bag, fields, (spec, rows, x) = Bag(mode="mean").eval(), DeepCtr().eval(), field_case()
    cases = [(bag, bag_spec(**VOCABULARY), *bag_case(bag, weighted=False)), (fields, spec, rows, [x])]
    for model, spec, rows, tensors in cases:
        rm.wrap(model, spec, path := tmp_path / "m.onnx")
        np.testing.assert_allclose(load_on_cuda(path, form).predict(rows), model(*tensors).detach(), atol=1e-5)


def test_a_clients_own_index_outside_a_bags_table_is_an_error_in_every_form(tmp_path):
    model, path = Bag(mode="sum").eval(), tmp_path / "m.onnx"
    rm.wrap(model, bag_spec(), path)
    assert "Loop" not in operators(path)
    assert_answers(path, [{"seen": [1, UNKNOWN]}, {}], model(torch.tensor([1, UNKNOWN]), torch.tensor([0, 2])))
    for form in FORMS:
        for index in (UNKNOWN + 1, -1):
            with pytest.raises(rawserve.InputError, match="outside"):
                open_as(path, form).predict([{"seen": [1, index]}])


LOOK_ALIKE = """g (int64[N] seen, int64[M] starts) => (float[B, 1] y)
  <float[6, 1] table = {1, 2, 4, 8, 16, 32}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] most = {50},
   int64 unit = {1}, bool go = {1}> {
  size = Size(starts)
  bags = Sub(size, unit)
  y = Loop(bags, go) <body = b (int64 turn, bool on) => (bool next, float[1] total) {
    next = Identity(on)
    at = Unsqueeze(turn, zero)
    first = Gather(starts, at)
    after = Add(at, one)
    end = Gather(starts, after)
    %s
    embedded = Gather(table, own)
    total = ReduceSum<keepdims = 0>(embedded, zero)
  }>
}"""


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("own = Slice(seen, first, end)", 80),
        ("whole = Slice(seen, first, end) own = Slice(whole, zero, most)", 50),
        ("second = Add(first, one) own = Slice(seen, second, end)", 79),
        ("own = Slice(seen, end, end)", 0),
    ],
)
def test_a_loop_that_only_looks_like_a_bag_keeps_its_nodes(tmp_path, nodes, expected):
    (plain := tmp_path / "plain.onnx").write_bytes(graph_bytes(LOOK_ALIKE % nodes))
    rm.wrap(plain, bag_spec(**VOCABULARY), path := tmp_path / "m.onnx")
    assert rawserve.load(path, device="cpu").predict([{"seen": [17] * 80}]) == [[expected]]
    assert ("Loop" in operators(path)) == (expected != 80)


def test_a_models_own_arithmetic_on_its_offsets_stays(tmp_path):
    class Capped(Bag):
        def forward(self, seen, starts):
            return self.bag(seen, starts.clamp(max=500))

    rm.wrap(model := Capped(mode="mean").eval(), bag_spec(**VOCABULARY), path := tmp_path / "m.onnx")
    expected = model(torch.tensor([0] * 600 + [4] * 5), torch.tensor([0, 600]))
    assert_answers(path, [{"seen": [17] * 600}, {"seen": [99] * 5}], expected)


def test_an_input_whose_slices_cannot_be_followed_keeps_every_column(tmp_path):
    text = """g (float16[B, 2] x, int64[B] item) => (float[B, 1] y)
      <float[6, 1] table = {1, 2, 4, 8, 16, 32}, float[2, 1] weights = {100, 1}> {
      wide = Cast<to = 1>(x) own = MatMul(wide, weights) found = Gather(table, item) y = Add(own, found) }"""
    (plain := tmp_path / "plain.onnx").write_bytes(graph_bytes(text))
    features = {"user": {"kind": "id", **VOCABULARY}, "age": {"kind": "number"}, "item": {"kind": "id", **VOCABULARY}}
    rm.wrap(plain, {"features": features, "inputs": {"x": ["user", "age"]}}, path := tmp_path / "m.onnx")
    assert "Embed" in operators(path)
    assert_answers(path, [{"user": 99, "age": 3, "item": 0}], torch.tensor([[400 + 3 + 8.0]]))


FIELDS = [f"field{at}" for at in range(6)]


class DeepCtr(torch.nn.Module):
    """One float input, and two tables for each field, which are read at `x[:, at : at + 1].long()`."""

    def __init__(self):
        super().__init__()
        self.tables = torch.nn.ModuleList(torch.nn.Embedding(UNKNOWN + 1, dim) for dim in (4, 1) for _ in FIELDS)
        self.head = torch.nn.Linear(5 * len(FIELDS) + 2, 1)

    def forward(self, x):
        ids = [x[:, at : at + 1].long() for at in range(len(FIELDS))] * 2
        embedded = torch.cat([table(own) for table, own in zip(self.tables, ids, strict=True)], -1).flatten(1)
        return self.head(torch.cat([embedded, x[:, len(FIELDS) :]], 1))[:, 0]


class OneTable(torch.nn.Module):
    """All fields share a table, and the first one's row is a number for the network too."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding((UNKNOWN + 1) * len(FIELDS), 4)
        self.register_buffer("offsets", torch.arange(len(FIELDS))[None] * (UNKNOWN + 1))

    def forward(self, x):
        return self.table(x[:, : len(FIELDS)].long() + self.offsets).sum(1) * x[:, -2:].sum(1, keepdim=True) + x[:, :1]


def field_case():
    draw = random.Random(0)
    features = {name: {"kind": "id", **VOCABULARY} for name in FIELDS[:4]}
    features["field4"] = {"kind": "category", **VOCABULARY, "vocabulary": list(map(str, KEYS))}
    features["field5"] = {"kind": "id", "buckets": UNKNOWN + 1}
    features |= {name: {"kind": "number", "default": 0, "shift": 1, "scale": 2} for name in ("price", "age")}
    drawn = [[*draw.choices([*KEYS, 5], k=6), draw.random(), draw.random()] for _ in range(30)]
    rows = [dict(zip(features, row, strict=True)) | {"field4": str(row[4])} for row in drawn]
    x = [
        [*(ROWS_OF.get(key, UNKNOWN) for key in row[:5]), row[5] % 6, *((n - 1) / 2 for n in row[6:])] for row in drawn
    ]
    return {"features": features, "inputs": {"x": list(features)}}, rows, torch.tensor(x)


@pytest.mark.parametrize(("make", "embeds", "most_work"), [(DeepCtr, 2, 22), (OneTable, 1, 35)])
def test_embeddings_of_a_packed_input_become_embed(tmp_path, make, embeds, most_work):
    (spec, rows, x), model, path = field_case(), make().eval(), tmp_path / "m.onnx"
    rm.wrap(model, spec, path)
    assert operators(path).count("Embed") == embeds
    assert_answers(path, rows, model(x))
    assert_portable(path, rows)
    work, copies, syncs = place(path, tmp_path).trace
    assert (work <= most_work, copies <= 4, syncs) == (True, True, 0), work


def test_an_older_graph_gets_them_too(tmp_path):
    (spec, rows, x), model, path = field_case(), DeepCtr().eval(), tmp_path / "m.onnx"
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "opset_version": 13}
    torch.onnx.export(model, (x,), tmp_path / "plain.onnx", dynamo=False, **options)
    rm.wrap(tmp_path / "plain.onnx", spec, path)
    assert operators(path).count("Embed") == 2
    assert_answers(path, rows, model(x))


class Dlrm(torch.nn.Module):
    """Bags as TorchRec keeps them: one table each, with int32 values and offsets that end with the total."""

    def __init__(self):
        super().__init__()
        self.bags = torch.nn.ModuleList(
            torch.nn.EmbeddingBag(6, 4, mode="sum", include_last_offset=True) for _ in "abc"
        )
        self.head = torch.nn.Linear(12, 1)

    def forward(self, a, b, c, a_at, b_at, c_at):
        pairs = zip(self.bags, (a, b, c), (a_at, b_at, c_at), strict=True)
        return self.head(torch.cat([bag(values.int(), at.int()) for bag, values, at in pairs], 1))[:, 0]


def test_a_gpus_host_takes_the_maximum_of_large_integers_by_comparisons(tmp_path):
    text = """g (int64[B] time) => (float[B] y) <int64 zero = {0}> { late = Max(time, zero) y = Cast<to = 1>(late) }"""
    (plain := tmp_path / "plain.onnx").write_bytes(graph_bytes(text))
    rm.wrap(plain, {"features": {"time": {"kind": "id", "default": 0}}}, path := tmp_path / "m.onnx")
    assert {"Greater", "Where"} <= set(place(path, tmp_path).on_cpu)


def test_bags_of_one_width_are_pooled_in_one_pass(tmp_path):
    features = {name: {"kind": "id_list", **VOCABULARY} for name in "abc"}
    model, path = Dlrm().eval(), tmp_path / "m.onnx"
    rm.wrap(model, {"features": features, "inputs": {f"{name}_at": {"offsets": name} for name in "abc"}}, path)
    assert operators(path).count("Pool") == 1
    tensors = map(torch.tensor, ([0, 4], [5], [1, 1, 3], [0, 2, 2], [0, 0, 1], [0, 1, 3]))
    assert_answers(path, [{"a": [17, 99], "c": [KEYS[1]]}, {"b": [8], "c": [KEYS[1], 0]}], model(*tensors))
    work, copies, syncs = place(path, tmp_path).trace
    assert (work <= 20, copies <= 4, syncs) == (True, True, 0), work
