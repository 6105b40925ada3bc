"""What one exported file with every kind answers: in process, alone, and over HTTP."""

from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rawserve
from rawserve.signature.reader import Reader
from tests.models.networks import (
    EDGE_IDS,
    EDGE_KEYS,
    ODD_STRINGS,
    POOLINGS,
    SENTENCES,
    assert_same,
    by_name,
    make_rows,
    pytorch_answers,
)
from tests.server import serve
from tests.stock import assert_portable

IDS = st.integers(-(2**63), 2**64 - 1) | st.sampled_from(EDGE_IDS)
NUMBERS = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.integers(15, 35)
STRINGS = st.text(max_size=5) | st.sampled_from(ODD_STRINGS)
VALUES = {
    "user": IDS,
    "word": STRINGS,
    "price": NUMBERS,
    "age": NUMBERS,
    "stamp": NUMBERS,
    "tags": st.lists(STRINGS, max_size=5),
    "review": st.text(max_size=20) | st.sampled_from(SENTENCES),
    **dict.fromkeys(POOLINGS, st.lists(IDS, max_size=20)),
}
ROWS = st.lists(st.fixed_dictionaries({}, optional=VALUES), min_size=1, max_size=5)


@pytest.fixture(scope="module")
def server(every_kind_path):
    with serve(every_kind_path, "--device", "cpu") as running:
        yield running


def embeddings(model, name, values):
    """What a Python dict and the table give."""
    rows = {key: row for row, key in enumerate(model.encoder.features.vocabularies[name], 1)}
    return model.encoder.table(name).weight.detach().numpy()[[rows.get(value, 0) for value in values]]


def pooled(model, pooling, bag):
    found = embeddings(model, pooling, bag).astype(np.float64)
    if not bag:
        return np.zeros(found.shape[1])
    total = found.sum(0)
    return {"sum": total, "mean": found.mean(0), "max": found.max(0), "sqrtn": total / len(bag) ** 0.5}[pooling]


@pytest.mark.parametrize("count", [1, 3, 257])
def test_the_file_equals_pytorch(every_kind_model, every_kind_file, count):
    rows = make_rows(count, seed=count)
    assert_same(by_name(every_kind_file.predict(rows)), pytorch_answers(every_kind_model, rows))


def test_the_graph_is_standard_and_tells_nothing_of_its_source(every_kind_path):
    model = onnx.load(every_kind_path)
    assert {(each.domain, each.version) for each in model.opset_import} == {
        ("", 18),
        ("ai.onnx.ml", 4),
        ("rawserve", 1),
    }
    nodes = onnx.inliner.inline_local_functions(model).graph.node
    assert {node.domain for node in nodes} == {"", "ai.onnx.ml"}
    assert not {"Loop", "Scan", "ScatterND"} & {node.op_type for node in nodes}
    assert [entry.key for entry in model.metadata_props] == ["rawserve", "rawserve.sha256"]
    for trace in (b"networks.py", b"pkg.torch", str(Path(__file__).parents[1]).encode()):
        assert trace not in every_kind_path.read_bytes()


def test_ids_at_the_edges_of_int64_map_as_a_dict_does(every_kind_model, every_kind_file, server):
    assert set(every_kind_model.encoder.features.vocabularies["user"]) == set(EDGE_KEYS)
    expected = embeddings(every_kind_model, "user", EDGE_IDS)
    for spell in (int, str, lambda value: value % 2**64):
        rows = [{"user": spell(value)} for value in EDGE_IDS]
        np.testing.assert_array_equal(pytorch_answers(every_kind_model, rows)["user"], expected)
        np.testing.assert_array_equal(by_name(every_kind_file.predict(rows))["user"], expected)
        np.testing.assert_array_equal(by_name(server.predict(rows))["user"], expected)


def test_odd_strings_map_as_in_training(every_kind_model, server):
    assert set(every_kind_model.encoder.features.vocabularies["word"]) == set(ODD_STRINGS)
    words = [*ODD_STRINGS, "a\0c", "A", None]
    rows, expected = [{"word": word} for word in words], embeddings(every_kind_model, "word", words)
    np.testing.assert_array_equal(pytorch_answers(every_kind_model, rows)["word"], expected)
    np.testing.assert_array_equal(by_name(server.predict(rows))["word"], expected)


