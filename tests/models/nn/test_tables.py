"""Each table option and list kind in PyTorch, against NumPy or a dict."""

import copy
import pickle

import numpy as np
import pytest
import torch

import rawmodel as rm
import rawserve
from tests.models.networks import EDGE_IDS
from tests.models.tables import BIG_IDS, VECTORS, WORDS, float_answers, make_rows

ROWS = make_rows(60, seed=1)


@pytest.fixture(scope="module")
def answers(tables_model):
    return float_answers(tables_model, ROWS)


def weight(model, name):
    return model.encoder.table(name).weight.detach().numpy()


def item_rows(model, ids):
    known = {key: row for row, key in enumerate(model.encoder.features.vocabularies["item"], 1)}
    return [known.get(key, len(known) + 1 + key % 3) for key in ids]


def close(got, expected):
    np.testing.assert_allclose(got, np.array(expected), atol=1e-5)


def test_a_shared_vocabulary_is_fitted_over_both_features():
    spec = rm.Spec({"seen": rm.IdList(share="item"), "item": rm.Id(dim=3, min_count=2)})
    features = spec.fit([{"item": 1, "seen": [2, 2, 2]}, {"item": 9, "seen": [1]}])
    assert list(features.vocabularies["seen"]) == list(features.vocabularies["item"]) == [2, 1]
    encoder = copy.deepcopy(rm.Encoder(features))
    assert encoder.table("seen") is encoder.table("item")
    assert encoder.widths == {"seen": 3, "item": 3}
    assert [tuple(each.shape) for each in encoder.state_dict().values()] == [(3, 3), (2,), (2,)]


def test_unknown_ids_spread_over_their_buckets_and_a_missing_one_has_row_0(tables_model, answers):
    table = weight(tables_model, "item")
    assert len(table) == len(tables_model.encoder.features.vocabularies["item"]) + 1 + 3
    close(answers["item"], [table[item_rows(tables_model, [r["item"]])[0] if "item" in r else 0] for r in ROWS])
    close(answers["history"], [table[item_rows(tables_model, row.get("history", []))].sum(0) for row in ROWS])


def test_dropout_trains_row_0_and_every_unknown_bucket():
    rows = [{"a": i % 4} for i in range(2000)]
    features = rm.Spec({"a": rm.Id(unknown_buckets=4)}).fit(rows)
    torch.manual_seed(0)
    encoder = rm.Encoder(features, unknown_dropout=0.2)
    encoder(features.collate(rows)).concat().sum().backward()
    assert encoder.table("a").weight.grad.all()


def test_buckets_are_the_id_modulo_n_with_pythons_signs(tables_model, answers):
    table = weight(tables_model, "hashed")
    assert len(table) == 7
    assert "hashed" not in tables_model.encoder.features.vocabularies
    close(answers["hashed"], [table[row.get("hashed", 0) % 7] for row in ROWS])
    close(answers["hashes"], [table[[key % 7 for key in row.get("hashes", [])]].sum(0) for row in ROWS])


@pytest.mark.parametrize(
    ("pooling", "divisor"),
    [("sum", lambda w: 1), ("mean", np.sum), ("sqrtn", np.linalg.norm)],
    ids=["sum", "mean", "sqrtn"],
)
def test_weights_scale_each_embedding_and_the_divisor(tables_model, answers, pooling, divisor):
    table = weight(tables_model, "item")
    sums = [np.array(row["dwell"]) @ table[item_rows(tables_model, row[pooling])] for row in ROWS]
    close(answers[pooling], [total / (divisor(row["dwell"]) or 1) for total, row in zip(sums, ROWS, strict=True)])


def test_fit_and_collate_refuse_a_surplus_weight(tables_model):
    features = tables_model.encoder.features
    for read in (features.spec.fit, features.collate):
        with pytest.raises(rawserve.InputError, match=r"rows\[1\].dwell.* 1 values, but sum has 0"):
            read([ROWS[0], {"dwell": [1]}])


