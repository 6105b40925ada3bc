"""A real server follows `rollout.toml`. Version N multiplies by N."""

import re
import shutil
import signal
import subprocess
from collections import Counter
from itertools import count

import pytest

from tests.graphs import ROOT, save_graph, save_rollout, scaled
from tests.server import COMMAND, serve, wait_for

QUICK = ["--poll-s", "0.02", "--device", "cpu"]


def save_versions(folder, rollout=None):
    for number in (1, 2, 3):
        save_graph(folder / f"{number}/model.onnx", scaled(number))
    if rollout is not None:
        save_rollout(folder, rollout)


class WatchedModel:
    """One model of a server, and its folder."""

    def __init__(self, server, folder):
        self.server, self.folder, self.name = server, folder, folder.name
        self.path = f"/models/{self.name}/predict"

    def add_version(self, number, text=None):
        return save_graph(self.folder / f"{number}/model.onnx", text or scaled(number))

    def answering_version(self, key=None, path=None):
        reply = self.server.client.post(path or self.path, json={"x": 1}, headers={"X-Routing-Key": key} if key else {})
        assert reply.status_code == 200, reply.text
        assert reply.json()["predictions"] == [int(reply.json()["version"])]
        return reply.json()["version"]

    def traffic(self):
        models = self.server.client.get("/models").json()["models"]
        return next((each["traffic"] for each in models if each["name"] == self.name), None)

    def roll(self, text, expected):
        save_rollout(self.folder, text)
        wait_for(lambda: self.traffic() == expected)

    def metric(self, name, **labels):
        return self.server.metric(name, model=self.name, **labels)

    def wait_for_refusal(self, cause):
        wait_for(lambda: f"{self.name}/rollout.toml: {cause}" in self.server.log)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    save_graph((folder := tmp_path_factory.mktemp("rollouts")) / "other.onnx", ROOT)
    with serve(folder, *QUICK) as server:
        yield server, folder, count()


@pytest.fixture
def deploy(shared, tmp_path):
    """Gives the module's server a new model, with versions 1 to 3 and this rollout, until the test ends."""
    server, folder, numbers = shared
    model = WatchedModel(server, folder / f"m{next(numbers)}")

    def add(rollout):
        save_versions(tmp_path / "new", rollout)
        (tmp_path / "new").rename(model.folder)
        wait_for(model.traffic)
        return model

    yield add
    model.folder.rename(tmp_path / "old")


def test_named_versions_are_live_on_every_route_and_others_are_not(deploy):
    model = deploy("traffic = { 1 = 0, 2 = 5 }")
    client, name = model.server.client, model.name
    assert {model.answering_version() for _ in range(20)} == {"2"}
    assert model.answering_version(path=f"/models/{name}/versions/1/predict") == "1"
    assert model.server.predict([{"x": 1}], f"/v1/models/{name}/versions/1:predict") == [1]
    absent = client.post(f"/models/{name}/versions/3/predict", json={"x": 1})
    assert (absent.status_code, absent.json()["error"]) == (404, f'model {name} serves version 1 and 2, not "3"')
    assert client.get(f"/v2/models/{name}").json()["versions"] == ["1", "2"]
    assert client.get(f"/v2/models/{name}/versions/1/ready").json()["ready"]
    for path, versions in {f"/v1/models/{name}": ["2", "1"], f"/v1/models/{name}/versions/1": ["1"]}.items():
        assert [each["version"] for each in client.get(path).json()["model_version_status"]] == versions
    index = [each for each in client.post("/v2/repository/index").json() if each["name"] == name]
    assert index == [{"name": name, "version": version, "state": "READY"} for version in "12"]


def test_a_key_gets_one_version_in_every_worker_and_replica_and_metrics_tell_the_versions_apart(deploy, tmp_path):
    replica, keys = deploy("traffic = { 1 = 1, 2 = 1 }"), [f"user-{number}" for number in range(60)]
    folder = shutil.copytree(replica.folder, tmp_path / "models" / replica.name)
    with serve(folder.parent, *QUICK, "--workers", 2) as server:
        server.wait_for_workers(2)
        server.client.headers["connection"] = "close"
        model = WatchedModel(server, folder)
        versions = list(map(model.answering_version, keys))
        assert versions == list(map(model.answering_version, keys)) == list(map(replica.answering_version, keys))
        refused = server.client.post("/predict", json={"x": "a"}, headers={"X-Routing-Key": keys[0]})
        assert refused.status_code == 400
        assert server.metric("version_requests_total", status="400", version=versions[0]) == 1
        assert set(versions) == {"1", "2"}
        for version, times in Counter(versions * 2).items():
            assert server.metric("version_requests_total", status="200", version=version) == times
            assert server.metric("version_duration_seconds_count", version=version) == times + (version == versions[0])
            assert server.metric("prediction_count", version=version, output="y") == times
            assert server.metric("prediction_sum", version=version, output="y") == times * int(version)
            assert server.metric("traffic_share", version=version) == 0.5


