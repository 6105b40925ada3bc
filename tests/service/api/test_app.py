"""`create_app` and `Service`, in this process."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from fastapi import Depends, FastAPI, HTTPException, Request, Response, WebSocket
from fastapi.testclient import TestClient
from starlette.responses import PlainTextResponse
from starlette.testclient import WebSocketDenialResponse
from starlette.websockets import WebSocketDisconnect

import rawserve
from rawserve.settings import demo_path
from tests.graphs import save_graph, save_rollout, scaled
from tests.server import sum_of, wait_for

OFFERS = [{"offer": "a", "price": 30}, {"offer": "b", "price": 5, "country": "??"}, {"offer": "c"}]


@pytest.fixture
def make_app(plain_folder):
    return lambda **settings: rawserve.create_app(plain_folder / "root.onnx", device="cpu", **settings)


def answer(client, *arguments, **keywords):
    """From another thread and loop than the app's, as a route that is not async would."""
    return asyncio.run(client.app.state.service.answer(*arguments, **keywords))


def test_app_can_run_twice_and_leaves_no_thread_behind(make_app, tmp_path):
    app, before = make_app(prediction_log=tmp_path), set(threading.enumerate())
    for runs in (1, 2):
        with TestClient(app) as client:
            assert client.post("/predict", json={"x": 4}).json()["predictions"] == [2]
            assert sum_of(client.get("/metrics").text, "requests_total", status="200") == runs
        assert len(list(tmp_path.glob("*.jsonl"))) == runs
    assert isinstance(app.state.service, rawserve.Service)
    wait_for(lambda: set(threading.enumerate()) <= before)


def test_mounted_app_serves_once_its_lifespan_is_entered_and_says_so_until_then(make_app):
    scoring = make_app(api_key="k")

    @asynccontextmanager
    async def lifespan(_):
        async with scoring.router.lifespan_context(scoring):
            yield

    for outer, status in [(FastAPI(), 503), (FastAPI(lifespan=lifespan), 200)]:
        outer.mount("/ml", scoring)
        with TestClient(outer) as client:
            replies = (
                client.get("/ml/readyz"),
                client.post("/ml/predict", json={"x": 4}, headers={"authorization": "Bearer k"}),
            )
            assert [(reply.status_code, "lifespan" in reply.text) for reply in replies] == [(status, status == 503)] * 2
            assert client.post("/ml/predict", json={"x": 4}).status_code == 401
            assert "/ml/openapi.json" in client.get("/ml/docs").text


@pytest.mark.parametrize(
    ("keywords", "variables", "words"),
    [
        ({"tls_cert_file": "cert.pem"}, {}, "tls_cert_file is set, but only `rawserve serve`"),
        ({}, {"RAWSERVE_WORKERS": "2"}, "RAWSERVE_WORKERS is set, but only"),
        ({"max_batch_row": 5}, {}, "the nearest is max_batch_rows"),
        ({"max_batch_rows": 0}, {}, "max_batch_rows is 0"),
    ],
)
def test_setting_that_cannot_be_honoured_is_an_error(make_app, monkeypatch, keywords, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=words):
        make_app(**keywords)


def test_keys_guard_a_users_routes_mounts_and_websockets_before_their_middleware(make_app):
    app, seen = make_app(api_key="k"), []
    app.post("/")(lambda: "own")
    app.mount("/files", PlainTextResponse("own"))

    @app.websocket("/socket")
    async def greet(socket: WebSocket):
        await socket.accept()
        await socket.send_text("own")

    @app.middleware("http")
    async def note(request, call_next):
        seen.append(request.url.path)
        return await call_next(request)

    with TestClient(app) as client:
        assert [client.post("/").status_code, client.get("/files/a").status_code, seen] == [401, 401, []]
        with pytest.raises(WebSocketDisconnect), client.websocket_connect("/socket"):
            pass
        client.headers["authorization"] = "Bearer k"
        with client.websocket_connect("/socket") as socket:
            assert [client.post("/").json(), client.get("/files/a").text, socket.receive_text()] == ["own"] * 3


