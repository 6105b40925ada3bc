"""Compiled files against those that went in, for random choices of context and catalogue."""

import json
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import rawmodel as rm
import rawserve
from rawserve.signature.cutting import BatchLimits
from rawserve.signature.reader import Reader
from rawserve.signature.spreads import linked_lists
from tests.forms import FORMS, load_on_cuda, open_as
from tests.models import networks, sequence_networks
from tests.models.wrapping.test_recipes import generated_ratings
from tests.stock import assert_portable

ROOT = Path(__file__).parents[3]
RECIPES, RELEASE_2 = ROOT / "models/recipes", ROOT / "tests/fixtures/release-2"


class Din(torch.nn.Module):
    """Target attention as the Deep Interest Network has it, over a padded history."""

    def __init__(self):
        super().__init__()
        self.items, self.users = torch.nn.Embedding(32, 4), torch.nn.Embedding(8, 4)
        self.attend = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Sigmoid(), torch.nn.Linear(8, 1))
        self.head = torch.nn.Sequential(torch.nn.Linear(13, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))

    def forward(self, user, item, history, price):
        keys, query = self.items(history), self.items(item)
        queries = query[:, None].expand_as(keys)
        weights = self.attend(torch.cat([queries, keys, queries - keys, queries * keys], 2)) * (history > 0)[:, :, None]
        return self.head(torch.cat([self.users(user), query, (weights * keys).sum(1), price[:, None]], 1))[:, 0]


def wrapped_din(path):
    items = {"vocabulary": {100 + at: at for at in range(2, 32)}, "unknown_row": 1}
    features = {
        "user": {"kind": "category", "vocabulary": list("abcdefg")},
        "item": {"kind": "id", **items},
        "history": {"kind": "id_list", **items},
        "price": {"kind": "number", "default": 0},
    }
    draw = random.Random(0)
    rows = [
        {"user": draw.choice("abcz"), "item": draw.randrange(100, 140), "price": draw.random()}
        | {"history": draw.choices(range(100, 140), k=draw.choice([0, 1, 5, 30]))}
        for _ in range(40)
    ]
    example = torch.ones(2, dtype=torch.int64), torch.ones(2, dtype=torch.int64), torch.ones(2, 3, dtype=torch.int64)
    axes = {name: {0: "rows"} for name in features} | {"history": {0: "rows", 1: "length"}}
    plain = path.with_name("din.onnx")
    torch.onnx.export(
        Din().eval(), (*example, torch.ones(2)), plain, input_names=list(features), dynamic_axes=axes, dynamo=False
    )
    rm.wrap(plain, {"features": features}, path)
    return rows


def wrapped_recipe(name):
    def make(path):
        model, spec, frame = runpy.run_path(str(RECIPES / f"wrap_{name}.py"))["trained"](generated_ratings(path.parent))
        rm.wrap(model, spec, path, check=frame[:50], against="score")
        return json.loads(frame[list(spec["features"])][::5][:40].to_json(orient="records"))

    return make


def every_kind(path):
    rm.export(networks.Network(networks.fit_features(), networks.every_output), path)
    return networks.make_rows(40, seed=1)


def sequences(path):
    rm.export(sequence_networks.Sequences(), path)
    return sequence_networks.make_rows(40, seed=1)


def target_attention(path):
    recipe = runpy.run_path(str(RECIPES / "target_attention.py"))
    rows = [{"item": row["item"], "history": row["history"]} for row in recipe["clicks"](200, 0)]
    features = rm.Spec({"item": rm.Id(dim=16), "history": rm.IdList(share="item", pooling="none")}).fit(rows[:160])
    rm.export(recipe["TargetAttention"](features), path)
    return rows[160:]


def trained(path):
    path.write_bytes((RELEASE_2 / "trained.onnx").read_bytes())
    names = rawserve.load(path, device="cpu").signature.positions
    rows = json.loads((RELEASE_2 / "answers.json").read_text())["rows"]
    return [{name: value for name, value in row.items() if name in names} for row in rows * 40][:40]


MAKERS = {each.__name__: each for each in (every_kind, sequences, target_attention, trained, wrapped_din)}
MAKERS |= {f"wrapped_{name}": wrapped_recipe(name) for name in ("deepfm", "sequence", "lightgbm")}


@pytest.fixture(scope="module", params=MAKERS)
def source(request, tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp(request.param) / "model.onnx"
    rows = MAKERS[request.param](path)
    return rawserve.load(path, device="cpu", threads=1), rows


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