def test_requests_that_come_in_pieces_are_split_by_their_shares_too(deploy):
    model = deploy("traffic = { 1 = 1, 2 = 1 }")
    replies = [model.server.client.post(model.path, content=iter([b'{"x"', b": 1}"])).json() for _ in range(60)]
    assert {(each["version"], *each["predictions"]) for each in replies} == {("1", 1), ("2", 2)}


def test_going_back_loads_nothing_even_if_the_old_files_are_gone(deploy):
    model = deploy("traffic = { 1 = 0, 2 = 100 }")
    shutil.rmtree(model.folder / "1")
    model.wait_for_refusal("it names version 1, but there is no 1/model.onnx")
    model.roll("traffic = { 1 = 100, 2 = 0 }", {"1": 1, "2": 0})
    assert model.answering_version() == "1"
    assert model.metric("model_loads_total", result="success") == 2


def test_going_back_to_a_version_that_refuses_made_up_values_works(deploy):
    cold = "g (int64[B] id) => (int64[B] y) <int64[1] t = {7}, int64 k = {-90}> { at = Add(id, k) y = Gather(t, at) }"
    model = deploy("traffic = { 1 = 1 }")
    model.add_version(4, cold)
    model.roll("traffic = { 4 = 1 }", {"4": 1})
    assert model.server.predict([{"id": 90}], model.path) == [7]


def test_a_new_version_takes_nothing_until_the_file_says_so_even_if_the_file_is_gone(deploy):
    model = deploy("traffic = { 1 = 1 }")
    model.add_version(4)
    model.roll("traffic = { 1 = 1, 2 = 0 }", {"1": 1, "2": 0})
    wait_for(lambda: f"{model.name}/4 is ignored: the model's rollout does not name version 4" in model.server.log)
    (model.folder / "rollout.toml").unlink()
    wait_for(lambda: f"{model.name}/rollout.toml: it is gone, and its last rollout stays" in model.server.log)
    assert (model.traffic(), model.answering_version()) == ({"1": 1, "2": 0}, "1")
    assert model.metric("model_loads_total", result="failure") == 1
    model.roll("traffic = { 4 = 1, 1 = 0 }", {"1": 0, "4": 1})
    (model.folder / "rollout.toml").unlink()
    wait_for(lambda: model.traffic() == {"4": 1})
    own = [line for line in model.server.client.get("/metrics").text.splitlines() if f'model="{model.name}"' in line]
    assert set(re.findall(r'version="(\d+)"', "".join(own))) == {"4"}


BAD_FILES = {
    "traffic = { 1 = 1, 2 }": "it is not TOML",
    "traffic = { 2 = 1, 5 = 1 }": "it names version 5, but there is no 5/model.onnx",
    "traffic = { 2 = 1, 4 = 1 }": "it names version 4, but",
}


@pytest.mark.parametrize(("text", "cause"), BAD_FILES.items())
def test_bad_file_changes_nothing(deploy, text, cause):
    model = deploy("traffic = { 1 = 1 }")
    model.add_version(4).write_bytes(b"no model")
    save_rollout(model.folder, text)
    model.wait_for_refusal(cause)
    assert (model.traffic(), model.answering_version()) == ({"1": 1}, "1")
    assert model.metric("model_loads_total", result="failure") == 1
    model.roll("traffic = { 2 = 1 }", {"2": 1})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("traffic = { 2 = 1 }\nshadow = 5", "it names version 5, but there is no 5/model.onnx"),
        ("traffic = { 2 = 1, 5 = 0 }", "it names version 5, but there is no 5/model.onnx"),
        ('traffic = { 2 = 1 }\nshadow = "v3"', 'shadow: "v3" is not a version'),
    ],
)
def test_fault_in_a_version_without_traffic_is_a_failed_load_and_the_traffic_is_served(deploy, text, cause):
    model = deploy(text)
    model.wait_for_refusal(cause)
    assert (model.traffic(), model.answering_version()) == ({"2": 1}, "2")
    assert model.metric("model_loads_total", result="failure") == 1
    if "5" in text:
        model.add_version(5)
        wait_for(lambda: model.traffic() == {"2": 1, "5": 0})


