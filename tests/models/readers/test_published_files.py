"""Files as data sets and warehouses publish them."""

import bz2
import io
import json
import lzma
import resource
import signal
import subprocess
import sys
import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import rawmodel as rm
import rawserve
from tests.models.commands import run
from tests.models.networks import Network, score
from tests.models.readers.files import save
from tests.server import wait_for

TITLES = ['"Heat', "Up", 'TV 24"']
ROWS = [{"user": 2**62 + at % 4, "title": TITLES[at % 3], "month": 1 + at // 12, "y": at % 2} for at in range(24)]
KINDS = {"user": {"kind": "id"}, "title": {"kind": "category"}, "month": {"kind": "number", "codes": True}}
NAMES = "--columns=user,title,month,y"


def plain(between, header=tuple(ROWS[0])):
    return "".join(
        between.join(map(str, cells)) + "\n" for cells in [header, *map(dict.values, ROWS)] if cells
    ).encode()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def parquet(rows=ROWS, **types):
    columns = {name: pa.array([row[name] for row in rows]) for name in rows[0]}
    pq.write_table(
        pa.table(columns | {name: columns[name].cast(to) for name, to in types.items()}), file := io.BytesIO()
    )
    return file.getvalue()


def month(number):
    return [{name: row[name] for name in ("user", "title", "y")} for row in ROWS if row["month"] == number]


def lines(rows=ROWS):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


SAME = {
    "quotes.tsv": (plain("\t"), "--no-quotes"),
    "u.data": (plain("\t", ()), NAMES, "--no-quotes"),
    "named.data": (plain("\t"), NAMES, "--no-quotes"),
    "ratings.dat": (plain("::", ()), NAMES),
    "header.dat": (plain("::"),),
    "tildes.txt": (plain("~|~"), "--delimiter=~|~"),
    "tabs.txt": (plain("\t"), "--delimiter=\\t", "--no-quotes"),
    "ml.inter": (plain("\t", ["user:token", "title:token_seq", "month:float", "y:float"]), "--no-quotes"),
    "hive": ({"000000_0": plain("\x01", ())}, NAMES, "--no-quotes"),
    "000000_0": (parquet(),),
    "part-00000": (lines(),),
    "rows.jsonl.zst": (pa.compress(lines(), "zstd", asbytes=True),),
    "rows.dat.bz2": (bz2.compress(plain("::")),),
    "rows.jsonl.xz": (lzma.compress(lines()),),
    "rows.zip": (zipped({"d/": "", "d/rows.jsonl": lines(), "__MACOSX/d/._rows.jsonl": "x"}),),
    "table.zip": (zipped({"rows.parquet": parquet()}),),
    "decimal.parquet": (parquet(user=pa.decimal128(38, 9), month=pa.decimal128(38, 9), y=pa.decimal128(38, 9)),),
    "binary.parquet": (parquet(title=pa.binary()),),
    "months": ({"month=01": {"a.parquet": parquet(month(1))}, "month=02": {"a.jsonl": lines(month(2))}},),
}
SPARK = [{"features": {"type": 0, "size": 2**18, "indices": [7], "values": [0.5]}, "y": y} for y in (0, 1)]
REFUSED = {
    "swallowed.tsv": (plain("\t"), "line 2: a quote joins 3 lines", "--no-quotes"),
    "half-quoted.tsv": (b'a\ty\n"Best" film\t1\n', "line 2", "--no-quotes"),
    "headless.data": (b"196\t242\t3\t881250949\n186\t302\t4\t891717742\n", "line 1: holds numbers", "--columns"),
    "headless.txt": (b"So there is no way for me\t0\nGood case\t1\n", 'no column "y"', "--columns"),
    "two.zip": (zipped({"a.csv": "y", "b.csv": "y"}), "holds 2 files (a.csv, b.csv)"),
    "cut.zip": (zipped({"a.jsonl": lines()})[:-30], "cannot be read"),
    "cut.jsonl.zst": (pa.compress(lines(), "zstd", asbytes=True)[:-9], "cannot be read"),
    "rows.orc": (b"ORC", "save it as CSV, JSON Lines or Parquet"),
    "hudi": ({".hoodie": {}, "a.parquet": parquet()}, "is a Hudi table"),
    "iceberg": ({"metadata": {"v1.metadata.json": b"{}"}, "data": {"a.parquet": parquet()}}, "is an Iceberg table"),
    "a9a.txt": (b"-1 3:1 11:0.5\n+1 5:1\n", "is in libsvm form"),
    "cooking.train": (b"__label__sauce How much starch?\n", "is in fastText form"),
    "spark.parquet": (parquet(SPARK), '"features" is left out, because it holds Spark vectors'),
    "spark.csv": (b'features,y\n"(9000,[0],[1.0])",1\n"(9000,[],[])",0\n', '"features" is left out', "Spark vectors"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("published") / "model.onnx"
    rm.export(Network(rm.Spec.from_dict({"features": KINDS}).fit(ROWS), score).eval(), out)
    return out


@pytest.mark.parametrize("name", SAME)
def test_form_gives_the_spec_and_the_answers_of_the_rows_that_it_holds(tmp_path, model, name):
    content, *flags = SAME[name]
    path, out = save(tmp_path / name, content), tmp_path / "out.jsonl"
    features = yaml.safe_load(run("spec", path, "--label", "y", *flags).stdout)["features"]
    features["title"].pop("tidy", None)
    assert features == KINDS
    assert run("predict", model, path, "--out", out, *flags).stderr == ""
    expected = rawserve.load(model, device="cpu").predict(ROWS, ignore_unknown=True)
    assert [json.loads(line) for line in out.read_text().splitlines()] == pytest.approx(expected)


@pytest.mark.parametrize("name", REFUSED)
def test_form_that_cannot_be_read_is_named(tmp_path, name):
    content, *parts = REFUSED[name]
    result = run("spec", save(tmp_path / name, content), "--label", "y")
    assert result.exit_code == 1
    assert all(part in result.stderr for part in (name, *parts)), result.stderr


def test_a_category_keeps_the_zeros_of_a_decimal():
    table = pa.table({"size": pa.array([Decimal(5), None], pa.decimal128(10, 2))})
    assert list(rm.Spec({"size": rm.Category()}).fit(table).vocabularies["size"]) == ["5.00"]


def test_a_fraction_in_a_decimal_column_is_no_id():
    with pytest.raises(rawserve.InputError, match=r'"1\.500000000" is not an integer id'):
        rm.Spec({"id": rm.Id()}).fit(pa.table({"id": pa.array([Decimal("1.5")], pa.decimal128(38, 9))}))


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("1,Up,1\n,,\n2,Up,1\n", "line 3: has only empty cells, and is skipped"),
        ('1,"Heat,1\n2,Up,1\n3,TV 24",1\n', "line 2: a quote joins 3 lines"),
        ("1,,1\n2,,1\n", '"title" is empty in every row'),
    ],
)
def test_predict_warns_of_rows_that_it_may_have_misread(tmp_path, model, rows, warning):
    path = save(tmp_path / "a.csv", f"user,title,month\n{rows}".encode())
    assert warning in run("predict", model, path, "--out", tmp_path / "out.csv").stderr


def test_a_label_named_as_one_of_its_values_suggests_that_there_is_no_header(tmp_path):
    assert "--columns" in run("spec", save(tmp_path / "a.tsv", b"Good\t1\nBad\t0\nFine\t1\n"), "--label", "1").stderr


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_full_disk_is_reported_under_the_outputs_name_and_leaves_nothing(tmp_path, model, suffix):
    """A limit on the size of files stands in for the disk."""
    data, out = save(tmp_path / "a.jsonl", lines(ROWS * 50)), tmp_path / f"out{suffix}"
    result = subprocess.run(
        [sys.executable, "-B", "-m", "rawmodel", "predict", model, data, "--out", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
    )
    assert (result.stderr, list(tmp_path.iterdir())) == (f"error: cannot write {out}: File too large\n", [data])


def test_sigterm_leaves_nothing(tmp_path, model):
    """The rows would take far longer to score than a signal takes to arrive."""
    data = save(tmp_path / "a.jsonl.bz2", bz2.compress(lines(ROWS * 100)) * 10_000)
    with subprocess.Popen(
        [sys.executable, "-m", "rawmodel", "predict", model, data, "--out", tmp_path / "o.csv"]
    ) as job:
        wait_for(lambda: any(tmp_path.glob(".*/*")))
        job.terminate()
    assert (job.returncode, list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [data])
