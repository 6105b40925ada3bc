"""`ShardedEmbedding` against NumPy, in PyTorch and in the file."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import rawmodel as rm
import rawserve
from rawmodel.errors import SpecError
from rawmodel.nn.sharding import ShardedEmbedding
from rawserve.artifact.errors import ModelError

KEYS = [2**63 - 1, -(2**63), 0, -1, *range(100, 108)]
# Rows, shards, one row's shape, strategy and max_norm.
LAYOUTS = [(13, 3, (3,), "mod", 1.5), (13, 3, (2, 2), "div", None), (13, 1, (), "mod", 0.5)]


def make_table(rows, shape):
    table = np.random.default_rng(rows).normal(size=(rows, *shape)).astype(np.float32)
    table[rows // 2] = 0
    return table


def shifted(found):
    return found * 3 + 1


def make_layer(rows, count, shape, strategy, max_norm):
    table = make_table(rows, shape)
    parts = [table[start::count] for start in range(count)] if strategy == "mod" else np.array_split(table, count)
    return ShardedEmbedding([torch.tensor(part) for part in parts], strategy, max_norm, shifted)


def reference(layout, ids):
    rows, _, shape, _, max_norm = layout
    table = make_table(rows, shape)
    for row in table.reshape(rows, -1):
        if max_norm and np.linalg.norm(row) > max_norm:
            row *= max_norm / np.linalg.norm(row)
    return shifted(table[np.asarray(ids, np.int64)])


def assert_close(got, expected):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, atol=1e-5)


class Layers(torch.nn.Module):
    """Behind a Lookup, on a category's rows, and on an id that is out of range for the row 777."""

    def __init__(self):
        super().__init__()
        spec = rm.Spec({"row": rm.Id(dim=1), "item": rm.Id(dim=1), "country": rm.Category(dim=1)})
        self.encoder = rm.Encoder(spec.fit([{"row": 1, "item": 1, "country": name} for name in ("DE", "DE", "FR")]))
        self.lookup = rm.Lookup(KEYS)
        self.layer = make_layer(*LAYOUTS[0])

    def forward(self, batch):
        ids = [self.lookup(batch["item"]), batch["country"], torch.where(batch["row"] == 777, -1, 0)]
        return dict(zip(("item", "country", "row"), self.layer(torch.stack(ids, 1)).unbind(1), strict=True))


class Layouts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(make_layer(*layout) for layout in LAYOUTS)

    def forward(self, ids):
        return [layer(ids) for layer in self.layers]


def export_plainly(path):
    sizes = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    example = (torch.zeros(4, 6, dtype=torch.int64),)
    torch.onnx.export(Layouts().eval(), example, path, dynamo=True, dynamic_shapes=sizes, verbose=False)
    return path


@pytest.fixture(scope="module")
def plain_file(tmp_path_factory):
    path = export_plainly(tmp_path_factory.mktemp("sharding") / "plain.onnx")
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize(
    ("strategy", "ids"),
    [
        ("mod", [[0, 5, 10], [1, 6, 11], [2, 7, 12], [3, 8], [4, 9]]),
        ("div", [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10], [11, 12]]),
    ],
)
def test_thirteen_ids_lie_in_five_shards_as_in_tensorflow(strategy, ids):
    assert ShardedEmbedding([torch.tensor(each) for each in ids], strategy)(torch.arange(13)).tolist() == [*range(13)]


@given(st.data())
def test_pytorch_equals_numpy(data):
    layout = data.draw(
        st.tuples(
            st.integers(1, 30),
            st.integers(1, 7),
            array_shapes(min_dims=0, max_dims=2, max_side=3),
            st.sampled_from(["mod", "div"]),
            st.sampled_from([None, 0.5, 2]),
        )
    )
    ids = data.draw(arrays(np.int64, array_shapes(min_dims=0, min_side=0), elements=st.integers(0, layout[0] - 1)))
    assert_close(make_layer(*layout)(torch.tensor(ids)).detach().numpy(), reference(layout, ids))


@given(arrays(np.int64, array_shapes(min_dims=2, max_dims=2, min_side=0), elements=st.integers(0, 12)))
def test_a_plain_export_equals_numpy(plain_file, ids):
    for layout, got in zip(LAYOUTS, plain_file.run(None, {"ids": ids}), strict=True):
        assert_close(got, reference(layout, ids))


@pytest.mark.parametrize("bad", [-1, -13, 13, 14, 2**32, 2**63 - 1, -(2**63)])
def test_an_id_out_of_range_fails(plain_file, bad):
    for layout in LAYOUTS:
        with pytest.raises(IndexError, match=f"id {bad} is out of range.* 0 to 12"):
            make_layer(*layout)(torch.tensor([3, bad]))
    with pytest.raises(Exception, match=r"out of data bounds|Range"):
        plain_file.run(None, {"ids": np.array([[3, bad]])})


def test_it_exports_behind_a_lookup_and_on_a_features_rows(tmp_path):
    rm.export(Layers(), tmp_path / "model.onnx")
    saved = rawserve.load(tmp_path / "model.onnx", device="cpu")
    answers = saved.predict([{"item": key} for key in [*KEYS, 5]])
    assert_close([each["item"] for each in answers], reference(LAYOUTS[0], [*range(1, 13), 0]))
    answers = saved.predict([{"country": name} for name in ("FR", "NA", "DE")])
    assert_close([each["country"] for each in answers], reference(LAYOUTS[0], [2, 0, 1]))
    with pytest.raises(ModelError, match=r"out of data bounds|Range"):
        saved.predict([{"row": 777}])
    # It is what fails on CUDA, so no optimiser may drop it.
    assert "Range" in {node.operator for node in saved.nodes}


@pytest.mark.parametrize("held", [torch.nn.Parameter, torch.Tensor.requires_grad_])
def test_gradients_reach_the_shards_and_the_clip_leaves_them_alone(held):
    table = torch.tensor(make_table(7, (3,)), requires_grad=True)
    shards = [held(table.detach()[start::2].clone()) for start in range(2)]
    layer, ids = ShardedEmbedding(shards, max_norm=1.0), torch.tensor([0, 3, 3, 6, 1])
    layer(ids).sum().backward()
    (table[ids] / table[ids].norm(dim=1, keepdim=True).clamp(min=1)).sum().backward()
    for start, (shard, parameter) in enumerate(zip(shards, layer.parameters(), strict=True)):
        assert shard is parameter
        assert torch.equal(shard, table[start::2])
        torch.testing.assert_close(shard.grad, table.grad[start::2])


def test_transform_gets_each_shards_results():
    seen = []
    shards = [torch.tensor([0.0, 2, 4]), torch.tensor([1.0, 3])]
    ShardedEmbedding(shards, max_norm=3, transform=lambda x: seen.append(x.tolist()) or x)(torch.tensor([4, 1, 0]))
    assert seen == [[3, 0], [1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "no shards"),
        ((torch.ones(2, 2), "hash"), "unknown strategy 'hash'"),
        (([torch.ones(2, 2), torch.ones(3, 2)],), r"have \[2, 3\] rows.* need \[3, 2\]"),
        (([torch.ones(2, 2), torch.ones(2, 3)],), r"shard 1 has rows of \[3\]"),
        ((torch.nn.Embedding(2, 2),), "shard 0 is a Embedding"),
        ((torch.ones(2, 2), "mod", 0), "max_norm is 0"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(SpecError, match=message):
        ShardedEmbedding(*arguments)
