"""Triton's and KServe's own clients, unmodified, against a real server."""

import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-clients/bin/python"
pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="needs the clients' environment, which `make test` makes")

GRPC_WAYS = ["triton grpc plain", "triton grpc gzip", "kserve grpc raw", "kserve grpc typed"]
WAYS = [
    *GRPC_WAYS,
    *(f"triton {form} {compression}" for form in ("binary", "json") for compression in ("plain", "gzip", "deflate")),
    "kserve binary",
    "kserve json",
]
ROWS = [
    {"user_id": -1327713276778377323, "country": "FR", "clicked": [88, 166, 151], "query": "Best black, wireless"},
    {"user_id": 7, "country": "中文", "clicked": [], "query": ""},
    {"user_id": 2**53 + 1, "country": "DE", "clicked": [88], "query": "जीव विज्ञान"},
]
DEMO_TENSORS = [
    ("user_id", "UINT64", [row["user_id"] % 2**64 for row in ROWS]),
    ("country", "BYTES", [row["country"] for row in ROWS]),
    ("clicked__values", "INT64", [88, 166, 151, 88]),
    ("clicked__offsets", "INT32", [0, 3, 3, 4]),
    ("query", "BYTES", [row["query"] for row in ROWS]),
]


def run_client(*arguments, stdin=None):
    env = {**os.environ, "no_proxy": "*", "OTEL_SDK_DISABLED": "true"}
    done = subprocess.run([PYTHON, *arguments], input=stdin, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def drive(server, cases):
    answers = defaultdict(dict)
    for client in ("triton", "kserve"):
        driver = ROOT / f"tests/clients/drive_{client}.py"
        for title, ways in json.loads(
            run_client(driver, server.url, server.grpc_address, stdin=json.dumps(cases))
        ).items():
            answers[title] |= ways
    return dict(answers)


def echo_case(ids, words, values, offsets):
    tensors = [("id", "INT64", ids), ("word", "BYTES", words)]
    tensors += [("tags__values", "INT64", values), ("tags__offsets", "INT64", offsets)]
    return {"model": "echo", "tensors": tensors}


@pytest.fixture(scope="module")
def from_demo(demo):
    return drive(demo, {"rows": {"model": "demo", "rows": ROWS, "tensors": DEMO_TENSORS}})


@pytest.fixture(scope="module")
def from_echo(plain):
    cases = {
        "rows": echo_case([2**53 + 1, -(2**63)], ["é\0b", ""], [1, 2, 4], [0, 2, 3]),
        "empty lists": echo_case([1, 2], ["a", "b"], [], [0, 0, 0]),
        "no rows": echo_case([], [], [], [0]),
        "bad offsets": echo_case([1, 2], ["a", "b"], [1, 2], [0, 3, 2]),
        "too many rows": echo_case([1] * 51, ["a"] * 51, [], [0] * 52),
    }
    return drive(plain, cases)


@pytest.mark.parametrize("way", WAYS)
def test_client_gets_the_answers_of_predict(demo, from_demo, way):
    assert from_demo["rows"][way] == {"score": demo.predict(ROWS)}


def test_kserve_v1_client_gets_the_answers_of_predict(demo, from_demo):
    assert from_demo["rows"]["kserve v1"] == {"predictions": demo.predict(ROWS)}


@pytest.mark.parametrize("way", WAYS)
def test_client_reads_several_outputs_exactly(from_echo, way):
    expected = {"same_id": [2**53 + 1, -(2**63)], "same_word": ["é\0b", ""], "same_x": [-1, -1], "total": [3, 4]}
    assert from_echo["rows"][way] == expected
    assert from_echo["empty lists"][way]["total"] == [0, 0]
    assert from_echo["no rows"][way] == {name: [] for name in expected}


@pytest.mark.parametrize("way", WAYS)
def test_client_shows_the_place_of_bad_input(from_echo, way):
    assert "inputs.tags__offsets[2]" in from_echo["bad offsets"][way]


@pytest.mark.parametrize("way", GRPC_WAYS)
def test_grpc_client_gets_a_fitting_status(from_echo, way):
    assert from_echo["bad offsets"][way].startswith("[StatusCode.INVALID_ARGUMENT] inputs.tags__offsets[2]")
    assert from_echo["too many rows"][way].startswith("[StatusCode.RESOURCE_EXHAUSTED] inputs.id: has 51 rows")


def test_tritons_clients_read_the_config_and_the_index(demo, from_demo):
    for config in from_demo["config"].values():
        inputs = {
            each["name"]: (each["data_type"], *map(int, each["dims"]), each["optional"]) for each in config["input"]
        }
        assert (inputs["country"], inputs["clicked__offsets"]) == (("TYPE_STRING", -1, True), ("TYPE_INT64", -1, True))
        assert (config["name"], config["backend"]) == ("demo", "onnxruntime")
        assert [(each["name"], each["data_type"]) for each in config["output"]] == [("score", "TYPE_FP32")]
    index = [{"name": "demo", "version": demo.client.get("/models").json()["models"][0]["version"], "state": "READY"}]
    assert from_demo["index"] == {"http": index, "grpc": index}


def test_descriptor_is_that_of_the_proto_file_and_agrees_with_tritons(tmp_path):
    folder = ROOT / "service/rawserve/grpc"
    run_client("-m", "grpc_tools.protoc", "-I", folder, "-o", tmp_path / "new", "inference.proto")
    assert (tmp_path / "new").read_bytes() == (folder / "inference.binpb").read_bytes(), "run `make proto`"
    assert json.loads(run_client(ROOT / "tests/clients/compare_proto.py", tmp_path / "new")) == []


def test_clients_see_health(from_demo):
    clients = "triton", "kserve v2", "triton grpc", "kserve grpc"
    assert from_demo["health"] == {**{client: [True] * 3 for client in clients}, "kserve v1": [True] * 2}
    assert from_demo["absent model"] == {"triton": False, "kserve": False}


def test_examples_in_the_docs_print_the_answers_of_predict(demo):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/protocols.md").read_text(), re.DOTALL)
    examples = [code.replace("localhost:8000", f"127.0.0.1:{demo.port}") for code in examples]
    over_http = "\n".join(code for code in examples if "8001" not in code)
    (over_grpc,) = (code.replace("localhost:8001", demo.grpc_address) for code in examples if "8001" in code)
    printed = run_client("-c", over_http) + run_client("-c", over_grpc)
    expected = demo.predict([{"country": "DE", "clicked": [17, 99]}, {"country": "FR", "clicked": []}])
    assert [json.loads(line) for line in printed.splitlines()] == [expected] * 4
