import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rawmodel as rm
from rawserve import InputError
from tests.models.networks import EDGE_IDS, EDGE_KEYS, fit_features, make_rows

INT64 = st.integers(-(2**63), 2**63 - 1) | st.sampled_from(EDGE_IDS)
REVIEWS = [{"text": text} for text in ("the food was very good indeed", "we will not be back here any time", "so good")]


@given(st.lists(INT64, unique=True), st.lists(INT64))
def test_lookup_equals_a_dict_over_all_of_int64(keys, others):
    rows = {key: row for row, key in enumerate(keys, 1)}
    ids = [*keys, *others, *EDGE_IDS]
    assert rm.Lookup(keys)(torch.tensor(ids)).tolist() == [rows.get(value, 0) for value in ids]


def test_lookup_takes_a_dict_and_ids_of_any_shape():
    lookup = rm.Lookup({2**64 - 1: 7, 5: -3})
    assert lookup(torch.tensor([[[-1, 5]], [[6, -1]]]).transpose(0, 2)).tolist() == [[[7, 0]], [[-3, 7]]]
    assert lookup(torch.tensor(5)).item() == -3
    assert lookup(torch.zeros(0, 3, dtype=torch.int64)).shape == (0, 3)


def test_lookup_refuses_repeated_keys_and_float_ids():
    with pytest.raises(rm.SpecError, match="-1 is given twice"):
        rm.Lookup([-1, 2**64 - 1])
    with pytest.raises(TypeError, match="float32"):
        rm.Lookup([1])(torch.tensor([1.0]))


def test_lookup_takes_its_keys_from_a_checkpoint():
    lookup = rm.Lookup([1])
    lookup.load_state_dict(rm.Lookup([30, 10, 20]).state_dict())
    assert lookup(torch.tensor([1, 10, 20, 30])).tolist() == [0, 2, 3, 1]


def test_lookup_never_reads_a_value_on_the_host():
    # A tensor on the meta device has no values, so any copy or `.item()` would raise.
    assert rm.Lookup(EDGE_KEYS).to("meta")(torch.zeros(4, 2, dtype=torch.int64, device="meta")).is_meta


@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
def test_three_reviews_collate_to_offsets_and_pool_as_embedding_bag_does(pooling):
    features = rm.Spec({"text": rm.Text(pooling=pooling)}).fit(REVIEWS)
    batch, encoder = features.collate(REVIEWS), rm.Encoder(features, init_std=1).eval()
    assert batch["text"].offsets.tolist() == [0, 6, 14, 16]
    vocabulary = list(features.vocabularies["text"])
    rows = torch.tensor([vocabulary.index(word) + 1 for review in REVIEWS for word in review["text"].split()])
    bag = torch.nn.EmbeddingBag.from_pretrained(encoder.table("text").weight, mode=pooling)
    torch.testing.assert_close(encoder(batch)["text"], bag(rows, torch.tensor([0, 6, 14])))


def test_a_number_is_standardised_clipped_flagged_and_binned():
    values = np.arange(-20.0, 80.0)
    features = rm.Spec({"x": rm.Number(bins=4, dim=3)}).fit([{"x": value} for value in values])
    encoded = rm.Encoder(features).eval()(features.collate([{"x": x} for x in (-10, -5, 70, 1e30, None)]))["x"]
    logs = np.sign(values) * np.log1p(np.abs(values))
    standard = [(log - logs.mean()) / logs.std() for log in (-math.log(11), -math.log(6), math.log(71))]
    assert encoded[:, 0].tolist() == pytest.approx([*standard, 5, 0], abs=1e-5)
    assert encoded[:, 1].tolist() == [0, 0, 0, 0, 1]
    bins = list(map(tuple, encoded[:, 2:].tolist()))
    assert bins[0] == bins[1] != bins[2] == bins[3] != bins[4] != bins[0]


def test_row_zero_is_trained_only_in_training_mode():
    rows = [{"x": value} for value in range(500)]
    features = rm.Spec({"x": rm.Id()}).fit(rows)
    encoder = rm.Encoder(features)
    torch.manual_seed(0)
    for training in (False, True):
        encoder.train(training)(features.collate(rows)).concat().sum().backward()
        assert bool(encoder.table("x").weight.grad[0].any()) == training


def test_widths_describe_what_concat_joins(every_kind_model):
    encoder = every_kind_model.encoder
    encoded = encoder(encoder.features.collate(make_rows(3, seed=1)))
    assert [(name, tensor.shape[1]) for name, tensor in encoded.items()] == list(encoder.widths.items())
    assert encoded.concat().shape == (3, encoder.width)


def test_take_equals_collating_those_rows(every_kind_model):
    encoder = every_kind_model.encoder
    rows = [{**row, "label": at, "note": str(at)} for at, row in enumerate(make_rows(20, seed=2))]
    index = [7, 0, 19, 7, -2]
    taken = encoder.features.collate(rows).take(torch.tensor(index))
    assert torch.equal(encoder(taken).concat(), encoder(encoder.features.collate([rows[at] for at in index])).concat())
    assert taken.rows == 5
    assert (taken.columns["label"].tolist(), taken.columns["note"]) == ([7, 0, 19, 7, 18], ["7", "0", "19", "7", "18"])


def test_collate_names_the_place_of_a_bad_value():
    with pytest.raises(InputError, match=r"rows\[1\]\.sum\[0\]: 1.5 is not an integer id"):
        fit_features().collate([{}, {"sum": [1.5]}])


def test_collate_and_its_batch_survive_the_pickling_of_a_spawned_worker():
    features = rm.Spec({"text": rm.Text()}).fit(REVIEWS)
    rows = [{**review, "label": 0.5} for review in REVIEWS]
    collate = pickle.loads(pickle.dumps(features.collate))
    batch = pickle.loads(pickle.dumps(collate(rows)))
    assert torch.equal(batch["text"].values, features.collate(rows)["text"].values)
    assert batch.columns["label"].tolist() == [0.5] * 3


@pytest.mark.parametrize("kind", [rm.Id(), rm.Category(), rm.Number(codes=True)])
@pytest.mark.parametrize("values", [[1, 2, 2], [1, 1, 3], [1, 1, 2, 3]])
def test_a_checkpoint_with_another_vocabulary_is_refused(kind, values):
    saved, fresh = (
        torch.nn.Sequential(rm.Encoder(rm.Spec({"a.type": kind}).fit([{"a.type": value} for value in column])))
        for column in ([1, 1, 2], values)
    )
    with pytest.raises(rm.SpecError, match=r"'a\.type'.*another vocabulary"):
        fresh.load_state_dict(saved.state_dict())


def test_lookup_of_many_ids_among_many_keys_equals_a_dict():
    generator = torch.Generator().manual_seed(0)
    keys = [-(2**63) + 1, 2**63 - 2, *torch.randint(-(2**62), 2**62, (70_001,), generator=generator).tolist()]
    ids = [key + step for key in keys[:2000] for step in (-1, 0, 1)]
    rows = {key: row for row, key in enumerate(keys, 1)}
    assert rm.Lookup(keys)(torch.tensor(ids).view(-1, 3)).flatten().tolist() == [rows.get(id, 0) for id in ids]
