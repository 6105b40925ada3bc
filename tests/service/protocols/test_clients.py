"""Triton's and KServe's own clients, unmodified, against a real server."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PYTHON = ROOT / ".venv-clients/bin/python"
pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="needs the clients' environment, which `make test` makes")

WAYS = [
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
    return json.loads(run_client(ROOT / "tests/clients/drive.py", server.url, stdin=json.dumps(cases)))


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


def test_clients_see_health(from_demo):
    assert from_demo["health"] == {"triton": [True] * 3, "kserve v1": [True] * 2, "kserve v2": [True] * 3}
    assert from_demo["absent model"] == [False, False]


def test_examples_in_the_docs_print_the_answers_of_predict(demo):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/protocols.md").read_text(), re.DOTALL)
    printed = run_client("-c", "\n".join(examples).replace("localhost:8000", f"127.0.0.1:{demo.port}"))
    expected = demo.predict([{"country": "DE", "clicked": [17, 99]}, {"country": "FR", "clicked": []}])
    assert [json.loads(line) for line in printed.splitlines()] == [expected] * 3
