"""Every form of one small table, through train's reading, `spec`, `predict` and `Spec.fit`."""

import csv
import gzip
import io
import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import rawmodel as rm
import rawserve
from rawmodel.features.profiling.dataset import DatasetProfile, TrainingData
from rawmodel.readers.cleaning import clean_chunk
from rawserve import InputError
from tests.models.columns import clean_rows
from tests.models.commands import run
from tests.models.networks import Network, score
from tests.models.readers.files import save

BIG = 4873214862074861313
ROWS = [
    {
        "user_id": BIG + i % 4,
        "zip": ["00501", "10001", "12"][i % 3],
        "price": 1000.5 + i,
        "age": 20 + i % 5,
        "tags": [["a b", "é"], ["c"]][i % 2],
        "click": ["yes", "no"][i % 2],
    }
    for i in range(24)
]
NAMES = list(ROWS[0])
KINDS = {
    "user_id": {"kind": "id"},
    "zip": {"kind": "category"},
    "price": {"kind": "number"},
    "age": {"kind": "number", "codes": True},
    "tags": {"kind": "category_list", "pooling": "sqrtn"},
}
SPEC = rm.Spec.from_dict({"features": KINDS})


def text(rows=ROWS, names=NAMES, spell=None, between=",", quoting=csv.QUOTE_MINIMAL):
    spell = {"tags": json.dumps, **(spell or {})}
    cells = [[spell.get(name, str)(row.get(name, "")) for name in names] for row in rows]
    csv.writer(file := io.StringIO(), delimiter=between, quoting=quoting, lineterminator="\n").writerows(
        [names, *cells]
    )
    return file.getvalue()


def lines(rows=ROWS):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(rows=ROWS):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def changed(column, value, **options):
    """Line 25 is the last."""
    return text([*ROWS[:-1], {**ROWS[-1], column: value}], **options)


SAME = {
    "clean.csv": text(),
    "semicolons.csv": text(between=";"),
    "tabs.tsv": text(between="\t"),
    "crlf-and-bom.csv": "\ufeff" + text().replace("\n", "\r\n"),
    "cr.csv": text().replace("\n", "\r"),
    "quotes.csv": text(quoting=csv.QUOTE_ALL),
    "spaces.csv": text(between=";").replace(";", " ; "),
    "spaces-around-quotes.csv": text(between=";", quoting=csv.QUOTE_ALL).replace(";", " ; ").replace("\n", " \r\n"),
    "label-case.csv": text().replace("click", " CLICK "),
    "order.csv": text(names=NAMES[::-1]),
    "blanks.csv": text().replace("\n", ",,\n,,,\n\n"),
    "titles.csv": "click\nExported 2024-01-13, by shop\n\n" + text(),
    "floats.csv": text(spell={"age": "{}.0".format, "zip": lambda code: code if code == "00501" else f"{code}.0"}),
    "exponents.csv": text(spell={"age": "{:.1E}".format, "price": "{:e}".format}),
    "labels.csv": text().replace(",yes", ",Yes", 2).replace(",yes", ",YES", 2),
    "python-lists.csv": text(spell={"tags": str}),
    "numpy-lists.csv": text(spell={"tags": lambda tags: str(tags).replace(",", "")}),
    "numpy-scalars.csv": text(spell={"tags": lambda tags: f"[{', '.join(f'np.str_({tag!r})' for tag in tags)}]"}),
    "packed.csv.gz": gzip.compress(text().encode()),
    "lines.jsonl": lines(),
    "packed.jsonl.gz": gzip.compress(lines().encode()),
    "array.json": json.dumps(ROWS),
    "table.parquet": parquet(),
    "parts": {"b.csv": text(ROWS[9:], NAMES[::-1]).replace("zip", "ZIP"), "a.csv": text(ROWS[:9]), "c.csv": ""},
    "spark": {"p0.parquet": parquet(ROWS[:9]), "p1.parquet": parquet(ROWS[9:]), "_SUCCESS": "", ".p0.crc": "x"},
}
# With no spec, a file's own names and extra columns are the features.
SAME_GIVEN_FEATURES = {
    "names.csv": text().replace("user_id,zip", "User ID,ZIP"),
    "extra.csv": text(names=["note", *NAMES]),
}
DAMAGED = {
    "decimal-comma.csv": (changed("price", "1,5", between=";"), "line 25, column price", "decimal comma"),
    "percent.csv": (changed("price", "12.5%"), "line 25, column price", "or unit"),
    "word.csv": (changed("price", "cheap"), "line 25, column price", "leave the cell empty"),
    "word.jsonl": (lines([*ROWS, {**ROWS[0], "age": "old"}]), "line 25, column age", "leave the cell empty"),
    "rounded-id.csv": (changed("user_id", "1.23E+11"), "line 25, column user_id", "as text"),
    "rounded-code.csv": (changed("zip", "1.23E+11"), "line 25, column zip", "as text"),
    "totals.csv": (text() + "Total,,24288,528,,12\n", "line 26", "row of totals"),
    "fenced.csv": (f"```csv\n{text()}```\n", "line 27", "Markdown"),
    "comment.jsonl": ("// Exported\n" + lines(), "line 1", "is a comment"),
    "short.csv": (text() + "1,2\n", "line 26", "every cell"),
    "long.csv": (text() + "1,x,1,5,20,[],no\n", "line 26", "put quotes"),
    "twice.csv": (text(names=[*NAMES, "zip"]), "line 1", "rename one"),
    "latin.csv": (changed("zip", "é").encode("cp1252"), "line 25", "--encoding"),
    "book.xlsx": (b"PK\x03\x04", "workbook", "save the sheet as CSV"),
    "book.csv": (b"PK\x03\x04\x14\0", "workbook", "save the sheet as CSV"),
    "old-book": (b"\xd0\xcf\x11\xe0", "workbook", "save the sheet as CSV"),
    "cut.json": (json.dumps(ROWS, indent=0)[:-2], "line ", "ends inside the array"),
    "unlike": ({"a.csv": text(), "b.csv": text(names=[*NAMES, "more"])}, 'b.csv: has a column "more"', "same columns"),
}


