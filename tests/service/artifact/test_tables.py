"""`predict` and `answer` on tables and on dicts of columns."""

import json
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rawserve
from rawmodel.readers.cleaning import clean_chunks
from rawserve.artifact.python_rows import read_python
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError, LimitError
from rawserve.signature.features import Category, Datetime, Id, Number, Vector
from rawserve.signature.limits import Limits
from rawserve.signature.lists import CategoryList, IdList, NumberList, VectorList
from rawserve.signature.reader import Reader
from tests.graphs import ECHO, save_graph

DEMO = Path(__file__).parents[3] / "models/demo/demo.onnx"
X = {"name": "x", "tensor": "x"}
ID, CATEGORY, NUMBER, TIME = Id(**X), Category(**X), Number(**X), Datetime(**X)
IDS, WORDS, NUMBERS = IdList(**X), CategoryList(**X), NumberList(**X)
PAIR, PAIRS = Vector(**X, shape=(2,)), VectorList(**X, shape=(2,))
LARGE, LARGEST = 2**60 + 1, 2**64 - 1
KEY = uuid.UUID(int=2**100 + 7)
DELHI = timezone(timedelta(hours=5, minutes=30))


def tensors(signature, columns):
    batch = signature.collate(columns)
    return {name: repr(array.tolist()) for name, array in batch.tensors.items()}, batch.missing


def read(feature, rows, context=None):
    signature = Signature([feature])
    return tensors(signature, read_python(Reader(signature), rows, context, [])[0])


def requested(feature, values):
    signature = Signature([feature])
    return tensors(signature, Reader(signature).read_json(json.dumps([{"x": each} for each in values]).encode())[0])


@pytest.fixture(scope="module")
def demo():
    return rawserve.load(DEMO, device="cpu", threads=1)


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    return rawserve.load(save_graph(tmp_path_factory.mktemp("echo") / "echo.onnx", ECHO), device="cpu")


# A feature, an Arrow type, its values, and what a request sends for them if that differs.
ARROW = [
    (ID, pa.int64(), [LARGE, None, -LARGE], None),
    (ID, pa.uint64(), [LARGEST, None, 2**63], None),
    (ID, pa.int8(), [-3, None, 4], None),
    (ID, pa.float64(), [12.0, None, float("nan")], [12, None, None]),
    (ID, pa.string(), [str(LARGEST), None, "7"], None),
    (ID, pa.decimal128(38, 9), [Decimal(LARGE), None, Decimal(1)], [LARGE, None, 1]),
    (ID, pa.dictionary(pa.int8(), pa.int64()), [LARGE, None, LARGE], None),
    (ID, pa.null(), [None, None, None], None),
    (NUMBER, pa.float32(), [0.5, None, -2.0], None),
    (NUMBER, pa.float16(), [np.float16(0.5), None, np.float16(3)], [0.5, None, 3]),
    (NUMBER, pa.duration("ms"), [timedelta(seconds=1.5), None, timedelta(days=-1)], [1.5, None, -86400]),
    (CATEGORY, pa.large_string(), ["é", None, ""], None),
    (CATEGORY, pa.string_view(), ["a" * 30, None, "b"], None),
    (CATEGORY, pa.dictionary(pa.int32(), pa.string()), ["b", None, "a"], None),
    (CATEGORY, pa.binary(), ["é".encode(), None, b"a"], ["é", None, "a"]),
    (CATEGORY, pa.bool_(), [True, None, False], None),
    (CATEGORY, pa.float32(), [0.1, None, 12.0], None),
    (CATEGORY, pa.int64(), [LARGE, None, 0], None),
    (CATEGORY, pa.decimal128(6, 2), [Decimal("1.50"), None, Decimal("0.01")], ["1.50", None, "0.01"]),
    (CATEGORY, pa.date32(), [date(2025, 3, 4), None, date(1, 1, 1)], ["2025-03-04", None, "0001-01-01"]),
    (CATEGORY, pa.time64("us"), [time(9, 30), None, time(0, 0, 1, 5)], ["09:30:00", None, "00:00:01.000005"]),
    (TIME, pa.date32(), [date(2025, 3, 4), None, date(9999, 12, 31)], ["2025-03-04", None, "9999-12-31"]),
    (TIME, pa.date64(), [date(2025, 3, 4), None, date(1969, 1, 1)], ["2025-03-04", None, "1969-01-01"]),
    (TIME, pa.timestamp("ns"), [20250304 * 10**9, None, -1], ["1970-08-23T09:05:04", None, -1]),
    (TIME, pa.timestamp("ms"), [datetime(9999, 1, 1), None, datetime(1, 1, 2)], ["9999-01-01", None, "0001-01-02"]),
    (
        TIME,
        pa.timestamp("us", "Asia/Kolkata"),
        [datetime(2025, 3, 4, 9, tzinfo=DELHI), None, datetime(2000, 1, 1, tzinfo=UTC)],
        ["2025-03-04T03:30:00Z", None, "2000-01-01"],
    ),
    (IDS, pa.list_(pa.uint64()), [[LARGEST, 1], None, []], None),
    (IDS, pa.large_list(pa.int64()), [[], None, []], None),
    (IDS, pa.list_(pa.int64(), 2), [[2, 1], None, [3, 4]], None),
    (IDS, pa.string(), [f"[{LARGE}, 2]", None, "[]"], [[LARGE, 2], None, []]),
    (WORDS, pa.list_(pa.string()), [["a", "b"], None, []], None),
    (WORDS, pa.list_(pa.float32()), [[0.1], None, [2.0]], None),
    (NUMBERS, pa.list_(pa.float64()), [[], None, [0.5, 1.5]], None),
    (PAIR, pa.list_(pa.float32(), 2), [[1, 2], [3, 4], [5, 6]], None),
    (PAIRS, pa.list_(pa.list_(pa.float32(), 2)), [[], None, [[1, 2], [3, 4]]], None),
]