def test_max_norm_clips_what_is_looked_up_and_never_the_table(tables_model, answers):
    table = weight(tables_model, "big")
    norms = np.linalg.norm(table, axis=1, keepdims=True)
    assert norms.max() > 0.5
    clipped = table * np.minimum(1, 0.5 / norms)
    rows = {key % 2**64: row for row, key in enumerate(tables_model.encoder.features.vocabularies["big"], 1)}
    close(answers["big"], [clipped[rows.get(row.get("big"), 0)] for row in ROWS])
    bags = [clipped[[rows[key] for key in row.get("bigs", [])]] for row in ROWS]
    close(answers["bigs"], [bag.max(0) if len(bag) else [0, 0] for bag in bags])
    assert np.linalg.norm(answers["price"][:, 2:], axis=1).max() == pytest.approx(0.5)


def test_sparse_tables_get_sparse_gradients_and_frozen_ones_none(tables_model):
    encoder = copy.deepcopy(tables_model.encoder).train()
    encoder(encoder.features.collate(ROWS)).concat().sum().backward()
    assert encoder.table("big").weight.grad.is_sparse
    assert not encoder.table("item").weight.grad.is_sparse
    assert encoder.table("word").weight.grad is None


def test_pretrained_vectors_keep_their_keys(answers):
    vectors, zeros = dict(zip(WORDS, VECTORS, strict=True)), np.zeros(3)
    close(answers["word"], [vectors.get(row.get("word"), zeros) for row in ROWS])
    close(answers["text"], [sum((vectors.get(w, 0) for w in r.get("text", "").lower().split()), zeros) for r in ROWS])


def test_a_spec_file_names_its_vocabulary_and_vectors_by_path(tmp_path):
    (tmp_path / "ids.txt").write_bytes(f"\ufeff7\r\n{2**64 - 1}\r\n\r\n".encode())
    np.save(tmp_path / "ids.npy", VECTORS[:2].astype(np.float64))
    entry = {"kind": "id", "vocabulary": "ids.txt", "vectors": "ids.npy"}
    spec = rm.Spec.from_dict({"features": {"a": entry}}, tmp_path)
    assert rm.Spec.from_dict(spec.to_dict()) == spec == pickle.loads(pickle.dumps(spec))
    encoder = rm.Encoder(spec.fit([{"a": 1}]))
    assert encoder.table("a").weight.requires_grad
    close(encoder.table("a").weight.detach()[1:], VECTORS[:2])
    assert encoder.decode("a", torch.tensor([2, 1])).tolist() == [2**64 - 1, 7]


@pytest.mark.parametrize(
    ("ids", "dtype", "decoded"),
    [(BIG_IDS, torch.uint64, BIG_IDS), (EDGE_IDS, torch.int64, EDGE_IDS), ([-2, 2**64 - 1], torch.int64, [-2, -1])],
)
def test_decode_spells_ids_as_the_training_data_did(ids, dtype, decoded):
    features = pickle.loads(pickle.dumps(rm.Spec({"a": rm.IdList()}).fit([{"a": ids}])))
    found = rm.Encoder(features).decode("a", torch.arange(len(ids) + 1))
    assert found.dtype == dtype
    assert sorted(found.tolist()[1:]) == decoded
    assert found.tolist()[0] not in decoded


def test_a_list_with_no_pooling_is_read_only_as_a_sequence(tables_model, answers):
    encoder = tables_model.encoder
    encoded = encoder(encoder.features.collate(ROWS))
    assert encoder.widths["recent"] == 0
    assert encoded.concat().shape == (len(ROWS), encoder.width)
    with pytest.raises(KeyError, match="sequence"):
        encoded["recent"]
    with pytest.raises(KeyError, match="not a list feature"):
        encoded.sequence("item")
    kept = [weight(tables_model, "item")[item_rows(tables_model, row.get("recent", [])[-3:])] for row in ROWS]
    close(answers["recent"], [np.pad(each, ((3 - len(each), 0), (0, 0))) for each in kept])


def test_numbers_and_vectors_are_pooled_and_padded_as_sent(tables_model, answers):
    close(answers["dwell"], [[max(row["dwell"], default=0)] for row in ROWS])
    close(answers["frames"], [np.mean(row.get("frames") or np.zeros((1, 2, 2)), 0).ravel() for row in ROWS])
    encoder, frame = tables_model.encoder, [[1, 2], [3, 4]]
    batch = encoder.features.collate([{}, {"frames": [frame]}]).take(torch.tensor([1, 0]))
    assert encoder(batch).sequence("frames").values.tolist() == [[frame], [[[0, 0], [0, 0]]]]
    assert encoder(batch).sequence("dwell").values.shape == (2, 1, 1)


