import json
import os
import ssl
import subprocess

import httpx
import pytest

from tests.server import COMMAND, serve
from tests.wire import Wire, post


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def test_keys_guard_everything_but_health(plain_folder, tmp_path):
    (keys := tmp_path / "keys").write_bytes(b"\xef\xbb\xbffirst-key \r\n\r\n# retired-key\r\nsecond-key\r\n")
    with serve(plain_folder / "root.onnx", "--api-key-file", keys, env={"RAWSERVE_API_KEY": "third-key"}) as server:
        client = server.client
        for key in ("first-key", "second-key", "third-key"):
            assert client.post("/predict", json={"x": 4}, headers=bearer(key)).json()["predictions"] == [2]
        for headers in ({}, bearer("first"), bearer("# retired-key"), {"authorization": "Basic first-key"}):
            refusal = client.post("/predict", json={"x": 4}, headers=headers)
            assert (refusal.status_code, refusal.headers["www-authenticate"]) == (401, "Bearer")
        posts = ["/models/nope/predict", "/v1/models/root:predict", "/v2/models/root/infer"]
        assert {client.post(path, json={}).status_code for path in posts} == {401}
        gets = ["/models", "/metrics", "/v1/models/root/metadata", "/v2/models/root"]
        assert {client.get(path).status_code for path in gets} == {401}
        assert {client.get(path).status_code for path in ("/healthz", "/readyz", "/v2/health/ready", "/docs")} == {200}
        assert "root" not in client.get("/openapi.json").text
        client.headers.update(bearer("first-key"))
        assert "root" in client.get("/openapi.json").text
        assert server.metric("requests_total", model="root", status="401") == 6
        keys = ["first-key", "first-key", "wrong-key", "wrong-key", "first-key"]
        requests = [post({"x": 4}, "/predict", f"authorization: Bearer {key}") for key in keys]
        with Wire(server, b"".join([*requests, post({"x": 4})])) as wire:
            assert [wire.read().status for _ in range(6)] == [200, 200, 401, 401, 200, 401]
        assert "-key" not in server.log


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (["--api-key-file", os.devnull], {}, "holds no key"),
        ([], {"RAWSERVE_API_KEY": ""}, "holds no key"),
        ([], {"RAWSERVE_API_KEYS": "k", "RAWSERVE_SERVICE_HOST": "x"}, "the nearest is RAWSERVE_API_KEY"),
        (["--tls-cert-file", os.devnull], {}, "must be a PEM certificate"),
    ],
)
def test_door_that_would_be_left_open_is_an_error(flags, variables, message):
    command = [*COMMAND, "serve", "--port=0", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ | variables)
    assert result.returncode == 1
    assert message in result.stderr


def test_tls_serves_a_client_that_checks_the_certificate(plain_folder, make_certificate):
    cert, key = make_certificate()
    with serve(plain_folder / "root.onnx", "--tls-cert-file", cert, "--tls-key-file", key) as server:
        trust = ssl.create_default_context(cafile=cert)
        reply = httpx.post(f"{server.url}/predict", json={"x": 4}, verify=trust, trust_env=False)
        assert (reply.url.scheme, reply.json()["predictions"]) == ("https", [2])


def test_json_logs_carry_the_request_id_and_no_feature_value(plain_folder):
    with serve(plain_folder / "table.onnx", "--log-format", "json", "--access-log") as server:
        tricky = 'a" }, %s {x}'
        for id in (1, 31337, "hunter"):
            reply = server.client.post("/predict?id=31337", json={"id": id}, headers={"x-request-id": tricky})
            assert reply.headers["x-request-id"] == tricky
        with Wire(server, post({}, "/%0Aforged", "x-request-id: é")) as wire:
            assert "x-request-id" not in wire.read().headers
        metrics = server.client.get("/metrics").text
        entries = [json.loads(line) for line in server.log.splitlines()]
    assert [entry["status"] for entry in entries if entry.get("request_id") == tricky] == [200, 500, 400]
    labels = [line.rpartition(" ")[0] for line in metrics.splitlines()]
    assert not any(value in json.dumps([entries, labels]) for value in ("=31337", " 31337", "hunter"))
