import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rawmodel as rm
import rawserve

FIXTURE = Path(__file__).parents[2] / "fixtures" / "features-1.zip"
STAND_IN = 0x1A2B_3C4D_5E6F_7081
OLD = [
    {"user": 2**64 - 1, "item": 5, "seen": [5, 6], "city": "a\0", "word": "x", "price": 1.0, "hashed": 1},
    {"user": 3, "item": 6, "seen": [6], "city": "a", "word": "y", "price": 2.0, "hashed": 2},
]
NEW = [
    {"user": 0, "item": -9, "seen": [8, 8, 5], "city": "", "word": "z", "price": 700.0, "hashed": 9},
    {"user": 3, "item": STAND_IN, "seen": [], "city": "é😀", "word": "x", "price": 2.0, "hashed": 4},
]
PROBES = [*OLD, *NEW, {}, {"user": 77, "item": 77, "seen": [78, 79], "city": "new", "price": 0.5}]


def fit(rows=OLD, **changes):
    kinds = {
        "user": rm.Id(dim=2),
        "seen": rm.IdList(share="item"),
        "item": rm.Id(dim=2, unknown_buckets=3),
        "city": rm.Category(dim=2),
        "word": rm.Category(vocabulary=["y", "x"], vectors=[[1, 2], [3, 4]], freeze=True),
        "price": rm.Number(dim=2, bins=2, codes=True),
        "hashed": rm.Id(dim=2, buckets=4),
    }
    return rm.Spec(kinds | changes).fit(rows)


def keys(features):
    return {name: list(vocabulary) for name, vocabulary in features.vocabularies.items()}


class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.encoder = rm.Encoder(features, init_std=1.0)
        self.head = torch.nn.Linear(self.encoder.width, 1)
        self.catalogue = torch.nn.Linear(2, self.encoder.table("item").num_embeddings)
        self.catalogue.weight = self.encoder.table("item").weight
        self.eval()

    def forward(self, batch):
        return self.head(self.encoder(batch).concat())[:, 0]

    def answers(self):
        return self(self.encoder.features.collate(PROBES)).detach()


def test_stored_and_freshly_saved_features_load_whole(tmp_path):
    fit().save(tmp_path / "saved")
    for loaded in map(rm.Features.load, (FIXTURE, tmp_path / "saved")):
        assert keys(loaded) == {
            "user": [-1, 3], "seen": [6, 5], "item": [6, 5], "city": ["a", "a\0"], "word": ["y", "x"], "price": [1, 2],
        }  # fmt: skip
        assert loaded.spec == fit().spec
        assert loaded.statistics["price"].edges == (1.0,)
        assert loaded.statistics["price"][:2] == pytest.approx((np.log([2, 3]).mean(), np.log([2, 3]).std()))
        assert rm.Encoder(loaded).decode("user", torch.tensor([1])).tolist() == [2**64 - 1]


def test_given_files_are_not_needed_after_saving(tmp_path):
    (words := tmp_path / "words.txt").write_text("b\na\n")
    np.save(vectors := tmp_path / "vectors.npy", [[1.0], [2.0]])
    spec = rm.Spec({"w": rm.Category(vocabulary=words, vectors=vectors), "empty": rm.Category()})
    spec.fit([{"w": "a", "empty": None}]).save(tmp_path / "saved")
    words.unlink()
    vectors.unlink()
    grown = rm.Features.load(tmp_path / "saved").extend([{"w": "c", "empty": "e"}])
    assert keys(grown) == {"w": ["b", "a"], "empty": ["e"]}
    assert rm.Encoder(grown).table("w").weight[1:].tolist() == [[1.0], [2.0]]


def test_a_damaged_file_is_refused_or_gives_the_same_features(tmp_path):
    content, expected, path, refusals = FIXTURE.read_bytes(), fit(), tmp_path / "damaged", []
    for at in range(0, len(content), 23):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 0x41]) + content[at + 1 :]):
            path.write_bytes(damaged)
            try:
                loaded = rm.Features.load(path)
            except rm.SpecError as error:
                refusals.append(str(error))
            else:
                assert (loaded.spec, keys(loaded)) == (expected.spec, keys(expected))
    assert refusals
    assert all(f"{path} is damaged" in message for message in refusals)


