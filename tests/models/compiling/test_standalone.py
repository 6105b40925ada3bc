"""`compile --standalone`: the file is fed by hand, as the manual says, and must answer as rawserve does."""

import itertools
import json
import math
import random
import string
import subprocess
import unicodedata
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import rawmodel as rm
import rawserve
from tests.hashes import bucket
from tests.models.commands import run, succeed
from tests.models.compiling.program import Program
from tests.models.training.test_public_data import sentences, tate
from tests.models.wrapping.graphs import echo, wrap
from tests.server import serve
from tests.stock import PYTHON

KNOWN = ["red", "café", "οδος", "i\u0307zmir", "izmir", "it", "我", "が", "한국", "12", "0", "!"]
PIECES = [
    "RED",
    "Café",
    "CAFE\u0301",
    "ΟΔΟΣ",
    "οδοσ",
    "İZMIR",
    "IZMIR",
    "İT",
    "我",
    "か\u3099",
    "12.0",
    "-0.00",
    "12",
    "NA",
]
PIECES += [unicodedata.normalize("NFD", "한국"), "new", "", "!", "a\0b", "👍"]


class Encodings(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.encoder = rm.Encoder(features, init_std=0.5)

    def forward(self, batch):
        return self.encoder(batch).concat()


def in_stock_runtime(path, rows):
    """In a process that has none of our code. `RAWSERVE_STOCK_PYTHON` may name an environment that has none either."""
    command = [PYTHON, "-I", Path(__file__).with_name("program.py"), path]
    return json.loads(subprocess.check_output(command, input=json.dumps(rows), text=True))


def standalone(path, **options):
    rm.compile(path, out := path.with_name("alone.onnx"), standalone=True, **options)
    return Program(out)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    small, murmur = {"dim": 2, "vocabulary": KNOWN}, {"dim": 2, "hash": "murmur3_32", "buckets": 97}
    kinds = {
        "title": rm.Text(**small, max_length=3, overflow="keep_last", missing_values=["NA"]),
        "body": rm.Text(**small, tokeniser="words-2", pooling="sum"),
        "town": rm.Category(**small, tidy=True, lower=True, missing_values=["NA", "0"]),
        "tags": rm.CategoryList(
            **small, tidy=True, lower=True, missing_values=["NA"], max_length=2, overflow="keep_first"
        ),
        "site": rm.Category(**murmur),
        "words": rm.Text(**murmur, unsigned=True),
        "device": rm.Id(**murmur, unsigned=True, missing_values=["-1"]),
        "seen": rm.IdList(**murmur, max_length=3, weights="dwell"),
        "dwell": rm.NumberList(max_length=3),
        "user": rm.Id(dim=2, missing_values=["7"]),
        "age": rm.Number(missing_values=["-999", "NA"]),
        "at": rm.Datetime(dim=2),
    }
    features = rm.Spec(kinds).fit(list(random_rows(40)))
    rm.export(Encodings(features), (folder := tmp_path_factory.mktemp("standalone")) / "model.onnx")
    result = run("compile", folder / "model.onnx", "--standalone", "--out", folder / "plain.onnx")
    assert result.exit_code == 0, result.output
    (folder / "printed.txt").write_text(result.stdout)
    return folder


def random_rows(count):
    draw = random.Random(0)

    def padded():
        return draw.choice(["", " ", "\u3000\x1f"]) + draw.choice(PIECES) + draw.choice(["", "\n", "\x85"])

    for _ in range(count):
        seen = [draw.choice([0, -5, 2**63 - 1, 17]) for _ in range(draw.randrange(4))]
        row = {name: " ".join(padded() for _ in range(draw.randrange(6))) for name in ("title", "body")}
        row |= {"town": padded(), "tags": [padded() for _ in range(draw.randrange(5))], "site": padded()}
        row |= {"words": draw.choice(["Été, DON'T", "", "我的"]), "device": draw.choice([-1, -2, 0, 2**62])}
        row |= {"user": draw.randrange(12), "age": draw.choice([-999, 3.5]), "at": 10**9 + draw.randrange(10**8)}
        yield {name: x for name, x in row.items() if draw.random() < 0.8} | {"seen": seen, "dwell": [0.5] * len(seen)}


def test_the_graph_tokenises_cleans_cuts_and_hashes_as_the_service_does(folder):
    program, model = Program(folder / "plain.onnx"), rawserve.load(folder / "model.onnx", device="cpu")
    rows = list(random_rows(600))
    for batch in (rows, rows[:1], [{}], [{}, {}]):
        np.testing.assert_allclose(program(batch), model.predict(batch), atol=1e-5)


def test_every_character_parts_words_as_the_core_does(tmp_path):
    """The tokens are counted, since no graph has the NFC that would let their hashes be compared."""
    characters = map(chr, [*range(0xD800), *range(0xE000, 0x32400), *range(0xE0000, 0xE0200)])
    texts = [f"0{each}0" for each in characters if unicodedata.is_normalized("NFC", each)]
    rows = [{"x": " ".join(texts[at : at + 200])} for at in range(0, len(texts), 200)]
    for tokeniser in ("words-1", "words-2"):
        features = {"x": {"kind": "text", "tokeniser": tokeniser, "hash": "murmur3_32", "buckets": 9}}
        model = wrap(tmp_path, echo("int64[B] n"), features, {"n": {"length": "x"}})
        assert standalone(model.path)(rows).tolist() == model.predict(rows)


def test_the_file_is_plain_and_its_examples_replay_without_our_code(folder):
    model = onnx.load(folder / "plain.onnx")
    onnx.checker.check_model(model)
    assert (list(model.functions), list(model.metadata_props)) == ([], [])
    assert [each.name for each in model.graph.output] == ["output"]
    assert [each.name for each in model.graph.input][:4] == ["title", "body", "town", "tags__values"]
    rows = list(random_rows(200))
    expected = rawserve.load(folder / "model.onnx", device="cpu").predict(rows)
    np.testing.assert_allclose(in_stock_runtime(folder / "plain.onnx", rows), expected, atol=1e-5)


def test_the_examples_have_strings_that_another_locale_or_encoding_would_get_wrong(folder):
    titles = "".join(Program(folder / "plain.onnx").described["examples"][-1]["inputs"]["title"]["values"])
    assert "👍" in titles
    assert any(each.isupper() and "\x80" < each < "\uffff" for each in titles)


def test_it_prints_the_missing_values_and_what_may_still_differ(folder):
    printed = (folder / "printed.txt").read_text()
    assert 'for a missing value, feed "" to title, body, words\n' in printed
    assert 'for a missing value, feed "<missing>" to town, site\n' in printed
    assert "words may differ on a string that is not in NFC\n" in printed
    assert "words does differ on 'e\\u0301te\\u0301'\n" in printed
    assert "town does differ" not in printed


def test_a_row_of_the_check_that_differs_is_named_and_nothing_is_written(folder, tmp_path):
    blank = dict.fromkeys(rawserve.load(folder / "model.onnx", device="cpu").signature.positions)
    rows = [blank | row for row in random_rows(50)]
    lines = rm.compile(folder / "model.onnx", tmp_path / "good.onnx", standalone=True, check=rows)
    assert "50 rows differ by" in lines[-2]
    with pytest.raises(rm.ExportError, match=r'(?s)1 of 51 rows differ.*row 51: no operator applies NFC.*words "ΟΔΟΣ"'):
        rm.compile(folder / "model.onnx", tmp_path / "bad.onnx", standalone=True, check=[*rows, {"words": "ΟΔΟΣ"}])
    assert sorted(each.name for each in tmp_path.iterdir()) == ["good.examples.json", "good.onnx"]


def test_cells_of_a_csv_file_are_checked_as_the_service_reads_them(tmp_path):
    features = {"x": {"kind": "text", "vocabulary": ["12", ".", "0"], "max_length": 3}}
    features["y"] = {"kind": "category_list", "vocabulary": ["a"], "max_length": 1, "missing_values": ["none"]}
    model = wrap(tmp_path, echo("int64[B, 4] z"), features, {"z": ["x", "y"]})
    (tmp_path / "rows.csv").write_text('x,y\n12.0,none\n,"[""a""]"\n')
    assert standalone(model.path, check=tmp_path / "rows.csv")([{"x": "12.0"}]).tolist() == [[1, 2, 3, 0]]


def test_keys_whose_awkward_spellings_no_graph_can_follow_do_not_stop_it(tmp_path):
    keys = ["12345678901234567890", "\u1ff6", "\u0390", "\u01c6", "\u2260"]
    features = {"x": {"kind": "category", "vocabulary": keys, "tidy": True, "lower": True}}
    program = standalone(wrap(tmp_path, echo("int64[B] x"), features).path)
    assert program([{"x": key} for key in keys]).tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("cleaning", [{}, {"tidy": True, "missing_values": ["NA"]}])
def test_keras_tokens_lose_their_punctuation_in_the_graph(tmp_path, cleaning):
    text = {"kind": "text", "tokeniser": "keras", "hash": "murmur3_32", "buckets": 10**6, "overflow": "keep_last"}
    model = wrap(tmp_path, echo("int64[B, 4] x"), {"x": text | cleaning})
    draw, pieces = random.Random(0), ["Don't", "NA", "ÉTÉ", "İΣ", "👍", " ", " ", "\v", "\xa0", "\x1f", "\0", "…"]
    pieces += ["a.b.c", string.punctuation]
    rows = [{"x": "".join(draw.choices(pieces, k=draw.randrange(12)))} for _ in range(400)]
    program = standalone(model.path)
    for batch in (rows, [{}], [{"x": "--"}]):
        assert program(batch).tolist() == model.predict(batch)


def test_keras_tokens_go_into_a_bag_beside_other_features(tmp_path):
    text = rm.Text(dim=2, tokeniser="keras", vocabulary=["dont", "stop"])
    features = rm.Spec({"user": rm.Id(dim=2), "x": text}).fit(rows := [{"user": 1, "x": "Don't STOP!"}, {"user": 2}])
    rm.export(Encodings(features), path := tmp_path / "model.onnx")
    np.testing.assert_allclose(standalone(path)(rows), rawserve.load(path, device="cpu").predict(rows), atol=1e-5)


def test_the_file_has_the_repairs_that_the_service_makes_at_load(tmp_path):
    folder = Path(__file__).parents[2] / "fixtures/release-2/svms"
    stored = json.loads((folder / "answers.json").read_text())
    rm.compile(folder / "one-vs-rest.onnx", out := tmp_path / "alone.onnx", standalone=True)
    assert Program(out)([{"X": row} for row in stored["X"]]).tolist() == stored["one-vs-rest"]["labels"]


def test_a_step_with_no_operator_is_refused_by_feature(tmp_path):
    features = {"a": {"kind": "category", "hash": "fingerprint64", "buckets": 9}}
    features["b"] = {"kind": "id", "hash": "md5", "buckets": 9}
    model = wrap(tmp_path, echo("int64[B, 2] x"), features, {"x": ["a", "b"]})
    with pytest.raises(rm.SpecError, match=r"'a': the hash fingerprint64.*\n.*'b': the hash md5"):
        standalone(model.path)
    assert [each.name for each in tmp_path.iterdir()] == ["out.onnx"]


def test_the_graph_fails_by_name_on_what_the_service_refuses(tmp_path):
    graph = """g (float[B, 4] x, int64[B] row) => (float[B] y) <float[3] t = {1, 2, 3}, int64[1] one = {1}> {
      sums = ReduceSum<keepdims = 0>(x, one)  own = Gather(t, row)  y = Add(sums, own)
    }"""
    features = {"plan": {"kind": "category", "vocabulary": ["free", "pro"], "first_row": 0}, "row": {"kind": "id"}}
    features |= {"age": {"kind": "number", "log1p": True}, "tags": {"kind": "id_list", "buckets": 5, "max_length": 2}}
    model = wrap(tmp_path, graph, features, {"x": ["plan", "age", "tags"]})
    program, good = standalone(model.path), {"plan": "pro", "row": 2, "age": 0, "tags": [1, 7]}
    assert program([good]).tolist() == model.predict([good]) == [7]
    for name, value in [("plan", "gold"), ("row", -1), ("age", math.nan), ("age", -3), ("tags", [1, 2, 3])]:
        with pytest.raises(rawserve.InputError):
            model.predict([good | {name: value}])
        with pytest.raises(Exception, match=f"feature {name} (has|is)"):
            program([good, good | {name: value}])


def test_the_graph_fails_by_name_on_a_programs_likely_mistakes(tmp_path):
    features = {"at": {"kind": "datetime", "part": "year", "default": 0}, "user": {"kind": "id"}}
    features["tags"] = {"kind": "id_list", "buckets": 9, "max_length": 2}
    program = standalone(wrap(tmp_path, echo("int64[B, 4] x"), features, {"x": list(features)}).path)
    good = {"at": [1_700_000_000, -(2**63)], "user": [4, 5], "tags__values": [6, 7, 8], "tags__offsets": [0, 2, 3]}

    def answer(**changes):
        return program.session.run(None, {name: np.array(x) for name, x in (good | changes).items()})[0].tolist()

    assert answer() == [[2023, 4, 6, 7], [0, 5, 8, 0]]
    for changes, message in [
        ({"at": [1_700_000_000_000, 0]}, "at is not in seconds"),
        ({"at": [-300_000_000_000, 0]}, "at is not in seconds"),
        ({"user": [4, -(2**63)]}, "user is missing"),
        *(({"tags__offsets": offsets}, "tags has offsets that") for offsets in ([0, 2, 2], [1, 2, 3], [0, 4, 3])),
    ]:
        with pytest.raises(Exception, match=f"feature {message}"):
            answer(**changes)


def test_a_capital_sigma_finds_the_key_that_unicode_lowers_it_to(tmp_path):
    words = [
        "".join(letters) for size in (1, 2, 3, 4) for letters in itertools.product("\u0394\u03a3.'- 1", repeat=size)
    ]
    for keys in ({word.lower() for word in words}, {"".join(map(str.lower, word)) for word in words}):
        features = {"x": {"kind": "category", "lower": True, "vocabulary": sorted(keys)}}
        model, rows = wrap(tmp_path, echo("int64[B] x"), features), [{"x": word} for word in words]
        assert standalone(model.path)(rows).tolist() == model.predict(rows)


def test_a_missing_value_is_told_from_every_other_where_the_model_tells_them_apart(tmp_path):
    features = {
        "a": {"kind": "category", "vocabulary": ["", "None", "<missing>"], "default": "None"},
        "b": {"kind": "category", "hash": "murmur3_32", "buckets": 9, "first_row": 1},
        "c": {"kind": "id", "hash": "murmur3_32", "buckets": 9, "first_row": 1},
    }
    model = wrap(tmp_path, echo("int64[B, 3] x"), features, {"x": list(features)})
    program, rows = standalone(model.path), [{}, {"a": "", "b": "", "c": 0}, {"a": "<missing>"}]
    assert [each["missing"] for each in program.described["inputs"]] == ["<<missing>>", "<missing>", -(2**63)]
    assert program(rows).tolist() == [[2, 0, 0], [1, 1, bucket("murmur3_32", "0", 9) + 1], [3, 0, 0]]


def test_it_runs_on_the_result_of_the_other_passes(shop, items, tmp_path):
    options = {"context": ["user", "seen"], "catalogue": [{"item": x["item"], "brand": x["brand"]} for x in items]}
    rm.compile(shop, tmp_path / "m.onnx", key="item", standalone=True, **options)
    rows = [{"user": 3, "seen": [5, 6], "item": at, "title": "RED shoe"} for at in (4, 9)]
    expected = rawserve.load(shop, device="cpu").predict(
        [row | {"brand": items[row["item"] - 1]["brand"]} for row in rows]
    )
    np.testing.assert_allclose(Program(tmp_path / "m.onnx")(rows), expected, atol=1e-5)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m.examples.json", "m.onnx"]
    program = Program(tmp_path / "m.onnx")
    assert program.described["context"] == {"name": "__context", "features": ["user", "seen"]}
    feed = {"user": [3], "seen__values": [5, 6], "seen__offsets": [0, 2], "item": [4, 9], "__context": [0, 0]}
    feed = program.feed(rows) | {name: np.array(values) for name, values in feed.items()}
    np.testing.assert_allclose(program.session.run(None, feed)[0], expected, atol=1e-5)


@pytest.mark.scores
@pytest.mark.parametrize("load", [sentences, tate])
def test_default_models_of_public_data_answer_as_over_http(public_data, tmp_path, load):
    examples, data, model = load(public_data), tmp_path / "train.jsonl", tmp_path / "model.onnx"
    data.write_text("".join(json.dumps({**row, "y": label}) + "\n" for row, label, held in examples if not held))
    succeed("train", data, "--label", "y", "--out", model)
    rows = [row for row, *_ in examples]
    print(*rm.compile(model, tmp_path / "alone.onnx", standalone=True, check=rows), sep="\n")
    with serve(model) as server:
        scores = [score for start in range(0, len(rows), 500) for score in server.predict(rows[start : start + 500])]
    difference = np.abs(np.subtract(in_stock_runtime(tmp_path / "alone.onnx", rows), scores)).max()
    print(f"{load.__name__}: {len(rows):,} rows differ by {difference:.1e} at most")
    assert difference <= 1e-5
