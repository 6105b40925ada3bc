"""A real server follows `rollout.toml`. Version N multiplies by N."""

import shutil
import signal
import subprocess
from collections import Counter

import pytest

from tests.graphs import ROOT, save_graph, save_rollout, scaled
from tests.server import COMMAND, serve, wait_for

QUICK = ["--poll-s", "0.02", "--device", "cpu"]


def add_version(folder, number, text=None):
    return save_graph(folder / f"m/{number}/model.onnx", text or scaled(number))


@pytest.fixture
def folder(tmp_path):
    for number in (1, 2, 3):
        add_version(tmp_path, number)
    return tmp_path


def version_of(server, key=None, path="/predict"):
    reply = server.client.post(path, json={"x": 1}, headers={"X-Routing-Key": key} if key else {})
    assert reply.status_code == 200, reply.text
    assert reply.json()["predictions"] == [int(reply.json()["version"])]
    return reply.json()["version"]


def traffic(server):
    return server.client.get("/models").json()["models"][0]["traffic"]


def roll(server, folder, text, expected):
    save_rollout(folder / "m", text)
    wait_for(lambda: traffic(server) == expected)


def test_named_versions_are_live_on_every_route_and_others_are_not(folder):
    save_rollout(folder / "m", "traffic = { 1 = 0, 2 = 5 }")
    with serve(folder, *QUICK) as server:
        assert {version_of(server) for _ in range(20)} == {"2"}
        assert version_of(server, path="/models/m/versions/1/predict") == "1"
        assert server.predict([{"x": 1}], "/v1/models/m/versions/1:predict") == [1]
        absent = server.client.post("/models/m/versions/3/predict", json={"x": 1})
        assert (absent.status_code, absent.json()["error"]) == (404, 'model m serves version 1 and 2, not "3"')
        assert server.client.get("/v2/models/m").json()["versions"] == ["1", "2"]
        assert server.client.get("/v2/models/m/versions/1/ready").json()["ready"]
        for path, versions in {"/v1/models/m": ["2", "1"], "/v1/models/m/versions/1": ["1"]}.items():
            assert [each["version"] for each in server.client.get(path).json()["model_version_status"]] == versions
        index = [{"name": "m", "version": version, "state": "READY"} for version in "12"]
        assert server.client.post("/v2/repository/index").json() == index


def test_a_key_gets_one_version_in_every_worker_and_replica_and_metrics_tell_the_versions_apart(folder):
    save_rollout(folder / "m", "traffic = { 1 = 1, 2 = 1 }")
    keys = [f"user-{number}" for number in range(60)]
    with serve(folder, *QUICK, "--workers", 2) as server, serve(folder, *QUICK) as replica:
        wait_for(lambda: len(server.worker_pids()) == 2)
        server.client.headers["connection"] = "close"
        versions = [version_of(server, key) for key in keys]
        assert versions == [version_of(server, key) for key in keys] == [version_of(replica, key) for key in keys]
        refused = server.client.post("/predict", json={"x": "a"}, headers={"X-Routing-Key": keys[0]})
        assert refused.status_code == 400
        assert server.metric("version_requests_total", status="400", version=versions[0]) == 1
        assert set(versions) == {"1", "2"}
        for version, count in Counter(versions * 2).items():
            assert server.metric("version_requests_total", status="200", version=version) == count
            assert server.metric("version_duration_seconds_count", version=version) == count + (version == versions[0])
            assert server.metric("prediction_count", version=version, output="y") == count
            assert server.metric("prediction_sum", version=version, output="y") == count * int(version)
            assert server.metric("traffic_share", version=version) == 0.5


def test_requests_that_come_in_pieces_are_split_by_their_shares_too(folder):
    save_rollout(folder / "m", "traffic = { 1 = 1, 2 = 1 }")
    with serve(folder, *QUICK) as server:
        replies = [server.client.post("/predict", content=iter([b'{"x"', b": 1}"])).json() for _ in range(60)]
        assert {(each["version"], *each["predictions"]) for each in replies} == {("1", 1), ("2", 2)}


def test_going_back_loads_nothing_even_if_the_old_files_are_gone(folder):
    save_rollout(folder / "m", "traffic = { 1 = 0, 2 = 100 }")
    with serve(folder, *QUICK) as server:
        shutil.rmtree(folder / "m/1")
        wait_for(lambda: "it names version 1, but there is no 1/model.onnx" in server.log)
        roll(server, folder, "traffic = { 1 = 100, 2 = 0 }", {"1": 1, "2": 0})
        assert version_of(server) == "1"
        assert server.metric("model_loads_total", result="success") == 2


def test_going_back_to_a_version_that_refuses_made_up_values_works(folder):
    add_version(
        folder,
        4,
        "g (int64[B] id) => (int64[B] y) <int64[1] t = {7}, int64 k = {-90}> { at = Add(id, k) y = Gather(t, at) }",
    )
    save_rollout(folder / "m", "traffic = { 1 = 1 }")
    with serve(folder, *QUICK) as server:
        roll(server, folder, "traffic = { 4 = 1 }", {"4": 1})
        assert server.predict([{"id": 90}]) == [7]