def read_as_train_does(path, features=None):
    dataset = DatasetProfile(data := TrainingData([path], "click", (), features))
    target = dataset.label.target(data.name, None, None)
    if features is None:
        dataset.infer()
    signature = SPEC.reader().signature
    rows = [
        [*row, target.label.classes[number]]
        for chunk in data.chunks()
        for row, number in zip(clean_rows(clean_chunk(chunk, signature), signature), target.read(chunk), strict=True)
        if number is not None
    ]
    return rows, dataset.rows - sum(target.counts)


def vocabularies(source):
    found = SPEC.fit(source).vocabularies
    return {name: set(found[name]) for name in ("user_id", "zip", "tags")}


VOCABULARIES = {"user_id": {BIG + i for i in range(4)}, "zip": {"00501", "10001", "12"}, "tags": {"a b", "é", "c"}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Fitted on rows that have types, so that no feature has `tidy`. Its random weights tell every value apart."""
    out = tmp_path_factory.mktemp("forms") / "model.onnx"
    rm.export(Network(SPEC.fit(ROWS), score).eval(), out)
    return out


@pytest.fixture(scope="module")
def scores(model):
    return rawserve.load(model, device="cpu").predict([{name: row[name] for name in KINDS} for row in ROWS])


@pytest.mark.parametrize("name", SAME | SAME_GIVEN_FEATURES)
def test_form_is_read_as_the_clean_file_is(tmp_path, model, scores, name):
    path = save(tmp_path / name, (SAME | SAME_GIVEN_FEATURES)[name])
    assert read_as_train_does(path, list(KINDS)) == ([list(row.values()) for row in ROWS], 0)
    assert vocabularies(path) == VOCABULARIES
    assert run("predict", model, path, "--out", out := tmp_path / "out.jsonl", "--device", "cpu").exit_code == 0
    assert [json.loads(line) for line in out.read_text().splitlines()] == pytest.approx(scores)


@pytest.mark.parametrize("name", SAME)
def test_form_gives_the_spec_of_the_clean_file(tmp_path, name):
    features = yaml.safe_load(run("spec", save(tmp_path / name, SAME[name]), "--label", "click").stdout)["features"]
    for entry in features.values():
        entry.pop("tidy", None)
    assert features == KINDS


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_named_with_its_place_and_remedy(tmp_path, model, name):
    content, place, remedy = DAMAGED[name]
    path = save(tmp_path / name, content)
    results = [
        run("train", path, "--label", "click", "--out", tmp_path / "out.onnx", "--device", "cpu"),
        run("spec", path, "--label", "click"),
        run("predict", model, path, "--out", tmp_path / "out.jsonl", "--device", "cpu"),
    ]
    with pytest.raises(InputError) as caught:
        SPEC.fit(path)
    assert [result.exit_code for result in results] == [1, 1, 1]
    for message in [str(caught.value), *(result.stderr for result in results)]:
        assert all(part in message for part in (name, place, remedy)), message
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_fit_reads_a_table_as_it_reads_a_file(make):
    assert vocabularies(make(ROWS)) == VOCABULARIES


def test_fit_reads_a_list_of_files(tmp_path):
    paths = [str(save(tmp_path / "a.csv", text(ROWS[:1]))), save(tmp_path / "b.jsonl", lines(ROWS[1:]))]
    assert vocabularies(paths) == VOCABULARIES


def test_row_with_no_label_is_skipped_and_counted(tmp_path):
    path = save(tmp_path / "a.csv", changed("click", " "))
    assert read_as_train_does(path) == ([list(row.values()) for row in ROWS[:-1]], 1)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["Yes", "yes", "YES"], "column click: has only the value"), (["1,500", "2,5", "3.5"], "line 3, .*decimal comma")],
)
def test_label_that_cannot_be_learnt_is_refused(tmp_path, labels, message):
    rows = [{**row, "click": label} for row, label in zip(ROWS, labels * 8, strict=True)]
    with pytest.raises(InputError, match=message):
        read_as_train_does(save(tmp_path / "a.csv", text(rows)))


def test_mistyped_label_under_a_title_gets_the_headers_nearest_name(tmp_path):
    (path := tmp_path / "report.csv").write_text("Churn report;;\n;;\nplan;age;churned\na;1;yes\nb;2;no\n")
    with pytest.raises(InputError, match='the nearest is "churned"'):
        DatasetProfile(TrainingData(path, "churn"))