def nullable_frame(table):
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get)


FORMS = {
    "arrow": lambda table: table,
    "arrow in slices": lambda table: pa.concat_tables([table[:1], table[:0], table[1:]]),
    "arrow batch": lambda table: pa.concat_tables([table, table]).combine_chunks().to_batches()[0][3:],
    "polars": pl.from_arrow,
    "pandas": nullable_frame,
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "dict of series": lambda table: {"x": pl.from_arrow(table)["x"]},
}


@pytest.mark.parametrize(("feature", "kind", "values", "sent"), ARROW, ids=lambda each: str(each)[:20])
def test_value_in_any_table_means_what_it_does_in_a_request_and_in_a_parquet_file(
    feature, kind, values, sent, tmp_path
):
    table, expected = pa.table({"x": pa.array(values, kind)}), requested(feature, sent or values)
    for name, form in FORMS.items():
        if (name, feature, kind) != ("dict of series", IDS, pa.string()):  # That is one row's list of strings.
            assert read(feature, form(table)) == expected, name
    pq.write_table(table, path := tmp_path / "rows.parquet")
    signature = Signature([feature])
    assert tensors(signature, *clean_chunks(path, signature)) == expected


@pytest.mark.parametrize(
    ("feature", "column", "sent"),
    [
        (ID, np.array([LARGEST, 1], ">u8"), [LARGEST, 1]),
        (ID, np.arange(6)[::3], [0, 3]),
        (ID, range(2), [0, 1]),
        (ID, np.ma.array([LARGE, 2], mask=[False, True]), [LARGE, None]),
        (ID, [LARGEST, -1, pd.NA, float("nan"), np.ma.masked], [LARGEST, -1, None, None, None]),
        (ID, pd.array([LARGEST, None], "UInt64"), [LARGEST, None]),
        (ID, pd.Series([LARGEST, -1, None, pd.NA], dtype=object), [LARGEST, -1, None, None]),
        (ID, pd.Series(pd.Categorical.from_codes([0, -1], [LARGE])), [LARGE, None]),
        (ID, pd.Index([LARGE, 2]), [LARGE, 2]),
        (ID, pl.Series([LARGEST, None], dtype=pl.Int128), [LARGEST, None]),
        (NUMBER, np.array([0.5, np.nan], np.longdouble), [0.5, None]),
        (NUMBER, pd.Series([0, 1.5, None], dtype="Sparse[float]"), [0, 1.5, None]),
        (NUMBER, [timedelta(minutes=1), np.timedelta64(2, "h"), np.timedelta64("NaT", "s")], [60, 7200, None]),
        (NUMBER, [np.timedelta64(5 * 10**8, "ns")], [0.5]),
        (NUMBER, [Decimal("1.5"), Decimal("NaN")], [1.5, None]),
        (CATEGORY, np.array(["a", "名"]), ["a", "名"]),
        (CATEGORY, np.array([b"a", b"bc"]), ["a", "bc"]),
        (CATEGORY, pd.Series(["a", None], dtype="string[python]"), ["a", None]),
        (CATEGORY, pd.Series([0.1, None], dtype="Float32"), [0.1, None]),
        (CATEGORY, pd.Series([True, None], dtype="boolean"), [True, None]),
        (CATEGORY, pd.Series([None, None], dtype="category"), [None, None]),
        (CATEGORY, pd.cut(pd.Series([1, 99]), [0, 10]), ["(0, 10]", None]),
        (CATEGORY, pd.Series(["2025Q1", None], dtype="period[Q]"), ["2025Q1", None]),
        (CATEGORY, pl.Series(["b", None], dtype=pl.Enum(["a", "b"])), ["b", None]),
        (CATEGORY, pa.array([KEY.bytes, None], pa.uuid()), [str(KEY), None]),
        (CATEGORY, pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None]), ["a", "a", None]),
        (TIME, np.array(["2025-03", "NaT"], "M8[M]"), ["2025-03-01", None]),
        (TIME, [pd.Timestamp("2025-03-04 09:00+01:00"), pd.NaT], ["2025-03-04T08:00:00Z", None]),
        (TIME, pd.Series(pd.to_datetime(["2025-03-04 09:00+01:00"]), dtype="category"), ["2025-03-04T08:00:00Z"]),
        (IDS, np.array([[LARGEST, 1], [2, 3]], np.uint64), [[LARGEST, 1], [2, 3]]),
        (IDS, pd.Series([np.array([LARGEST]), np.array([-1]), np.array([])]), [[LARGEST], [-1], []]),
        (IDS, np.zeros((2, 0), int), [[], []]),
        (IDS, [None, np.array([LARGE]), (1, 2), pd.NA], [None, [LARGE], [1, 2], None]),
        (IDS, pa.array([[1], None, [2, 3]], pa.list_view(pa.int64()))[1:], [None, [2, 3]]),
        (WORDS, pa.array([[date(2025, 3, 4)], None]), [["2025-03-04"], None]),
        (WORDS, np.array([["a", "b"]]), [["a", "b"]]),
        (PAIR, pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)), [[1, 0], [0, 1]]),
        (PAIRS, np.arange(4.0).reshape(2, 1, 2), [[[0, 1]], [[2, 3]]]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_column_in_a_dict_means_what_its_values_do_in_a_request(feature, column, sent):
    assert read(feature, {"x": column}) == requested(feature, sent)


def test_rows_that_a_frame_gives_may_hold_its_gaps():
    frame = pd.DataFrame({"x": pd.to_datetime(["2025-03-04", None])})
    assert read(TIME, frame.to_dict("records")) == requested(TIME, ["2025-03-04", None])
    assert read(ID, [{"x": pd.NA}, {}], {"x": pd.NA}) == requested(ID, [None, None])


@pytest.mark.parametrize(
    ("feature", "value"),
    [(IDS, [1, 2]), (IDS, []), (IDS, np.array([1, 2])), (PAIR, [1, 2]), (PAIRS, [[1, 2]]), (WORDS, pd.Series(["a"]))],
)
def test_dict_whose_lists_fit_one_row_is_one_row(feature, value):
    assert read(feature, {"x": value}) == read(feature, [{"x": value}])


@pytest.mark.parametrize(
    ("feature", "rows", "message"),
    [
        (ID, pd.DataFrame({"x": [1, None, LARGE]}), r"inputs.x\[2\]: .* too large to hold an id exactly"),
        (ID, {"x": np.array([1, 2**24 + 1], np.float32)}, r"inputs.x\[1\]: .* too large to hold an id exactly"),
        (CATEGORY, pl.DataFrame({"x": [1.0, float(LARGE)]}), r"inputs.x\[1\]: .* too large to hold an id exactly"),
        (IDS, pl.DataFrame({"x": [[], [1, 2**25]]}, {"x": pl.List(pl.Float32)}), r"inputs.x\[1\]\[1\]: .* too large"),
        (IDS, pa.table({"x": [[1], [2, None]]}), r"inputs.x\[1\]\[1\]: a list cannot hold null"),
        (ID, {"x": [pd.NA, "seven"]}, r'inputs.x\[1\]: "seven" is not an integer id'),
        (NUMBER, {"x": np.array(["2025-03-04T09"], "M8[ns]")}, r"inputs.x\[0\]: .* is not a number"),
        (CATEGORY, {"x": [b"a", b"\xff"]}, r"inputs.x\[1\]: .* is not a string"),
        (NUMBER, pa.table({"x": [{"a": 1}]}), r"inputs.x\[0\]: an object is not a number"),
        (NUMBER, pa.table(pd.DataFrame({"x": pd.period_range("2025", periods=2)})), "inputs.x: .* pandas.period"),
        (ID, pd.DataFrame({"x": [1], "X ": [2]}), 'inputs: unknown feature "X "'),
        (ID, pd.DataFrame([[1, 2]], columns=["x", "x"]), 'inputs: has 2 columns named "x"'),
        (ID, pd.DataFrame(index=range(2)), "inputs: names no feature"),
        (ID, pl.LazyFrame({"x": [1]}), "collect"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_refusal_names_the_feature_and_the_row(feature, rows, message):
    with pytest.raises(InputError, match=message):
        read(feature, rows)


def test_period_that_another_library_read_from_a_pandas_file_is_no_number(tmp_path):
    pd.DataFrame({"x": pd.period_range("2025", periods=2)}).to_parquet(path := tmp_path / "rows.parquet")
    with pytest.raises(InputError, match=r"pandas\.period"):
        read(NUMBER, pl.read_parquet(path))


OFFERS = {"offer": [LARGE, None, 3], "price": [30.0, 5.0, None], "clicked": [[17, 99], [], None]}
TABLES = [dict, pa.table, pl.DataFrame, lambda columns: nullable_frame(pa.table(columns))]


@pytest.mark.parametrize("make", TABLES)
def test_table_gets_the_answer_of_its_rows(demo, make):
    rows = [dict(zip(OFFERS, row, strict=True)) for row in zip(*OFFERS.values(), strict=True)]
    context, asked = {"country": "DE", "page": 2}, {"top_k": 3, "keep": ["offer", "page", "absent"], "explain": True}
    reply = demo.answer(make(OFFERS), context, **asked)
    assert json.dumps(reply) == json.dumps(demo.answer(rows, context, **asked))
    assert reply["kept"]["offer"] == [OFFERS["offer"][row] for row in reply["indices"]]
    assert demo.predict(make(OFFERS), ignore_unknown=True) == demo.predict(rows, ignore_unknown=True)
    with pytest.raises(InputError, match=r"inputs\[0\].price: is also in the context"):
        demo.predict(make(OFFERS), context={"price": 1}, ignore_unknown=True)


@pytest.mark.parametrize("make", TABLES)
def test_table_with_no_rows_has_no_predictions(demo, make):
    assert demo.predict(make({"price": [], "clicked": []})) == []


def test_columns_must_be_of_one_length(demo):
    with pytest.raises(InputError, match=r"inputs.price: has 2 rows, but country has 1"):
        demo.predict({"price": [1, 2], "country": ["DE"]})
    with pytest.raises(InputError, match=r"inputs.offer: has 1 rows, but each feature has 2"):
        demo.answer({"price": [1, 2], "offer": ["a"]}, keep=["offer"])


def test_named_index_is_a_column_and_any_other_is_left_out(echo):
    frame = pd.DataFrame({"id": [LARGE, 2], "word": ["a", "b"], "day": [5, 5]})
    expected = echo.predict([{"id": LARGE, "word": "a"}, {"id": 2, "word": "b"}])
    assert echo.predict(frame.set_index(["day", "id"])) == expected
    assert echo.predict(frame[["id", "word"]].to_records(index=False)) == expected


def test_columns_of_one_row_keep_bare_values_where_the_graph_takes_a_list_of_one(tmp_path):
    graph = "g (float[B,1] x) => (float[B,1] y) { y = Identity(x) }"
    model = rawserve.load(save_graph(tmp_path / "model.onnx", graph), device="cpu")
    for rows in ({"x": [5], "name": ["a"]}, {"x": [5], "name": "a"}):
        assert model.answer(rows, keep=["name"])["kept"] == {"name": ["a"]}


def test_read_gives_what_the_same_body_does_within_the_same_limits():
    model = rawserve.load(DEMO, device="cpu", threads=1)
    reader = Reader(model.signature, Limits(max_request_rows=3), ignore_unknown=True)
    request = model.read(reader, pl.DataFrame(OFFERS), None, {"keep": ["offer"]})
    sent, *_ = reader.read_json(json.dumps({"inputs": OFFERS}).encode())
    assert tensors(model.signature, request.columns) == tensors(model.signature, sent)
    assert request.kept.take(np.array([1, 0])) == {"offer": [None, LARGE]}
    with pytest.raises(LimitError, match="has 4 rows; send at most 3"):
        model.read(reader, {"price": np.arange(4)}, None, {})


def test_scoring_columns_imports_no_table_library():
    code = (
        "import sys, numpy, rawserve\n"
        "model = rawserve.load(sys.argv[1], device='cpu')\n"
        "scores = model.predict({'price': numpy.arange(2), 'clicked': [[1], None]})\n"
        "print(len(scores), {'pandas', 'polars', 'pyarrow'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, DEMO], text=True).strip() == "2 set()"
