"""A request's rows are explained in one batch, each as if it had come alone."""

import json
import random
from pathlib import Path

import pytest

from rawserve.artifact import copies
from rawserve.artifact.devices import choose_device
from rawserve.artifact.model import Model
from rawserve.signature.lists import ListFeature
from rawserve.signature.reader import Reader
from rawserve.signature.spreads import linked_lists
from tests.server import serve

FIXTURES = Path(__file__).parents[2] / "fixtures"
FORMAT_1 = ["format-1", "external-1/model"]
LATER_FORMATS = ["format-2", "wrapped-2", "format-3", "format-3-int8"]
LATER_FORMATS += [f"release-2/{name}" for name in ("trained", "exported", "wrapped")]
WAYS = [("file", True), ("file", False), ("packed", True), ("host_tables", True), ("host_tables", False)]


def open_stored(name, form="file", kernels=True):
    return Model(FIXTURES / f"{name}.onnx", choose_device("cpu"), 1, kernels, form)


def stored_rows(name):
    path = FIXTURES / name
    stored = json.loads((path.with_name("answers.json") if "/" in name else path.with_suffix(".json")).read_bytes())
    return [(each.get("context") or {}) | row for each in stored.get("requests", [stored]) for row in each["rows"]]


def make_requests(model, name):
    """Each feature takes a stored value, an unknown one, an empty one or none. Any may be in the context."""
    draw, rows, features = random.Random(0), stored_rows(name), model.signature.features
    groups = linked_lists(features) + [[each] for each in features if not isinstance(each, ListFeature)]
    strangers = {"id": 424242, "category": "new", "id_list": [424242, 424243], "category_list": ["new", "new"]}

    def values(group):
        row, first = draw.choice(rows), group[0]
        choices = [{each.name: row.get(each.name) for each in group}] * 3 + [{}]
        if len(group) == 1 and first.kind in strangers:
            choices.append({first.name: strangers[first.kind]})
        if isinstance(first, ListFeature):
            choices.append({each.name: "" if each.kind == "text" else [] for each in group})
        return draw.choice(choices).items()

    for share in (0, 0.3, 0.5, 0.7, 0.7, 1):
        shared = [group for group in groups if draw.random() < share]
        own = [group for group in groups if group not in shared]
        context = {name: value for group in shared for name, value in values(group)}
        yield [{name: value for group in own for name, value in values(group)} for _ in range(12)], context
        yield [dict(values(draw.choice(own))) if own else {} for _ in range(2)], context


def explain_alone(model, row, context):
    """From the counts that the metrics get."""
    batch = model.signature.collate(Reader(model.signature).read_rows([row], context))
    counts, names = dict(zip(model.manifest.counted, model.run(batch).unknown, strict=True)), model.signature.positions
    missing = [name for name, count in zip(names, batch.missing, strict=True) if count]
    return {"unknown": {name: counts[name] for name in names if counts.get(name)}, "missing": missing}


def assert_explains(model, name, in_one_batch):
    batches, explain = [], model.explain
    model.explain = lambda batch, columns: batches.append(batch.rows) or explain(batch, columns)
    for rows, context in make_requests(model, name):
        batches.clear()
        explained = model.answer(rows, context, explain=True)["explained"]
        assert json.dumps(explained) == json.dumps([explain_alone(model, row, context) for row in rows])
        assert batches == ([len(rows)] if in_one_batch else [1] * len(rows))


@pytest.mark.parametrize(("form", "kernels"), WAYS)
@pytest.mark.parametrize("name", LATER_FORMATS)
def test_one_batch_explains_each_row_as_if_it_ran_alone(name, form, kernels):
    assert_explains(open_stored(name, form, kernels), name, in_one_batch=True)


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_format_1_file_is_explained_a_row_at_a_time(name):
    assert_explains(open_stored(name), name, in_one_batch=False)


def test_a_large_network_is_not_copied_to_explain_in_batches(monkeypatch):
    monkeypatch.setattr(copies, "_LEAST_WEIGHT_BYTES", 0)
    monkeypatch.setattr(copies, "_MOST_COPIED_NETWORK_BYTES", 16)
    assert_explains(open_stored("release-2/trained"), "release-2/trained", in_one_batch=False)


def test_a_server_explains_in_as_few_batches_as_its_limits_and_the_file_allow(tmp_path):
    names = {"old": "format-1", "exported": "format-2", "compiled": "format-3"}
    for served, name in names.items():
        (tmp_path / f"{served}.onnx").write_bytes((FIXTURES / f"{name}.onnx").read_bytes())
    with serve(tmp_path, "--device=cpu", "--max-batch-rows=5") as server:
        for served, name in names.items():
            model, batches = open_stored(name), 0
            for rows, context in make_requests(model, name):
                request = {"instances": rows, "context": context, "parameters": {"explain": True}}
                reply = server.client.post(f"/models/{served}/predict", json=request).json()
                assert reply["explained"] == [explain_alone(model, row, context) for row in rows]
                batches += len(rows) if served == "old" else -(-len(rows) // 5)
            assert server.metric("batch_rows_count", model=served) == batches
