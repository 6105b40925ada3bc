"""Explanations of a file and of its compiled forms, against the vocabularies that it was fitted to."""

import random

import pytest

import rawmodel as rm
from tests.forms import FORMS, open_as

KNOWN = {"user": range(5), "seen": range(1, 301), "item": range(1, 301), "brand": "abc"}


def expected(row, names):
    sent = {name: [value] if name != "seen" else value for name, value in row.items() if value is not None}
    counts = {name: sum(value not in KNOWN[name] for value in values) for name, values in sent.items()}
    unknown = {name: count for name, count in counts.items() if count}
    return {"unknown": unknown, "missing": [name for name in names if name not in sent]}


@pytest.mark.parametrize("compiled", [False, True])
def test_explanations_are_those_of_the_vocabularies(shop, items, compiled, tmp_path):
    path, draw = tmp_path / "compiled.onnx" if compiled else shop, random.Random(0)
    if compiled:
        rm.compile(shop, path, context=["user", "seen"], catalogue=items, key="item")
    users = [{"user": user, "seen": seen} for user in (3, 77, None) for seen in ([5, 999, 999], [5], [], None)]
    offers = [{"item": draw.choice([1, 300, 301, None])} for _ in range(100)]
    offers = offers if compiled else [offer | {"brand": draw.choice(["a", "z", None])} for offer in offers]
    requests = [([offer | draw.choice(users) for offer in offers], {}), *((offers, user) for user in users)]
    for form in FORMS:
        model = open_as(path, form)
        for rows, context in requests:
            explained = model.answer(rows, context, explain=True)["explained"]
            assert explained == [expected(row | context, model.signature.positions) for row in rows]
