"""What `wrap` does around a CatBoost model: gaps, booleans, a spec, refusals, and the file's other uses."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor, Pool

import rawmodel as rm
import rawserve
from rawmodel.wrapping.catboost.cbm import read_cbm
from rawmodel.wrapping.catboost.seen import seen_hashes
from rawmodel.wrapping.catboost.spellings import find_spellings, hashes_of
from rawserve.artifact.devices import choose_device
from rawserve.artifact.model import Model
from tests.models.commands import run, succeed
from tests.models.wrapping.catboost.models import CATEGORIES, as_rows, assert_same, classes_of, fit, make_frame, wrapped
from tests.placement import place
from tests.stock import assert_portable

TRAIN, SIGNAL = make_frame(0)
OTHERS, _ = make_frame(1, spread=2)
GAPPY = OTHERS.assign(colour=OTHERS["colour"].where(OTHERS["colour"] != "a"))
SPELLINGS = {
    "bool": bool,
    "str": str,
    "int": int,
    "lower": lambda flag: str(flag).lower(),
    "float": lambda flag: str(float(flag)),
}


@pytest.fixture(scope="module")
def classifier():
    return fit(CatBoostClassifier, TRAIN, classes_of(SIGNAL, 2))


@pytest.fixture
def saved(classifier, tmp_path):
    classifier.save_model(str(tmp_path / "model.cbm"))
    return tmp_path / "model.cbm"


def filled_with(fill, **settings):
    return fit(CatBoostRegressor, TRAIN.replace({"colour": {"a": fill}}), SIGNAL, **settings)


@pytest.mark.parametrize(("fill", "one_hot"), [("nan", 2), ("", 2), ("missing", 10), ("None", 2)])
def test_a_missing_category_is_what_training_filled_gaps_with(fill, one_hot, tmp_path):
    model = filled_with(fill, one_hot_max_size=one_hot)
    assert np.abs(model.predict(GAPPY.fillna({"colour": fill})) - model.predict(GAPPY.fillna({"colour": "?"}))).max()
    assert_same(wrapped(model, tmp_path).predict(as_rows(GAPPY)), model, GAPPY.fillna({"colour": fill}))


def test_the_fill_is_found_where_a_feature_is_only_in_combinations(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"user": random.integers(0, 4, 2000), "city": random.choice(["a", "b", "nan"], 2000)})
    target = 1.0 * (frame["user"] % 2 == 0) * (frame["city"] != "nan") + (frame["user"] == 1) * (frame["city"] == "nan")
    (
        model := fit(
            CatBoostRegressor,
            frame,
            target,
            iterations=1,
            depth=2,
            random_strength=0,
            model_size_reg=0,
            max_ctr_complexity=2,
        )
    ).save_model(str(path := tmp_path / "m.cbm"))
    assert {each.combination.features for each in read_cbm(path).statistics} == {(0,), (0, 1)}
    assert_same(wrapped(path, tmp_path).predict(as_rows(frame.replace("nan", None))), model, frame)


def test_a_feature_s_values_are_found_from_any_combination_that_adds_it(tmp_path):
    options = {"iterations": 40, "max_ctr_complexity": 4, "model_size_reg": 0, "one_hot_max_size": 0}
    fit(CatBoostRegressor, TRAIN, SIGNAL, **options).save_model(str(tmp_path / "m.cbm"))
    model, sizes = read_cbm(tmp_path / "m.cbm"), set()
    for statistic in {each.combination: each for each in model.statistics}.values():
        *others, last = features = statistic.combination.features
        rest = [each for each in model.statistics if last not in each.combination.features]
        if not others or any(list(each.combination.features) == others for each in rest):
            found = seen_hashes(replace(model, statistics=[*rest, statistic]))[last]
            assert set(found) == set(hashes_of(TRAIN[CATEGORIES[last]].map(str)))
            sizes.add((len(features), bool(statistic.combination.conditions)))
    assert sizes >= {(1, True), (2, True), (3, False)}


def test_with_no_gaps_in_training_a_missing_category_is_unseen(classifier, tmp_path):
    assert_same(wrapped(classifier, tmp_path).predict(as_rows(GAPPY)), classifier, GAPPY.fillna({"colour": "new"}))


def test_a_doubtful_fill_is_not_guessed_and_a_spec_gives_it(tmp_path):
    model = filled_with("NA")
    with pytest.warns(UserWarning, match="'colour': a missing value counts as unseen, and the model knows 'NA'"):
        assert_same(wrapped(model, tmp_path).predict(as_rows(GAPPY)), model, GAPPY.fillna({"colour": "new"}))
    spec = {"features": {"colour": {"kind": "category", "default": "NA"}, "age": {"kind": "number", "default": 7}}}
    assert_same(wrapped(model, tmp_path, spec).predict(as_rows(GAPPY)), model, GAPPY.fillna({"colour": "NA", "age": 7}))


def test_none_beside_another_likely_fill_is_a_value(tmp_path):
    model = fit(CatBoostRegressor, TRAIN.replace({"colour": {"a": "Unknown", "b": "None"}}), SIGNAL)
    with pytest.warns(UserWarning, match="counts as unseen, and the model knows 'None' and 'Unknown'"):
        assert_same(wrapped(model, tmp_path).predict(as_rows(GAPPY)), model, GAPPY.fillna({"colour": "new"}))


def test_a_fill_that_has_a_rival_is_warned_of(tmp_path):
    model = fit(CatBoostRegressor, TRAIN.replace({"colour": {"a": "missing", "b": "unknown"}}), SIGNAL)
    with pytest.warns(UserWarning, match="counts as 'missing', and the model knows 'unknown'"):
        assert_same(wrapped(model, tmp_path).predict(as_rows(GAPPY)), model, GAPPY.fillna({"colour": "missing"}))


def test_a_spec_makes_the_model_s_numbers_of_booleans_codes_and_times(tmp_path):
    random = np.random.default_rng(0)
    times = pd.Series(pd.to_datetime(random.integers(16 * 10**8, 17 * 10**8, len(TRAIN)), unit="s"))
    raw = TRAIN[["user"]].assign(member=TRAIN["age"] > 4, size=TRAIN["plan"], at=times.map(pd.Timestamp.isoformat))
    frame = raw.drop(columns="at").assign(size=1 * (raw["size"] == "pro"), hour=times.dt.hour, day=times.dt.weekday)
    model = fit(CatBoostRegressor, frame, SIGNAL + frame.drop(columns="user").astype(float).sum(axis=1))
    features = {
        "member": {"kind": "category", "vocabulary": [False, True], "first_row": 0},
        "size": {"kind": "category", "vocabulary": ["free", "pro"], "first_row": 0},
        "at": {"kind": "datetime"},
        "hour": {"source": "at", "part": "hour"},
        "day": {"source": "at", "part": "weekday"},
    }
    assert_same(wrapped(model, tmp_path, {"features": features}).predict(as_rows(raw)), model, frame)


@pytest.mark.parametrize("one_hot", [2, 0])
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_boolean_category_means_what_it_did_in_training(spell, one_hot, tmp_path):
    flags = TRAIN.assign(plan=TRAIN["plan"] == "pro")
    spelt = flags.assign(plan=flags["plan"].map(spell))
    model = fit(CatBoostRegressor, spelt, SIGNAL + 3 * flags["plan"], one_hot_max_size=one_hot)
    file = wrapped(model, tmp_path)
    for frame in (flags, spelt, flags.astype({"plan": str})):
        assert_same(file.predict(as_rows(frame)), model, spelt)


def test_true_and_false_keep_their_meaning_among_other_answers(tmp_path):
    def spelt(frame, yes, no):
        return frame.assign(colour=frame["colour"].map(lambda x: {"a": yes, "b": no}.get(x, x)))

    model = fit(CatBoostRegressor, spelt(TRAIN, "True", "False"), SIGNAL)
    answers = wrapped(model, tmp_path).predict(as_rows(spelt(OTHERS, True, False)))
    assert_same(answers, model, spelt(OTHERS, "True", "False"))


@pytest.mark.parametrize("source", ["frame", "csv", "iterator", "array"])
def test_a_number_that_the_checked_rows_have_as_booleans_takes_them(source, tmp_path):
    frame = TRAIN[["user", "age"]].assign(member=TRAIN["plan"] == "pro")
    model = fit(CatBoostRegressor, frame, SIGNAL + frame["member"], nan_mode="Max")
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    rows = {"frame": frame, "csv": path, "iterator": iter(as_rows(frame)), "array": frame.to_numpy()}[source]
    rm.wrap(model, None, tmp_path / "m.onnx", check=rows, against=model.predict(frame))
    file = rawserve.load(tmp_path / "m.onnx", device="cpu")
    numbers = frame.assign(member=frame["member"].astype(float).where(frame["age"] > 2))
    for sent in (frame, numbers):
        assert_same(file.predict(as_rows(sent)), model, sent)


def test_a_default_that_the_model_has_never_seen_is_warned_of(classifier, tmp_path):
    with pytest.warns(UserWarning, match="'city': the model has never seen its default 'Osloo'"):
        wrapped(classifier, tmp_path, {"features": {"city": {"kind": "category", "default": "Osloo"}}})


def test_a_failed_check_names_the_likely_fill(tmp_path):
    scores = (model := filled_with("other")).predict(GAPPY.fillna({"colour": "other"}))
    hint = "gaps in 'colour' were filled with 'other'"
    with pytest.warns(UserWarning, match="knows 'other'"), pytest.raises(rm.ExportError, match=hint):
        rm.wrap(model, None, tmp_path / "m.onnx", check=GAPPY[:30], against=scores[:30])


def test_a_spec_may_only_choose_the_outputs(classifier, tmp_path):
    labels = wrapped(classifier, tmp_path, {"outputs": ["label"]}).predict(as_rows(OTHERS))
    assert labels == classifier.predict(OTHERS).tolist()


def test_checked_rows_that_have_no_raw_values_or_too_few_are_refused(classifier, tmp_path):
    for rows, cause in (Pool(TRAIN, cat_features=CATEGORIES), "is a Pool"), (np.zeros((2, 3)), "has 3 columns"):
        with pytest.raises(rm.SpecError, match=cause):
            rm.wrap(classifier, None, tmp_path / "m.onnx", check=rows, against=[0, 1])


def test_whole_numbers_that_a_gap_made_floats_in_training_are_found(tmp_path):
    train, others = (each.assign(user=each["age"].where(each["age"] != 3) * 700 + 250_000) for each in (TRAIN, OTHERS))
    model = fit(CatBoostRegressor, train.assign(user=train["user"].map(str)), SIGNAL + train["user"].fillna(1) % 3)
    file, spelt = wrapped(model, tmp_path), others.assign(user=others["user"].map(str))
    for frame in (others, others.astype({"user": "Int64"}), spelt):
        assert_same(file.predict(as_rows(frame)), model, spelt)


def test_float_spelt_numbers_too_large_to_find_are_warned_of(tmp_path):
    model = fit(CatBoostRegressor, TRAIN.assign(user=(10 ** TRAIN["age"]).map(str)), SIGNAL + TRAIN["age"] % 2)
    with pytest.warns(UserWarning, match="'user': training spelt whole numbers as floats"):
        wrapped(model, tmp_path)


def test_a_string_that_shares_a_large_code_s_hash_is_no_sign_of_floats(tmp_path):
    texts = [f"shop {at}" for at in range(30_000)]
    twin = texts[np.isin(hashes_of(texts), hashes_of(f"{code}.0" for code in range(10**5, 10**6))).argmax()]
    filled_with(twin).save_model(str(tmp_path / "m.cbm"))
    spelling = find_spellings(read_cbm(tmp_path / "m.cbm"))[CATEGORIES.index("colour")]
    assert twin != texts[0]
    assert (spelling.aliases, spelling.has_unfound_codes) == ({}, False)


def test_the_word_true_stays_a_word_among_other_categories(tmp_path):
    model, frame = filled_with("1"), OTHERS.replace({"colour": {"a": "True", "b": "1"}})
    assert_same(wrapped(model, tmp_path).predict(as_rows(frame)), model, frame)


def test_the_command_checks_a_saved_model_where_catboost_is_not_installed(classifier, saved, tmp_path):
    OTHERS.assign(score=classifier.predict_proba(OTHERS)[:, 1]).to_csv(rows := tmp_path / "rows.csv", index=False)
    script = "import sys; sys.modules['catboost'] = None; from rawmodel.cli import main; main()"
    arguments = ["wrap", saved, "--out", tmp_path / "m.onnx", "--check", rows, "--against", "score"]
    lines = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).splitlines()
    assert lines[:2] == ["price: number, passed through, NaN when missing", "user: category, unseen when missing"]
    assert lines[6].startswith("checked: all 400 rows match your scores")
    assert_portable(tmp_path / "m.onnx", as_rows(OTHERS), 1e-6)


def test_the_checked_rows_become_the_drift_baseline(classifier, tmp_path):
    scores = classifier.predict_proba(OTHERS)[:, 1]
    rm.wrap(classifier, None, tmp_path / "m.onnx", check=OTHERS, against=scores)
    baseline = Model(tmp_path / "m.onnx", choose_device("cpu"), 1).manifest.baseline
    price, score = baseline.distributions["price"], baseline.distributions["outputs.probabilities"]
    assert price.missing == pytest.approx(OTHERS["price"].isna().mean())
    assert score.percentiles[50] == pytest.approx(np.sort(scores)[202], abs=1e-5)


def test_a_standalone_file_is_refused_by_feature(classifier, tmp_path):
    wrapped(classifier, tmp_path)
    assert (
        "'user': the hash city64"
        in run("compile", tmp_path / "m.onnx", "--standalone", "--out", tmp_path / "s.onnx").output
    )
    assert not (tmp_path / "s.onnx").exists()


def test_the_check_refuses_scores_from_another_model(classifier, tmp_path):
    with pytest.raises(rm.ExportError, match="5 of 5 rows differ"):
        rm.wrap(classifier, None, tmp_path / "m.onnx", check=OTHERS[:5], against=np.linspace(2, 3, 5))
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize("kind", ["text", "embedding"])
def test_text_and_embedding_features_are_refused_by_name(kind, tmp_path):
    values = [f"good {x} film" if kind == "text" else [x, 1.0 - x] for x in classes_of(SIGNAL, 2)]
    options = {f"{kind}_features": ["review"], "iterations": 2}
    model = fit(CatBoostClassifier, TRAIN.assign(review=values), classes_of(SIGNAL, 2), **options)
    with pytest.raises(
        rm.ExportError, match=f"^the model: only CatBoost itself can work out the {kind} feature 'review';"
    ):
        rm.wrap(model, None, tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"features": {"color": {"kind": "category"}}}, "no feature 'color'; the nearest known one is 'colour'"),
        ({"features": {"user": {"kind": "number"}}}, "'user': the model hashes it"),
        ({"features": {"plan": {"kind": "category", "vocabulary": ["pro"]}}}, "'plan': the model hashes it"),
        ({"features": {"age": {"kind": "category"}}}, "'age': the model has it as a number"),
        ({"features": {"plan": {"kind": "category"}, "city": {"source": "plan"}}}, "neither have a source nor be one"),
        ({"features": {"age": {"kind": "number"}}, "inputs": {"x": "age"}}, "knows its own inputs"),
    ],
)
def test_a_spec_that_does_not_fit_is_refused(spec, message, saved, tmp_path):
    with pytest.raises(rm.SpecError, match=message):
        rm.wrap(saved, spec, tmp_path / "m.onnx")


def test_what_is_no_whole_trained_model_is_refused(classifier, saved, tmp_path):
    out, data = tmp_path / "m.onnx", saved.read_bytes()
    assert "knows its own categories" in run("wrap", saved, "--out", out, "--first-row", 0).output
    for size in (4, 100, len(data) // 2, len(data) - 200):
        saved.write_bytes(data[:size])
        with pytest.raises(rm.ExportError, match=r"model\.cbm: it is damaged"):
            rm.wrap(saved, None, out)
    classifier.save_model(str(saved), format="json")
    assert "is not in CatBoost's .cbm format" in run("wrap", saved, "--out", out).output
    with pytest.raises(rm.SpecError, match="only a CatBoost model"):
        rm.wrap(saved, None, out)
    with pytest.raises(rm.ExportError, match="has not been trained"):
        rm.wrap(CatBoostClassifier(), None, out)


@pytest.mark.parametrize("shape", ["SymmetricTree", "Lossguide"])
@pytest.mark.parametrize(("context", "key"), [("user,age", None), (None, "city"), ("user,age,plan", "city")])
def test_it_compiles_with_a_context_and_a_catalogue(shape, context, key, tmp_path):
    model = fit(CatBoostClassifier, TRAIN, classes_of(SIGNAL, 2), grow_policy=shape)
    wrapped(model, tmp_path)
    items, shared = OTHERS.drop_duplicates("city"), context.split(",") if context else []
    frame = items.assign(**{name: TRAIN[name][0] for name in shared})
    items[["city", "price", "colour"]].to_json(tmp_path / "items.jsonl", orient="records", lines=True)
    flags = ["--context", context] * bool(context) + ["--catalogue", tmp_path / "items.jsonl", "--key", key] * bool(key)
    succeed("compile", tmp_path / "m.onnx", *flags, "--out", tmp_path / "c.onnx")
    rows = as_rows(frame.drop(columns=shared + ["price", "colour"] * bool(key)))
    compiled = rawserve.load(tmp_path / "c.onnx", device="cpu")
    assert_same(compiled.predict(rows, context=as_rows(frame[shared])[0] if shared else None), model, frame)


@pytest.mark.parametrize(("shape", "classes"), [("SymmetricTree", 2), ("Depthwise", 3)])
def test_the_cuda_provider_takes_every_node(shape, classes, tmp_path):
    frame = TRAIN.assign(plan=TRAIN["plan"] == "pro")
    wrapped(fit(CatBoostClassifier, frame, classes_of(SIGNAL, classes), grow_policy=shape, nan_mode="Max"), tmp_path)
    placement = place(tmp_path / "m.onnx", tmp_path, form="file")
    assert (dict(placement.on_cpu), placement.trace.syncs) == ({}, 0)


@pytest.mark.gpu
@pytest.mark.parametrize(("shape", "classes"), [("SymmetricTree", 2), ("Depthwise", 3)])
def test_it_answers_as_catboost_does_on_cuda(shape, classes, tmp_path):
    wrapped(model := fit(CatBoostClassifier, TRAIN, classes_of(SIGNAL, classes), grow_policy=shape), tmp_path)
    assert_same(rawserve.load(tmp_path / "m.onnx", device="cuda").predict(as_rows(OTHERS)), model, OTHERS)
