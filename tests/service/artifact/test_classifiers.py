"""A classifier is ranked by its probabilities, and its classes are a part of its schema."""

import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from skl2onnx import to_onnx
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC

import rawmodel as rm
import rawserve
from rawserve.artifact.compatibility import breaking_changes
from rawserve.artifact.manifest import Label
from tests.forms import FORMS, open_as
from tests.graphs import save_graph, scaled
from tests.server import serve

RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(60, 2)).astype(np.float32)
NOISY = INPUTS.sum(1) + RANDOM.normal(size=60)
ROWS = [{"X": row} for row in INPUTS[:12].tolist()]


def converted(path, classifier, classes, zipmap=True):
    labels = np.array(classes)[np.digitize(NOISY, [0, 1][: len(classes) - 1])]
    path.write_bytes(
        to_onnx(classifier.fit(INPUTS, labels), INPUTS[:1], options={"zipmap": zipmap}).SerializeToString()
    )
    return rawserve.load(path, device="cpu")


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("classes", [[0, 1], ["no", "yes"]])
@pytest.mark.parametrize(
    "classifier",
    [LogisticRegression(), GaussianNB(), MLPClassifier(3, solver="lbfgs", tol=0.1, random_state=0)],
    ids=range(3),
)
def test_top_k_takes_the_rows_likeliest_to_be_of_the_last_class(tmp_path, classifier, classes, zipmap):
    model = converted(tmp_path / "m.onnx", classifier, classes, zipmap)
    best = np.argsort(-classifier.predict_proba(INPUTS[:12])[:, 1], kind="stable")[:5]
    assert model.answer(ROWS, top_k=5)["indices"] == best.tolist()
    with pytest.raises(rawserve.InputError, match="rank_by"):
        model.answer(ROWS, top_k=5, rank_by=model.manifest.outputs[0].name)


@pytest.mark.filterwarnings("ignore:Attribute `prob")
@pytest.mark.parametrize(
    "options", [{"zipmap": True}, {"zipmap": False}, {"zipmap": False, "raw_scores": True}], ids=str
)
def test_svm_with_no_probabilities_gives_the_last_class_its_margin_and_is_ranked_by_it(tmp_path, options):
    classifier = SVC().fit(INPUTS, (NOISY > 0.3).astype(int))
    (tmp_path / "m.onnx").write_bytes(to_onnx(classifier, INPUTS[:1], options=options).SerializeToString())
    margins = classifier.decision_function(INPUTS[:12])
    spec = {"features": {"X": {"kind": "vector", "size": 2}}}
    rm.wrap(tmp_path / "m.onnx", spec, tmp_path / "w.onnx", check=ROWS, against=np.stack([-margins, margins], 1))
    for name in ("m.onnx", "w.onnx"):
        reply = rawserve.load(tmp_path / name, device="cpu").answer(ROWS, top_k=5)
        assert reply["indices"] == np.argsort(-margins)[:5].tolist()
        _, scores = reply["predictions"][0].values()
        assert [*(scores.values() if options["zipmap"] else scores)][1] == pytest.approx(margins.max(), abs=1e-5)


TARGETS = {
    "two classes": np.digitize(NOISY, [1.5]),
    "three classes": np.digitize(NOISY, [0, 1]),
    "two labels": np.stack([NOISY > 1, INPUTS[:, 0] > 0.8], 1).astype(int),
}
VECTOR_SPEC = {"features": {"X": {"kind": "vector", "size": 2}}}


@pytest.mark.filterwarnings("ignore:Attribute `prob", "ignore:The `probability`", "ignore:.*unverified")
@pytest.mark.parametrize(("probability", "raw_scores"), [(True, False), (True, True), (False, True), (False, False)])
@pytest.mark.parametrize("target", TARGETS)
def test_one_vs_rest_svms_choose_labels_by_their_margins(tmp_path, target, probability, raw_scores):
    classifier = OneVsRestClassifier(SVC(probability=probability, random_state=0)).fit(INPUTS, TARGETS[target])
    graph = to_onnx(classifier, INPUTS[:1], options={id(classifier): {"zipmap": False, "raw_scores": raw_scores}})
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    rm.wrap(graph, VECTOR_SPEC, tmp_path / "w.onnx")
    inputs = np.random.default_rng(1).normal(size=(300, 2)).astype(np.float32)
    scores = (classifier.predict_proba if probability and not raw_scores else classifier.decision_function)(inputs)
    for name in ("m.onnx", "w.onnx"):
        answers = rawserve.load(tmp_path / name, device="cpu").predict({"X": inputs})
        assert [each["label"] for each in answers] == classifier.predict(inputs).tolist()
        assert [each["probabilities"][-1] for each in answers] == pytest.approx(
            scores.reshape(300, -1)[:, -1], abs=1e-4
        )


