"""The graphs that a GPU runs, on the CPU provider, against the file's own nodes and PyTorch."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

import rawmodel as rm
import rawserve
from rawserve.artifact.packing import Keys
from rawserve.artifact.rewriting import remap
from rawserve.artifact.rewriting.plans import make_plan
from rawserve.artifact.warm_up import warm_up
from rawserve.signature.reader import Reader
from tests.forms import open_as
from tests.models import bags, networks, tables
from tests.models.networks import EDGE_BATCHES, Network, assert_same, by_name, every_output, pytorch_answers

FIXTURES = Path(__file__).parents[2] / "fixtures"
both_forms = pytest.mark.parametrize("form", ["packed", "host_tables"])


def assert_as_its_own_nodes(path, model, batches):
    own = rawserve.load(path, device="cpu", kernels=False)
    for rows in batches:
        batch = own.signature.collate_for_session(Reader(own.signature).read_rows(rows))
        found, expected = model.run(batch), own.run(batch)
        assert found.unknown == expected.unknown
        for one, other in zip(found.arrays, expected.arrays, strict=True):
            assert one.dtype == other.dtype
            if one.dtype.kind == "f":
                np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)
            else:
                np.testing.assert_array_equal(one, other)


@both_forms
@pytest.mark.parametrize("threads", [1, 4])
def test_every_kind_answers_as_the_files_own_nodes_and_pytorch(every_kind_model, every_kind_path, form, threads):
    model = open_as(every_kind_path, form, threads)
    assert_as_its_own_nodes(every_kind_path, model, EDGE_BATCHES.values())
    for rows in EDGE_BATCHES.values():
        assert_same(by_name(model.predict(rows)), pytorch_answers(every_kind_model, rows), 1e-4)


@both_forms
def test_every_pooling_does_with_and_without_weights(bags_model, bags_path, form):
    model, unknown = open_as(bags_path, form), bags.make_rows(9, seed=2, ids=[12345], words=["new"])
    batches = [bags.make_rows(300, seed=1), bags.make_rows(1, seed=3), bags.make_rows(4, 4, lengths=[0]), unknown, [{}]]
    assert_as_its_own_nodes(bags_path, model, batches)
    for rows in batches:
        assert_same(by_name(model.predict(rows)), pytorch_answers(bags_model, rows), 1e-4)


@both_forms
def test_every_table_option_does(tables_path, form):
    batches = [tables.make_rows(200, seed=1), tables.make_rows(1, seed=2), [{}] * 2]
    assert_as_its_own_nodes(tables_path, open_as(tables_path, form), batches)


@pytest.mark.parametrize("name", ["every_kind_path", "bags_path", "tables_path"])
def test_no_function_keeps_its_body(request, name):
    assert not [node for node in open_as(request.getfixturevalue(name), "packed").nodes if "_inlfunc_" in node.name]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((name, form) for name in ("format-2.onnx", "wrapped-2.onnx") for form in ("packed", "host_tables")),
        ("format-1.onnx", "host_tables"),
        ("external-1/model.onnx", "host_tables"),
    ],
)
def test_stored_files_reproduce_their_probes(name, form):
    warm_up(model := open_as(FIXTURES / name, form), 50)
    assert_as_its_own_nodes(FIXTURES / name, model, [model.manifest.probe.rows])


@pytest.fixture(scope="module")
def three_vocabularies(tmp_path_factory):
    spec = rm.Spec({"user": rm.Id(dim=2), "item": rm.Id(dim=2, unknown_buckets=3), "seen": rm.IdList(dim=2)})
    model = Network(spec.fit([{"user": key, "item": key + 10, "seen": [key + 20]} for key in range(5)]), every_output)
    rm.export(model.eval(), path := tmp_path_factory.mktemp("salts") / "model.onnx")
    return model, path


def test_an_id_that_meets_another_features_key_is_unknown(three_vocabularies):
    """Both as it is, and moved so that with its own salt it is the other's salted key."""
    model, path = three_vocabularies
    (step,) = (each for each in make_plan(path, "packed", True).steps if isinstance(each, Keys))
    salts = set(step.constants[0].tolist())
    assert len(salts) == 3
    ids = [key ^ one ^ other for key in (0, 4, 10, 14, 20, 24) for one in salts for other in salts]
    rows, packed = [{"user": each, "item": each, "seen": [each, 21]} for each in ids], open_as(path, "packed")
    assert_same(by_name(packed.predict(rows)), pytorch_answers(model, rows))
    assert_as_its_own_nodes(path, packed, [rows])


