"""The CPU kernels give what the functions' bodies and PyTorch give, and an error for anything that they cannot read."""

import random

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import rawmodel as rm
import rawserve
from rawserve.artifact.devices import choose_device
from rawserve.artifact.model import Model
from rawserve.cli.commands import app
from rawserve.signature.reader import Reader
from tests.models.bags import IDS, KEYS, LISTS, SCALARS, make_rows
from tests.models.networks import Network, assert_same, by_name, pytorch_answers, score
from tests.server import serve
from tests.stock import assert_portable

ID = st.sampled_from(IDS) | st.integers(-(2**63), 2**64 - 1)
VALUES = dict.fromkeys(LISTS, st.lists(ID, max_size=70)) | dict.fromkeys(SCALARS, ID) | {"word": st.text(max_size=3)}
VALUES["price"] = st.floats(width=32, allow_nan=False, allow_infinity=False)
BATCHES = {
    "one row": make_rows(1, seed=1),
    "enough for every thread": make_rows(1000, seed=2),
    "one bag larger than a task": make_rows(1, seed=3, lengths=[9000]) + make_rows(5, seed=3),
    "all empty": [{}] * 3,
    "all unknown": make_rows(9, seed=4, ids=[77], words=["new"]),
    "every key": [{"id0": key, "sum1": [key]} for key in KEYS],
}


@pytest.fixture(scope="module")
def files(bags_path):
    """By whether kernels run, and by threads."""
    ways = [(kernels, threads) for kernels in (True, False) for threads in (1, 4)]
    return {way: rawserve.load(bags_path, device="cpu", kernels=way[0], threads=way[1]) for way in ways}


def tensors_of(file, rows):
    return file.signature.collate_for_session(Reader(file.signature).read_rows(rows))


def assert_all_agree(model, files, rows, tolerance):
    expected, columns = pytorch_answers(model, rows), model.encoder.features.spec.reader().read_rows(rows)
    unknown = {name: count for name, (count, _) in model.encoder.features.count_unknown(columns).items()}
    results = {way: file.run(tensors_of(file, rows)) for way, file in files.items()}
    manifest = files[True, 1].manifest
    for result in results.values():
        assert_same(dict(zip(expected, result.arrays, strict=True)), expected, tolerance)
        assert dict(zip(manifest.counted, result.unknown, strict=True)) == unknown
    for alone, shared_out in zip(results[True, 1].arrays, results[True, 4].arrays, strict=True):
        np.testing.assert_allclose(alone, shared_out, rtol=0, atol=0 if alone.ndim > 1 else 1e-6)


def test_kernels_take_every_lookup_gather_and_pooling(files):
    kinds = {name.partition("_")[0] for name in files[True, 1].kernels}
    assert kinds == {"Lookup", "Embed", "Pool", "Numbers", "Count"}
    standard = {"LabelEncoder", "ScatterElements", "Log"}
    assert not standard & {node.operator for node in files[True, 1].nodes}
    assert standard <= {node.operator for node in files[False, 1].nodes}


@pytest.mark.parametrize("name", BATCHES)
def test_kernels_bodies_and_pytorch_agree(bags_model, files, name):
    assert_all_agree(bags_model, files, BATCHES[name], 2e-2 if "larger" in name else 1e-4)


def test_they_agree_on_any_rows(bags_model, files):
    # Hypothesis would spell out each fixture that it passed on, and each strategy, and these are large.
    @st.composite
    def row(draw):
        return {name: draw(values) for name, values in VALUES.items() if draw(st.booleans())}

    @settings(max_examples=40)
    @given(st.lists(row(), min_size=1, max_size=4))
    def agree(rows):
        assert_all_agree(bags_model, files, rows, 1e-4)

    agree()


def test_stock_onnx_runtime_needs_only_the_inputs_of_format_1(bags_path):
    assert_portable(bags_path, make_rows(50, seed=5))


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("sum1__offsets", [0, 2, 9], "offsets must rise from 0 to its number of values, 4"),
        ("sum1__offsets", [0, 5, 4], "offsets must rise"),
        ("sum1__offsets", [-1, 2, 4], "offsets must rise"),
        ("sum1__offsets", [], "offsets must rise"),
        ("also17__offsets", [0, 4], "different numbers of bags"),
        ("weights__values", [1.0], "a weight for each of 4 values|offsets must rise"),
        ("id1", [5], "one feature has 2 rows, and another 1"),
        ("__spread_0", [0, 2], "names bag 2 of 2"),
        ("__spread_0", [0, -1], "names bag -1 of 2"),
        ("__spread_0", [0], "1 entries for 2 bags"),
        ("__repeats", [1, 1], "2 repeats for"),
    ],
)
def test_a_bad_tensor_gets_an_error(files, name, array, message):
    file = files[True, 1]
    batch = tensors_of(file, make_rows(2, seed=6, lengths=[2]))
    batch.tensors[name] = np.array(array, np.float32 if name == "weights__values" else np.int64)
    with pytest.raises(rawserve.ModelError, match=message):
        file.run(batch)


