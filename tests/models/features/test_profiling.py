import csv
import json
from pathlib import Path

import pytest
import yaml

import rawmodel as rm
from rawmodel.features.profiling.columns import ValueSample
from rawmodel.features.profiling.dataset import DatasetProfile, TrainingData
from rawmodel.features.spec_file import format_spec, read_spec_file
from rawserve import InputError
from tests.models.columns import clean_rows

N = range(60)


def profile(tmp_path, column=N, labels=(0, 1) * 30, suffix=".csv"):
    path = tmp_path / f"data{suffix}"
    with path.open("w", encoding="utf-8", newline="") as file:
        if suffix == ".csv":
            csv.writer(file).writerows([("x", "y"), *zip(column, labels, strict=True)])
        else:
            file.writelines(json.dumps({"x": x, "y": y}) + "\n" for x, y in zip(column, labels, strict=True))
    return DatasetProfile(TrainingData(path, "y"))


COLUMNS = {
    "codes": ([i % 9 for i in N], rm.Number(codes=True)),
    "codes spelt as floats": ([float(i % 9) for i in N], rm.Number(codes=True)),
    "quantities": ([i / 7 for i in N], rm.Number()),
    "timestamps": ([1_700_000_000 + i for i in N], rm.Number()),
    "large repeated ids": ([10**9 + i % 9 for i in N], rm.Id()),
    "unique 64-bit ids": ([2**63 + i for i in N], rm.Id(min_count=2)),
    "leading zeros": (["00501", "10001"] * 30, rm.Category()),
    "unique names": ([f"u{i}" for i in N], rm.Category(min_count=2)),
    "booleans": ([True, False] * 30, rm.Category(lower=True)),
    "addresses": ([f"192.168.0.{i % 9}" for i in N], rm.Category()),
    "dotted dates": (["13.01.2024", "14.01.2024"] * 30, rm.Datetime()),
    "constant": (["a"] * 60, rm.Category()),
    "empty": ([None] * 60, rm.Category()),
    "NA among names": (["NA", "DE"] * 30, rm.Category()),
    "sentences": ([f"this is review {i}; it is rather long" for i in N], rm.Text(pooling="sqrtn")),
    "piped names": (["Drama|Film Noir", "Drama"] * 30, rm.CategoryList(separator="|", pooling="sqrtn")),
    "piped ids": (["1|2", "3"] * 30, rm.IdList(separator="|", pooling="sqrtn")),
    "lists of ids": ([[1, 2], []] * 30, rm.IdList(pooling="sqrtn")),
    "lists of names": ([["a", "b"], ["c"]] * 30, rm.CategoryList(pooling="sqrtn")),
    "times": (["2025-03-04T09:30:00Z", "2025-03-05 10:00:00.5+01", "2025-03-06"] * 20, rm.Datetime()),
    "Chinese sentences": ([f"这部电影第{i}集很好看" for i in N], rm.Text(pooling="sqrtn", tokeniser="words-2")),
    "Chinese names": (["北京市", "上海市"] * 30, rm.Category()),
    "ids between spaces": (["12 7 99", "3", "12 345"] * 20, rm.IdList(separator=" ", pooling="sqrtn")),
    "ids between commas": (["12,7,99", "3"] * 30, rm.IdList(separator=",", pooling="sqrtn")),
    "versions": (["1.2.10", "1.13.10"] * 30, rm.Category()),
    "one-hot vectors": ([[0, 1, 0], [1, 0, 0]] * 30, rm.Vector(size=3)),
    "counts as floats": ([[2.0, 0.0], [7.0, 3.0]] * 30, rm.Vector(size=2)),
    "one-hot between bars": (["0|1", "1|0"] * 30, rm.Vector(size=2, separator="|")),
    "decimals between spaces": (["0.5 -1.5", "-2.5 1"] * 30, rm.Vector(size=2, separator=" ")),
    "points": (["(48.1, 11.5)", "(52.5, 13.4)"] * 30, rm.Vector(size=2)),
    "PostgreSQL's ids": (["{7,8}", "{}", "{9}"] * 20, rm.IdList(pooling="sqrtn")),
    "Spark's names": (["[a b, c]", "[d]"] * 30, rm.CategoryList(pooling="sqrtn")),
    "Hive's names": (["a\x02b", "c"] * 30, rm.CategoryList(separator="\x02", pooling="sqrtn")),
    "tags between commas": (
        [",".join(tag for at, tag in enumerate("abcd") if (1 + i % 15) >> at & 1) for i in N],
        rm.CategoryList(separator=",", pooling="sqrtn"),
    ),
    "names with a comma": (["Korea, South" if i % 5 else f"land{i}" for i in N], rm.Category()),
    "words in brackets": (["[deleted]", "[removed]"] * 30, rm.Category()),
    "ids in braces": (["{3F25-04E0}", "{9A0C-0305}"] * 30, rm.Category()),
    "round amounts": ([25_000_000 + 500 * (i % 9) for i in N], rm.Number()),
    "NULL among names": (["NULL", "\\N", "DE"] * 20, rm.Category(missing_values=["NULL", "\\N"])),
    "vectors": ([[0.5, 1]] * 60, rm.Vector(size=2)),
}


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize("name", COLUMNS)
def test_column_gets_the_kind_that_its_values_suggest(tmp_path, name, suffix):
    column, expected = COLUMNS[name]
    spec, _ = profile(tmp_path, column, suffix=suffix).infer()
    may_be_untidy = suffix == ".csv" or not str(column).isascii()
    assert spec["features"]["x"].pop("tidy", False) == (may_be_untidy and expected.kind.startswith("category"))
    assert rm.Spec.from_dict(spec).kinds == {"x": expected}