def test_keys_that_collide_under_the_first_salts_get_others():
    *_, (one, other) = remap.merge([(np.array([0]), np.array([1]))] * 2)
    keys, indices, salts = remap.merge([(np.array([7]), np.array([1])), (np.array([7 ^ one ^ other]), np.array([1]))])
    assert (len(set(keys)), len(set(indices)), salts != [one, other]) == (2, 2, True)


class OwnLayers(torch.nn.Module):
    """Lookups of its own, of an input and of a computed value, and a list that it makes itself."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        rows = [{"item": key, "seen": [key], "when": 86_400 * 37 * key + 3600 * key} for key in range(20)]
        spec = rm.Spec({"item": rm.Id(dim=3), "seen": rm.IdList(dim=3), "when": rm.Datetime(dim=3)})
        self.encoder = rm.Encoder(spec.fit(rows), init_std=1.0)
        self.first, self.second = rm.Lookup({1: 0, 2: 7, 3: -4}), rm.Lookup([7, -4])
        self.table = torch.nn.Embedding(3, 2)

    def forward(self, batch):
        group = self.first(batch["item"])
        return {"all": self.encoder(batch).concat(), "group": group, "own": self.table(self.second(group))}


@both_forms
def test_a_users_own_layers_get_the_lookup_and_keep_their_nodes(tmp_path, form):
    rm.export(model := OwnLayers().eval(), path := tmp_path / "model.onnx")
    draw = random.Random(0)
    rows = [{"item": key, "seen": draw.sample(range(30), key % 4), "when": key * 10**6} for key in range(25)] + [{}]
    assert_same(by_name(open_as(path, form).predict(rows)), pytorch_answers(model, rows))
    assert_as_its_own_nodes(path, open_as(path, form), [rows])


@both_forms
@pytest.mark.parametrize(
    "kinds",
    [
        {"price": rm.Number(bins=0)},
        {"price": rm.Number(dim=2), "place": rm.Vector(size=2)},
        {"word": rm.Category(dim=2), "review": rm.Text(dim=2)},
        {"user": rm.Id(dim=2, min_count=10**6), "sum": rm.IdList(dim=2, buckets=5, pooling="max")},
    ],
    ids=["all on the host", "no lookup", "no ids", "an empty vocabulary"],
)
def test_a_model_may_lack_any_part(tmp_path, kinds, form):
    rows = [{name: row.get(name) for name in kinds} for row in networks.make_rows(30, seed=0)]
    model = Network(rm.Spec(kinds).fit(rows), lambda model, batch: {"all": model.encoder(batch).concat()}).eval()
    rm.export(model, path := tmp_path / "model.onnx")
    assert_same({"all": open_as(path, form).predict(rows)}, pytorch_answers(model, rows))
    assert_as_its_own_nodes(path, open_as(path, form), [rows, [{}]])


@both_forms
def test_it_holds_its_own_copy_of_the_weights(tmp_path, form):
    spec, rows = rm.Spec({"item": rm.Id(dim=16, buckets=5000)}), [{"item": 4999}, {"item": 7}]
    rm.export(model := Network(spec.fit(rows), every_output).eval(), path := tmp_path / "model.onnx")
    live = open_as(path, form)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_same(by_name(live.predict(rows)), pytorch_answers(model, rows))