@pytest.mark.parametrize("raw_scores", [False, True])
@pytest.mark.parametrize(
    "machine",
    [LinearSVC(), *(SGDClassifier(loss, random_state=0) for loss in ("hinge", "log_loss", "modified_huber"))],
    ids=range(4),
)
@pytest.mark.parametrize("target", TARGETS)
def test_one_vs_rest_linear_models_choose_labels_by_their_margins(tmp_path, target, machine, raw_scores):
    classifier, path = OneVsRestClassifier(machine).fit(INPUTS, TARGETS[target]), tmp_path / "m.onnx"
    options = {id(classifier): {"zipmap": False, "raw_scores": raw_scores}}
    path.write_bytes(to_onnx(classifier, INPUTS[:1], options=options).SerializeToString())
    inputs = np.random.default_rng(1).normal(size=(600, 2)).astype(np.float32)
    answers = rawserve.load(path, device="cpu").predict({"X": inputs})
    assert [each["label"] for each in answers] == classifier.predict(inputs).tolist()


@pytest.mark.filterwarnings("ignore:Attribute `prob", "ignore:The `probability`")
@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("classes", [["no", "yes"], [3, 5, 8]], ids=len)
def test_boosted_svms_vote_for_the_classes_that_they_predict(tmp_path, classes, probability):
    classifier = AdaBoostClassifier(SVC(C=50, probability=probability), n_estimators=4, random_state=0)
    inputs = np.random.default_rng(1).normal(size=(600, 2)).astype(np.float32)
    answers = converted(tmp_path / "m.onnx", classifier, classes, zipmap=False).predict({"X": inputs})
    assert [each["label"] for each in answers] == classifier.predict(inputs).tolist()
    np.testing.assert_allclose([each["probabilities"] for each in answers], classifier.predict_proba(inputs), atol=1e-5)


@pytest.mark.parametrize("name", ["one-vs-rest", "one-vs-rest-raw", "raw", "linear-raw", "boosted"])
@pytest.mark.parametrize("form", FORMS)
def test_svms_that_release_2_wrapped_give_scikit_learns_answers(name, form):
    folder = Path(__file__).parents[2] / "fixtures/release-2/svms"
    stored = json.loads((folder / "answers.json").read_text())
    answers = open_as(folder / f"{name}.onnx", form).predict({"X": stored["X"]})
    assert [each["label"] for each in answers] == stored[name]["labels"]
    assert [each["probabilities"][-1] for each in answers] == pytest.approx(stored[name]["scores"], abs=1e-4)


@pytest.mark.filterwarnings("ignore:Attribute `prob")
def test_svm_of_two_classes_votes_for_the_class_that_it_predicts(tmp_path):
    voters = [("rbf", SVC()), ("cubic", SVC(kernel="poly")), ("linear", LogisticRegression())]
    classifier = VotingClassifier(voters, flatten_transform=False)
    answers = converted(tmp_path / "m.onnx", classifier, [0, 1]).predict({"X": INPUTS})
    assert [each["output_label"] for each in answers] == classifier.predict(INPUTS).tolist()


def test_service_ranks_two_classes_and_refuses_to_rank_three(tmp_path):
    two = LogisticRegression()
    converted(tmp_path / "two.onnx", two, [-1, 7])
    converted(tmp_path / "three.onnx", LogisticRegression(), [0, 1, 2])
    body = {"instances": ROWS, "parameters": {"top_k": 3}}
    with serve(tmp_path) as server:
        ranked, refused = (server.client.post(f"/models/{name}/predict", json=body) for name in ("two", "three"))
    assert ranked.json()["indices"] == np.argsort(-two.decision_function(INPUTS[:12]))[:3].tolist()
    assert (refused.status_code, "a label has no order" in refused.text) == (400, True)


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[B, 2] x) => (int64[B] k, float[B, 2] y) { y = Identity(x) k = ArgMax<axis = 1, keepdims = 0>(x) }",
        "g (float[B, 2] x) => (float[B, 2] y) { y = Softmax(x) }",
    ],
    ids=["logits", "softmax"],
)
def test_network_with_two_classes_is_ranked_by_the_last_ones_probability(tmp_path, graph):
    model = rawserve.load(save_graph(tmp_path / "m.onnx", graph))
    assert model.answer([{"x": [9, 8]}, {"x": [0, 1]}, {"x": [-5, -2]}], top_k=3)["indices"] == [2, 1, 0]


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("classifier", [GradientBoostingClassifier(n_estimators=2), GaussianNB()], ids=range(2))
def test_converted_classifier_with_other_classes_is_a_schema_change(tmp_path, classifier, zipmap):
    old, same, new = (
        converted(tmp_path / "m.onnx", classifier, classes, zipmap).manifest
        for classes in ([1, 2, 3], [1, 2, 3], [1, 2, 4])
    )
    assert not breaking_changes(old, same)
    assert {each.cause for each in breaking_changes(old, new)} == {'has other classes: class 2 was "3", and is now "4"'}


def test_score_for_another_positive_class_is_a_schema_change(tmp_path):
    manifest = rawserve.load(save_graph(tmp_path / "m.onnx", scaled(2))).manifest
    old, new = (
        replace(manifest, label=Label(column="y", task="binary", classes=classes))
        for classes in (("stay", "leave"), ("leave", "stay"))
    )
    assert list(map(str, breaking_changes(old, new))) == [
        '"outputs.y" had the positive class "leave", and now has "stay"'
    ]