def test_dependency_may_read_the_body_set_a_header_and_be_overridden(make_app):
    async def sign(request: Request, response: Response):
        if b"9" in await request.body():
            raise HTTPException(403, "no nines")
        response.headers["x-signed"] = "yes"

    with TestClient(app := make_app(dependencies=[Depends(sign)])) as client:
        reply = client.post("/predict", json={"x": 4})
        assert (reply.json()["predictions"], reply.headers["x-signed"]) == ([2], "yes")
        assert client.post("/predict", json={"x": 9}).json() == {"detail": "no nines"}
        app.dependency_overrides[sign] = lambda: None
        assert client.post("/predict", json={"x": 9}).json()["predictions"] == [3]


def test_limit_on_bodies_holds_for_a_users_route_with_or_without_a_length(make_app):
    app = make_app(max_body_bytes=100)

    @app.post("/size")
    async def size(request: Request):
        return len(await request.body())

    with TestClient(app) as client:
        assert [client.post("/size", content=body).json() for body in (b"a" * 100, iter([b"a" * 50] * 2))] == [100] * 2
        assert {client.post("/size", content=body).status_code for body in (b"a" * 101, iter([b"a" * 51] * 2))} == {413}


@pytest.mark.parametrize("parameters", [{}, {"top_k": 2, "keep": ["offer"]}, {"explain": True, "keep": ["offer"]}])
def test_service_answers_as_the_model_and_as_predict_do(parameters):
    rows = OFFERS if parameters else [{"price": 5}, {}]
    expected = rawserve.load(demo_path(), device="cpu").answer(rows, {"clicked": [17]}, **parameters)
    with TestClient(rawserve.create_app(device="cpu")) as client:
        posted = client.post(
            "/predict", json={"instances": rows, "context": {"clicked": [17]}, "parameters": parameters}
        )
        assert answer(client, rows, {"clicked": [17]}, **parameters) == posted.json() == expected
        assert answer(client, [])["predictions"] == []


def test_calls_at_once_share_a_batch_and_a_cancelled_one_never_runs(make_app):
    async def scenario(service):
        async with service.running():
            calls = [asyncio.create_task(service.answer({"x": x * x})) for x in range(9)]
            await asyncio.sleep(0)
            calls.pop().cancel()
            assert [reply["predictions"] for reply in await asyncio.gather(*calls)] == [[x] for x in range(8)]
            return service.metrics.scrape().decode()

    scrape = asyncio.run(scenario(make_app(max_wait_ms=50).state.service))
    assert [sum_of(scrape, f"batch_rows_{part}") for part in ("count", "sum")] == [1, 8]
    assert sum_of(scrape, "requests_total", status="499") == 1


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ({"rows": {"x": "a"}}, 400),
        ({"rows": [{"x": 1}] * 3}, 413),
        ({"rows": [], "model": "b"}, 404),
        ({"rows": {"x": -1}}, 500),
    ],
)
def test_error_that_a_route_lets_pass_gets_the_status_of_predict_and_counts_once(make_app, call, status):
    app = make_app(max_request_rows=2)

    @app.post("/own")
    async def own(call: dict):
        return await app.state.service.answer(**call)

    with TestClient(app) as client:
        reply = client.post("/own", json=call)
        assert sum_of(client.get("/metrics").text, "requests_total", status=str(status)) == 1
        direct = client.post(f"/models/{call.get('model', 'root')}/predict", json=call["rows"])
        assert (reply.status_code, direct.status_code) == (status, status)
        assert reply.json()["error"].split(": ")[-1] == direct.json()["error"].split(": ")[-1]


def test_calls_follow_the_rollout_and_reach_the_shadow(tmp_path):
    for version in (1, 2, 3):
        save_graph(tmp_path / f"m/{version}/model.onnx", scaled(version))
    save_rollout(tmp_path / "m", "traffic = { 1 = 1, 2 = 1 }\nshadow = 3")
    with TestClient(rawserve.create_app(tmp_path, device="cpu")) as client:
        versions = [answer(client, {"x": 1}, routing_key=key)["version"] for key in range(20)]
        posted = [client.post("/predict", json={"x": 1}, headers={"x-routing-key": str(key)}) for key in range(20)]
        assert (versions, set(versions)) == ([reply.json()["version"] for reply in posted], {"1", "2"})
        wait_for(lambda: sum_of(client.get("/metrics").text, "shadow_difference_count") == 40)


