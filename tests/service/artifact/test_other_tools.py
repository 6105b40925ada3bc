import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rawserve
from tests.graphs import save_graph
from tests.server import serve

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "city": pd.Series(RANDOM.choice(["Oslo", "Lima", "中文"], 90), dtype=object),
        "rooms": RANDOM.integers(1, 5, 90),
        "price": RANDOM.normal(size=90).astype(np.float32),
    }
)
CLASSIFIERS = {
    "names": (LogisticRegression(), RANDOM.choice(["low", "mid", "é"], 90)),
    "numbers": (RandomForestClassifier(5, random_state=0), RANDOM.choice([-1, 7], 90)),
}
TYPES = """g (int32[B] n, double[B] d, bool[B] b) => (int32[B] n2, double[B] d2, bool[B] b2)
  { n2 = Identity(n) d2 = Identity(d) b2 = Not(b) }"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, pipelines = tmp_path_factory.mktemp("tools"), {}
    for name, (classifier, labels) in CLASSIFIERS.items():
        columns = ColumnTransformer([("a", OneHotEncoder(), ["city", "rooms"]), ("b", StandardScaler(), ["price"])])
        pipelines[name] = make_pipeline(columns, classifier).fit(TABLE, labels)
        (folder / f"{name}.onnx").write_bytes(to_onnx(pipelines[name], TABLE[:1]).SerializeToString())
    save_graph(folder / "types.onnx", TYPES)
    with serve(folder, "--max-batch-rows", 32) as server:
        yield server, pipelines


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_scikit_learn_pipeline_answers_as_predict_proba_does(served, name):
    server, pipeline = served[0], served[1][name]
    answers = server.predict(TABLE.to_dict("records"), f"/models/{name}/predict")
    expected = [dict(zip(map(str, pipeline.classes_), row, strict=True)) for row in pipeline.predict_proba(TABLE)]
    assert [one["output_probability"] for one in answers] == [pytest.approx(row, abs=1e-5) for row in expected]
    assert [one["output_label"] for one in answers] == pipeline.predict(TABLE).tolist()
    columns = server.client.post(f"/v1/models/{name}:predict", json={"inputs": TABLE.to_dict("list")}).json()
    assert columns["outputs"]["output_probability"] == [one["output_probability"] for one in answers]


def test_category_that_the_pipeline_refuses_is_refused_by_name_and_the_rest_is_batched(served):
    server, row = served[0], {"city": "Nowhere", "rooms": 1, "price": 0}
    reply = server.client.post("/models/names/predict", json=[row | {"city": "中文"}, row])
    assert (reply.status_code, '[1].city: "Nowhere" is not among' in reply.json()["error"].replace("\\", "")) == (
        400,
        True,
    )
    assert not any(each["rows_run_alone"] for each in server.client.get("/models").json()["models"])


def test_int32_double_and_bool_inputs_are_exact_and_range_checked(served):
    server, row = served[0], {"n": -(2**31), "d": 0.1 + 1e-15, "b": True}
    assert server.predict([row], "/models/types/predict") == [{"n2": -(2**31), "d2": 0.1 + 1e-15, "b2": False}]
    for change, words in [({"n": 2**31}, "n: 2147483648 does not fit int32"), ({"b": 2}, "b: 2 is not true or false")]:
        reply = server.client.post("/models/types/predict", json=row | change)
        assert (reply.status_code, words in reply.json()["error"]) == (400, True)


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("g (float[B] x) => (seq(float[B]) y) { y = SequenceConstruct(x) }", "output 'y' is a seq"),
        ("g (seq(float[B]) x) => (float[B] y) { y = ConcatFromSequence<axis = 0>(x) }", "input 'x' is a seq"),
    ],
)
def test_graph_that_cannot_be_served_is_refused_with_the_tensor_and_the_reason(tmp_path, graph, reason):
    with pytest.raises(rawserve.ModelError, match=reason):
        rawserve.load(save_graph(tmp_path / "m.onnx", graph))


@pytest.mark.parametrize(
    "classifier",
    [MultiOutputClassifier(LogisticRegression()), RandomForestClassifier(5, random_state=0)],
    ids=["a list of matrices", "labels on the first axis"],
)
def test_multi_label_classifier_gives_each_row_its_probabilities_by_label(tmp_path, classifier):
    inputs = RANDOM.normal(size=(90, 3)).astype(np.float32)
    classifier.fit(inputs, np.stack([np.digitize(inputs[:, 0], [-0.5, 0.5]), inputs[:, 1] > 0], 1))
    (tmp_path / "m.onnx").write_bytes(to_onnx(classifier, inputs[:1], options={"zipmap": False}).SerializeToString())
    three, two = classifier.predict_proba(inputs[:7])
    with serve(tmp_path / "m.onnx", "--max-batch-rows", 2) as server:
        answers = server.predict([{"X": row} for row in inputs[:7].tolist()])
        assert server.client.get("/models").text.count('"rows_run_alone":false') == 1
    assert [each["label"] for each in answers] == classifier.predict(inputs[:7]).tolist()
    expected = np.stack([three, np.pad(two, [(0, 0), (0, 1)])], 1)
    np.testing.assert_allclose([each["probabilities"] for each in answers], expected, atol=1e-5)