def test_question_mark_among_numbers_is_a_gap_and_the_user_is_told(tmp_path):
    spec, notes = profile(tmp_path, ["?", *(i / 7 for i in N[1:])]).infer()
    reader = rm.Spec.from_dict(spec).reader()
    assert clean_rows(reader.read_rows([{"x": "?"}]), reader.signature) == [[None]]
    assert '"?"' in notes[0]


@pytest.mark.parametrize(
    ("last", "rest", "cause"),
    [
        ("twelve", N[1:], "in a column of numbers"),
        ("1,5", [i + 0.5 for i in N[1:]], "decimal comma"),
        ("1,234", N[1:], "may be 1.234 or 1234"),
        ("1.23E+11", [10**11 + i for i in N[1:]], "spreadsheet rounded"),
        ("[1, 2", [[1]] * 59, "in a column of lists"),
    ],
)
def test_one_odd_cell_is_an_error_and_never_another_kind(tmp_path, last, rest, cause):
    with pytest.raises(InputError, match=f"line 61, column x: .*{cause}"):
        profile(tmp_path, [*rest, last]).infer()


@pytest.mark.parametrize(
    ("labels", "positive", "task", "classes"),
    [
        (["1.0", "0", "1"] * 20, None, "binary", ("0", "1")),
        (["Yes", "no", "YES", "NA"] * 15, None, "binary", ("no", "YES")),
        ([1, -1] * 30, None, "binary", ("-1", "1")),
        (["ham", "spam"] * 30, "HAM", "binary", ("spam", "ham")),
        ([10, 2, 1] * 20, None, "multiclass", ("1", "2", "10")),
        (["NA", "DE", "FR"] * 20, None, "multiclass", ("DE", "FR", "NA")),
        ([0.5, 1, 1.5] * 20, None, "regression", ()),
        (N, None, "regression", ()),
    ],
)
def test_label_sets_the_task(tmp_path, labels, positive, task, classes):
    label = profile(tmp_path, labels=labels).label.target("data", None, positive).label
    assert (label.task, label.classes) == (task, classes)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1] * 60, "only the value"), (["a", "b"] * 30, "--positive"), ([*N[1:], "many"], 'line 61, column y: "many"')],
)
def test_label_that_sets_no_task_is_refused(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        profile(tmp_path, labels=labels).label.target("data", None, None)


def test_value_sample_estimates_counts_past_its_size():
    sample = ValueSample()
    for value in range(100_000):
        sample.add(value, 1 + value % 2)
    assert (sample.distinct, sample.singles) == pytest.approx((100_000, 50_000), rel=0.05)


def test_printed_spec_reads_back_whatever_the_names(tmp_path):
    spec = {"features": {name: {"kind": "id"} for name in ["no", "2024", "a: b", "é #", "a\nb", "x" * 200]}}
    assert yaml.safe_load(format_spec(spec)) == spec
    (tmp_path / "typed.yaml").write_text("features:\n  no: {kind: id}\n  2024: {kind: id}\n")
    assert list(read_spec_file(tmp_path / "typed.yaml")["features"]) == ["no", "2024"]


def test_stored_spec_file_still_opens_whole():
    assert rm.Spec.from_dict(read_spec_file(Path(__file__).parents[2] / "fixtures/spec.yaml")).kinds == {
        "user_id": rm.Id(dim=8, min_count=2, max_size=1000),
        "country": rm.Category(tidy=True, lower=True, missing_values=("?",)),
        "price": rm.Number(bins=8),
        "age": rm.Number(codes=True),
        "place": rm.Vector(size=2),
        "clicked": rm.IdList(pooling="max", max_length=3, overflow="keep_last"),
        "genres": rm.CategoryList(separator="|", pooling="sum"),
        "query": rm.Text(pooling="sqrtn"),
    }


@pytest.mark.parametrize("spelling", ["1.784188038887208{}e+19", "1.2{}E+11"])
def test_ids_that_were_all_rounded_to_floats_are_refused(tmp_path, spelling):
    with pytest.raises(InputError, match=r"line 2, column x: .* looks like an id"):
        profile(tmp_path, [spelling.format(i % 9) for i in N]).infer()


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_exactly_the_six_fields_of_the_prediction_log_are_skipped_and_none_stands_in_for_a_feature(tmp_path, suffix):
    names = ["_time", "_model", "_version", "_REQUEST_ID", "_row", "_prediction", "_other", "row", "click"]
    rows, path = [dict.fromkeys(names, at % 2) for at in range(60)], tmp_path / f"log{suffix}"
    lines = (
        map(json.dumps, rows)
        if suffix == ".jsonl"
        else (",".join(map(str, each)) for each in [names, *map(dict.values, rows)])
    )
    path.write_text("\n".join(lines))
    assert list(DatasetProfile(TrainingData(path, "click")).infer()[0]["features"]) == ["_other", "row"]
    assert DatasetProfile(TrainingData(path, "click", features=["other", "_time"])).rows == 60
    for name in ("time", "Request id"):
        with pytest.raises(InputError, match=name):
            DatasetProfile(TrainingData(path, "click", features=[name]))


def test_files_of_a_prediction_log_need_not_have_the_same_fields(tmp_path):
    own = dict.fromkeys(["_time", "_model", "_version", "_request_id", "_row", "_prediction"], 0)
    for at, names in enumerate([["a"], ["a", "b", "click"], ["b", "click"]]):
        lines = [json.dumps(dict.fromkeys(names, row % 2) | own) for row in range(40)]
        (tmp_path / f"{at}.jsonl").write_text("\n".join(lines))
    assert list(DatasetProfile(TrainingData(tmp_path, "click")).infer()[0]["features"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("column", "kind", "note"),
    [
        (["03/04/25", "04/04/25 10:30"] * 30, "category", "day and month may be in either order"),
        (["2025/03/04 10:30 EST", "04/Mar/2025 at noon"] * 30, "category", "not ISO 8601"),
        (["2025-02-28"] * 59 + ["2025-02-30"], "category", 'because of "2025-02-30"'),
        ([1_700_000_000 + i // 3 for i in N], "id", "may hold times since 1970"),
        ([20250301 + i % 9 for i in N], "id", "dates in digits"),
        ([[3, 0, 12], [0, 5, 1]] * 30, "id_list", "{kind: vector, size: 3}"),
        ([123_457 * 7 ** (i % 6) for i in N], "id", "may hold amounts"),
        (["1.5 kg", "12 kg"] * 30, "category", "numbers with a unit"),
        ([45_720 + i % 9 for i in N], "number", "counts of days"),
        (["NA", "red"] * 30, "category", "missing_values"),
        (["1,5", "2,05"] * 30, "number", 'is read as "1.5"'),
        ([f"{20 + i % 15},{1 + i % 9}" for i in N], "number", 'is read as "20.1"'),
        ([f"{10 + i % 4}.0{1 + i % 3}.0{1 + i % 5}" for i in N], "category", "codes or dates"),
        ([f"{13 + i % 4}-0{1 + i % 3}-7{i % 5}" for i in N], "category", "codes or dates"),
        ([f"{1 + i % 28:02}.03.25" for i in N], "datetime", 'is read as "2025-03-01'),
        ([21500301 + i % 9 for i in N], "id", "dates in digits"),
    ],
)
def test_column_whose_kind_is_in_doubt_gets_a_note(tmp_path, column, kind, note):
    spec, [found] = profile(tmp_path, column).infer()
    assert (spec["features"]["x"]["kind"], note in found) == (kind, True)


@pytest.mark.parametrize("cells", [["49,57", "12,31", "88"], ["1049,2057", "3,14", "15,92"]])
def test_commas_that_may_be_between_ids_need_a_spec_unless_in_the_label(tmp_path, cells):
    with pytest.raises(InputError, match=r"line 2, column x: .* may be the number \d+\.\d+ or the ids \d+ and"):
        profile(tmp_path, cells * 20).infer()
    assert profile(tmp_path, labels=cells * 20).label.target("data", None, None).label.task == "regression"