def test_log_has_a_calls_rows_as_they_were_under_its_requests_id(tmp_path):
    app, user = rawserve.create_app(device="cpu", prediction_log=tmp_path), 2**64 - 1
    table = pd.DataFrame({"user_id": np.array([user], np.uint64), "price": [np.nan], "at": [datetime(2025, 3, 4)]})

    @app.post("/own")
    async def own():
        rows = [{"user_id": np.uint64(user), "clicked": np.array([17, 99]), "query": b"red"}]
        replies = [await app.state.service.answer(each, {"country": "DE"}, keep=["at"]) for each in (rows, table)]
        rows[0]["user_id"] = 0
        return [reply["predictions"][0] for reply in replies]

    with TestClient(app) as client:
        scores = client.post("/own", headers={"x-request-id": "r1"}).json()
    lines = [json.loads(line) for file in tmp_path.glob("*.jsonl") for line in file.read_text().splitlines()]
    assert [(line["_request_id"], line["user_id"], line["_prediction"]) for line in lines] == [
        ("r1", user, score) for score in scores
    ]
    logged = [{name: value for name, value in line.items() if name[0] != "_" and name != "at"} for line in lines]
    assert rawserve.load(demo_path(), device="cpu").predict(logged) == pytest.approx(scores)


def test_no_spelling_of_a_public_path_reaches_a_users_route_without_a_key(make_app):
    app = make_app(api_key="k")
    app.api_route("/{anything:path}", methods=["GET", "HEAD"], include_in_schema=False)(
        lambda anything: Response(status_code=299)
    )
    with TestClient(app) as client:
        public = ["/ping", "/", "/docs", "/openapi.json", "/static-offline-docs/swagger-ui.css"]
        assert {client.request(method, path).status_code for method in ("GET", "HEAD") for path in public} == {200}
        near = ["/static-offline-docs/a%0Ab", "/static-offline-docs/x", "/healthz%0A", "/docs/"]
        assert {client.get(path).status_code for path in near} == {401}
        assert client.head("/models", headers={"authorization": "Bearer k"}).status_code == 200


def test_dependency_guards_predictions_and_websockets_whenever_it_is_added(make_app):
    def deny():
        raise HTTPException(403)

    app = make_app()
    app.router.on_startup.append(lambda: app.router.dependencies.append(Depends(deny)))
    app.add_api_websocket_route("/socket", lambda: None, dependencies=[Depends(deny)])
    with TestClient(app) as client:
        assert client.post("/predict", json={"x": 4}).status_code == 403
        with pytest.raises(WebSocketDenialResponse) as denial, client.websocket_connect("/socket"):
            pass
        assert denial.value.status_code == 403
        app.router.dependencies.clear()
        assert client.post("/predict", json={"x": 4}).status_code == 200


def test_bad_row_on_a_websocket_closes_it_with_the_cause(make_app):
    app = make_app()

    @app.websocket("/socket")
    async def score(socket: WebSocket):
        await socket.accept()
        await app.state.service.answer({"x": "a"})

    with TestClient(app) as client, client.websocket_connect("/socket") as socket:
        closing = socket.receive()
    assert (closing["code"], "is not a number" in closing["reason"]) == (1008, True)


def test_app_that_would_lose_a_guard_does_not_start(make_app):
    including, clashing = FastAPI(), make_app()
    including.include_router(make_app(api_key="k").router)
    clashing.post("/models/{model}/predict")(lambda model: None)
    for app, words in [(including, "mount this app"), (clashing, "own routes")]:
        with pytest.raises(ValueError, match=words), TestClient(app):
            pass


def test_body_counts_while_middleware_holds_it_and_a_length_beside_chunks_is_not_trusted(make_app):
    app, held = make_app(max_body_bytes=300_000), []

    @app.middleware("http")
    async def read(request, call_next):
        held.append((len(await request.body()), app.state.service.uploads.total))
        return await call_next(request)

    with TestClient(app) as client:
        assert client.post("/predict", content=b'{"x": 4}'.ljust(200_000)).json()["predictions"] == [2]
        lying = {"content-length": "1", "transfer-encoding": "chunked"}
        assert client.post("/predict", content=b" " * 400_000, headers=lying).status_code == 413
    assert (held, app.state.service.uploads.total) == ([(200_000, 200_000)], 0)


def test_log_takes_a_kept_field_that_is_not_valid_text(make_app, tmp_path):
    with TestClient(make_app(prediction_log=tmp_path)) as client:
        assert answer(client, {"x": 4, "name": "\ud800"}, keep=["name"])["kept"] == {"name": ["\ud800"]}
