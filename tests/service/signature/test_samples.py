"""Made-up rows fit their signature, and hold the values that the caller knows."""

import pytest

from rawserve.signature.batch import Signature
from rawserve.signature.features import Bounds, Category, Datetime, Id, Number, Vector
from rawserve.signature.lists import CategoryList, IdList, NumberList, Text, VectorList
from rawserve.signature.reader import Reader
from rawserve.signature.samples import RowMaker, RowStyle, blank_value


def features(**kinds):
    return [kind(name=name, tensor=name, **fields) for name, (kind, fields) in kinds.items()]


FEATURES = features(
    small=(Id, {"dtype": "uint8"}),
    large=(Id, {"dtype": "uint64"}),
    index=(Id, {"bounds": (Bounds(low=500, high=520),), "required": True}),
    plan=(Category, {"choices": ("free", "pro"), "required": True}),
    price=(Number, {}),
    at=(Datetime, {}),
    flags=(Vector, {"dtype": "bool", "shape": (2, 3)}),
    pair=(Vector, {"dtype": "int64", "shape": (2,), "bounds": (Bounds(low=0, high=3), Bounds(low=7, high=8))}),
    seen=(IdList, {"weights": "dwell", "max_length": 3}),
    dwell=(NumberList, {}),
    tags=(CategoryList, {}),
    path=(VectorList, {"shape": (2,)}),
    query=(Text, {"max_length": 4}),
)


@pytest.mark.parametrize(
    "style",
    [RowStyle(), RowStyle(lengths=(0, 9), missing=0.3), RowStyle(lengths=(0, 0), integers=(0, 999))],
    ids=range(3),
)
def test_rows_of_every_kind_are_accepted_and_repeatable(style):
    rows = RowMaker(FEATURES).rows(50, style)
    assert rows == RowMaker(FEATURES).rows(50, style)
    assert len(Reader(Signature(FEATURES)).read_rows(rows)) == 50
    assert any("price" not in row for row in rows) == bool(style.missing)
    assert len({row["index"] for row in rows}) > 1


def test_blanks_are_accepted():
    assert len(Reader(Signature(FEATURES)).read_rows([{each.name: blank_value(each) for each in FEATURES}])) == 1


def test_known_values_come_in_turn_and_by_place_unless_they_are_no_choice():
    known = {"small": [[9, 8, 7]], "plan": [["gold", "pro"]], "pair": [[2], [8]], "query": [["new york"]]}
    maker = RowMaker(FEATURES, known)
    rows = maker.rows(1, RowStyle()) + maker.rows(3, RowStyle())
    assert [row["small"] for row in rows] == [9, 8, 7, 9]
    assert all((row["plan"], row["pair"], row["query"]) == ("pro", [2, 8], "new") for row in rows)


def test_other_values_are_the_given_unknown_one_and_a_closed_feature_has_none():
    known = {"small": [[9]], "large": [[9]]}
    rows = RowMaker(FEATURES, known, unknown={"small": 1}, closed=["large", "tags"]).rows(50, RowStyle(known=0.5))
    assert {(row["small"], row["large"], *row["tags"]) for row in rows} == {(9, 9, ""), (1, 9, "")}