def test_text_has_the_same_whole_tokens_in_training_and_over_http(every_kind_model, server):
    tokens = [["i\u0307stanbul", "straße"], ["जीव", "विज्ञान"], ["a", "b"], ["good", ",", "not", "great", "."]]
    assert set(every_kind_model.encoder.features.vocabularies["review"]) == {each for row in tokens for each in row}
    expected = [embeddings(every_kind_model, "review", row).mean(0) for row in tokens]
    got = by_name(server.predict([{"review": text} for text in SENTENCES]))["review"]
    np.testing.assert_allclose(got, expected, atol=1e-6)


@pytest.mark.parametrize("bags", [[[], [0], [], [-1, -1], []], [[], []], [[]], [[5] * 8, [], EDGE_KEYS * 2]])
def test_bags_pool_as_numpy_does_and_empty_ones_to_exact_zeros(every_kind_model, every_kind_file, bags):
    rows = [dict.fromkeys(POOLINGS, bag) for bag in bags]
    for answers in (by_name(every_kind_file.predict(rows)), pytorch_answers(every_kind_model, rows)):
        for pooling in POOLINGS:
            expected = [pooled(every_kind_model, pooling, bag) for bag in bags]
            np.testing.assert_allclose(answers[pooling], expected, atol=1e-5)
            assert not answers[pooling][[not bag for bag in bags]].any()


@pytest.mark.parametrize("kernels", [True, False])
def test_huge_bags_are_right_every_time_on_four_threads(every_kind_model, every_kind_path, kernels):
    model = rawserve.load(every_kind_path, device="cpu", threads=4, kernels=kernels)
    bags = [np.random.default_rng(size).choice(EDGE_IDS, size).tolist() for size in (30_000, 0, 19_999, 1)]
    batch = model.signature.collate(Reader(model.signature).read_rows([{"sum": bag} for bag in bags]))
    position = [output.name for output in model.manifest.outputs].index("sum")
    expected = [pooled(every_kind_model, "sum", bag) for bag in bags]
    first = model.run(batch).arrays[position]
    np.testing.assert_allclose(first, expected, rtol=1e-4, atol=0.05)
    for _ in range(30):
        np.testing.assert_array_equal(model.run(batch).arrays[position], first)


def test_unknown_counts_leave_out_missing_values(every_kind_model, every_kind_file):
    rows = [
        {"user": 12345, "word": "a", "age": 20.5, "sum": [0, 77, 77], "review": "good heavens", "city": "?"},
        {"user": 0, "word": "new", "age": 20, "city": "Pune"},
        {"age": 1e30},
    ]
    clean = Reader(every_kind_file.signature).read_rows(rows)
    unknown = every_kind_file.run(every_kind_file.signature.collate(clean)).unknown
    features = every_kind_model.encoder.features
    expected = dict.fromkeys(features.vocabularies, 0) | {
        "user": 1,
        "word": 1,
        "age": 2,
        "sum": 2,
        "review": 1,
        "city": 1,
    }
    assert dict(zip(every_kind_file.manifest.counted, unknown, strict=True)) == expected
    assert {name: count for name, (count, _) in features.count_unknown(clean).items()} == expected


@settings(max_examples=40)
@given(ROWS)
def test_pytorch_the_file_and_http_agree(every_kind_model, every_kind_file, server, rows):
    expected = pytorch_answers(every_kind_model, rows)
    assert_same(by_name(every_kind_file.predict(rows)), expected)
    assert_same(by_name(server.predict(rows)), expected)


@settings(max_examples=40)
@given(ROWS)
def test_an_answer_does_not_depend_on_its_neighbours(every_kind_file, rows):
    together = by_name(every_kind_file.predict(rows))
    assert_same(together, by_name([every_kind_file.predict(row)[0] for row in rows]), 1e-6)


def test_the_file_alone_answers_in_stock_onnx_runtime(every_kind_path, tmp_path):
    (tmp_path / "copy.onnx").write_bytes(every_kind_path.read_bytes())
    assert_portable(tmp_path / "copy.onnx", make_rows(257, seed=5), 1e-5)
