"""Bodies that are decoded, and replies that are encoded, off the event loop."""

import gzip
import json
import sys

import pytest

from tests.graphs import ECHO, save_graph
from tests.server import serve, wait_for
from tests.wire import Wire, post

GAPS = "g (float[B, 3] x) => (bool[B, 3] gaps) { gaps = IsNaN(x) }"
PANICKING = """
from rawserve.cli.commands import main
from rawserve.protocols.json_replies import JsonEncoder
encode = JsonEncoder.encode
JsonEncoder.encode = lambda self, arrays, counts: encode(self, arrays, [9] if counts == [2] else counts)
main()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    save_graph(folder / "echo.onnx", ECHO)
    save_graph(folder / "gaps.onnx", GAPS)
    with serve(folder, "--default-model", "echo") as server:
        yield server


def rows(count):
    return [{"id": str(2**64 - 1 - at), "word": f"é{at}", "tags": [str(at)] * 20} for at in range(count)]


@pytest.mark.parametrize("headers", [{}, {"content-encoding": "gzip"}])
def test_large_request_gets_each_of_its_rows_in_order(server, headers):
    body = json.dumps(rows(5000)).encode()
    reply = server.client.post("/predict", content=gzip.compress(body) if headers else body, headers=headers)
    answers = [(one["same_id"], one["same_word"], one["total"]) for one in reply.json()["predictions"]]
    assert answers == [(-1 - at, f"é{at}", 20 * at) for at in range(5000)]


def test_fault_at_the_end_of_a_large_request_has_its_place_and_the_next_request_is_answered_after_it(server):
    with Wire(server, post([*rows(5000), {"id": 1.5}]) + post(rows(1))) as wire:
        assert wire.read().json() == {"error": "instances[5000].id: 1.5 is not an integer id"}
        assert wire.read().status == 200


def test_client_that_leaves_during_the_decoding_holds_no_upload_bytes(plain_folder):
    with serve(plain_folder / "echo.onnx", "--max-upload-bytes", 1000) as server:
        Wire(server, post(rows(10_000))).close()
        wait_for(lambda: server.metric("requests_total") == 1)
        # A body this far over the budget is let in only while nothing else holds any of it.
        wait_for(lambda: server.client.post("/predict", json=rows(2000)).status_code == 200)
        assert server.metric("queue_rows") == 0


def test_small_gzip_of_too_many_values_is_refused_in_little_memory(server):
    body = gzip.compress(json.dumps([{"id": 1, "word": "", "tags": ["1"] * 400}] * 8000, separators=",:").encode())
    before = server.resident_bytes()
    reply = server.client.post("/predict", content=body, headers={"content-encoding": "gzip"})
    assert (reply.status_code, "at least 2000" in reply.text, "--max-request-values" in reply.text) == (413, True, True)
    assert server.resident_bytes() - before < 100e6


@pytest.mark.parametrize(
    ("path", "body", "key"),
    [
        ("/models/gaps/predict", '[{"x": [1, null, NaN]}]', "predictions"),
        ("/v1/models/gaps:predict", '{"inputs": [[1, null, NaN]]}', "outputs"),
        (
            "/v2/models/gaps/infer",
            '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, null, NaN]}]}',
            "outputs",
        ),
    ],
)
def test_gap_in_a_plain_files_floats_reaches_the_graph_as_nan(server, path, body, key):
    (answer,) = server.client.post(path, content=body).json()[key]
    assert (answer["data"] if "/v2/" in path else answer) == [False, True, True]


def test_panic_in_the_core_is_a_500_for_that_request_alone(plain_folder):
    """The core is asked for more rows than a batch has, which only a bug could do."""
    with serve(plain_folder / "root.onnx", command=[sys.executable, "-c", PANICKING]) as server:
        assert server.client.post("/predict", json=[{"x": 4}, {"x": 9}]).status_code == 500
        assert server.predict([{"x": 4}]) == [2]
        assert "panicked" in server.log
