"""Each of Arrow's types is the feature, and the value, that its JSON would be."""

import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rawmodel as rm
from rawmodel.features.profiling.dataset import DatasetProfile, TrainingData
from rawmodel.readers.sources import iter_chunks
from tests.models.readers.test_notations import read, sent

KEY = uuid.UUID(int=7**45)
SPARSE = {"type": 0, "size": 3, "indices": [2], "values": [0.5]}
TYPES = {
    "uuid": (pa.array([KEY.bytes], pa.uuid()), "category", str(KEY)),
    "uuids": (pa.ListArray.from_arrays([0, 1], pa.array([KEY.bytes], pa.uuid())), "category_list", [str(KEY)]),
    "string view": (pa.array(["a"], pa.string_view()), "category", "a"),
    "binary view": (pa.array([b"a"], pa.binary_view()), "category", "a"),
    "fixed binary": (pa.array([b"ab"], pa.binary(2)), "category", "ab"),
    "dictionary": (pa.array([b"a"]).dictionary_encode(), "category", "a"),
    "json": (pa.array(['"a"'], pa.json_()), "category", '"a"'),
    "bool8": (pa.array([1], pa.int8()).cast(pa.bool8()), "category", True),
    "half": (pa.array([1.5]).cast(pa.float16()), "number", 1.5),
    "decimal32": (pa.array([Decimal("1.50")], pa.decimal32(5, 2)), "number", 1.5),
    "decimal256": (pa.array([Decimal("1.50")], pa.decimal256(50, 2)), "number", 1.5),
    "date64": (pa.array([date(2025, 3, 4)], pa.date64()), "datetime", "2025-03-04"),
    "time": (pa.array([time(9, 30)], pa.time64("ns")), "category", "09:30:00"),
    "duration": (pa.array([timedelta(minutes=1, milliseconds=500)]), "number", 60.5),
    "list view": (pa.array([[7]], pa.list_view(pa.int64())), "id_list", [7]),
    "list of dates": (pa.array([[date(2025, 3, 4)]]), "category_list", ["2025-03-04"]),
    "list of date64": (pa.array([[date(2025, 3, 4)]], pa.list_(pa.date64())), "category_list", ["2025-03-04"]),
    "list of views": (pa.array([["a"]], pa.large_list(pa.string_view())), "category_list", ["a"]),
    "fixed list of bytes": (pa.array([[b"a", b"b"]], pa.list_(pa.binary(), 2)), "category_list", ["a", "b"]),
    "list of decimals": (pa.array([[Decimal("0.5"), Decimal(1)]]), "vector", [0.5, 1]),
    "tensor": (pa.array([[0.5, 1]], pa.fixed_shape_tensor(pa.float32(), [2])), "vector", [0.5, 1]),
    "Spark's vector": (pa.array([SPARSE]), "vector", [0, 0, 0.5]),
    "interval": (pa.array(pd.Series(pd.interval_range(0, 1))), "category", "(0, 1]"),
    "period": (pa.array(pd.Series([pd.Period("2025-03-04", "D")])), "datetime", "2025-03-04"),
}


@pytest.mark.parametrize("name", TYPES)
def test_type_gets_its_kind_and_the_value_that_a_client_sends(tmp_path, name):
    array, kind_name, value = TYPES[name]
    table = pa.table({"x": array, "y": [1]})
    table = pa.concat_tables([table, pa.table({"x": pa.nulls(1, array.type), "y": [0]})])
    pq.write_table(table, path := tmp_path / "a.parquet")
    kind = rm.Spec.from_dict(DatasetProfile(TrainingData(path, "y")).infer()[0]).kinds["x"]
    assert kind.kind == kind_name
    assert read(path, kind) == read(table, kind) == sent([value, None], kind)


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-MON", "W-THU", "W-FRI", "D", "h", "min", "ms"]
)
def test_period_is_spelt_as_pandas_prints_it(frequency):
    periods = pd.Series(pd.period_range("2024-12-28", periods=9, freq=frequency))
    [chunk] = iter_chunks(pd.DataFrame({"x": periods}))
    assert chunk.column("x").values() == list(map(str, periods))


def test_period_is_known_by_its_fields_metadata_where_pandas_is_not_loaded():
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    [chunk] = iter_chunks(pa.table([[662]], pa.schema([pa.field("x", pa.int64(), metadata=metadata)])))
    assert chunk.column("x").values() == chunk.column("x").for_copying().to_pylist() == ["2025-03"]


@pytest.mark.parametrize("moment", [datetime(1, 1, 2), datetime(1500, 6, 1, 12), datetime(9999, 12, 31, 23, 59, 59)])
def test_int96_time_keeps_its_century(tmp_path, moment):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": [moment]}), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(path, rm.Datetime()) == sent([moment.isoformat()], rm.Datetime())


@pytest.mark.parametrize(
    ("table", "kind", "values"),
    [
        (pd.DataFrame({"x": [KEY, None]}), rm.Category(), [str(KEY), None]),
        (pd.DataFrame({"x": pd.to_timedelta([90, None], "s")}), rm.Number(), [90, None]),
        (pd.DataFrame({"x": pd.cut([1, 7], [0, 5, 10])}), rm.Category(), ["(0, 5]", "(5, 10]"]),
        (pa.table(pl.DataFrame({"x": [["a"]]}, {"x": pl.List(pl.Categorical)})), rm.CategoryList(), [["a"]]),
        (pa.table({"x": pa.RunEndEncodedArray.from_arrays([2], ["a"])}), rm.Category(), ["a", "a"]),
    ],
)
def test_table_in_memory_is_read_as_its_json_is(table, kind, values):
    assert read(table, kind) == sent(values, kind)


@pytest.mark.parametrize(
    "array", [pa.array([{"a": 1}]), pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), pa.array([b"\xff"])]
)
def test_type_that_no_kind_takes_is_left_out_with_a_note(tmp_path, array):
    pq.write_table(pa.table({"x": array, "other": [1], "y": [1]}), path := tmp_path / "a.parquet")
    spec, [note] = DatasetProfile(TrainingData(path, "y")).infer()
    assert (list(spec["features"]), '"x" is left out' in note) == (["other"], True)


def test_dates_are_the_same_strings_in_a_parquet_file_and_in_its_data_frame(tmp_path):
    days = [date(2024, 2, 29), date(1999, 12, 31)]
    pq.write_table(pa.table({"day": [*days, None], "days": [days, None, []]}), path := tmp_path / "a.parquet")
    for source in (path, pd.read_parquet(path), pl.read_parquet(path)):
        found = rm.Spec({"day": rm.Category(), "days": rm.CategoryList()}).fit(source).vocabularies
        assert list(found["day"]) == list(found["days"]) == ["1999-12-31", "2024-02-29"]
