"""`top_k`, `rank_by`, `keep` and `explain`, over HTTP and from Python."""

import json

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rawserve
from rawserve.settings import demo_path
from tests.graphs import save_graph

DEMO_ROWS = [
    {"price": 30, "country": "XX", "offer": "a"},
    {"price": 5, "query": "red zzz yyy", "offer": {"deep": [1, None]}},
    {"price": 90, "country": "DE"},
]
DEMO_CONTEXT = {"user_id": 1, "clicked": [17, -1, -2]}


@pytest.fixture(scope="module")
def echo(plain_folder):
    return rawserve.load(plain_folder / "echo.onnx", device="cpu")


def post(server, parameters, rows, path="/predict", **beside):
    return server.client.post(path, json={"instances": rows, "parameters": parameters, **beside})


def row(id, **more):
    return {"id": id, "word": "w", **more}


@given(st.lists(st.sampled_from([-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]), max_size=50), st.integers(1, 60))
def test_top_k_gives_the_highest_rows_with_ties_by_position_also_over_several_batches(plain, echo, ids, k):
    rows = [row(id, x=position, label=f"row {position}") for position, id in enumerate(ids)]
    parameters = {"top_k": k, "rank_by": "same_id", "keep": ["label", "id"]}
    best = sorted(range(len(ids)), key=lambda position: -ids[position])[:k]
    reply = post(plain, parameters, rows).json()
    assert reply["indices"] == [each["same_x"] for each in reply["predictions"]] == best
    assert reply["kept"] == {name: [rows[position][name] for position in best] for name in ("label", "id")}
    assert echo.answer(rows, **parameters) == reply


@pytest.mark.parametrize(("dtype", "values"), [("float", [0.0, -0.0, 1, 0.0]), ("uint64", [5, 5, 2**63, 5])])
def test_zeros_tie_whatever_their_sign_and_unsigned_outputs_rank_as_such(tmp_path, dtype, values):
    graph = f"g ({dtype}[B, 1] x) => ({dtype}[B, 1] y) {{ y = Identity(x) }}"
    model = rawserve.load(save_graph(tmp_path / "m.onnx", graph), device="cpu")
    assert model.answer([{"x": value} for value in values], top_k=10**30)["indices"] == [2, 0, 1, 3]


def test_parameters_may_come_anywhere_in_rows_or_columns(plain):
    parts = {"parameters": {"top_k": 2, "keep": ["offer", "x"]}, "context": {"offer": "any"}}
    rows, columns = [{"x": 4, "offer": 1}, {"x": 1}, {"x": 9}], {"x": [4, 1, 9], "offer": [1, None, None]}
    expected = {"indices": [2, 0], "kept": {"offer": ["any", 1], "x": [9, 4]}}
    for key, sent, answer in (("instances", rows, "predictions"), ("inputs", columns, "outputs")):
        for body in ({key: sent, **parts}, {**parts, key: sent}):
            assert plain.client.post("/v1/models/root:predict", json=body).json() == {answer: [3, 2], **expected}
            reply = plain.client.post("/models/root/predict", json=body).json()
            assert list(reply) == [answer, "indices", "kept", "model", "version"]


def test_kept_fields_come_back_as_they_were_sent(plain):
    sent = ["1.50", '"\\u00e9\\ud800"', "18446744073709551616000", '{"a" : [1e2,null]}', "true"]
    rows = ",".join(f'{{"x": "4", "a\\"b": 0, "a\\u0022b":  {value} }}' for value in sent)
    body = f'{{"instances": [{rows}, {{}}], "context": null, "parameters": {{"keep": ["a\\"b", "x", "x", "none"]}}}}'
    text = plain.client.post("/models/root/predict", content=body.replace("{}", '{"x": 1}')).text
    assert f'"kept":{{"a\\"b":[{",".join(sent)},null],"x":["4","4","4","4","4",1],"none":[{"null," * 5}null]}}' in text
    assert "indices" not in text


def test_a_lone_features_values_without_a_name_can_be_kept(plain):
    for body in ({"instances": [4, {"x": 9}]}, {"inputs": [4, 9]}):
        reply = plain.client.post("/v1/models/root:predict", json=body | {"parameters": {"keep": ["x"], "top_k": 1}})
        assert reply.json()["kept"] == {"x": [9]}


def test_explain_names_each_rows_unknown_and_missing_features(demo):
    parameters = {"explain": True, "top_k": 3, "keep": ["offer"]}
    reply = post(demo, parameters, DEMO_ROWS, context=DEMO_CONTEXT).json()
    shared = {"user_id": 1, "clicked": 2}
    explained = [
        {"unknown": {**shared, "country": 1}, "missing": ["query"]},
        {"unknown": {**shared, "query": 2}, "missing": ["country"]},
        {"unknown": shared, "missing": ["query"]},
    ]
    assert reply["explained"] == [explained[position] for position in reply["indices"]]
    assert rawserve.load(demo_path(), device="cpu").answer(DEMO_ROWS, DEMO_CONTEXT, **parameters) == reply | {
        "predictions": pytest.approx(reply["predictions"], abs=1e-5)
    }
    operation = demo.client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    request = {"instances": DEMO_ROWS, "context": DEMO_CONTEXT, "parameters": parameters}
    jsonschema_rs.validate(operation["requestBody"]["content"]["application/json"]["schema"], request)
    jsonschema_rs.validate(operation["responses"]["200"]["content"]["application/json"]["schema"], reply)


