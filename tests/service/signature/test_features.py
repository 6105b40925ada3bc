import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rawserve import InputError
from rawserve._core import tokenise
from rawserve.signature.batch import Signature
from rawserve.signature.features import Category, Id, Number, Vector
from rawserve.signature.lists import CategoryList, IdList, NumberList, Text, VectorList
from rawserve.signature.reader import Reader


def feature(kind, **options):
    return kind(name="f", tensor="f", **options)


def collate(features, rows, **options):
    signature = Signature(features, **options)
    return signature.collate(Reader(signature).read_rows(rows))


def read(made, raw, **options):
    """What the graph gets for one row's value, or None if that is missing."""
    batch = collate([made], [{"f": raw}], **options)
    values = next(iter(batch.tensors.values())).tolist()
    return None if batch.missing[0] else values if len(batch.tensors) == 2 else values[0]


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        (2**53 + 1, 2**53 + 1),
        ("9007199254740993", 2**53 + 1),
        (2**64 - 1, -1),
        ("18446744073709551615", -1),
        (2**63, -(2**63)),
        (12.0, 12),
        ("12.0", 12),
        (np.uint64(2**64 - 2), -2),
        (None, None),
        (float("nan"), None),
    ],
)
def test_id_stays_exact(raw, clean):
    assert read(feature(Id), raw) == clean


@pytest.mark.parametrize(
    "raw",
    [
        2.0**53,
        1e18,
        1.5,
        True,
        2**64,
        -(2**63) - 1,
        "1e3",
        "1_000",
        "١٢",
        "",
        [1],
        "9007199254740993.0",
        np.float32(2**24),
    ],
)
def test_what_may_not_be_an_exact_id_is_refused(raw):
    with pytest.raises(InputError):
        read(feature(Id), raw)


@pytest.mark.parametrize(
    ("raw", "clean"), [(12, "12"), (12.0, "12"), (True, "true"), ("NA", "NA"), (" a ", " a "), ("", ""), ("a\0", "a\0")]
)
def test_category_is_its_plain_spelling(raw, clean):
    assert read(feature(Category), raw) == clean


def test_cleaning_options_apply_to_scalars_and_to_items():
    options = {"tidy": True, "lower": True, "missing_values": ("", "?")}
    assert [read(feature(Category, **options), raw) for raw in (" E\u0301 ", " ? ", " ")] == ["é", None, None]
    tags = feature(CategoryList, separator="|", **options)
    assert read(tags, "A| b ||?") == read(tags, ["a", "B ", "?"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("raw", "clean"), [("0.96", 0.96), (" 1e3 ", 1000), ("NA", None), (3.4028235e38, 3.4028235e38)]
)
def test_number_may_be_quoted(raw, clean):
    assert read(feature(Number), raw) == (clean and np.float32(clean))


@pytest.mark.parametrize("raw", [1e39, "1e39", 10**400, float("inf"), "inf", "1,5", "1_0", True, "twelve"])
def test_number_that_float32_cannot_hold_is_refused(raw):
    with pytest.raises(InputError):
        read(feature(Number), raw)


@pytest.mark.parametrize(("overflow", "kept"), [("keep_first", [1, 2]), ("keep_last", [2, 3])])
def test_overflow_keeps_one_end(overflow, kept):
    assert read(feature(IdList, max_length=2, overflow=overflow), [1, 2, 3]) == kept


@pytest.mark.parametrize(
    ("made", "raw", "message"),
    [
        (feature(IdList, max_length=2), [1, 2, 3], "has 3 values; send at most 2"),
        (feature(IdList), [1, None], r"\[1\]: a list cannot hold null"),
        (feature(IdList), 7, "7 is not a list"),
        (feature(Vector, shape=(2,)), [1], "has 1 values; send exactly 2"),
        (feature(Vector, shape=(2,)), [1, None], r"\[1\]: null is not a number"),
    ],
)
def test_bad_list_names_the_cause(made, raw, message):
    with pytest.raises(InputError, match=message):
        read(made, raw)


def test_lists_collate_to_values_and_offsets():
    tensors = collate([feature(IdList)], [{"f": [7, 2]}, {}, {"f": [5]}]).tensors
    assert tensors["f__values"].tolist() == [7, 2, 5]
    assert tensors["f__offsets"].tolist() == [0, 2, 2, 3]


def test_missing_values_get_their_stand_ins_and_are_counted():
    features = [
        Id(name="i", tensor="i", missing=99),
        Category(name="c", tensor="c", missing="?"),
        Number(name="n", tensor="n"),
        Vector(name="v", tensor="v", shape=(2,)),
    ]
    batch = collate(features, [{"i": 1, "c": "a", "n": 2.0, "v": [1.0, 2.0]}, {}])
    assert batch.missing == [1, 1, 1, 1]
    assert [batch.tensors[name].tolist() for name in "icv"] == [[1, 99], ["a", "?"], [[1, 2], [0, 0]]]
    assert np.isnan(batch.tensors["n"]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("İSTANBUL Straße", ["i\u0307stanbul", "straße"]),
        ("जीव विज्ञान", ["जीव", "विज्ञान"]),
        ("a\u00a0b", ["a", "b"]),
        ("Don't_stop!!", ["don", "'", "t", "_", "stop", "!", "!"]),
    ],
)
def test_words_stay_whole(text, tokens):
    assert read(feature(Text), text) == tokens