@pytest.mark.parametrize("threads", [1, 4])
def test_an_index_outside_its_table_fails_the_run_on_any_thread(tmp_path, threads):
    spec = rm.Spec({"ids": rm.IdList(dim=4, buckets=10)})
    rm.export(Network(spec.fit([{"ids": [1]}]), score).eval(), path := tmp_path / "unbounded.onnx")
    model = onnx.load(path)
    pool = next(node for node in model.graph.node if node.op_type.startswith("Pool"))
    pool.input[-1] = "ids__values"
    onnx.save(model, path)
    file = Model(path, choose_device("cpu"), threads)
    file.signature = file.stored_signature  # The one that it reads from the graph would refuse the index first.
    sound = [{"ids": list(range(10))}] * 2000
    assert len(file.run(tensors_of(file, sound)).arrays[0]) == 2000
    with pytest.raises(rawserve.ModelError, match="an index is outside a table"):
        file.run(tensors_of(file, [*sound, {"ids": [2**62]}]))


def damage(node, draw, values):
    """Changes one thing that the kernel of this node reads."""
    attribute, odd = draw.choice(node.attribute), [-1, 0, 1, 2, 10**6, 2**62, -(2**63)]
    match draw.choice(["attribute", "attribute", "swap", "drop", "output"]), attribute.type:
        case "swap", _:
            node.input[draw.randrange(len(node.input))] = draw.choice(values)
        case "drop", _:
            del node.input[draw.randrange(len(node.input))]
        case "output", _:
            node.output.append("extra")
        case _, attribute.INTS if draw.random() < 0.3:
            del attribute.ints[-1]
        case _, attribute.INTS:
            attribute.ints[draw.randrange(len(attribute.ints))] = draw.choice(odd)
        case _, attribute.INT:
            attribute.i = draw.choice(odd)
        case _, attribute.STRING:
            attribute.s = draw.choice([b"", b"median", b"sum,sum,sum", b"\xff\0"])
        case _, attribute.TENSOR:
            array = draw.choice(
                [np.zeros(0, np.int64), np.ones(3, np.float32), np.array([[1, 1]]), np.array(["a"], object)]
            )
            if draw.random() < 0.5:
                array = np.full(attribute.t.dims, draw.choice(odd))
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(array))


def test_a_damaged_function_fails_the_load_or_gives_the_right_answers(bags_path, files, tmp_path):
    rows, refused, sound = make_rows(20, seed=7), 0, onnx.load(bags_path)
    values = [each.name for each in (*sound.graph.input, *sound.graph.initializer)]
    for seed in range(120):
        model, draw = onnx.load(bags_path), random.Random(seed)
        calls = [node for node in model.graph.node if node.domain == "rawserve"]
        kind = draw.choice(["Lookup", "Embed", "Pool", "Numbers", "Count"])
        damage(draw.choice([node for node in calls if node.op_type.startswith(kind)]), draw, values)
        onnx.save(model, tmp_path / "damaged.onnx")
        try:
            answers = rawserve.load(tmp_path / "damaged.onnx", device="cpu", threads=2).predict(rows)
        except rawserve.ModelError as error:
            refused += 1
            cause = str(error)
        else:
            assert_same(by_name(answers), by_name(files[True, 1].predict(rows)))
            continue
        assert "panicked" not in cause
    assert refused > 80


def test_a_load_checks_the_probe_through_the_kernels(bags_path, tmp_path):
    """Only the kernel reads this attribute, so the file is still right without it."""
    model = onnx.load(bags_path)
    poolings = next(each for node in model.graph.node for each in node.attribute if each.s == b"max")
    poolings.s = b"sum"
    onnx.save(model, path := tmp_path / "changed.onnx")
    assert rawserve.load(path, device="cpu", kernels=False).warm
    with pytest.raises(rawserve.ModelError, match="does not reproduce the manifest's probe"):
        rawserve.load(path, device="cpu")


def test_tables_of_another_type_keep_their_bodies(tmp_path):
    spec = rm.Spec({"id": rm.Id(dim=2), "ids": rm.IdList(dim=2)})
    model = Network(spec.fit(rows := [{"id": 1, "ids": [1, 2]}, {"id": 2}]), score).to(torch.float64).eval()
    rm.export(model, tmp_path / "double.onnx")
    file = rawserve.load(tmp_path / "double.onnx", device="cpu")
    assert sorted(name.partition("_")[0] for name in file.kernels) == ["Count", "Lookup"]
    np.testing.assert_allclose(file.predict(rows), model(model.encoder.features.collate(rows)).detach(), atol=1e-12)


def test_inspect_and_the_service_say_which_kernels_run(bags_path, files):
    kernels, rows = files[True, 1].kernels, make_rows(3, seed=8)
    assert (
        f"kernels    {', '.join(kernels)}\n"
        in CliRunner().invoke(app, ["inspect", str(bags_path), "--device=cpu"]).output
    )
    for flags, running in (([], kernels), (["--no-kernels"], [])):
        with serve(bags_path, "--device=cpu", *flags) as server:
            assert [model["kernels"] for model in server.client.get("/models").json()["models"]] == [running]
            assert_same(by_name(server.predict(rows)), by_name(files[False, 1].predict(rows)))
