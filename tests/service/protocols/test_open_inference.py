import json
import struct

import numpy as np
import pytest

from rawserve.artifact.manifest import Manifest, Output
from rawserve.signature.features import Vector
from rawserve.signature.lists import VectorList
from tests.graphs import save_graph
from tests.server import serve, wait_for

HEADER_LENGTH = "Inference-Header-Content-Length"


def tensor(name, datatype, data, shape=None):
    """`data` is a list, or the tensor's bytes."""
    return {"name": name, "datatype": datatype, "shape": [len(data)] if shape is None else shape, "data": data}


def infer(server, tensors, model="echo", **fields):
    inputs, binary = [], b""
    for one in map(dict, tensors):
        if isinstance(one["data"], bytes):
            binary += one["data"]
            one["parameters"] = {"binary_data_size": len(one.pop("data"))}
        inputs.append(one)
    header = json.dumps({"inputs": inputs, **fields}).encode()
    headers = {HEADER_LENGTH: str(len(header))} if binary else {}
    return server.client.post(f"/v2/models/{model}/infer", content=header + binary, headers=headers)


def columns(reply):
    assert reply.status_code == 200, reply.text
    return {output["name"]: output["data"] for output in reply.json()["outputs"]}


def tags(values, offsets, datatype="INT64"):
    return [tensor("tags__values", "INT64", values), tensor("tags__offsets", datatype, offsets)]


ID, WORD = tensor("id", "INT64", [1, 2]), tensor("word", "BYTES", ["a", "b"])


def test_reply_echoes_the_id_and_features_left_out_are_missing(plain):
    reply = infer(plain, [ID, WORD], id="first")
    assert (reply.json()["id"], reply.json()["model_name"]) == ("first", "echo")
    assert columns(reply) == {"same_id": [1, 2], "same_word": ["a", "b"], "same_x": [-1, -1], "total": [0, 0]}


@pytest.mark.parametrize(
    "ids",
    [
        tensor("id", "UINT64", [2**64 - 1, 2**53 + 1]),
        tensor("id", "UINT64", struct.pack("<2Q", 2**64 - 1, 2**53 + 1), [2, 1]),
        tensor("id", "INT64", [[-1], [2**53 + 1]], [2, 1]),
        tensor("id", "BYTES", ["-1", str(2**53 + 1)]),
    ],
)
def test_ids_stay_exact_in_every_form(plain, ids):
    assert columns(infer(plain, [ids, WORD]))["same_id"] == [-1, 2**53 + 1]


