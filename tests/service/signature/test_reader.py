import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rawserve import InputError
from rawserve.signature.batch import Signature
from rawserve.signature.errors import LimitError
from rawserve.signature.features import Category, Id, Number, Vector
from rawserve.signature.limits import Limits
from rawserve.signature.lists import CategoryList, IdList, NumberList, Text
from rawserve.signature.reader import Reader

FEATURES = [
    Id(name="id", tensor="id"),
    Category(name="word", tensor="word", lower=True),
    Number(name="x", tensor="x"),
    Vector(name="pair", tensor="pair", shape=(2,)),
    IdList(name="ids", tensor="ids", max_length=2, overflow="keep_last"),
    CategoryList(name="words", tensor="words", missing_values=("a",)),
    Text(name="text", tensor="text"),
]


def reader(features=FEATURES, ignore_unknown=False, **limits):
    return Reader(Signature(features), Limits(**limits), ignore_unknown=ignore_unknown)


def tensors(reader, *parts):
    return {name: str(tensor.tolist()) for name, tensor in reader.signature.collate(*parts).tensors.items()}


def outcome(reader, read):
    try:
        return tensors(reader, read())
    except InputError as error:
        return type(error), str(error)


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
LIMITED = reader(max_list_values=3, max_string_chars=4, max_request_rows=3)


@given(envelopes)
def test_json_and_python_objects_give_the_same_tensors_or_the_same_refusal(document):
    from_json = outcome(LIMITED, lambda: LIMITED.read_json(json.dumps(document).encode())[0])
    assert from_json == outcome(LIMITED, lambda: LIMITED.read_rows(document["instances"], document.get("context")))


spellings = st.builds(
    str.format,
    st.sampled_from(["{}", '"{}"', "{}.0", "{}.5", "{}e0", "0{}", '"0{}"', '"{}', "-{}", "{}.", "[{}]", "null"]),
    st.integers(-9, 9) | ids | st.sampled_from([2**53 - 1, 2**53, -(2**63) - 1, 10**24]),
)


@given(spellings, st.lists(spellings, max_size=4), st.sampled_from([",", ", "]))
def test_compact_ids_are_read_as_those_with_spaces_around_them(one, several, comma):
    def read(body):
        found = outcome(LIMITED, lambda: LIMITED.read_json(body.encode())[0])
        return "not JSON" if "not valid JSON" in str(found) else found

    compact = f'{{"instances":[{{"id":{one}{comma}"ids":[{comma.join(several)}]}}]}}'
    spaced = f'{{"instances":[{{"id":\t{one}\t,"ids":[\t{" , ".join(several)}\t]}}]}}'
    assert read(compact) == read(spaced)


@pytest.mark.parametrize("length", range(1, 18))
def test_name_that_differs_in_any_one_letter_is_unknown(length):
    lone = reader([Id(name="a" * length, tensor="id")])
    for at in range(length):
        with pytest.raises(InputError, match="unknown feature"):
            lone.read_json(json.dumps([{"a" * at + "b" + "a" * (length - at - 1): 1}]).encode())


@given(
    st.lists(st.tuples(st.lists(st.text("ab", max_size=2), max_size=3) | st.none(), st.integers(0, 9)), min_size=1),
    st.data(),
)
def test_columns_that_are_cut_joined_or_dumped_keep_their_rows(values, data):
    any_reader, context = reader(), {"text": "shared by all"}
    raws = [{"words": words, "id": id} for words, id in values]
    chosen = data.draw(st.lists(st.integers(0, len(raws) - 1)))
    whole, signature = any_reader.read_rows(raws, context), any_reader.signature
    taken = whole.take(np.array(chosen, np.int64))
    expected = any_reader.read_rows([raw | context for raw in [raws[at] for at in chosen] + raws])
    joined = signature.restore(signature.join([taken, whole]).dump())
    assert tensors(any_reader, taken, whole) == tensors(any_reader, joined) == tensors(any_reader, expected)
    assert taken.values + whole.values == joined.values == expected.values


