import json
import socket
import subprocess
from itertools import islice

import pytest

from rawserve.bench.report import LOST, Outcome, Percentiles, Report
from rawserve.bench.rows import file_bodies, made_rows
from rawserve.bench.service import ServedModel
from rawserve.bench.summary import figures
from rawserve.signature.features import Category, Id, Number, Vector
from rawserve.signature.lists import CategoryList, IdList, NumberList, Text, VectorList
from tests.server import serve


@pytest.fixture
def bench(command):
    return lambda url, *flags: command("bench", url, "--duration", 0.2, *flags)


@pytest.fixture(scope="module")
def guarded(plain_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    cert, key = folder / "cert.pem", folder / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", cert]
    subprocess.run(make, check=True, capture_output=True)
    flags = ["--tls-cert-file", cert, "--tls-key-file", key, "--default-model", "echo", "--max-request-rows", 9]
    with serve(plain_folder, *flags, env={"RAWSERVE_API_KEY": "sesame"}) as server:
        server.cert = cert
        yield server


@pytest.fixture
def url(guarded, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(guarded.cert))
    monkeypatch.setenv("RAWSERVE_API_KEY", "sesame")
    return guarded.url


def test_figures_agree_with_the_servers_counts(bench, demo):
    requests, rows = demo.metric("requests_total", status="200"), demo.metric("batch_rows_sum")
    code, out, _ = bench(demo.url, "--connections", 1, "--rows", 3, "--json")
    result = json.loads(out)
    assert (code, result["failures"], result["server"]["mean_batch_rows"]) == (0, {}, 3)
    assert demo.metric("requests_total", status="200") - requests == result["succeeded"] + 1
    assert demo.metric("batch_rows_sum") - rows == 3 * (result["succeeded"] + 1)
    assert list(result["server"]["stage_mean_ms"]) == ["decode", "queue", "collate", "infer", "encode"]


@pytest.mark.parametrize(
    ("route", "flags", "model"),
    [("/", [], "echo"), ("/predict", ["--model", "table"], "table"), ("/v1/models/root:predict", [], "root")],
)
def test_open_loop_reaches_the_named_model_over_tls_with_a_key(bench, url, route, flags, model):
    code, out, _ = bench(url + route, "--rate", 20, *flags)
    assert code == 0
    assert all(part in out for part in (f"model       {model} ", "p99.9", "was due", "none (of 4 sent)", "infer"))


def test_failures_are_counted_by_status_and_the_label_is_dropped(bench, url, tmp_path):
    (data := tmp_path / "rows.jsonl").write_text('{"id": 1, "label": 0}\n{"id": 99, "label": 1}\n')
    _, out, err = bench(url, "--model", "table", "--data", data, "--rate", 20, "--json")
    assert json.loads(out)["failures"] == {"500": 2}
    assert 'lacks: "label"' in err


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        (["--model", "nope"], "", "one of: echo, root, slow, table"),
        (["--rows", 10], "", "got 413"),
        (["--rate", "nan"], "", "--rate is nan"),
        (["--rate", 1, "--connections", 1], "", "not both"),
        (["--api-key-file", "file"], "wrong", "answered 401"),
        (["--data", "rows.csv"], "", "JSON Lines"),
        (["--data", "absent"], "", "No such file"),
        (["--data", "file"], "", "has no row"),
        (["--model", "table", "--data", "file"], '{"id": 1}\n{"id": 1.5}', "line 2: "),
        (["--model", "table", "--data", "file"], '{"id": 1}\n\n{"id"', "line 3: not valid JSON"),
    ],
)
def test_mistake_is_one_line(bench, url, tmp_path, monkeypatch, flags, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text(text)
    line, out, _ = bench(url, *flags)
    assert message in line
    assert (line.count("\n"), out) == (0, "")


def test_server_that_cannot_be_reached_or_trusted_is_one_line(bench, guarded):
    assert "SSL_CERT_FILE" in bench(guarded.url)[0]
    assert "such as http://" in bench(f"127.0.0.1:{guarded.port}")[0]
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        assert "Connection refused" in bench(f"http://127.0.0.1:{held.getsockname()[1]}")[0]


def served(example, **kinds):
    features = tuple(kind(name=name, tensor=name, **fields) for name, (kind, fields) in kinds.items())
    return ServedModel("m", "1", "CPU", 1, features, {"instances": [example]})


def test_made_rows_vary_and_fit_every_kind():
    model = served(
        {"id": 7, "word": "DE", "text": "Good, day"},
        id=(Id, {"dtype": "int8"}),
        word=(Category, {}),
        x=(Number, {}),
        grid=(Vector, {"shape": (2, 3)}),
        ids=(IdList, {"weights": "dwell"}),
        words=(CategoryList, {"weights": "dwell", "max_length": 3}),
        dwell=(NumberList, {}),
        path=(VectorList, {"shape": (2,)}),
        text=(Text, {"max_length": 4}),
    )
    rows = list(islice(made_rows(model), 100))
    assert all(len({str(row[name]) for row in rows}) > 10 for name in rows[0])
    assert {(7, "DE")} < {(row["id"], row["word"]) for row in rows}
    for row in rows:
        assert len(row["ids"]) == len(row["words"]) == len(row["dwell"]) <= 3
        assert (list(map(len, row["grid"])), set(map(len, row["path"]))) == ([3, 3], {2})
        assert row["id"] < 128
        assert len(row["text"].split()) <= 4


@pytest.mark.parametrize("form", ["\ufeff%s\r\n\r\n%s\r\n%s", "\n[\n%s,\n%s, %s]\n"])
def test_file_keeps_its_ids_exact(tmp_path, form):
    a, b, c = rows = [{"id": 2**64 - 1}, {"id": -(2**63)}, {"id": 2**53 + 1}]
    (path := tmp_path / "rows.json").write_bytes((form % tuple(map(json.dumps, rows))).encode())
    bodies = file_bodies(path, served({}, id=(Id, {})), 2, pytest.fail)
    assert [json.loads(body)["instances"] for body in bodies] == [[a, b], [c, a]]


@pytest.mark.parametrize(("share", "late_s", "warned"), [(0.3, 0.001, False), (0.95, 0.001, True), (0.3, 0.05, True)])
def test_busy_or_late_generator_is_owned_up_to(share, late_s, warned):
    times = Percentiles.of([late_s])
    result = figures(Report(1, 2, 2, 0, {LOST: Outcome(2, times, times)}, 0, times, share), 1, None, None)
    assert ("bottleneck" in str(result["warnings"]), result["failures"]) == (warned, {"lost": 2})