@pytest.mark.parametrize(("datatype", "bound"), [("FP32", 2**24), ("FP64", 2**53)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_list_takes_floats_as_ids_only_while_they_are_exact(plain, datatype, bound, sign):
    def send(value):
        values = tensor("tags__values", datatype, [float(sign * value), 0.0])
        return infer(plain, [ID, WORD, values, tensor("tags__offsets", "INT64", [0, 1, 2])])

    assert columns(send(bound - 1))["total"] == [sign * (bound - 1), 0]
    assert "too large to hold an id exactly" in send(bound).json()["error"]


def test_outputs_own_choice_of_binary_wins_and_their_order_is_kept(plain):
    outputs = [{"name": "total"}, {"name": "same_id", "parameters": {"binary_data": False}}, {"name": "same_word"}]
    reply = infer(plain, [ID, WORD, *tags([5, 6], [0, 0, 2])], outputs=outputs, parameters={"binary_data_output": True})
    length = int(reply.headers[HEADER_LENGTH])
    assert json.loads(reply.content[:length])["outputs"] == [
        {"name": "total", "datatype": "INT64", "shape": [2], "parameters": {"binary_data_size": 16}},
        {"name": "same_id", "datatype": "INT64", "shape": [2], "data": [1, 2]},
        {"name": "same_word", "datatype": "BYTES", "shape": [2], "parameters": {"binary_data_size": 10}},
    ]
    assert reply.content[length:] == struct.pack("<2qIsIs", 0, 11, 1, b"a", 1, b"b")


@pytest.mark.parametrize(
    ("tensors", "status", "message"),
    [
        ([ID, *tags([1, 2], [0, 3, 2])], 400, "inputs.tags__offsets[2]: is 2, after 3"),
        ([ID, *tags([1, 2], [0, 1, 3])], 400, "inputs.tags__offsets[2]: is 3; the last offset"),
        ([ID, *tags([1, 2], [0, 1, 1])], 400, "inputs.tags__offsets[2]: is 1; the last offset"),
        ([ID, *tags([1, 2], [1, 1, 2])], 400, "inputs.tags__offsets[0]: is 1; offsets start at 0"),
        ([ID, *tags([1, 2], [0, 2])], 400, "inputs.tags: has 1 rows, but id has 2"),
        ([ID, *tags([1, 2], [0, 1.5, 2], "FP32")], 400, "inputs.tags__offsets[1]: "),
        ([ID, *tags([], [])], 400, "inputs.tags__offsets: is empty"),
        ([ID, tags([1], [])[0]], 400, "needs tags__offsets beside it"),
        ([ID, tensor("tags", "INT64", [1, 2])], 400, "send it as tags__values and tags__offsets"),
        ([ID, *tags([1] * 501, [0, 0, 501])], 413, "inputs.tags[1]: has 501 values"),
        ([tensor("id", "INT64", [1], [2**40])], 413, "--max-request-rows"),
        ([tensor("tags__values", "INT64", b"1", [2**40])], 413, "--max-request-values"),
        ([tensor("id", "INT64", [], [0, 2**60])], 400, "inputs.id: has shape"),
        ([tensor("id", "INT64", [1], [])], 400, "inputs.id: has shape []"),
        ([tensor("id", "INT64", [1], [-1])], 400, "inputs[0].shape[0]: "),
        ([tensor("id", "INT64", [1], [2])], 400, "inputs.id: has 1 values, but shape [2] takes 2"),
        ([tensor("id", "INT64", [[1, 2], []], [2, 1])], 400, "is not nested as shape [2, 1]"),
        ([tensor("id", "INT64", b"1234", [1])], 400, "inputs.id: has 4 bytes, but INT64 of shape [1] takes 8"),
        ([tensor("id", "INT128", [1])], 400, 'unknown datatype "INT128"'),
        ([tensor("id", "INT64", None, [1])], 400, 'needs either "data"'),
        ([tensor("id", "FP32", [2.0**24])], 400, "too large to hold an id exactly"),
        ([tensor("id", "FP32", struct.pack("<f", 2**24 + 1), [1])], 400, "too large to hold an id exactly"),
        ([tensor("id", "FP64", struct.pack("<d", 2**53 + 1), [1])], 400, "too large to hold an id exactly"),
        ([tensor("x", "FP64", struct.pack("<d", 1e39), [1])], 400, "inputs.x[0]: 1e+39 does not fit float32"),
        ([tensor("word", "BYTES", b"\xff\xff\xff\xffa", [1])], 400, "inputs.word[0]: runs past"),
        ([tensor("word", "BYTES", b"\1\0\0\0a\0", [2])], 400, "inputs.word[1]: runs past"),
        ([tensor("word", "BYTES", b"\1\0\0\0ab", [1])], 400, "has 6 bytes, but its 1 strings take 5"),
        ([tensor("word", "BYTES", b"\1\0\0\0\xff", [1])], 400, "inputs.word[0]: is not UTF-8"),
        ([ID, ID], 400, "inputs.id: is sent twice"),
        ([ID], 400, "inputs.word[0]: is missing"),
        ([tensor("words", "BYTES", ["a"])], 400, 'the nearest known one is "word"'),
    ],
)
def test_bad_tensor_is_refused_with_its_place(plain, tensors, status, message):
    reply = infer(plain, tensors)
    assert reply.status_code == status
    assert message in reply.json()["error"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"outputs": [{"name": "sum"}]}, 'outputs[0]: unknown output "sum"'),
        ({"outputs": [{"name": "total", "parameters": {"classification": 2}}]}, "not supported"),
        ({"id": "\ud800"}, "id: "),
    ],
)
def test_bad_field_is_refused_with_its_place(plain, fields, message):
    reply = infer(plain, [ID, WORD], **fields)
    assert reply.status_code == 400
    assert message in reply.json()["error"]