def test_a_plain_file_explains_only_what_is_missing(plain):
    reply = post(plain, {"explain": True}, [row(1, x=1), row(2, tags=[])]).json()
    assert reply["explained"] == [{"unknown": {}, "missing": ["tags"]}, {"unknown": {}, "missing": ["x"]}]


def test_no_rows_and_no_parameters_are_answered(plain, echo):
    parameters = {"top_k": 1, "rank_by": "total", "keep": ["a"], "explain": True}
    reply = post(plain, parameters, []).json()
    assert reply == echo.answer([], **parameters)
    assert [reply[key] for key in ("predictions", "indices", "kept", "explained")] == [[], [], {"a": []}, []]
    for nothing in (None, {}, dict.fromkeys(parameters), {"explain": False}):
        assert post(plain, nothing, [row(1)]).json() == echo.answer(row(1))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        *(({"top_k": k}, "parameters.top_k: .* send a bare integer, 1 or more") for k in (0, -1, 1.5, "3", True, [1])),
        ({"top_k": 1}, 'parameters.rank_by: is missing.*"same_id", "same_x", "total"'),
        *(
            ({"top_k": 1, "rank_by": name}, "parameters.rank_by: .* is not an output")
            for name in ("same_word", "y", [])
        ),
        ({"rank_by": "total"}, "parameters.rank_by: it needs top_k"),
        ({"keep": "offer"}, 'parameters.keep: "offer" is not a list'),
        *(({"keep": ["offer", name]}, r"parameters.keep\[1\]: .* is not the name") for name in (1, "\ud800")),
        ({"keep": ["offer"] * 101}, "parameters.keep: has 101 names"),
        ({"explain": "yes"}, 'parameters.explain: "yes" is not true or false'),
        ({"kep": ["offer"]}, 'unknown parameter "kep"; the nearest known one is "keep"'),
        ({"keep": ["other"]}, r'instances\[0\]: unknown feature "offer"'),
    ],
)
def test_a_bad_parameter_is_refused_by_name_before_the_rows(plain, echo, parameters, message):
    rows = [row(1, offer="a")]
    with pytest.raises(rawserve.InputError, match=message) as caught:
        echo.answer(rows, **parameters)
    reply = plain.client.post("/predict", content=json.dumps({"instances": rows, "parameters": parameters}))
    assert (reply.status_code, reply.json()["error"]) == (400, str(caught.value))


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"instances": [], "parameters": [1]}, 400, "parameters: a list is not an object"),
        ({"instances": [{}] * 101, "parameters": {"explain": True}}, 400, "parameters.explain: the request has 101"),
        ({"inputs": {"price": [1], "a": [1, 2]}, "parameters": {"keep": ["a"]}}, 400, "inputs.a: has 2 rows"),
        ({"inputs": {"price": [1], "a": 1}, "parameters": {"keep": ["a"]}}, 400, "inputs.a: 1 is not a list"),
        ({"instances": [], "parameters": {"keep": [0] * 20_000}}, 413, "parameters: holds over 10000 values"),
        (
            {"instances": [{}] * 9000, "context": {"a": "a" * 2000}, "parameters": {"keep": ["a"]}},
            413,
            "parameters.keep",
        ),
    ],
)
def test_what_does_not_fit_the_request_is_refused(demo, body, status, message):
    reply = demo.client.post("/predict", json=body)
    assert reply.status_code == status
    assert reply.json()["error"].startswith(message)


def test_tf_serving_routes_take_the_same_parameters_and_no_others(plain):
    assert post(plain, {"top_k": 1}, [1, 4], "/v1/models/root:predict").json() == {"predictions": [2], "indices": [1]}
    reply = post(plain, {"topk": 1}, [1, 4], "/v1/models/root:predict")
    assert (reply.status_code, 'the nearest known one is "top_k"' in reply.json()["error"]) == (400, True)


def test_a_row_that_is_not_finite_fails_the_ranking(plain):
    reply = post(plain, {"top_k": 1}, [{"x": 4}, {"x": -1}], "/models/root/predict")
    assert (reply.status_code, reply.json()["error"]) == (500, "the model's output 'root' is not finite for row 1")


def test_parameters_inside_a_row_are_told_where_they_go(demo):
    reply = demo.client.post("/predict", json={"country": "DE", "parameters": {"explain": True}})
    assert reply.status_code == 400
    assert 'parameters go beside "instances"' in reply.json()["error"]
