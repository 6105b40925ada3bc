"""Columns that training left out, which clients may still send."""

import pytest

import rawmodel as rm
from rawmodel.graph.export import export_model
from tests.models.networks import Network, score
from tests.server import serve

ROW = {"user": 7}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("ignored") / "m.onnx"
    export_model(Network(rm.Spec({"user": rm.Id()}).fit([ROW]), score), path, ignored=["extra"])
    with serve(path) as running:
        yield running


def test_an_ignored_name_changes_no_answer_in_any_form(server):
    expected, extra = server.predict([ROW]), {"deep": [1, None]}
    assert server.predict([ROW | {"extra": extra}]) == server.predict([ROW], context={"extra": extra}) == expected
    assert (
        server.client.post("/predict", json={"inputs": {"user": [7], "extra": [extra]}}).json()["outputs"] == expected
    )
    tensors = [{"name": name, "shape": [1], "datatype": "INT64", "data": [7]} for name in ("user", "extra__values")]
    assert server.client.post("/v2/models/m/infer", json={"inputs": tensors}).json()["outputs"][0]["data"] == expected


def test_any_other_name_is_still_refused(server):
    reply = server.client.post("/predict", json={"instances": [ROW | {"extras": 1}]})
    assert (reply.status_code, 'unknown feature "extras"' in reply.json()["error"]) == (400, True)


def test_the_schema_and_the_description_name_it(server):
    assert '"extra":{"title":"ignored"}' in server.client.get("/openapi.json").text
    assert '"ignored":["extra"]' in server.client.get("/models").text