def test_new_process_does_not_guess_what_a_bad_file_means(tmp_path):
    save_graph(tmp_path / "other.onnx", ROOT)
    folders = [tmp_path / f"m{number}" for number in range(len(BAD_FILES))]
    for folder, text in zip(folders, BAD_FILES, strict=True):
        save_versions(folder, text)
        save_graph(folder / "4/model.onnx", ROOT).write_bytes(b"no model")
    with serve(tmp_path, *QUICK) as server:
        assert server.predict([{"x": 4}], "/models/other/predict") == [2]
        for model in (WatchedModel(server, folder) for folder in folders):
            assert server.client.post(model.path, json={"x": 1}).status_code == 503
            model.roll("traffic = { 2 = 1 }", {"2": 1})
            assert model.answering_version() == "2"


def test_lone_model_with_a_file_that_cannot_be_read_does_not_start(tmp_path):
    save_versions(tmp_path / "m")
    (tmp_path / "m/rollout.toml").symlink_to("nowhere")
    done = subprocess.run([*COMMAND, "serve", tmp_path, "--port", "0"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "rollout.toml: No such file or directory" in done.stderr


def test_file_that_came_before_its_version_takes_effect_when_that_arrives(tmp_path):
    save_versions(tmp_path / "m", "traffic = { 1 = 1 }")
    with serve(tmp_path, "--poll-s", 0) as server:
        model = WatchedModel(server, tmp_path / "m")
        save_rollout(model.folder, "traffic = { 1 = 1, 5 = 1 }")
        server.process.send_signal(signal.SIGHUP)
        model.wait_for_refusal("it names version 5, but there is no 5/model.onnx")
        model.add_version(5)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: model.traffic() == {"1": 0.5, "5": 0.5})


def test_live_version_that_is_overwritten_is_reloaded_and_survives_a_broken_copy(deploy):
    model = deploy("traffic = { 1 = 1, 2 = 0 }")
    path = model.add_version(1, scaled(10))
    wait_for(lambda: model.server.predict([{"x": 1}], model.path) == [10])
    path.write_bytes(b"no model")
    wait_for(lambda: model.metric("model_loads_total", result="failure"))
    assert model.server.predict([{"x": 1}], model.path) == [10]
    assert model.metric("model_info") == 2


@pytest.mark.parametrize("place", ["../rollout.toml", "2/rollout.toml", "rollouts.toml", "rollout.yaml"])
def test_misplaced_file_is_pointed_out(deploy, place):
    model = deploy(None)
    (path := (model.folder / place).resolve()).write_text("traffic = { 1 = 1 }")
    wait_for(lambda: f"{path} is ignored: use NAME/rollout.toml" in model.server.log)
    assert model.traffic() == {"3": 1}


def test_renamed_feature_is_named_in_the_log_and_a_metric_and_so_it_is_on_the_way_back(deploy):
    model = deploy("traffic = { 1 = 1 }")
    model.add_version(4, scaled(4, "z"))
    model.roll("traffic = { 1 = 0, 2 = 0, 4 = 1 }", {"1": 0, "2": 0, "4": 1})
    assert f'{model.name} version 4 would break clients of version 1: "x" is gone' in model.server.log
    assert (model.metric("schema_changed"), model.metric("schema_changed", version="4", feature="x")) == (2, 1)
    model.roll("traffic = { 1 = 1 }", {"1": 1})
    assert f'{model.name} version 1 would break clients of version 4: "z" is gone' in model.server.log
    assert (model.metric("schema_changed"), model.metric("schema_changed", version="1", feature="z")) == (2, 1)


def test_lone_file_is_served_under_the_name_that_is_given(tmp_path):
    path = save_graph(tmp_path / "model.onnx", ROOT)
    with serve(path, "--model-name", "fraud") as server:
        assert (
            server.predict([{"x": 9}], "/v1/models/fraud:predict") == server.predict([{"x": 9}], "/invocations") == [3]
        )
        assert server.client.get("/ping").status_code == 200
    done = subprocess.run([*COMMAND, "serve", tmp_path, "--model-name=a"], capture_output=True, text=True, timeout=60)
    assert "--model-name is for one file" in done.stderr
