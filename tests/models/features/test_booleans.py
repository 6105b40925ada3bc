"""A boolean means the same however a file or a request spells it."""

import pickle

import pytest

import rawmodel as rm
from rawmodel.features.profiling.dataset import DatasetProfile, TrainingData
from rawmodel.features.spec import Features
from rawmodel.features.vocabulary import StringVocabulary
from tests.models.readers.files import save

SPEC = rm.Spec({"x": rm.Category()})


def fit(values):
    return SPEC.fit([{"x": value} for value in values])


def indices(features, values):
    return features.collate([{"x": value} for value in values])["x"].tolist()


@pytest.mark.parametrize(
    ("true", "false"), [("t", "f"), ("TRUE", "FALSE"), ("True", "False"), ("Y", "N"), ("yes", "no"), (1, 0)]
)
def test_every_spelling_gets_the_index_of_the_one_that_was_fitted(tmp_path, true, false):
    (fitted := fit([true, true, false, "\\N"])).save(tmp_path / "features")
    for features in (fitted, Features.load(tmp_path / "features"), pickle.loads(pickle.dumps(fitted))):
        assert indices(features, [true, True, "TRUE", "Yes", 1]) == [1] * 5
        assert indices(features, [false, False, "False", "no", "0"]) == [2] * 5
        assert indices(features, [None, "maybe"]) == [0, 0]


def test_spellings_in_the_same_rows_or_in_later_ones_are_one_key():
    assert list(fit(["f", "f", "f", "t", "t", True, "True"]).vocabularies["x"]) == ["t", "f"]
    grown = fit(["f"]).extend([{"x": False}, {"x": True}])
    assert (list(grown.vocabularies["x"]), indices(grown, ["f", False, "t", True])) == (["f", "true"], [1, 1, 2, 2])


def test_a_third_answer_stays_apart():
    assert indices(fit(["False", "True", "Unknown"]), [False, True, "Unknown"]) == [1, 2, 3]


@pytest.mark.parametrize("codes", ["FN", "FMT", "012", ["0", "T"], ["no", "se"]])
def test_codes_that_look_like_booleans_match_exactly(codes):
    assert indices(fit(codes), [*codes, False, True]) == [*range(1, len(codes) + 1), 0, 0]


def test_features_stored_without_aliases_gain_them_only_when_extended(tmp_path):
    Features(SPEC, {"x": StringVocabulary.of("tf")}, {}).save(tmp_path / "features")
    stored = Features.load(tmp_path / "features")
    assert indices(stored, ["t", True]) == [1, 0]
    assert indices(stored.extend([{"x": "f"}]), ["t", True, False]) == [1, 1, 2]


@pytest.mark.parametrize(("labels", "classes"), [(["t", "t", "f", "TRUE", "\\N"], ("f", "t")), ("YYNYN", ("N", "Y"))])
def test_a_label_has_two_classes_in_any_spelling(tmp_path, labels, classes):
    path = save(tmp_path / "a.csv", "x,y\n" + "".join(f"a,{label}\n" for label in labels))
    for positive in (None, "true"):
        target = DatasetProfile(TrainingData(path, "y")).label.target("data", None, positive)
        assert (target.label.task, target.label.classes, target.counts[1]) == ("binary", classes, 3)
        assert target.read_values([False, True, "0", "1"]) == [0, 1, 0, 1]


@pytest.mark.parametrize("keys", [["f", "t"], ["False", "True"]], ids=str)
def test_a_given_vocabulary_takes_every_spelling_unless_it_was_stored_without_them(tmp_path, keys):
    spec = rm.Spec({"x": rm.Category(vocabulary=keys), "other": rm.Category(share="x")})
    (fitted := spec.fit([{"x": "a", "other": "b"}])).save(tmp_path / "new")
    for features in (fitted, Features.load(tmp_path / "new")):
        assert indices(features, [*keys, False, True, "YES", None]) == [1, 2, 1, 2, 2, 0]
    Features(spec, dict.fromkeys(spec.kinds, StringVocabulary.of(keys)), {}).save(tmp_path / "old")
    assert indices(Features.load(tmp_path / "old"), [*keys, False, True]) == [1, 2, 0, 0]


@pytest.mark.parametrize("words", ["WAHR FALSCH", "VRAI FAUX", "VERDADERO FALSO", "Vero Falso", "DOĞRU YANLIŞ"])
def test_a_spreadsheets_booleans_in_another_language_match_json(tmp_path, words):
    true, false = words.split()
    for features in (fit([true, true, false]), fit([true, true, True, false]), fit([true]).extend([{"x": false}])):
        assert indices(features, [true, True, false, False]) == [1, 1, 2, 2]
    path = save(tmp_path / "a.csv", f"x,y\na,{true}\nb,{false}\n")
    target = DatasetProfile(TrainingData(path, "y")).label.target("data", None, None)
    assert (target.label.classes, target.read_values([False, True])) == ((false, true), [0, 1])


def test_a_foreign_word_without_its_opposite_is_no_boolean():
    assert indices(fit(["faux", "no", "yes"]), ["faux", False, True]) == [1, 2, 3]
    assert indices(fit(["clay", "sand"]), ["sand", True]) == [2, 0]
