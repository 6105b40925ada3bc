import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rawserve import InputError
from rawserve.signature.batch import Signature
from rawserve.signature.errors import LimitError
from rawserve.signature.features import Category, Id, Number, Vector
from rawserve.signature.limits import Limits
from rawserve.signature.lists import CategoryList, IdList, NumberList, Text
from rawserve.signature.requests import RequestDecoder
from rawserve.signature.rows import RowReader

FEATURES = [
    Id(name="id", tensor="id"),
    Category(name="word", tensor="word", lower=True),
    Number(name="x", tensor="x"),
    Vector(name="pair", tensor="pair", shape=(2,)),
    IdList(name="ids", tensor="ids", max_length=2, overflow="keep_last"),
    CategoryList(name="words", tensor="words", missing_values=("a",)),
    Text(name="text", tensor="text"),
]


def decoder(features=FEATURES, ignore_unknown=False, **limits):
    return RequestDecoder(RowReader(Signature(features), Limits(**limits), ignore_unknown=ignore_unknown))


ids, words, numbers = st.integers(-(2**63), 2**64), st.text("aAé ", max_size=5), st.floats(-1e39, 1e39) | st.integers()
rows = st.fixed_dictionaries(
    {},
    optional={
        "id": ids | st.none(),
        "word": words,
        "x": numbers,
        "pair": st.lists(numbers, min_size=2, max_size=3),
        "ids": st.lists(ids, max_size=4),
        "words": st.lists(words, max_size=4),
        "text": words,
    },
)
envelopes = st.fixed_dictionaries({"instances": st.lists(rows, max_size=4)}, optional={"context": rows})
LIMITED = decoder(max_list_values=3, max_string_chars=4, max_request_rows=3)


@given(rows | st.lists(rows, max_size=4) | envelopes)
def test_typed_decoding_accepts_nothing_that_the_full_checks_would_change_or_refuse(document):
    typed = LIMITED.decode_typed(json.dumps(document).encode())
    if typed is not None:
        assert list(map(list, typed)) == list(map(list, LIMITED.read(document).rows))


@pytest.mark.parametrize("name", ['a"b', "a\\b", "a\nb", "instances", "context", "中文"])
def test_any_feature_name_works(name):
    body = json.dumps({"instances": [{name: 5}]}).encode()
    assert list(decoder([Id(name=name, tensor="t")]).decode(body).rows[0]) == [5]


def test_unknown_features_can_be_ignored_but_a_bare_row_needs_a_known_one():
    lenient = decoder(ignore_unknown=True)
    assert lenient.decode(b'{"id": 3, "other": {"deep": [1]}}').rows[0][0] == 3
    for body in (b'{"other": 1}', b'{"inputs": {"other": [1]}}'):
        with pytest.raises(InputError, match="names no feature"):
            lenient.decode(body)


def test_brackets_and_quotes_inside_strings_are_not_structure():
    body = json.dumps([{"id": "1", "word": '[[[{{{"\\' * 5}]).encode()
    assert len(decoder(max_nesting=2, max_request_rows=1).decode(body).rows) == 1


@pytest.mark.parametrize(
    ("body", "flag"),
    [
        (b"[" + b"{}," * 1_000_000 + b"{}]", "--max-request-rows"),
        (b'{"instances":[' + b"{}," * 1_000_000 + b"NaN]}", "--max-request-rows"),
        (b'{"ids":[' + b"[]," * 1_000_000 + b"[]]}", "--max-request-values"),
        (b'{"id":' + b"[" * 3_000_000, "--max-nesting"),
    ],
    ids=["rows", "rows for the slow parser", "lists", "nesting"],
)
def test_many_tiny_containers_are_refused_before_they_are_built(body, flag):
    limited = decoder(max_request_rows=100, max_request_values=1000, max_nesting=32)
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=flag):
            limited.decode(body)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('[{"ids": [1], "w": [1]}, {"ids": [1], "w": [1, 2]}]', r"instances\[1\]\.w: has 2 values, but ids has 1"),
        ('{"inputs": {"ids": [[1], [1, 2]], "w": [[1], null]}}', r"inputs\.w\[1\]: has 0 values, but ids has 2"),
        ('{"ids": [1, 2, 3], "w": [1, 2, 3, 4]}', "has 4 values, but ids has 3"),
    ],
)
def test_weights_must_be_as_long_as_their_list_was_sent(body, message):
    cut = {"max_length": 2, "overflow": "keep_last"}
    features = [IdList(name="ids", tensor="ids", weights="w", **cut), NumberList(name="w", tensor="w", **cut)]
    with pytest.raises(InputError, match=message):
        decoder(features).decode(body.encode())