def test_columns_of_other_features_are_not_collated():
    with pytest.raises(ValueError, match="other features"):
        Signature(FEATURES[1:2]).collate(reader(FEATURES[:1]).read_rows([{"id": 1}]))


def test_refusal_is_data_and_crosses_processes():
    with pytest.raises(InputError) as caught:
        reader().read_json(b'[{}, {"ids": [1, 2.5]}]')
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.path, error.value) == ("not_an_id", ("instances", 1, "ids", 1), 2.5)
    assert str(error) == "instances[1].ids[1]: 2.5 is not an integer id"


def test_last_of_two_equal_keys_wins_even_over_a_bad_value():
    limited = reader(max_request_values=12)
    columns, *_ = limited.read_json(
        b'{"instances": [7], "instances": [{"id": [], "words": ["x", "y", "z"], "words": ["b", "c"], "id": 2}]}'
    )
    assert (columns.present(0).tolist(), columns.present(5).tolist()) == ([2], ["b", "c"])


@pytest.mark.parametrize("row", [{"words": ["b"] * 100}, {"text": "\u3002" * 100}])
def test_values_are_counted_while_they_are_read(row):
    with pytest.raises(LimitError, match="at least 1080 values"):
        reader(max_request_values=1000).read_json(json.dumps([row] * 1000).encode())


@pytest.mark.parametrize("name", ['a"b', "a\\b", "a\nb", "instances", "context", "中文"])
def test_any_feature_name_works(name):
    body = json.dumps({"instances": [{name: 5}]}).encode()
    assert reader([Id(name=name, tensor="t")]).read_json(body)[0].present(0).tolist() == [5]


def test_unknown_features_can_be_ignored_but_a_bare_row_needs_a_known_one():
    lenient = reader(ignore_unknown=True)
    assert lenient.read_json(b'{"id": 3, "other": {"deep": [1]}}')[0].present(0).tolist() == [3]
    for body in (b'{"other": 1}', b'{"inputs": {"other": [1]}}'):
        with pytest.raises(InputError, match="names no feature"):
            lenient.read_json(body)


def test_context_beside_a_bare_row_is_told_where_it_goes():
    with pytest.raises(InputError, match='a context goes beside "instances"'):
        reader().read_json(b'{"context": {"id": 1}, "x": 3}')


@pytest.mark.parametrize(("key", "home"), [("top_k", "parameters"), ("params", "parameters"), ("id", "context")])
def test_key_beside_the_rows_is_told_where_it_goes(key, home):
    with pytest.raises(InputError, match=f'unknown key "{key}" beside the rows; .* go in "{home}"'):
        reader().read_json(json.dumps({"instances": [{"id": 1}], key: 1}).encode())


def test_brackets_and_quotes_inside_strings_are_not_structure():
    body = json.dumps([{"id": "1", "word": '[[[{{{"\\' * 5}]).encode()
    assert len(reader(max_nesting=2, max_request_rows=1).read_json(body)[0]) == 1


@pytest.mark.parametrize(
    ("body", "flag"),
    [
        (b"[" + b"{}," * 1_000_000 + b"{}]", "--max-request-rows"),
        (b'{"instances":[' + b"{}," * 1_000_000 + b"NaN]}", "--max-request-rows"),
        (b'{"ids":[' + b"[]," * 1_000_000 + b"[]]}", "--max-request-values"),
        (b'{"id":' + b"[" * 3_000_000, "--max-nesting"),
    ],
    ids=["rows", "rows that end in NaN", "lists", "nesting"],
)
def test_many_tiny_containers_are_refused_by_a_limit(body, flag):
    limited = reader(max_request_rows=100, max_request_values=1000, max_nesting=32)
    with pytest.raises(LimitError, match=flag):
        limited.read_json(body)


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
        reader(features).read_json(body.encode())