@pytest.mark.parametrize("pooling", ["sum", "mean", "max", "sqrtn", "attention", "gru", "lstm", "transformer"])
def test_every_list_kind_takes_every_pooling_and_gives_zeros_when_empty(pooling):
    same = {"pooling": pooling, "max_length": 3}
    kinds = {"i": rm.IdList(weights="n", **same), "n": rm.NumberList(**same), "v": rm.VectorList(size=[1, 2], **same)}
    rows = [{"i": [1, 2], "n": [1, 2], "v": [[[1, 2]]], "t": "a b"}, {}]
    features = rm.Spec({**kinds, "t": rm.Text(max_norm=1, **same)}).fit(rows)
    encoder = rm.Encoder(features)
    for part in (rows, rows[1:]):
        joined = encoder(features.collate(part)).concat()
        assert joined.shape == (len(part), encoder.width)
        assert not joined[-1].any()
        joined.sum().backward()
    assert all(each.grad.isfinite().all() for each in encoder.parameters())


ID, NUMBERS = {"kind": "id"}, {"kind": "number_list"}
GIVEN = {**ID, "vocabulary": [1], "vectors": [[1, 2]]}


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({**ID, "share": "c"}, ID, "share names 'c', which is not in the spec"),
        ({**ID, "share": "a"}, ID, "the feature itself"),
        ({**ID, "share": "b"}, {"kind": "text"}, "ids share with ids"),
        ({**ID, "share": "b"}, {**ID, "share": "a"}, "no table of its own"),
        ({**ID, "share": "b", "dim": 3}, ID, "set dim there"),
        ({"kind": "id_list", "weights": "b"}, ID, "must be a number_list"),
        ({"kind": "id_list", "weights": "b", "max_length": 2}, NUMBERS, "same max_length"),
        ({"kind": "category_list", "weights": "b", "missing_values": ["?"]}, NUMBERS, "not their weights"),
        ({**ID, "buckets": 5, "min_count": 2}, ID, "buckets and min_count do not go together"),
        ({**ID, "buckets": 5, "unknown_buckets": 2}, ID, "do not go together"),
        ({**ID, "freeze": True}, ID, "give vectors"),
        ({**ID, "vectors": [[1]]}, ID, "need a vocabulary"),
        ({**ID, "vocabulary": [-1, 2**64 - 1]}, ID, "lists -1 more than once"),
        ({**ID, "vocabulary": [1, "x"]}, ID, r"vocabulary\[1\]: .* not an integer id"),
        ({**ID, "vocabulary": "absent.txt"}, ID, "absent.txt cannot be read"),
        ({**ID, "max_norm": 0}, ID, "above 0"),
        ({**GIVEN, "vocabulary": [1, 2]}, ID, "1 vectors for 2 keys"),
        ({**GIVEN, "vectors": [[float("nan")]]}, ID, "NaN"),
        ({**GIVEN, "dim": 3}, ID, "leave dim out"),
        ({**GIVEN, "max_size": 3}, ID, "kept whole"),
        ({**GIVEN, "freeze": True, "sparse": True}, ID, "not trained"),
        ({**NUMBERS, "pooling": "transformer"}, ID, "needs a max_length"),
        ({"kind": "vector_list", "size": [2, 0]}, ID, "a width such as"),
    ],
)
def test_options_that_do_not_fit_name_the_feature_and_the_cause(a, b, message):
    with pytest.raises(rm.SpecError, match=f"feature 'a': .*{message}"):
        rm.Spec.from_dict({"features": {"a": a, "b": b}})


@pytest.mark.parametrize("row", [-1, 3])
def test_decode_refuses_a_row_outside_the_table(row):
    encoder = rm.Encoder(rm.Spec({"item": rm.Id()}).fit([{"item": 7}, {"item": 8}]))
    with pytest.raises(IndexError, match=r"'item' has rows 0\.\.2"):
        encoder.decode("item", torch.tensor([row]))