@given(st.text() | st.text(st.characters(max_codepoint=127)))
def test_tokeniser_follows_its_rule(text):
    tokens, word = [], ""
    for character in unicodedata.normalize("NFC", text).lower() + " ":
        if unicodedata.category(character)[0] in "LMN":
            word += character
        else:
            tokens += [token for token in (word, character) if token and not token.isspace()]
            word = ""
    assert tokenise(text) == tokens


def test_tidy_reads_a_code_that_a_data_frame_wrote_as_a_float_and_nothing_else_does():
    assert [read(feature(Category, tidy=True), raw) for raw in (" 12.0", "12.50", "012.0")] == ["12", "12.50", "012.0"]
    assert read(feature(Category), "12.0") == "12.0"


@pytest.mark.parametrize("kind", [Number, Id, Category, Text, IdList, NumberList])
@pytest.mark.parametrize("raw", ["-999", -999, -999.0, np.int32(-999), np.float32(-999)])
def test_marker_of_a_missing_value_is_one_with_or_without_quotes(kind, raw):
    assert read(feature(kind, missing_values=("-999",)), raw) is None


@pytest.mark.parametrize(
    ("made", "raw"),
    [
        (feature(Number, missing_values=("-999",)), " -999.0 "),
        (feature(Number, missing_values=("-999.9",)), np.float32(-999.9)),
        (feature(Id, missing_values=("-1",)), 2**64 - 1),
        (feature(Id, missing_values=("NA",)), " NA "),
        (feature(Id, dtype="uint8", missing_values=("-1",)), -1),
        (feature(Category, tidy=True, missing_values=("-999",)), "-999.0"),
        (feature(Number), " "),
        (feature(Number, missing_values=("?",)), ""),
    ],
)
def test_other_spelling_of_a_marker_and_a_blank_number_are_missing(made, raw):
    assert read(made, raw) is None


def test_number_near_a_marker_is_a_value():
    assert read(feature(Number, missing_values=("-999",)), -999.5) == -999.5


@pytest.mark.parametrize("gap", [None, float("nan"), "NaN"])
@pytest.mark.parametrize(
    ("made", "nest"),
    [(feature(Vector, shape=(3,)), False), (feature(NumberList), False), (feature(VectorList, shape=(3,)), True)],
)
def test_gap_among_floats_reaches_only_a_plain_graph(made, nest, gap):
    raw = [[1, gap, 1]] if nest else [1, gap, 1]
    assert np.isnan(read(made, raw, takes_nan=True)).ravel().tolist() == [False, True, False]
    with pytest.raises(InputError, match=r"\[1\]"):
        read(made, raw)


def test_gap_among_ids_is_refused_for_a_plain_graph_too():
    with pytest.raises(InputError, match="null is not an integer id"):
        read(feature(Vector, dtype="int64", shape=(2,)), [1, None], takes_nan=True)


def test_long_run_of_combining_marks_is_put_in_order():
    """A normaliser that is quadratic in the run would take minutes."""
    raw, clean = "a" + "\u0301" * 131_000 + "\u0316" * 131_000, "á" + "\u0316" * 131_000 + "\u0301" * 130_999
    assert (read(feature(Category, tidy=True), raw), read(feature(Text), raw)) == (clean, [clean])