def test_a_new_version_takes_nothing_until_the_file_says_so_and_all_once_the_file_is_gone(folder):
    save_rollout(folder / "m", "traffic = { 1 = 1 }")
    with serve(folder, *QUICK) as server:
        add_version(folder, 4)
        roll(server, folder, "traffic = { 1 = 1, 2 = 0 }", {"1": 1, "2": 0})
        assert version_of(server) == "1"
        (folder / "m/rollout.toml").unlink()
        wait_for(lambda: traffic(server) == {"4": 1})
        assert version_of(server) == "4"
        assert "rollout.toml is gone" in server.log
        assert 'version="1"' not in server.client.get("/metrics").text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("traffic = { 1 = 1, 2 }", "it is not TOML"),
        ("traffic = { 2 = 1, 5 = 1 }", "it names version 5, but there is no 5/model.onnx"),
        ("traffic = { 2 = 1 }\nshadow = 4", "it names version 4, but"),
    ],
)
def test_bad_file_changes_nothing_and_a_new_process_does_not_guess(folder, text, cause):
    save_rollout(folder / "m", "traffic = { 1 = 1 }")
    save_graph(folder / "other.onnx", ROOT)
    add_version(folder, 4).write_bytes(b"no model")
    with serve(folder, *QUICK, "--default-model", "m") as server:
        save_rollout(folder / "m", text)
        wait_for(lambda: f"rollout.toml: {cause}" in server.log)
        assert (traffic(server), version_of(server)) == ({"1": 1}, "1")
        assert server.metric("model_loads_total", result="failure") == 1
        with serve(folder, *QUICK) as new:
            assert new.client.post("/models/m/predict", json={"x": 1}).status_code == 503
            assert new.predict([{"x": 4}], "/models/other/predict") == [2]
            roll(server, folder, "traffic = { 2 = 1 }", {"2": 1})
            wait_for(lambda: new.client.post("/models/m/predict", json={"x": 1}).status_code == 200)


def test_lone_model_with_a_file_that_cannot_be_read_does_not_start(folder):
    (folder / "m/rollout.toml").symlink_to("nowhere")
    done = subprocess.run([*COMMAND, "serve", folder, "--port", "0"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "rollout.toml: No such file or directory" in done.stderr


def test_file_that_came_before_its_version_takes_effect_when_that_arrives(folder):
    save_rollout(folder / "m", "traffic = { 1 = 1 }")
    with serve(folder, "--poll-s", 0) as server:
        save_rollout(folder / "m", "traffic = { 1 = 1, 5 = 1 }")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "there is no 5/model.onnx" in server.log)
        add_version(folder, 5)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: traffic(server) == {"1": 0.5, "5": 0.5})


def test_live_version_that_is_overwritten_is_reloaded_and_survives_a_broken_copy(folder):
    save_rollout(folder / "m", "traffic = { 1 = 1, 2 = 0 }")
    with serve(folder, *QUICK) as server:
        path = add_version(folder, 1, scaled(10))
        wait_for(lambda: server.predict([{"x": 1}]) == [10])
        path.write_bytes(b"no model")
        wait_for(lambda: server.metric("model_loads_total", result="failure") == 1)
        assert server.predict([{"x": 1}]) == [10]
        assert server.metric("model_info") == 2


@pytest.mark.parametrize("place", ["rollout.toml", "m/2/rollout.toml", "m/rollouts.toml", "m/rollout.yaml"])
def test_misplaced_file_is_pointed_out(folder, place):
    (folder / place).write_text("traffic = { 1 = 1 }")
    with serve(folder, *QUICK) as server:
        assert f"{place} is ignored: use NAME/rollout.toml" in server.log


def test_renamed_feature_is_named_in_the_log_and_a_metric_and_so_it_is_on_the_way_back(folder):
    save_rollout(folder / "m", "traffic = { 1 = 1 }")
    add_version(folder, 4, scaled(4, "z"))
    with serve(folder, *QUICK) as server:
        roll(server, folder, "traffic = { 1 = 0, 2 = 0, 4 = 1 }", {"1": 0, "2": 0, "4": 1})
        assert 'm version 4 would break clients of version 1: "x" is gone\n' in server.log
        assert server.metric("schema_changed") == server.metric("schema_changed", version="4", feature="x") == 1
        roll(server, folder, "traffic = { 1 = 1 }", {"1": 1})
        assert 'm version 1 would break clients of version 4: "z" is gone\n' in server.log
        assert server.metric("schema_changed") == server.metric("schema_changed", version="1", feature="z") == 1


def test_lone_file_is_served_under_the_name_that_is_given(tmp_path):
    path = save_graph(tmp_path / "model.onnx", ROOT)
    with serve(path, "--model-name", "fraud") as server:
        assert (
            server.predict([{"x": 9}], "/v1/models/fraud:predict") == server.predict([{"x": 9}], "/invocations") == [3]
        )
        assert server.client.get("/ping").status_code == 200
    done = subprocess.run([*COMMAND, "serve", tmp_path, "--model-name=a"], capture_output=True, text=True, timeout=60)
    assert "--model-name is for one file" in done.stderr
