import base64
import json

import pytest

ROWS = [{"id": 2**53 + 1, "word": "é", "x": 0.5, "tags": [1, 2]}, {"id": -1, "word": "b", "tags": []}]
ANSWERS = [
    {"same_id": 2**53 + 1, "same_word": "é", "same_x": 0.5, "total": 3},
    {"same_id": -1, "same_word": "b", "same_x": -1, "total": 0},
]


def post(server, model, body):
    # As curl and Python's `json` send it: no content type, and a bare NaN.
    return server.client.post(f"/v1/models/{model}:predict", content=json.dumps(body))


def b64(text):
    return {"b64": base64.b64encode(text.encode()).decode()}


def test_rows_get_predictions_and_nothing_else(plain):
    assert post(plain, "echo", {"signature_name": "", "instances": ROWS}).json() == {"predictions": ANSWERS}


def test_columns_get_an_object_of_columns_and_nan_is_missing(plain):
    columns = {name: [row.get(name, float("nan")) for row in ROWS] for name in ROWS[0]}
    expected = {name: [answer[name] for answer in ANSWERS] for name in ANSWERS[0]}
    assert post(plain, "echo", {"inputs": columns}).json() == {"outputs": expected}


def test_only_input_and_only_output_need_no_name(plain):
    assert post(plain, "root", {"instances": [4, {"x": 9}]}).json() == {"predictions": [2, 3]}
    assert post(plain, "root", {"inputs": [4, 9]}).json() == {"outputs": [2, 3]}
    assert plain.client.post("/models/root/predict", json={"instances": [4]}).status_code == 400


@pytest.mark.parametrize(
    "body",
    [
        {"instances": [{"id": 1}], "context": {"word": "中文"}},
        {"instances": [{"id": 1}], "context": {"word": b64("中文")}},
        {"instances": [{"id": 1, "word": b64("中文")}]},
        {"inputs": {"id": [1], "word": [b64("中文")]}},
    ],
)
def test_string_may_come_in_base64_or_from_the_context(plain, body):
    reply = post(plain, "echo", body).json()
    assert (reply["outputs"]["same_word"][0] if "inputs" in body else reply["predictions"][0]["same_word"]) == "中文"


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"instances": [{"id": 1, "word": {"b64": "/w=="}}]}, 400, 'instances[0].word: "/w==" is not UTF-8'),
        ({"inputs": {"id": [1], "word": [{"b64": "a b"}]}}, 400, "inputs.word[0]: "),
        ({"instances": [{"id": 1, "word": b64("a" * 101)}]}, 413, "--max-string-chars"),
        ({"instances": [{"id": 1.5, "word": "a"}]}, 400, "instances[0].id: 1.5"),
        ({"instances": [1]}, 400, "instances[0]: 1 is not a row"),
        ({"instances": [], "inputs": {}}, 400, "not both"),
        ({"instances": ROWS * 26}, 413, "--max-request-rows"),
    ],
)
def test_bad_input_is_refused_as_on_predict(plain, body, status, message):
    reply = post(plain, "echo", body)
    assert reply.status_code == status
    assert message in reply.json()["error"]


def test_version_in_the_status_is_the_only_one_that_answers(plain):
    status = plain.client.get("/v1/models/root").json()
    (state,) = status["model_version_status"]
    assert (status["name"], status["ready"], state["state"]) == ("root", True, "AVAILABLE")
    for version, code in {state["version"]: 200, "0": 404}.items():
        path = f"/models/root/versions/{version}"
        for route in (f"/v1{path}", f"/v1{path}/metadata", f"/v2{path}", f"/v2{path}/ready"):
            assert plain.client.get(route).status_code == code
        for route in (f"/v1{path}:predict", f"{path}/predict", f"/v2{path}/infer"):
            body = {"inputs": []} if "infer" in route else {"instances": []}
            assert plain.client.post(route, json=body).status_code == code


def test_models_are_listed_and_another_name_is_404(plain):
    assert {"echo", "root"} <= set(plain.client.get("/v1/models").json()["models"])
    assert plain.client.get("/v1/models/absent").status_code == post(plain, "absent", {}).status_code == 404


def test_metadata_describes_features_as_clients_send_them(demo):
    metadata = demo.client.get("/v1/models/demo/metadata").json()
    signature = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    found = {
        name: (info["dtype"], [axis["size"] for axis in info["tensor_shape"]["dim"]])
        for name, info in (signature["inputs"] | signature["outputs"]).items()
    }
    assert found == {
        "user_id": ("DT_INT64", ["-1"]),
        "country": ("DT_STRING", ["-1"]),
        "clicked": ("DT_INT64", ["-1", "-1"]),
        "query": ("DT_STRING", ["-1"]),
        "price": ("DT_FLOAT", ["-1"]),
        "score": ("DT_FLOAT", ["-1"]),
    }


def test_versions_parse_as_int64_and_name_the_same_model_as_its_hash(demo):
    (state,) = demo.client.get("/v1/models/demo").json()["model_version_status"]
    assert demo.client.get("/v1/models/demo/metadata").json()["model_spec"]["version"] == state["version"]
    own = demo.client.post(f"/models/demo/versions/{state['version']}/predict", json={"price": 1}).json()["version"]
    assert int(state["version"]) == int(own, 16) < 2**63


@pytest.mark.parametrize("key", ["x", "contxt", "Parameters", "trace", "top_k"])
def test_unknown_key_beside_the_rows_is_refused(plain, key):
    reply = plain.client.post("/v1/models/root:predict", json={"instances": [{"x": 9}], key: 4})
    assert reply.status_code == 400
    assert f'unknown key "{key}" beside the rows' in reply.json()["error"]
