"""A compiled file in a real server, whose batches are so small that requests and searches are split."""

import gzip
import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

import rawmodel as rm
import rawserve
from rawserve.api.retrieval import RETRIEVAL_PATHS
from tests.graphs import save_rollout
from tests.server import WAYS, serve, wait_for

USERS = [{"user": at, "seen": list(range(at, 3 * at))} for at in range(8)]


@pytest.fixture(scope="module")
def folder(shop, items, tmp_path_factory):
    """`shop` has half of the items in version 1, and all in version 2."""
    folder = tmp_path_factory.mktemp("compiled")
    for version, catalogue in [("1", items[:150]), ("2", items)]:
        (folder / "shop" / version).mkdir(parents=True)
        rm.compile(
            shop, folder / "shop" / version / "model.onnx", context=list(USERS[0]), catalogue=catalogue, key="item"
        )
    rm.compile(shop, folder / "partial.onnx", context=["user"], catalogue=items, key="item")
    rm.compile(shop, folder / "bare.onnx", context=["user"])
    return folder


@pytest.fixture(scope="module", params=WAYS)
def server(request, folder):
    with serve(folder, "--default-model=shop", "--max-batch-rows=32", way=request.param) as server:
        yield server


@pytest.fixture(scope="module")
def scores(shop, items):
    """For each user, by item."""
    model = rawserve.load(shop, device="cpu")
    return [dict(enumerate(model.predict(items, context=user), 1)) for user in USERS]


def best(scores, count, but_for=()):
    return sorted(scores.keys() - set(but_for), key=scores.get, reverse=True)[:count]


def test_requests_that_share_batches_or_are_split_get_their_own_users_answers(server, scores):
    def ask(at):
        user, keys = at % len(USERS), list(range(1, [2, 9, 101, 301, 5][at % 5]))
        rows, wanted = [{"item": key} for key in keys], pytest.approx([scores[user][key] for key in keys], abs=1e-5)
        assert server.predict(rows, context=USERS[user]) == wanted
        assert server.predict([row | USERS[user] for row in rows]) == wanted
        exclude = [*best(scores[user], at % 3), 10**12]
        found = server.client.post(
            "/retrieve", json={"context": USERS[user], "top_k": len(keys), "exclude": exclude}
        ).json()
        expected = [scores[user][key] for key in best(scores[user], len(keys), exclude)]
        assert found["predictions"] == pytest.approx(expected, abs=1e-5)
        assert [scores[user][key] for key in set(found["items"]) & set(exclude)] == []
        assert [scores[user][key] for key in found["items"]] == pytest.approx(expected, abs=1e-5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(40)))


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/retrieve", {}, 400, "top_k: is missing"),
        ("/retrieve", {"top_k": 0}, 400, "top_k"),
        ("/retrieve", {"top_k": 10**6}, 413, "--max-request-rows"),
        ("/retrieve?exclude=5", {"top_k": 1}, 400, '"exclude" is not read here; it goes in the body'),
        ("/retrieve", [1], 400, "not an object"),
        ("/retrieve", {"top_k": 1, "exlude": []}, 400, '"exclude"'),
        ("/retrieve", {"top_k": 1, "exclude": 5}, 400, "exclude: 5 is not a list"),
        ("/retrieve", {"top_k": 1, "exclude": [1, 1.5]}, 400, "exclude[1]"),
        ("/retrieve", {"top_k": 1, "rank_by": "nope"}, 400, "rank_by"),
        ("/retrieve", {"top_k": 1, "context": {"item": 1}}, 400, "context.item"),
        ("/retrieve", {"top_k": 1, "context": {"usr": 1}}, 400, "usr"),
        ("/retrieve", {"top_k": 1, "context": {"user": "me"}}, 400, "context.user"),
        ("/retrieve", {"top_k": 1, "context": [1]}, 400, "context"),
        ("/models/partial/retrieve", {"top_k": 1}, 400, '"seen" is in neither'),
        ("/models/bare/retrieve", {"top_k": 1}, 400, "no catalogue"),
        ("/models/nope/retrieve", {"top_k": 1}, 404, "nope"),
    ],
)
def test_bad_search_names_its_cause_and_is_counted(server, path, body, status, words):
    before, reply = server.metric("requests_total", status=str(status)), server.client.post(path, json=body)
    assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text
    assert server.metric("requests_total", status=str(status)) == before + 1


