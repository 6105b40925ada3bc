"""Each part of a request is read or refused, but for those that a protocol defines and that change no answer."""

import pytest

TENSOR = {"name": "x", "shape": [1], "datatype": "FP32", "data": [25]}


def infer(server, **fields):
    return server.client.post("/v2/models/root/infer", json={"inputs": [TENSOR], **fields})


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"context": {"x": 1}}, 'the body: unknown key "context"; this protocol has no context'),
        ({"output": [{"name": "root"}]}, 'the body: unknown key "output"'),
        ({"`" * 1000: 1}, 'the body: unknown key "```'),
        ({"parameters": {"top_k": 1}}, 'parameters: unknown key "top_k"; this protocol does not take it'),
        ({"parameters": {"content_type": "base64"}}, 'parameters: content_type "base64" is not supported'),
        ({"inputs": [TENSOR | {"contents": [1]}]}, 'inputs[0]: unknown key "contents"'),
        ({"inputs": [TENSOR | {"parameters": {"content_type": "pillow_image"}}]}, "inputs[0].parameters: content_type"),
        ({"inputs": [TENSOR | {"parameters": {"shared_memory_region": "a"}}]}, "inputs[0].parameters: unknown key"),
        ({"outputs": [{"name": "root", "datatype": "FP64"}]}, 'outputs[0]: unknown key "datatype"'),
        ({"outputs": [{"name": "root", "parameters": {"content_type": "base64"}}]}, "outputs[0].parameters: content"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_v2_refuses_what_it_would_not_read(plain, fields, start):
    reply = infer(plain, **fields)
    assert (reply.status_code, reply.json()["error"][: len(start)]) == (400, start)
    assert len(reply.text) < 300


def test_v2_takes_what_triton_kserve_and_mlserver_define(plain):
    scheduling = {"priority": 1, "timeout": 5000, "sequence_id": "a", "sequence_start": True, "sequence_end": False}
    reply = infer(
        plain,
        model_name="root",
        parameters={**scheduling, "content_type": "pd", "headers": {"a": "b"}, "binary_data_output": False},
        inputs=[TENSOR | {"parameters": {"content_type": "np", "headers": None}}],
        outputs=[{"name": "root", "parameters": {"classification": 0, "content_type": None}}],
    )
    assert reply.json()["outputs"][0]["data"] == [5]


@pytest.mark.parametrize("path", ["/models/root/predict", "/v1/models/root:predict"])
def test_query_string_may_hold_a_gateways_keys_but_none_of_ours(plain, path):
    assert plain.predict([{"x": 25}], f"{path}?api_key=top_k&trace") == [5]
    for query, remedy in {"a=1&top_k=2": 'the body\'s "parameters"', "version=3": "the path"}.items():
        reply = plain.client.post(f"{path}?{query}", json={"instances": [{"x": 25}]})
        assert (reply.status_code, reply.json()["error"].endswith(remedy)) == (400, True)
