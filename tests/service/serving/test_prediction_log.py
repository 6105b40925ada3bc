import gzip
import json
import resource
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np
import psutil
import pytest

import rawserve
from rawserve.settings import demo_path
from tests.graphs import ECHO, ROOT, WIDE, save_graph
from tests.server import COMMAND, serve, wait_for

OWN = ["_time", "_model", "_version", "_request_id", "_row", "_prediction"]
BIG = 2**64 - 1
ROW = {"user_id": BIG, "country": 'a\n"\u2028é', "clicked": [-(2**63), 2**53 + 1], "query": "Red shoes", "price": 0.1}
HUNG_DISK = """
import time
from rawserve.cli.commands import main
from rawserve.server import process
from rawserve.serving.observers.log_files import LogFile
def write(file, lines):
    print("the disk hangs", flush=True)
    time.sleep(3600)
LogFile.write, process._LAST_LINES_S = write, 0.1
main()
"""


def no_constant(name):
    raise ValueError(f"{name} is not JSON")


def lines_in(folder):
    texts = [line for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().splitlines()]
    return [json.loads(text, parse_constant=no_constant) for text in texts]


@contextmanager
def logging(folder, *flags, **options):
    with serve("--prediction-log", folder, "--drain-s", 0, "--device", "cpu", *flags, **options) as server:
        yield server


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Posts a body to the demo, and gives its reply and its lines."""
    folder = tmp_path_factory.mktemp("log")
    flags = "--prediction-log-file-s", 0.001, "--max-batch-rows", 4, "--ignore-unknown-features"
    with logging(folder, *flags) as server:

        def post(body, path="/predict", **headers):
            for old in folder.iterdir():
                old.unlink()
            reply = server.client.post(
                path, content=json.dumps(body) if type(body) in (dict, list) else body, headers=headers
            )
            assert reply.status_code == 200, reply.text
            return reply.json(), wait_for(lambda: lines_in(folder))

        yield post


def fields(lines):
    return [{name: value for name, value in line.items() if name not in OWN} for line in lines]


def tensor(name, datatype, data):
    return {"name": name, "datatype": datatype, "shape": [len(data)], "data": data}


def test_line_has_the_fields_as_sent_and_exactly_six_of_its_own(logged):
    before = datetime.now(UTC).replace(microsecond=0)
    reply, lines = logged({"instances": [ROW, {}]}, **{"x-request-id": 'r "1"'})
    for row, (line, sent, prediction) in enumerate(zip(lines, [ROW, {}], reply["predictions"], strict=True)):
        assert before <= datetime.fromisoformat(line.pop("_time")) <= datetime.now(UTC)
        own = {"_model": "demo", "_version": reply["version"], "_request_id": 'r "1"', "_row": row}
        assert line == {**sent, **own, "_prediction": prediction}


TENSORS = [
    tensor("user_id", "UINT64", [BIG]),
    tensor("country", "BYTES", [ROW["country"]]),
    tensor("clicked__values", "INT64", ROW["clicked"]),
    tensor("clicked__offsets", "INT32", [0, 2]),
    tensor("query", "BYTES", [ROW["query"]]),
    tensor("price", "FP32", [0.1]),
]
FORMS = {
    "bare row": ("/predict", ROW, [ROW]),
    "list": ("/predict", [ROW, ROW], [ROW, ROW]),
    "indented, with a byte order mark": (
        "/predict",
        "\ufeff" + json.dumps([ROW], indent=1).replace("\n", "\r\n"),
        [ROW],
    ),
    "columns": ("/predict", {"inputs": {name: [value] * 2 for name, value in ROW.items()}}, [ROW, ROW]),
    "odd columns": ("/predict", {"inputs": {"price": [1], "a": 5, "b": [1, 2], "c": [{}]}}, [{"price": 1, "c": {}}]),
    "column twice": ("/predict", '{"inputs": {"price": 7, "price": [1]}}', [{"price": 1}]),
    "context": (
        "/predict",
        {"instances": [{"price": 0.1}, {"price": 0.1}], "context": ROW | {"price": None}},
        [ROW] * 2,
    ),
    "missing beside a context": (
        "/predict",
        {"context": {"price": 2, "note": "all"}, "instances": [{"price": "NA", "note": "own"}, {"note": None}]},
        [{"price": 2, "note": "own"}, {"price": 2, "note": "all"}],
    ),
    "missing in a context": ("/predict", {"context": {"price": "NA"}, "inputs": {"price": [3]}}, [{"price": 3}]),
    "NaN": ("/predict", '{"price": NaN, "more": {"a": [Infinity, 1]}}', [{"price": None, "more": {"a": [None, 1]}}]),
    "our own names": ("/predict", {"price": 1, "_row": 9, "_prediction": 9, "time": 5}, [{"price": 1, "time": 5}]),
    "half a surrogate pair": (
        "/predict",
        r'{"price": 1, "\ud800": {"a": "\udc00"}}',
        [{"price": 1, "\ud800": {"a": "\udc00"}}],
    ),
    "base64": ("/v1/models/demo:predict", {"instances": [{"country": {"b64": "REU="}}]}, [{"country": "DE"}]),
    "base64 in a context, and of no text": (
        "/v1/models/demo:predict",
        {"instances": [{"image": {"b64": "/w=="}}], "context": {"country": {"b64": "REU="}}, "signature_name": ""},
        [{"image": {"b64": "/w=="}, "country": "DE"}],
    ),
    "tensors": ("/v2/models/demo/infer", {"inputs": TENSORS}, [ROW]),
}


@pytest.mark.parametrize(("path", "body", "expected"), FORMS.values(), ids=FORMS)
def test_every_form_of_request_is_logged_as_rows_that_score_the_same(logged, path, body, expected):
    _, lines = logged(body, path)
    assert fields(lines) == expected
    again = rawserve.load(demo_path(), device="cpu").predict(fields(lines), ignore_unknown=True)
    assert [line["_prediction"] for line in lines] == pytest.approx(again, abs=1e-6)
    assert [line["_row"] for line in lines] == list(range(len(lines)))
    assert len({line["_request_id"] for line in lines}) == 1


def test_all_rows_of_a_large_ranked_request_are_logged_in_order(logged):
    rows = [{"price": price, "offer": "x" * 30_000} for price in range(11)]
    body = gzip.compress(json.dumps({"instances": rows, "parameters": {"top_k": 3}}).encode())
    reply, lines = logged(body, **{"content-encoding": "gzip"})
    assert fields(lines) == rows
    assert [lines[index]["_prediction"] for index in reply["indices"]] == reply["predictions"]


def test_id_of_an_open_inference_reply_is_the_one_in_the_log(logged):
    reply, (line,) = logged({"inputs": TENSORS}, "/v2/models/demo/infer")
    assert line["_request_id"] == reply["id"]


def test_a_stop_finishes_private_files_for_each_model_with_only_what_was_answered(tmp_path):
    save_graph(tmp_path / "models/_echo.onnx", ECHO)
    save_graph(tmp_path / "models/one.onnx", "g (string[B] s) => (string[B] t) { t = Identity(s) }")
    with logging(folder := tmp_path / "new/log", tmp_path / "models", "--workers", 2) as server:
        server.wait_for_workers(2)
        (answer,) = server.predict([{"id": 7, "word": "w"}], "/models/_echo/predict")
        server.predict(["a", {"b64": "Yg=="}, {"s": "c"}], "/v1/models/one:predict")
        assert server.client.post("/models/one/predict", json={"s": []}).status_code == 400
        wait_for(lambda: server.metric("prediction_log_lines_total") == 4)
        assert lines_in(folder) == []
        server.stop()
    assert [path.name.split("-")[0] for path in sorted(folder.iterdir())] == ["echo", "one"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600, 0o600]
    assert [line["_prediction"] for line in lines_in(folder)] == [answer, "a", "b", "c"]
    assert fields(lines_in(folder))[1:] == [{"s": text} for text in "abc"]


def test_a_share_of_whole_requests_is_logged_in_files_of_a_size(tmp_path):
    with logging(tmp_path, "--prediction-log-share", 0.25, "--prediction-log-file-bytes", 2000) as server:
        for _ in range(400):
            server.predict([ROW, ROW])
        server.stop()
    assert 50 < len(lines := lines_in(tmp_path)) / 2 < 150
    assert np.bincount([line["_row"] for line in lines]).tolist() == [len(lines) / 2] * 2
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 5000


def test_next_process_finishes_the_file_of_a_killed_one_but_not_of_a_living_one(tmp_path):
    with logging(tmp_path) as living:
        living.predict([{"price": 1}])
        wait_for(lambda: living.metric("prediction_log_lines_total"))
        (in_use,) = tmp_path.iterdir()
        with logging(tmp_path) as killed:
            killed.predict([{"price": 2}])
            wait_for(lambda: killed.metric("prediction_log_lines_total"))
        (left,) = set(tmp_path.iterdir()) - {in_use}
        with left.open("ab") as file:
            file.write(b'{"price": 3, "_ti')
        with logging(tmp_path):
            assert fields(lines_in(tmp_path)) == [{"price": 2}]
            assert in_use.exists()


def test_full_disk_drops_and_counts_lines_and_leaves_no_half_line(tmp_path):
    with logging(tmp_path) as server:
        process, (_, most) = psutil.Process(server.process.pid), resource.getrlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (100_000, most))
        server.predict([{"price": 1}])
        wait_for(lambda: server.metric("prediction_log_lines_total") == 1)
        server.predict([{"query": "a" * 60_000}] * 3)
        wait_for(lambda: server.metric("prediction_log_dropped_total", reason="failed") == 3)
        assert "the prediction log drops lines: [Errno 27] File too large" in server.log
        server.predict([{"price": 2}])
        server.process.send_signal(signal.SIGINT)
        server.process.wait(30)
    assert sorted(line["price"] for line in lines_in(tmp_path)) == [1, 2]


def test_hung_disk_delays_no_request_and_no_stop(tmp_path):
    with logging(tmp_path / "log", command=[sys.executable, "-c", HUNG_DISK]) as server:
        server.predict([{"price": 1}])
        wait_for(lambda: "the disk hangs" in server.log)
        for _ in range(80):
            assert server.client.post("/predict", content=b'{"price": 1}' + b" " * 2**20).status_code == 200
        assert server.metric("prediction_log_dropped_total", reason="slow") > 0
        server.stop()
        assert "the prediction log is cut short" in server.log


def test_context_or_predictions_that_would_make_huge_lines_are_dropped_and_counted(tmp_path):
    save_graph(tmp_path / "models/root.onnx", ROOT)
    save_graph(tmp_path / "models/wide.onnx", WIDE)
    with logging(tmp_path / "log", tmp_path / "models", "--ignore-unknown-features", "--max-batch-rows=2") as server:
        server.predict([{"x": 1}] * 100, "/models/root/predict", context={"note": "x" * 2**20})
        wait_for(lambda: server.metric("prediction_log_dropped_total", model="root", reason="too_large") == 100)
        assert server.client.post("/models/wide/predict", json=[{"x": 0}] * 2).status_code == 200
        wait_for(lambda: server.metric("prediction_log_dropped_total", model="wide", reason="too_large") == 2)


def test_folder_that_cannot_be_written_is_refused_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    command = [*COMMAND, "serve", "--port", "0", "--prediction-log", tmp_path / "file"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert f"cannot write to --prediction-log {tmp_path}/file: it is not a folder" in done.stderr