def test_a_newer_format_says_to_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("header.json", json.dumps({"format": 2}))
    with pytest.raises(rm.SpecError, match=r"upgrade.*format 2"):
        rm.Features.load(tmp_path / "newer")


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "saved").write_bytes(b"earlier")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(rm.SpecError, match="No space"):
        fit().save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


@settings(max_examples=50)
@given(
    st.lists(st.lists(st.sampled_from([-(2**63), 2**63 - 1, *range(-2, 6)])), min_size=2, max_size=4),
    st.integers(1, 3),
    st.none() | st.integers(1, 8),
    st.sampled_from([(rm.IdList, int), (rm.CategoryList, str)]),
)
def test_known_values_keep_their_rows_and_new_ones_follow_by_count(days, min_count, max_size, form):
    kind, spelt = form
    features, expected = None, []
    for day in days:
        rows = [{"x": list(map(spelt, day))}]
        spec = rm.Spec({"x": kind(min_count=min_count, max_size=max_size)})
        features = features.extend(rows) if features else spec.fit(rows)
        ranked = sorted((-count, key) for key, count in Counter(rows[0]["x"]).items() if count >= min_count)
        expected = (expected + [key for _, key in ranked if key not in expected])[:max_size]
        assert keys(features) == {"x": expected}


def test_extending_from_a_file_grows_only_fitted_vocabularies(tmp_path):
    (path := tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, NEW)))
    grown = (old := fit()).extend(path)
    items = [6, 5, 8, -9, STAND_IN]
    assert keys(grown) == {
        "user": [-1, 3, 0], "seen": items, "item": items, "city": ["a", "a\0", "", "é😀"], "word": ["y", "x"],
        "price": [1, 2, 700],
    }  # fmt: skip
    assert grown.statistics == old.statistics
    assert keys(old) == keys(fit())
    assert grown.collate([{"city": ""}, {}])["city"].tolist() == [3, 0]
    assert rm.Encoder(grown).decode("user", torch.tensor([1])).tolist() == [2**64 - 1]


def test_carried_weights_give_the_old_answers():
    old, new = Model(fit()), Model(fit().extend(NEW))
    rm.carry_weights(old, new)
    assert torch.equal(new.answers(), old.answers())
    sources = [0, 1, 2, 3 + 8 % 3, 3 + -9 % 3, 0, 3, 4, 5]
    assert torch.equal(new.catalogue.bias, old.catalogue.bias[sources])


def test_the_grown_file_gives_the_old_answers_when_stand_ins_became_keys(tmp_path):
    features = rm.Spec({"item": rm.Id(dim=2, unknown_buckets=3), "city": rm.Category(dim=2)}).fit(OLD)
    old, new = Model(features), Model(features.extend(NEW))
    rm.carry_weights(old, new)
    rm.export(new, tmp_path / "new.onnx")
    served = rawserve.load(tmp_path / "new.onnx", device="cpu").predict(PROBES, ignore_unknown=True)
    np.testing.assert_allclose(served, old.answers(), atol=1e-5)


def test_an_encoder_is_carried_from_its_state_dict():
    old, new = rm.Encoder(fit()), rm.Encoder(fit().extend(NEW))
    rm.carry_weights(old.state_dict(), new)
    assert torch.equal(new.table("city").weight, old.table("city").weight[[0, 1, 2, 0, 0]])


@pytest.mark.parametrize(
    ("rows", "changes", "message"),
    [
        (OLD + NEW, {}, "'user': the new vocabulary does not keep"),
        (OLD[:1], {}, "'user': the new vocabulary does not keep"),
        (OLD, {"item": rm.Id(dim=2, unknown_buckets=4)}, "differ in unknown_buckets"),
        (OLD, {"city": rm.Category(dim=3)}, r"city.* was \[3, 2\] and is \[3, 3\]"),
        (OLD, {"user": rm.Category(dim=2)}, "only the new model has"),
    ],
)
def test_a_model_that_does_not_extend_the_old_one_is_refused_and_unchanged(rows, changes, message):
    new = Model(fit(rows, **changes))
    before = new.answers()
    with pytest.raises(rm.SpecError, match=message):
        rm.carry_weights(Model(fit()), new)
    assert torch.equal(new.answers(), before)
