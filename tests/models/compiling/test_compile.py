"""What `compile` reads, says, writes and refuses."""

import json
import shutil
from pathlib import Path

import onnx
import pandas as pd
import pytest
from typer.testing import CliRunner

import rawmodel as rm
import rawmodel.cli
import rawserve
from rawserve import InputError
from tests.stock import assert_portable

FIXTURES = Path(__file__).parents[2] / "fixtures"
USER = {"user": 3, "seen": [4, 9, 10**12]}


def load(path):
    return rawserve.load(path, device="cpu", threads=1)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_command_reads_any_data_file_and_says_what_requests_send(shop, items, tmp_path, suffix):
    frame, file, out = pd.DataFrame(items).assign(stock=1), tmp_path / f"items.{suffix}", tmp_path / "out.onnx"
    options = {"jsonl": {"orient": "records", "lines": True}}.get(suffix, {"index": False})
    getattr(frame, f"to_{suffix.removesuffix('l')}")(file, **options)
    (rows := tmp_path / "rows.jsonl").write_text(json.dumps(USER | {"item": 5}))
    flags = ["--context=user,seen", f"--catalogue={file}", "--key=item", f"--check={rows}", f"--out={out}"]
    done = CliRunner().invoke(rawmodel.cli.app, ["compile", str(shop), *flags], catch_exceptions=False)
    for words in ("300 items take 32 bytes", "did not use: stock", "still send: user, seen", "it can retrieve"):
        assert words in done.output
    assert ("check: 1 rows" in done.output, "warning" in done.output) == (True, False)
    found = load(out).predict([{"item": item["item"]} for item in items], context=USER)
    assert found == pytest.approx(load(shop).predict(items, context=USER), abs=1e-5)
    assert out.stat().st_size < shop.stat().st_size - 300 * 64 * 2, "the items' table is still there"
    with pytest.raises(InputError, match="brand"):
        load(out).predict([{"item": 5, "brand": "A"}])


def test_report_names_a_node_of_the_file_that_went_in(shop, tmp_path):
    line = rm.compile(shop, tmp_path / "out.onnx", context=list(USER))[-1]
    assert "which also needs brand, item, title" in line
    assert line.split("'")[1].encode() in shop.read_bytes()


@pytest.mark.parametrize(
    ("key", "spelt", "sent"),
    [
        ("item", [2**64 - 1, -2], [-1, 2**64 - 2]),
        ("item", ["7", "8"], [7, 8.0]),
        ("brand", ["A", "b"], ["a", "B"]),
        ("sku", ["007", "7"], ["007", 7]),
    ],
)
def test_keys_are_compared_clean_and_come_back_as_they_were_spelt(shop, items, tmp_path, key, spelt, sent):
    catalogue = [item | {key: each} for item, each in zip(items, spelt, strict=False)]
    rm.compile(shop, out := tmp_path / "out.onnx", context=list(USER), catalogue=catalogue, key=key)
    scores = load(shop).predict(catalogue, context=USER, ignore_unknown=True)
    assert load(out).predict([{key: each} for each in sent], context=USER) == pytest.approx(scores, abs=1e-5)
    assert load(out).retrieve(USER, top_k=5)["items"] == spelt[:: 1 if scores[0] > scores[1] else -1]
    assert load(out).retrieve(USER, top_k=5, exclude=sent[:1])["items"] == spelt[1:]


def test_a_key_of_a_text_file_is_found_as_that_file_spelt_it(shop, tmp_path):
    (file := tmp_path / "items.csv").write_text("sku,item\n1.0,3\n2.0,50\n3.5,9\n")
    rm.compile(shop, out := tmp_path / "out.onnx", context=[*USER, "brand", "title"], catalogue=file, key="sku")
    assert load(out).retrieve(USER, top_k=3, exclude=["2.0", "3.5"])["items"] == ["1.0"]
    assert load(out).predict([{"sku": "1.0"}, {"sku": "2"}]) == pytest.approx(
        load(shop).predict([{"item": 3}, {"item": 50}]), abs=1e-5
    )


