"""The recipes that extend the app, each on a real server."""

import json
import sqlite3
from contextlib import closing

import pytest

import rawserve
from rawserve.api.paths import PREDICTION_PATHS
from rawserve.settings import demo_path
from tests.server import serve

TENSORS = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [4]}]}


@pytest.fixture(scope="module")
def model():
    return rawserve.load(demo_path(), device="cpu", threads=1)


def serve_recipe(name, *arguments, **env):
    return serve(*arguments, "--setup", f"models.recipes.{name}", "--drain-s=0", env=env or None, way="serve")


@pytest.mark.parametrize("function", ["as_middleware", "as_dependency"])
def test_own_authentication_guards_every_prediction_route(plain_folder, function):
    tokens = json.dumps({"good": "root", "other": "echo", "ops": "*"})
    with serve_recipe(f"app_auth:{function}", plain_folder, "--default-model=root", TOKENS=tokens) as server:
        version = server.client.post("/models/root/predict", json={"x": 1}, headers={"x-token": "good"}).json()[
            "version"
        ]
        for template in PREDICTION_PATHS:
            path, body = (
                template.format(name="root", version=version),
                TENSORS if "/v2" in template else {"instances": [{"x": 4}]},
            )
            for spelling in (path, f"{path}?a=b", path.replace("e", "%65")):
                for headers in ({}, {"x-token": "wrong"}):
                    assert server.client.post(spelling, json=body, headers=headers).status_code == 401, spelling
            admitted = server.client.post(path, json=body, headers={"x-token": "good"})
            assert admitted.status_code == (200 if "{name}" in template or function == "as_middleware" else 403), path
        refusal = server.client.post("/models/nope/predict", content=b" " * 200_000)
        assert (refusal.status_code, "root" in refusal.text) == (401, False)
        assert [server.client.get(path).status_code for path in ("/models", "/metrics", "/healthz")] == [401, 401, 200]
        assert "root" not in server.client.get("/openapi.json").text
        assert server.client.get("/metrics", headers={"x-token": "ops"}).status_code == 200
        other = server.client.post("/models/root/predict", json={"x": 4}, headers={"x-token": "other"})
        assert other.status_code == (403 if function == "as_dependency" else 200)


def test_offers_are_ranked_by_click_probability_times_bid(model):
    user, prices, bids = {"country": "DE"}, [5, 40, 90], [0.1, 0.3, 2.0]
    values = [click * bid for click, bid in zip(model.predict({"price": prices}, context=user), bids, strict=True)]
    offers = [{"id": str(at), "price": prices[at], "bid": bids[at]} for at in range(3)]
    with serve_recipe("app_bids:setup") as server:
        best = server.client.post("/offers", json={"user": user, "offers": offers, "slots": 2}).json()["offers"]
        assert best == [{"id": "2", "value": pytest.approx(values[2])}, {"id": "1", "value": pytest.approx(values[1])}]
        assert server.client.post("/offers", json={"user": user, "offers": []}).json()["offers"] == []
        refusal = server.client.post("/offers", json={"user": {"contry": "DE"}, "offers": offers})
        assert (refusal.status_code, "contry" in refusal.json()["error"]) == (400, True)


def test_route_scores_with_the_features_that_it_fetched(model, tmp_path):
    stored, items = {"country": "DE", "clicked": [17, 99]}, [{"price": 40}, {"price": 5}]
    with closing(sqlite3.connect(tmp_path / "users.db")) as store, store:
        store.execute("create table users (id text primary key, features text)")
        store.execute("insert into users values ('7', ?)", [json.dumps(stored)])
    with serve_recipe("app_features:setup", USERS=str(tmp_path / "users.db")) as server:
        for user, features in [("7", stored), ("8", {})]:
            reply, expected = (
                server.client.post(f"/users/{user}/best", json=items).json(),
                model.answer(items, {"user_id": user, **features}, top_k=10),
            )
            assert (reply["indices"], reply["predictions"]) == (
                expected["indices"],
                pytest.approx(expected["predictions"]),
            )


def test_span_of_a_prediction_continues_the_callers_trace():
    trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
    with serve_recipe("app_tracing:setup") as server:
        headers = {"traceparent": f"00-{trace}-{parent}-01"}
        assert server.client.post("/models/demo/predict", json={"price": 5}, headers=headers).status_code == 200
        server.predict([{"price": 5}])
        server.stop()
        traced, other = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
    assert (traced["context"]["trace_id"], traced["parent_id"]) == (f"0x{trace}", f"0x{parent}")
    assert (traced["name"], other["parent_id"]) == ("POST /models/{name}/predict", None)