@pytest.mark.parametrize(
    ("length", "binary", "message"),
    [
        ("-1", 8, HEADER_LENGTH),
        ("9999", 8, HEADER_LENGTH),
        (None, 7, "binary_data_size: is 8, but 7 bytes are left"),
        (None, 9, "9 bytes follow the JSON"),
    ],
)
def test_lengths_must_add_up_to_the_body(plain, length, binary, message):
    one = {"name": "id", "datatype": "INT64", "shape": [1], "parameters": {"binary_data_size": 8}}
    header = json.dumps({"inputs": [one]}).encode()
    headers = {HEADER_LENGTH: length or str(len(header))}
    reply = plain.client.post("/v2/models/echo/infer", content=header + bytes(binary), headers=headers)
    assert reply.status_code == 400
    assert message in reply.json()["error"]


@pytest.mark.parametrize("value", [1, -1])
def test_binary_tensors_without_the_header_are_told_of_it(plain, value):
    one = {"name": "id", "datatype": "INT64", "shape": [1], "parameters": {"binary_data_size": 8}}
    body = json.dumps({"inputs": [one]}).encode() + struct.pack("<q", value)
    reply = plain.client.post("/v2/models/echo/infer", content=body)
    assert (reply.status_code, HEADER_LENGTH in reply.json()["error"]) == (400, True)


def test_vectors_travel_under_their_client_names(tmp_path):
    graph = """g (float[B, 2] a, float[N, 2] b__values, int64[M] b__offsets) => (float[B, 2] c)
      <int64[1] axis = {0}> { sum = ReduceSum(b__values, axis)  c = Add(a, sum) }"""
    features = (Vector(name="start", tensor="a", shape=(2,)), VectorList(name="steps", tensor="b", shape=(2,)))
    outputs = (Output(name="end", tensor="c", dtype="float32", shape=(2,)),)
    path = save_graph(tmp_path / "walk.onnx", graph, Manifest(features=features, outputs=outputs))
    tensors = [
        tensor("start", "FP32", [[1, 2]], [1, 2]),
        tensor("other", "INT8", b"skipped", [7]),
        tensor("steps__values", "FP16", np.array([[10, 20], [100, 200]], "<f2").tobytes(), [2, 2]),
        tensor("steps__offsets", "UINT8", b"\0\2", [2]),
    ]
    with serve(path, "--ignore-unknown-features", "--max-request-rows", 1) as server:
        assert infer(server, tensors, "walk").json()["outputs"] == [
            {"name": "end", "datatype": "FP32", "shape": [1, 2], "data": [111, 222]}
        ]
        assert infer(server, [], "walk").json()["outputs"][0]["shape"] == [0, 2]
        assert infer(server, tensors[1:2], "walk").status_code == 400
        assert server.metric("requests_total", model="walk", status="200") == 2


def test_metadata_lists_lists_as_two_tensors_and_text_as_one(demo):
    metadata = demo.client.get("/v2/models/demo").json()
    assert [(one["name"], one["datatype"], one["shape"]) for one in metadata["inputs"] + metadata["outputs"]] == [
        ("user_id", "INT64", [-1]),
        ("country", "BYTES", [-1]),
        ("clicked__values", "INT64", [-1]),
        ("clicked__offsets", "INT64", [-1]),
        ("query", "BYTES", [-1]),
        ("price", "FP32", [-1]),
        ("score", "FP32", [-1]),
    ]
    assert demo.client.get("/v2").json()["extensions"] == ["binary_tensor_data"]


def test_every_example_in_the_openapi_schema_is_answered(demo):
    examples = {
        path: item["post"]["requestBody"]["content"]["application/json"]["example"]
        for path, item in demo.client.get("/openapi.json").json()["paths"].items()
        if "post" in item and path != "/v2/repository/index"
    }
    assert {"/predict", "/v1/models/demo:predict", "/v2/models/demo/infer"} <= set(examples)
    expected = demo.predict(examples["/predict"]["instances"])
    for path, example in examples.items():
        reply = demo.client.post(path, json=example)
        assert (columns(reply)["score"] if "infer" in path else reply.json()["predictions"]) == expected


def test_draining_server_is_live_but_not_ready():
    with serve("--drain-s", 60) as server:
        server.process.terminate()
        wait_for(lambda: not server.is_ready())
        live, ready = (server.client.get(f"/v2/health/{kind}") for kind in ("live", "ready"))
        assert (live.status_code, live.json()) == (200, {"live": True})
        assert (ready.status_code, ready.json()["ready"]) == (503, False)
