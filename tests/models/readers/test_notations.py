"""Numbers, dates, lists, gaps and quotes as databases and spreadsheets write them, against the same values as sent."""

import csv
import json

import pytest

import rawmodel as rm
import rawserve
from rawmodel.features.profiling.dataset import DatasetProfile, TrainingData
from rawmodel.readers.chunks import CHUNK_ROWS
from rawmodel.readers.cleaning import clean_chunks
from rawmodel.readers.sources import iter_chunks
from tests.models.columns import clean_rows
from tests.models.networks import Network, score
from tests.models.readers.files import save


def write(folder, columns, delimiter=","):
    with (path := folder / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def read(path, kind):
    signature = rm.Spec({"x": kind}).reader().signature
    return [row for chunk in clean_chunks(path, signature) for row in clean_rows(chunk, signature)]


def sent(values, kind):
    reader = rm.Spec({"x": kind}).reader()
    return clean_rows(reader.read_rows([{"x": value} for value in values]), reader.signature)


WRITTEN = [
    (rm.Number(), {"12,5": 12.5, "-0,25": -0.25, "1,234": 1.234, "1,5E+03": 1500, "7": 7}),
    (rm.Number(), {"1.234,5": 1234.5, "1.234": 1234, "2.000.000": 2e6}),
    (rm.Number(), {"1,234.5": 1234.5, "1,234": 1234, "12,34,567": 1234567}),
    (rm.Number(), {"1\u202f234,5": 1234.5, "1\u2019234": 1234, "12\u00a0345": 12345}),
    (
        rm.Number(),
        {"(12.5)": -12.5, "12.5-": -12.5, "\u22123": -3, "\uff11\uff12": 12, "-$4": -4, "($1,000.5)": -1000.5},
    ),
    (rm.Number(), {"\\N": None, "#N/A": None, "#DIV/0!": None, "<NA>": None, "1 days 00:00:01.5": 86401.5}),
    (rm.Id(), {"NULL": None, "\\N": None, "NA": None, "4,873,214,862,074,861,313": 4873214862074861313}),
    (rm.Datetime(), {"03/04/2025": "2025-04-03", "31/01/2024 9:05": "2024-01-31T09:05", "0000-00-00": None}),
    (rm.Datetime(), {"3/4/25 12:05 AM": "2025-03-04T00:05", "1/31/99 1:05:09 PM": "1999-01-31T13:05:09"}),
    (rm.Datetime(), {"31 Jan 2024": "2024-01-31", "04-MAR-25": "2025-03-04", "March 4, 2025": "2025-03-04"}),
    (
        rm.Datetime(),
        {"04/Mar/2025:10:30:00 +0100": "2025-03-04T09:30", "Tue, 04 Mar 2025 09:30 GMT": "2025-03-04T09:30"},
    ),
    (
        rm.IdList(),
        {"{1,2}": [1, 2], "{}": [], "\\N": None, "(3, 4)": [3, 4], "array([5, 6])": [5, 6], "c(7, 8)": [7, 8]},
    ),
    (rm.CategoryList(), {'{a,"b, \\"c\\"",O\'Neil}': ["a", 'b, "c"', "O'Neil"], "[a b, c]": ["a b", "c"]}),
    (rm.CategoryList(), {"{'a', 'b'}": ["a", "b"], "set()": [], "WrappedArray(a, b)": ["a", "b"], '["c"]': ["c"]}),
    (rm.Vector(size=3), {"{0.5,1,2}": [0.5, 1, 2], "(3,[1],[2.5])": [0, 2.5, 0]}),
    (rm.VectorList(size=2), {"{{1,2},{3,4}}": [[1, 2], [3, 4]]}),
    (rm.Category(), {"1,5": "1,5", "31/01/2024": "31/01/2024", "{a}": "{a}"}),
]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize(("kind", "meanings"), WRITTEN)
def test_cell_means_what_a_client_would_send(tmp_path, kind, meanings, delimiter):
    path = write(tmp_path, {"x": meanings, "y": [1] * len(meanings)}, delimiter)
    assert read(path, kind) == sent(meanings.values(), kind)


@pytest.mark.parametrize(
    ("kind", "cells", "cause"),
    [
        (rm.Number(), ["1,234", "987"], "may be 1.234 or 1234"),
        (rm.Number(), ["1,5", "2.5"], "decimal comma"),
        (rm.Number(), ["$5", "€5"], "or unit"),
        (rm.Number(), ["10²"], "not a number"),
        (rm.Number(), ["30 days"], "or unit"),
        (rm.Number(), ["-"], "not a number"),
        (rm.Datetime(), ["03/04/2025", "04/04/2025"], "ambiguous"),
        (rm.Datetime(), ["03/04/2025", "13/04/2025", "04/13/2025"], "ambiguous"),
        (rm.Datetime(), ["25/03/04", "25/03/14"], "ambiguous"),
        (rm.Datetime(), ["45720.5", "45721"], "spreadsheet's count of days"),
        (rm.Datetime(), ["2025030409", "2025030410"], "a date in digits"),
        (rm.Datetime(), ["202503", "202504"], "a date in digits"),
        (rm.Datetime(), ["1999", "2025"], "a year"),
        (rm.IdList(), ["[1 2 nan]"], "not a list"),
        (rm.CategoryList(), ['{"a": 1}'], "not a list"),
    ],
)
def test_cell_that_may_mean_two_things_is_refused(tmp_path, kind, cells, cause):
    with pytest.raises(rawserve.InputError, match=f"line 2, column x: .*{cause}"):
        read(write(tmp_path, {"x": cells, "y": [1] * len(cells)}), kind)


def test_a_later_part_settles_the_order_of_day_and_month(tmp_path):
    folder = save(tmp_path / "days", {"a.csv": "x\n" + "01/03/2025\n" * (CHUNK_ROWS + 1), "b.csv": "x\n13/03/2025\n"})
    assert read(folder, rm.Datetime())[0] == sent(["2025-03-01"], rm.Datetime())[0]


@pytest.mark.parametrize(("other", "expected"), [("0,5", 1234), ("0.5", 1.234)])
def test_another_column_settles_what_a_point_means(tmp_path, other, expected):
    path = write(tmp_path, {"x": ["1.234"], "y": [other]}, ";")
    assert read(path, rm.Number()) == sent([expected], rm.Number())


def test_json_strings_are_read_as_cells_are(tmp_path):
    path = save(tmp_path / "a.jsonl", "".join(json.dumps({"x": x}) + "\n" for x in ("1/2/2024", "1/31/2024")))
    assert read(path, rm.Datetime()) == sent(["2024-01-02", "2024-01-31"], rm.Datetime())


@pytest.mark.parametrize(("task", "expected"), [(None, [10.5, 2.5, 3.5]), ("multiclass", [2, 0, 1])])
def test_label_with_decimal_commas_is_learnt(tmp_path, task, expected):
    data = TrainingData(write(tmp_path, {"x": "abc", "y": ["10,5", "2,5", "3,5"]}, ";"), "y")
    assert DatasetProfile(data).label.target("data", task, None).read(next(data.chunks())) == expected


def test_hives_null_scores_as_null_under_a_spec_that_does_not_name_it(tmp_path):
    features = rm.Spec({"x": rm.Category()}).fit(write(tmp_path, {"x": ["a", "\\N"]}))
    rm.export(Network(features, score).eval(), model := tmp_path / "model.onnx")
    marked, null, known = rawserve.load(model, device="cpu").predict([{"x": x} for x in ("\\N", None, "a")])
    assert marked == null != known


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (['"a\\\\b, c"', '"say \\"hi\\""', '"42\\""', "C:\\d"], ["a\\b, c", 'say "hi"', '42"', "C:\\d"]),
        (['"a\\",b"', '"one\n\\"two\\"\nthree"'], ['a",b', 'one\n"two"\nthree']),
        (['"C:\\"', '"a\\\\b"', '"{""k"": ""\\""""}"'], ["C:\\", "a\\\\b", '{"k": "\\""}']),
    ],
)
def test_backslash_escapes_only_in_a_file_that_needs_it_to(tmp_path, lines, expected):
    [chunk] = iter_chunks(save(tmp_path / "a.csv", "x,y\n" + "".join(f"{line},1\n" for line in lines)))
    assert chunk.column("x").values() == expected


@pytest.mark.parametrize(
    ("columns", "delimiter"),
    [
        ({"x": ["12.345", "48.137"], "y": ["3,7", "5"]}, ";"),
        ({"x": ["1.234"] * (CHUNK_ROWS + 1), "y": ["5"] * CHUNK_ROWS + ["0,5"]}, "\t"),
    ],
    ids=["the comma may be between ids", "the comma comes late"],
)
def test_a_point_that_nothing_settles_in_time_is_refused(tmp_path, columns, delimiter):
    signature = rm.Spec(dict.fromkeys(columns, rm.Number())).reader().signature
    with pytest.raises(rawserve.InputError, match=r'column "x": "[\d.]+" may be'):
        list(clean_chunks(write(tmp_path, columns, delimiter), signature))


def test_a_later_column_of_the_first_rows_settles_a_point_too(tmp_path):
    signature = rm.Spec({"x": rm.Number(), "y": rm.Number()}).reader().signature
    (chunk,) = clean_chunks(write(tmp_path, {"x": ["1.234"], "y": ["0,5"]}, "\t"), signature)
    assert signature.collate(chunk).tensors["x"].tolist() == [1234]