def test_search_counts_as_a_request_and_in_no_distribution(server):
    def counts():
        names = ("feature_values_total", "feature_missing_total", "feature_unknown_total", "prediction_count")
        return server.metric("requests_total", status="200"), [server.metric(name) for name in names]

    (requests, others), body = counts(), gzip.compress(json.dumps({"context": {"user": 99}, "top_k": 3}).encode())
    assert len(server.client.post("/retrieve", content=body, headers={"content-encoding": "gzip"}).json()["items"]) == 3
    assert counts() == (requests + 1, others)
    unknown = server.metric("feature_unknown_total", feature="item")
    server.predict([{"item": 1}, {"item": 999}, {}])
    assert server.metric("feature_unknown_total", feature="item") == unknown + 1


def test_schema_has_the_route_only_for_a_model_that_can_retrieve(server):
    paths = server.client.get("/openapi.json").json()["paths"]
    assert {path for path in paths if "retrieve" in path} == {"/retrieve", "/models/shop/retrieve"}


def test_catalogues_roll_out_and_the_log_holds_the_keys_that_were_sent(folder, scores, tmp_path):
    (served := tmp_path / "served/shop").mkdir(parents=True)
    for version in "12":
        (served / version).symlink_to(folder / "shop" / version)
    save_rollout(served, "traffic = { 1 = 50, 2 = 50 }")
    with serve(served.parent, "--prediction-log", log := tmp_path / "log", "--drain-s=0") as server:

        def search(key):
            body = {"context": USERS[2], "top_k": 4}
            return server.client.post("/retrieve", json=body, headers={"x-routing-key": str(key)}).json()

        replies = [search(key) for key in range(20)]
        assert [search(key) for key in range(20)] == replies
        halves = {"1": dict(list(scores[2].items())[:150]), "2": scores[2]}
        assert {reply["version"]: reply["items"] for reply in replies} == {at: best(x, 4) for at, x in halves.items()}
        wait_for(lambda: server.metric("prediction_log_lines_total") == 160)
        server.stop()
    lines = [json.loads(line) for path in log.glob("*.jsonl") for line in path.read_text().splitlines()]
    assert len(lines) == 160
    for line in lines:
        assert (line["seen"], line["item"] in best(halves[line["_version"]], 4)) == (USERS[2]["seen"], True)
        assert line["_prediction"] == pytest.approx(scores[2][line["item"]], abs=1e-5)


def test_flood_of_searches_is_refused_by_itself_and_one_whose_client_left_never_runs(folder):
    with serve(folder / "shop/2/model.onnx", "--max-wait-ms=60000") as server:
        request = b'POST /retrieve HTTP/1.1\r\nHost: localhost\r\nContent-Length: 11\r\n\r\n{"top_k":1}'
        clients = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(130)]
        for client in clients:
            client.sendall(request)
        wait_for(lambda: server.metric("requests_total", status="503") == 2)
        assert server.metric("queue_rows") == 1
        for client in clients:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
        wait_for(lambda: server.metric("requests_total", status="499") == 128)
        assert server.metric("queue_rows") == 0


def test_key_guards_every_search_and_a_large_catalogue_is_refused(folder, tmp_path):
    (keys := tmp_path / "keys").write_text("a-long-enough-key")
    with serve(folder / "shop/2/model.onnx", f"--api-key-file={keys}", "--max-retrieve-items=299") as server:
        for path in RETRIEVAL_PATHS:
            assert server.client.post(path.format(name="model", version=1), json={"top_k": 1}).status_code == 401
        reply = server.client.post(
            "/retrieve", json={"top_k": 1}, headers={"authorization": "Bearer a-long-enough-key"}
        )
        assert (reply.status_code, "approximate index" in reply.text) == (413, True), reply.text
