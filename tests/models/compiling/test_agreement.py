"""Compiled files against those that went in, for random choices of context and catalogue."""

import random

import numpy as np
import pytest

import rawmodel as rm
import rawserve
from rawserve.signature.cutting import BatchLimits
from rawserve.signature.reader import Reader
from rawserve.signature.spreads import linked_lists
from tests.forms import FORMS, load_on_cuda, open_as
from tests.models.compiling.sources import target_attention
from tests.stock import assert_portable


def choose(model, draw):
    """A context, a catalogue's features and its key. Either may be empty, but not both."""
    features = model.signature.features
    lists = [[each.name for each in group] for group in linked_lists(features)]
    groups = lists + [[each.name] for each in features if not any(each.name in group for group in lists)]
    sides = [0]
    while not any(sides):
        sides = draw.choices([0, 1, 2], draw.choice([(1, 1, 1), (0, 1, 1), (1, 2, 0), (1, 0, 2)]), k=len(groups))
    context, stored = (
        [name for group, side in zip(groups, sides, strict=True) if side == at for name in group] for at in (1, 2)
    )
    keys = [each.name for each in features if each.name in stored and each.kind == "id"]
    return context, stored, draw.choice([*keys, "sku"]) if stored else None


def only(row, names):
    return {name: value for name, value in row.items() if name in names}


def outputs_of(model, *requests):
    """Of one batch, as the service would join these requests."""
    parts = [Reader(model.signature).read_rows(rows, context) for rows, context in requests]
    result = model.run(model.signature.collate_for_session(*parts))
    return result.arrays, dict(zip(model.manifest.counted, result.unknown, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_every_form_of_a_compiled_file_gives_the_answers_and_counts_of_its_source(source, seed, tmp_path):
    (model, rows), draw, out = source, random.Random(seed), tmp_path / "compiled.onnx"
    context, stored, key = choose(model, draw)
    keyed = ({"sku": f"é{at}"} | row for at, row in enumerate(rows))
    items = {row[key]: only(row, [*stored, key]) for row in keyed if row.get(key) is not None} if key else {}
    catalogue = [dict.fromkeys(stored) | item for item in items.values()] if key else None
    rm.compile(model.path, out, context=context, catalogue=catalogue, key=key)

    is_closed = any(each.required for each in model.signature.features if each.name in stored)
    keys = [*items, *([] if is_closed else [None, "new" if key == "sku" else 987654321])]
    others = [name for name in model.signature.positions if name not in (*context, *stored)]
    requests, whole = [], []
    for count, where in [(6, "context"), (3, "rows"), (1, "context"), (9, "context"), (4, "both"), (5, "everything")]:
        user, sent = only(draw.choice(rows), context), [only(row, others) for row in draw.sample(rows, count)]
        sent = [row | {key: draw.choice(keys)} for row in sent] if key else sent
        if where == "everything":
            user, sent = user | sent[0], [{}] * count
        shared = {"context": user, "everything": user, "both": dict(list(user.items())[::2]), "rows": {}}[where]
        requests.append(([row | only(user, user.keys() - shared.keys()) for row in sent], shared))
        for row in (user | row for row in sent):
            whole.append(only(items.get(row.get(key), {}), stored) | only(row, [*context, *others]))

    expected, counts = outputs_of(model, (whole, None))
    for compiled in [*(open_as(out, form) for form in FORMS), rawserve.load(out, device="cpu", kernels=False)]:
        arrays, found = outputs_of(compiled, *requests)
        for array, wanted in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(
                array, wanted, rtol=1e-5, atol=1e-5, err_msg=f"{context}, {stored}, {compiled.form}"
            )
        assert only(found, found.keys() - {key}) == only(counts, counts.keys() - set(stored))
    assert_portable(out)


def test_lists_that_a_catalogue_stores_count_in_the_size_of_a_batch(tmp_path):
    target_attention(path := tmp_path / "model.onnx")
    stored = [{"sku": at, "history": [1000 + at] * (5000 if at == 7 else at % 4)} for at in range(200)]
    rm.compile(path, out := tmp_path / "compiled.onnx", context=["item"], catalogue=stored, key="sku")
    compiled, scores = (
        rawserve.load(out),
        rawserve.load(path).predict(stored, context={"item": 1003}, ignore_unknown=True),
    )
    assert compiled.batch_limits(BatchLimits(1024, 20_000)).max_rows == 4
    assert compiled.retrieve({"item": 1003}, top_k=200)["predictions"] == pytest.approx(sorted(scores)[::-1], abs=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
def test_a_compiled_file_gives_its_sources_answers_on_a_gpu(tmp_path, form):
    rows, out = target_attention(path := tmp_path / "model.onnx"), tmp_path / "compiled.onnx"
    items, context = [{"item": item} for item in range(1000, 1500)], only(rows[0], ["history"])
    rm.compile(path, out, context=["history"], catalogue=items, key="item")
    expected = rawserve.load(path, device="cpu").predict(items, context=context)
    np.testing.assert_allclose(load_on_cuda(out, form).predict(items, context=context), expected, atol=1e-4)
