"""A context's lists are pooled once a batch, and the rows answer as if each had been sent them."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

import rawmodel as rm
import rawserve
from rawserve.signature.batch import measure
from rawserve.signature.reader import Reader
from tests.forms import FORMS, load_on_cuda, open_as
from tests.models import bags
from tests.models.networks import Network, assert_same, by_name, pytorch_answers
from tests.placement import place
from tests.server import serve

SPEC = rm.Spec(
    {
        "gru": rm.IdList(dim=4, pooling="gru"),
        "item": rm.Id(dim=4),
        "clicked": rm.IdList(share="item", pooling="sum"),
        "text": rm.Text(dim=4),
        "transformer": rm.CategoryList(dim=4, pooling="transformer", max_length=300),
        "attention": rm.IdList(dim=4, pooling="attention", weights="dwell"),
        "dwell": rm.NumberList(pooling="none"),
        "frames": rm.VectorList(size=2, pooling="max"),
        "ordered": rm.IdList(share="item"),
        "measured": rm.IdList(share="item", pooling="lstm"),
        "__repeats": rm.Number(),
    }
)
ONCE = {"gru", "clicked", "text", "transformer", "attention", "frames"}
GROUPS = [
    ["gru"],
    ["clicked"],
    ["text"],
    ["transformer"],
    ["attention", "dwell"],
    ["frames"],
    ["ordered"],
    ["measured"],
]


def make_row(draw, length=None, known=12):
    def size():
        return draw.choice([0, 1, 3, 9]) if length is None else length

    row = {
        name: draw.choices(range(known), k=size()) for name in ("gru", "clicked", "attention", "ordered", "measured")
    }
    return row | {
        "item": draw.randrange(known),
        "text": " ".join(f"w{word}" for word in draw.choices(range(known), k=size())),
        "transformer": [f"t{word}" for word in draw.choices(range(known), k=size())],
        "dwell": [draw.random() for _ in row["attention"]],
        "frames": [[draw.random(), -1] for _ in range(size())],
        "__repeats": draw.random(),
    }


def make_request(draw, rows, shared, length=None):
    whole = make_row(draw, length)
    own = [{name: value for name, value in make_row(draw).items() if name not in shared} for _ in range(rows)]
    return own, {name: whole[name] for name in shared}


def head(model, batch):
    encoded = model.encoder(batch)
    extra = encoded.sequence("ordered").values.sum((1, 2)) + batch["measured"].lengths + torch.ones(batch.rows)
    return {"score": model.linear(encoded.concat())[:, 0] + extra, **{name: encoded[name] for name in sorted(ONCE)}}


@pytest.fixture(scope="module")
def model():
    draw = random.Random(0)
    return Network(SPEC.fit([make_row(draw, known=9) for _ in range(50)]), head).eval()


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    rm.export(model, path := tmp_path_factory.mktemp("contexts") / "model.onnx")
    return path


LOADERS = [
    pytest.param(partial(rawserve.load, device="cpu", kernels=False), id="bodies"),
    *(pytest.param(partial(open_as, form=form), id=form) for form in FORMS),
    *(pytest.param(partial(load_on_cuda, form=form), id=f"{form} on cuda", marks=pytest.mark.gpu) for form in FORMS),
]


@pytest.fixture(scope="module", params=LOADERS)
def load(request):
    return request.param


def assert_as_if_repeated(model, file, requests):
    parts = [Reader(file.signature).read_rows(rows, context) for rows, context in requests]
    once, repeated = file.signature.collate_for_session(*parts), file.signature.collate(*parts)
    result = file.run(once)
    expected = pytorch_answers(model, [row | context for rows, context in requests for row in rows])
    assert_same(dict(zip(expected, result.arrays, strict=True)), expected, 1e-4)
    assert (once.present, once.missing, result.unknown) == (
        repeated.present,
        repeated.missing,
        file.run(repeated).unknown,
    )


def test_only_lists_that_reach_the_network_through_their_pooling_are_spread(path):
    spreads = rawserve.load(path, device="cpu").manifest.spreads
    assert {name for spread in spreads for name in spread.features} == ONCE
    assert {name for spread in spreads if spread.compact for name in spread.features} == {
        "gru",
        "transformer",
        "attention",
    }


def test_requests_with_any_contexts_share_a_batch(model, path, load):
    file = load(path)
    for seed in range(40):
        draw, requests = random.Random(seed), []
        for _ in range(draw.randint(1, 4)):
            shared = [name for group in [*GROUPS, ["item"]] if draw.random() < 0.6 for name in group]
            requests.append(make_request(draw, draw.choice([1, 2, 5]), shared))
        assert_as_if_repeated(model, file, requests)


def test_weighted_lists_are_right_with_their_weights_in_the_context_or_in_the_rows(bags_model, bags_path, load):
    file, (whole, *rows) = load(bags_path), bags.make_rows(4, seed=1, lengths=[9])
    every = [*bags.LISTS, *bags.WEIGHTED, "weights", "words"]
    requests = [
        (
            [{name: value for name, value in row.items() if name not in shared} for row in rows],
            {name: whole[name] for name in shared},
        )
        for shared in (every, every[:-2], ["weights", "also17"], [])
    ]
    for batch in (requests, *([request] for request in requests)):
        assert_as_if_repeated(bags_model, file, batch)


def test_lists_whose_padding_is_never_read_are_still_right(tmp_path):
    def unused_sequences(model, batch):
        encoded = model.encoder(batch)
        encoded.sequence("a"), encoded.sequence("c")
        return {"all": encoded.concat(), "id": encoded["id"]}

    spec = rm.Spec({"id": rm.Id(dim=4), **{name: rm.IdList(dim=4) for name in "abc"}})
    model = Network(spec.fit([whole := {"id": 1, "a": [1, 2], "b": [3], "c": [4, 5]}]), unused_sequences).eval()
    rm.export(model, tmp_path / "model.onnx")
    for kernels, name in product((True, False), "abc"):
        rows = [{key: value for key, value in whole.items() if key != name}, {}, {"id": 1}]
        file = rawserve.load(tmp_path / "model.onnx", device="cpu", kernels=kernels)
        assert_as_if_repeated(model, file, [(rows, {name: whole[name]})])


def test_a_context_is_fed_and_counted_once(path):
    file, draw = rawserve.load(path, device="cpu"), random.Random(1)
    shared = [name for group in GROUPS for name in group]
    parts = [Reader(file.signature).read_rows(*make_request(draw, 50, shared, length=20)) for _ in range(2)]
    tensors = file.signature.collate_for_session(*parts).tensors
    assert {name: len(tensors[f"{name}__values"]) for name in shared} == {
        name: 2 * 20 * (50 if name in ("ordered", "measured") else 1) for name in shared
    }
    assert [len(tensors[f"{name}__offsets"]) for name in ("gru", "dwell", "clicked")] == [3, 3, 101]
    assert parts[0].values == 50 * len(SPEC.kinds) + 20 * (5 + 2) + 2 * 50 * 20 + 20


def test_padding_is_of_the_bags_that_the_graph_gets(path):
    reader = Reader(rawserve.load(path, device="cpu").signature)
    shared = reader.read_rows([{"attention": [1], "dwell": [1]}] * 500, {"gru": [1] * 200})
    assert measure([shared]).padded == 500
    assert measure([shared, reader.read_rows([{"gru": [1]}] * 9)]).padded == (1 + 9) * 200


def test_limits_count_it_once_and_metrics_for_each_row(model, path):
    rows, history = [{"item": item % 12} for item in range(300)], [1, 2, 99] * 100
    with serve(path, "--device=cpu", "--max-request-values=5000", "--max-batch-rows=128") as server:
        contexts = [{"clicked": history[number:], "gru": history[: number + 1]} for number in range(6)]
        with ThreadPoolExecutor(6) as pool:
            answers = list(pool.map(lambda context: server.predict(rows, context=context), contexts))
        for context, found in zip(contexts, answers, strict=True):
            assert_same(by_name(found), pytorch_answers(model, [row | context for row in rows]), 1e-3)
        sent = np.concatenate([context["clicked"] for context in contexts])
        assert server.metric("feature_values_total", feature="clicked") == 300 * len(sent)
        assert server.metric("feature_unknown_total", feature="clicked") == 300 * (sent == 99).sum()
        refused = server.client.post("/predict", json={"instances": rows, "context": {"ordered": history}})
        assert refused.status_code == 413
        explained = {"instances": rows[:20], "context": {"clicked": history}, "parameters": {"explain": True}}
        assert "parameters.explain: the request has 6220 values" in server.client.post("/predict", json=explained).text
        assert set(server.client.get("/models").json()["models"][0]["pooled_once"]) == ONCE


def test_neither_spreading_nor_padding_makes_the_host_wait_for_a_gpu(path, tmp_path):
    shared = make_request(random.Random(0), 5, [name for group in GROUPS for name in group], length=3)
    placed = place(path, tmp_path, requests=[([{}], None), shared])
    assert (placed.on_cuda["LabelEncoder"], placed.trace.syncs) == (1, 0)
