import gzip
import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rawmodel as rm
from rawmodel.readers import header
from rawmodel.readers.chunks import CHUNK_ROWS
from rawmodel.readers.cleaning import clean_chunks
from rawmodel.readers.dialect import Dialect
from rawmodel.readers.json_array import JsonArray
from rawmodel.readers.sources import iter_chunks
from rawserve import InputError
from tests.models.columns import clean_rows, raw_rows

BIG = 4873214862074861313
SPEC = rm.Spec({"user id": rm.Id(), "zip": rm.Category(tidy=True), "tags": rm.CategoryList(), "price": rm.Number()})
CLEAN = [[BIG, "00501", ["a", "b"], 1.5], [-1, "é", None, None]]
CSV = f'user id,zip,tags,price\n{BIG},00501,"[""a"", ""b""]",1.5\n18446744073709551615,é,,NA\n'
ROWS = [{"user id": BIG, "zip": "00501", "tags": ["a", "b"], "price": 1.5}, {"user id": 2**64 - 1, "zip": "é"}]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def read(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    signature = SPEC.reader().signature
    return [row for chunk in clean_chunks(path, signature) for row in clean_rows(chunk, signature)]


SAME = {
    "clean.csv": CSV,
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": f"user id;zip;tags;price\n{BIG};00501;['a', 'b'];15e-1\n-1;é;;\n",
    "tabs.tsv": f'user id\tzip\ttags\tprice\n{BIG}\t00501\t["a", "b"]\t1.5\n-1\té\t\t\n',
    "spaces.csv": f"user id , zip, tags, price\n{BIG} , 00501 , \"['a','b']\", 1.5 \n-1.0, e\u0301, , \n",
    "titled.csv": "Sales, 2024\n\n" + CSV,
    "names.csv": CSV.replace("user id,zip", "User_ID,ZIP"),
    "blanks.csv": CSV.replace("\n", ",,\n,,,,,\n\n"),
    "indexed.csv": "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1], CSV.splitlines(), strict=True)),
    "packed.csv.gz": gzip.compress(CSV.encode(), mtime=0),
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("name", SAME)
def test_file_gives_the_same_rows_however_it_was_saved(tmp_path, name):
    assert read(tmp_path, name, SAME[name]) == CLEAN


DAMAGED = {
    "short.csv": (CSV + "1,2\n", "line 4: has 2 cells"),
    "long.csv": (CSV + "1,x,,1,5\n", "line 4: has 5 cells"),
    "twice.csv": ("zip,zip\n1,2\n", 'line 1: two columns are called "zip"'),
    "quote.csv": (CSV + '1,"open,,1\n2,b,,1\n', "line 4: not valid CSV"),
    "rounded.csv": (CSV + "1.23E+11,x,,1\n", 'line 4, column user id: "1.23E+11" is not an integer id'),
    "multiline.csv": (CSV + '1,"a\nb",,1\n1,x,,cheap\n', 'line 6, column price: "cheap" is not a number'),
    "shortened.csv": (CSV + "1,x,[1 2 ... 9],1\n", "line 4, column tags"),
    "joined.csv": (CSV + CSV, "line 4: repeats the header"),
    "lacking.csv": ("user id,zap,tags,price\n1,a,,1\n", 'has no column "zip"; the nearest is "zap"'),
    "latin.csv": (CSV.encode("cp1252"), "line 3: is not utf-8 text"),
    "wide.csv": (CSV.encode("utf-16"), "--encoding"),
    "cut.csv.gz": (gzip.compress(CSV.encode(), mtime=0)[:-12], "cannot be read"),
    "cut.jsonl": (JSONL + '{"zip": \n', "line 3: not valid JSON"),
    "scalar.jsonl": (JSONL + "7\n", "line 3: 7 is not a row"),
    "null.jsonl": ('{"tags": ["a", null]}', "line 1, column tags[1]"),
    "text.parquet": (CSV, "not a readable Parquet file"),
    "book.xlsx": ("PK", "save the sheet as CSV"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damaged_file_is_refused_with_its_place(tmp_path, name):
    content, message = DAMAGED[name]
    with pytest.raises(InputError) as caught:
        read(tmp_path, name, content)
    assert name in str(caught.value)
    assert message in str(caught.value)


def test_search_for_the_header_does_not_compare_long_cells_with_the_names(tmp_path, monkeypatch):
    compared, name = [], "a long name " * 40
    monkeypatch.setattr(header, "normalise", lambda text: compared.append(len(text)) or text)
    (tmp_path / "a.csv").write_text(f"Title\n{name};b\n{'x ' * 5000};1\n")
    assert [list(row) for row in rows_of(tmp_path / "a.csv", [name.upper()])] == [[name.upper(), "b"]]
    assert max(compared) < 1000


def test_named_encoding_is_used(tmp_path):
    (tmp_path / "a.csv").write_bytes("name\né\n".encode("utf-16"))
    assert raw_rows(next(iter_chunks(tmp_path / "a.csv", dialect=Dialect("utf-16")))) == [{"name": "é"}]


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame, lambda columns: pd.DataFrame(columns, dtype="Int64")])
def test_table_keeps_ids_exact_beside_a_gap(make):
    assert rows_of(make({"id": [BIG, None]})) == [{"id": BIG}, {"id": None}]


def test_parquet_comes_in_numbered_chunks_with_unsigned_ids(tmp_path):
    ids = [2**64 - 1 - index for index in range(CHUNK_ROWS + 1)]
    pq.write_table(pa.table({"id": pa.array(ids, pa.uint64())}), tmp_path / "a.parquet")
    first, last = iter_chunks(tmp_path / "a.parquet")
    assert [row["id"] for row in [*raw_rows(first), *raw_rows(last)]] == ids
    assert last.place(0, "id").endswith(f"a.parquet, row {CHUNK_ROWS + 1}, column id")


def test_fit_reads_a_file_as_train_does(tmp_path):
    (path := tmp_path / "rows.csv").write_text('User ID,tags\n7,"[1, 2]"\n8,[3]\n')
    features = rm.Spec({"user_id": rm.Id(), "tags": rm.IdList()}).fit(path)
    assert {name: list(keys) for name, keys in features.vocabularies.items()} == {"user_id": [7, 8], "tags": [1, 2, 3]}
    (path := tmp_path / "rows.jsonl").write_text('{"user": 7}\n')
    with pytest.raises(InputError, match=r'rows\.jsonl: has no column "users"; the nearest is "user"'):
        rm.Spec({"users": rm.Id()}).fit(path)


def rows_of(source, wanted=()):
    return [row for chunk in iter_chunks(source, wanted) for row in raw_rows(chunk)]


def test_partition_folders_become_columns(tmp_path):
    rows = [{"id": BIG, "zip": "00501", "city": "a/b"}, {"id": 2, "zip": "10001", "city": None}]
    pq.write_to_dataset(pa.Table.from_pylist(rows), tmp_path, partition_cols=["zip", "city"])
    assert rows_of(tmp_path) == rows_of(sorted(tmp_path.rglob("*.parquet"))) == rows
    assert rows_of(tmp_path / "zip=00501", ["zip"]) == rows[:1]


@pytest.mark.parametrize("second", ['{"a": 1}', '{"a": 1, "b": 2, "c": 3}'])
def test_json_parts_whose_keys_differ_are_refused(tmp_path, second):
    (tmp_path / "0.jsonl").write_text('{"a": 1, "b": 2}')
    (tmp_path / "1.jsonl").write_text(second)
    with pytest.raises(InputError, match=r"1\.jsonl: .*0\.jsonl.*same columns"):
        rows_of(tmp_path)


def test_empty_folder_and_repeated_file_are_refused(tmp_path):
    with pytest.raises(InputError, match="no data files"):
        rows_of(tmp_path)
    (tmp_path / "a.csv").write_text(CSV)
    with pytest.raises(InputError, match="given twice"):
        rows_of([tmp_path, tmp_path / "a.csv"])


def test_json_array_is_exact_wherever_it_is_cut_and_is_not_read_ahead(monkeypatch):
    monkeypatch.setattr("rawmodel.readers.json_array._BLOCK_CHARS", 1)
    rows = [{"id": 2**64 - 1, "text": '"],\\é😀' * i, "more": [-1.5e-7, None, True, {}]} for i in range(40)]
    assert list(JsonArray(iter(json.dumps(rows, indent=1)), "a.json")) == rows
    pieces = iter(json.dumps(rows))
    assert next(iter(JsonArray(pieces, "a.json"))) == rows[0]
    assert len(list(pieces)) > len(json.dumps(rows[3:]))


@pytest.mark.parametrize("content", [JSONL, json.dumps(ROWS)])
def test_long_json_line_is_joined_again(tmp_path, monkeypatch, content):
    monkeypatch.setattr("rawmodel.readers.sources._JSON_PIECE_CHARS", 7)
    assert read(tmp_path, "a.json", content) == CLEAN


def test_spaces_inside_a_quoted_cell_stay(tmp_path):
    (tmp_path / "a.csv").write_text('a,b\n"say ""x"" , y" ,"one\n"""" ,two"\n')
    assert rows_of(tmp_path / "a.csv") == [{"a": 'say "x" , y', "b": 'one\n"" ,two'}]


def test_bad_byte_far_into_a_file_has_its_line(tmp_path):
    with pytest.raises(InputError, match="line 3004: is not utf-8"):
        read(tmp_path, "a.csv", CSV.encode() + b"1,x,,1\n" * 3000 + b"1,\xe9,,1\n")


def test_lines_keep_their_numbers_across_plain_blocks_and_a_cell_of_two_lines(tmp_path):
    plain = "1,x,,1\n" * (CHUNK_ROWS - 3)
    content = CSV + plain + '1,"a\nb",,1\n\n' + plain * 3
    assert len(read(tmp_path, "a.csv", content)) == 4 * (CHUNK_ROWS - 3) + 3
    last = content.count("\n") + 1
    with pytest.raises(InputError, match=f"line {last}, column price"):
        read(tmp_path, "a.csv", content + "1,x,,cheap\n")


def test_dicts_are_numbered_across_chunks_and_one_may_be_filled_again():
    def rows(values):
        row = {}
        for row["id"] in values:
            yield row

    spec = rm.Spec({"id": rm.Id()})
    assert list(spec.fit(rows([1, 2])).vocabularies["id"]) == [1, 2]
    with pytest.raises(InputError, match=rf"^rows\[{CHUNK_ROWS}\]\.id: "):
        spec.fit(rows([1] * CHUNK_ROWS + ["x"]))