def test_a_catalogue_that_the_model_mostly_does_not_know_gets_a_warning(shop, items, tmp_path):
    frame = pd.DataFrame(items).assign(brand=["A", "new", "new", "new"] * 75).set_index("item")
    lines = rm.compile(shop, tmp_path / "out.onnx", catalogue=frame, key="item")
    (warning,) = (line for line in lines if line.startswith("warning"))
    assert '75% of the values of "brand" are unknown' in warning
    assert lines[-1].endswith("neither the context nor the catalogue has user, seen")


def test_unknown_key_is_refused_if_an_items_feature_is_required(tmp_path):
    spec = {"features": {"x": {"kind": "number"}}}
    rm.wrap(save_doubling(tmp_path), spec, wrapped := tmp_path / "wrapped.onnx")
    rm.compile(wrapped, out := tmp_path / "out.onnx", catalogue=[{"sku": "a", "x": 3}, {"sku": "b", "x": 1}], key="sku")
    assert load(out).predict([{"sku": "b"}, {"sku": "a"}]) == [2, 6]
    for row in ({"sku": "c"}, {}):
        with pytest.raises(InputError, match=r"\[1\].*sku"):
            load(out).predict([{"sku": "a"}, row])


def save_doubling(folder):
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[B] x) => (float[B] y) { y = Add(x, x) }'
    onnx.save(onnx.parser.parse_model(text), path := folder / "plain.onnx")
    return path


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "nothing to do"),
        ({"context": ["usr"]}, "'usr', which is no feature.*user"),
        ({"context": ["user", "user"]}, "'user' twice"),
        ({"context": "user,seen"}, "give a list"),
        ({"key": "item"}, "go together"),
        ({"catalogue": [{"item": 1}]}, "go together"),
        ({"context": ["brand"], "catalogue": [{"item": 1, "brand": "A"}], "key": "item"}, "'brand' is in both"),
        ({"catalogue": [{"sku": 1, "stock": 2}], "key": "sku"}, "no column of the catalogue is a feature"),
        ({"catalogue": [{"item": 1}], "key": "itme"}, "itme"),
        ({"catalogue": [{"item": at, "brand": None} for at in (1, 2)], "key": "item"}, "brand.*empty in every row"),
        ({"catalogue": [], "key": "item"}, "no rows"),
        ({"catalogue": [{"item": 1}, {"brand": "A"}], "key": "item"}, "row 2.*the key is missing"),
        (
            {"catalogue": [{"item": -1}, {"item": 3}, {"item": 2**64 - 1}], "key": "item"},
            "row 3.*is also the key of.*row 1",
        ),
        ({"catalogue": [{"brand": "A"}, {"brand": "a"}], "key": "brand"}, "is also the key of"),
        ({"catalogue": [{"title": "a"}], "key": "title"}, "must be an id or a category"),
        ({"catalogue": [{"sku": 1, "item": 1.5}], "key": "sku"}, "item.*1.5"),
        ({"context": ["user"], "check": [{"user": "me"}]}, "user.*me"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_older_file(shop, tmp_path, options, words):
    (out := tmp_path / "out.onnx").write_bytes(b"older")
    with pytest.raises((rm.SpecError, InputError), match=words):
        rm.compile(shop, out, **options)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out.onnx", b"older")]


@pytest.mark.parametrize(
    ("name", "words"),
    [("format-3.onnx", "compiled already"), ("format-1.onnx", "has format 1"), ("release-2/plain.onnx", "plain ONNX")],
)
def test_only_a_file_from_train_export_or_wrap_goes_in(tmp_path, name, words):
    with pytest.raises(rm.SpecError, match=words):
        rm.compile(FIXTURES / name, tmp_path / "out.onnx", context=["user"])
    assert not list(tmp_path.iterdir())


def test_the_file_that_goes_in_is_never_replaced(shop, tmp_path):
    path = shutil.copy(shop, tmp_path)
    with pytest.raises(rm.SpecError, match="another name"):
        rm.compile(path, path, context=["user"])


def test_a_stored_file_of_format_3_gives_its_recorded_answers():
    recorded, model = json.loads((FIXTURES / "format-3.json").read_text()), load(FIXTURES / "format-3.onnx")
    assert model.predict(recorded["rows"], context=recorded["context"]) == pytest.approx(recorded["scores"], abs=1e-5)
    assert model.retrieve(recorded["context"], top_k=5)["items"] == recorded["best"]
    assert_portable(FIXTURES / "format-3.onnx")
