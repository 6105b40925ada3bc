"""Features that share a width are fused in the file, and answer as PyTorch does."""

import random
from unittest import mock

import numpy as np
import onnx
import pytest

import rawmodel as rm
import rawserve
from rawmodel.graph import fusion
from tests.models.networks import Network, assert_same, by_name, every_output, pytorch_answers

IDS = [f"id{at}" for at in range(5)]
LISTS = {"sum": "sum", "mean": "mean", "sqrtn": "sqrtn", "max": "max", "peak": "max"}
KNOWN = 40
SPEC = rm.Spec(
    {
        "word": rm.Category(dim=8),
        "price": rm.Number(bins=0),
        **{name: rm.Id(dim=8) for name in IDS},
        "narrow": rm.Id(dim=2),
        **{name: rm.IdList(dim=8, pooling=pooling) for name, pooling in LISTS.items()},
        "seen": rm.IdList(share="id3", pooling="sum"),
    }
)


def make_rows(count, lengths=(0, 1, 7, 8, 9, 16, 17, 50)):
    draw, keys = random.Random(count), range(KNOWN + 10)
    return [
        {"word": str(draw.choice(keys)), "price": draw.random()}
        | {name: draw.choice(keys) for name in (*IDS, "narrow")}
        | {name: draw.choices(keys, k=draw.choice(lengths)) for name in (*LISTS, "seen")}
        for _ in range(count)
    ]


@pytest.fixture(scope="module")
def model():
    rows = [{name: [key] if name in (*LISTS, "seen") else key for name in SPEC.kinds} for key in range(KNOWN)]
    return Network(SPEC.fit(rows), every_output).eval()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fusion")
    rm.export(model, folder / "fused.onnx")
    with mock.patch.object(fusion, "_LARGEST_FUSED_BYTES", 7 * (KNOWN + 1) * 8 * 4):
        rm.export(model, folder / "capped.onnx")
    return folder


@pytest.fixture(scope="module", params=[True, False], ids=["kernels", "bodies"])
def files(folder, request):
    return {
        path.stem: rawserve.load(path, device="cpu", threads=4, kernels=request.param) for path in folder.glob("*.onnx")
    }


@pytest.mark.parametrize("name", ["fused", "capped"])
@pytest.mark.parametrize("rows", [make_rows(1), make_rows(300), make_rows(3, [0]), make_rows(2, [8])], ids=len)
def test_answers_and_unknown_counts_are_right_in_one_fused_table_or_two(model, files, name, rows):
    file = files[name]
    assert_same(by_name(file.predict(rows)), pytorch_answers(model, rows))
    unknown = file.run(file.signature.collate(SPEC.reader().read_rows(rows))).unknown
    assert dict(zip(file.manifest.counted, unknown, strict=True)) == {
        feature: sum(int(key) >= KNOWN for row in rows for key in np.ravel(row[feature]))
        for feature in SPEC.kinds
        if feature != "price"
    }


@pytest.mark.parametrize("dims", [(2, 2, 2), (2, 3, 2)], ids=["one table", "two tables"])
def test_lists_that_are_counted_together_keep_their_own_counts(tmp_path, dims):
    spec = rm.Spec({name: rm.IdList(dim=dim) for name, dim in zip("abc", dims, strict=True)})
    rm.export(Network(spec.fit([dict.fromkeys("abc", (1, 2))]), every_output), tmp_path / "model.onnx")
    file = rawserve.load(tmp_path / "model.onnx", device="cpu", kernels=False)
    rows = spec.reader().read_rows([{"a": [1, 2, 9], "b": [9, 2, 1, 9]}, {"c": [2, 1, 9, 9, 9]}])
    assert file.run(file.signature.collate(rows)).unknown == [1, 2, 3]


def test_a_bag_pools_to_the_same_bits_wherever_it_stands(files):
    rows = make_rows(30)
    together = by_name(files["fused"].predict(rows))
    alone = by_name([files["fused"].predict(row)[0] for row in rows])
    for name in LISTS:
        np.testing.assert_array_equal(together[name], alone[name])


def test_a_width_has_one_table_and_one_pass_for_sums_and_one_for_maxima(files):
    def tables(name):
        stored = onnx.load(files[name].path).graph.initializer
        return sorted(each.dims[0] for each in stored if each.dims[1:] == [8] and each.dims[0] > KNOWN)

    assert tables("fused") == [11 * (KNOWN + 1) + 1]
    assert tables("capped") == [4 * (KNOWN + 1) + 1, 7 * (KNOWN + 1) + 1]
    assert sum(each.startswith("Pool") for each in files["fused"].manifest.kernels) == 2
