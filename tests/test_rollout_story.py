"""A rollout from end to end, under load: serve, shadow, a tenth, all, back, and a next version from the log."""

import json
import math
import random
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import httpx
import pytest

import rawserve
from tests.graphs import save_rollout
from tests.models.commands import succeed
from tests.server import COMMAND, serve, wait_for

USERS = [2**64 - 1, 2**64 - 2, 2**53, 2**53 + 1, -(2**63), 7]
LIKING = set(USERS[::2])
CLIENTS = 3
# These labels have no noise, so training would go on improving for long.
TRAINED_ROWS = 10_000
KEYS = [str(number) for number in range(60)]


def made_up_row(draw):
    tags = draw.sample(["red", "blue", "é", "green"], draw.randrange(3))
    return {"user_id": draw.choice(USERS), "time": draw.choice(["day", "night"]), "tags": tags, "price": draw.random()}


def train(rows, is_clicked, out):
    out.parent.mkdir(parents=True, exist_ok=True)
    data = out.with_name("rows.jsonl")
    data.write_text("".join(json.dumps({**row, "click": int(is_clicked(row))}) + "\n" for row in rows))
    (spec := out.with_name("spec.yaml")).write_text(f"training: {{epochs: {math.ceil(TRAINED_ROWS / len(rows))}}}")
    succeed("train", data, "--label", "click", "--spec", spec, "--out", out)
    return rawserve.load(out, device="cpu")


class Load:
    """Clients that never pause. An answer is noted with the step in which it was both asked for and given."""

    def __init__(self):
        self.step, self.answers, self.stop = None, [], threading.Event()

    def send(self, url, seed):
        draw = random.Random(seed)
        keys = cycle(draw.sample(KEYS, len(KEYS)))
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            while not self.stop.is_set():
                rows, key, step = [made_up_row(draw) for _ in range(3)], next(keys), self.step
                headers = {"x-routing-key": key, "connection": draw.choice(["keep-alive"] * 9 + ["close"])}
                reply = client.post("/predict", json=rows, headers=headers).raise_for_status().json()
                self.answers.append((step if step == self.step else None, key, rows, reply))

    def versions(self, step):
        return [(key, reply["version"]) for own, key, _, reply in self.answers if own == step]

    def has_every_key_twice(self, step):
        counts = Counter(key for key, _ in self.versions(step))
        return all(counts[key] >= 2 for key in KEYS)


def test_rollout_under_load_fails_no_request_and_its_log_trains_the_next_version(tmp_path):
    folder, log, draw = tmp_path / "models/clicks", tmp_path / "log", random.Random(0)
    rows = [made_up_row(draw) for _ in range(400)]
    models = {
        "1": train(rows, lambda row: row["price"] < 0.5, folder / "1/model.onnx"),
        "2": train(rows, lambda row: row["time"] == "day", tmp_path / "2/model.onnx"),
    }
    save_rollout(folder, "traffic = { 1 = 100 }")
    flags = "--workers=2", "--poll-s=0.05", "--drain-s=0", "--device=cpu", "--prediction-log", log
    with serve(folder.parent, *flags) as server, ThreadPoolExecutor(CLIENTS) as threads:
        server.wait_for_workers(2)
        load = Load()
        clients = [threads.submit(load.send, server.url, seed) for seed in range(CLIENTS)]

        def step(name, text=None):
            load.step, before = None, server.log.count("clicks sends")
            if text is not None:
                save_rollout(folder, text)
                wait_for(lambda: server.log.count("clicks sends") == before + 2)
            load.step = name
            wait_for(lambda: load.has_every_key_twice(name) or any(client.done() for client in clients))
            return {version for _, version in load.versions(name)}

        try:
            (tmp_path / "2").rename(folder / "2")
            assert step("before") == {"1"}
            assert step("shadow", "traffic = { 1 = 100 }\nshadow = 2") == {"1"}
            wait_for(lambda: server.metric("shadow_difference_sum", version="2") > 0)
            assert step("canary", "traffic = { 1 = 90, 2 = 10 }") == {"1", "2"}
            assert step("all", "traffic = { 1 = 0, 2 = 100 }") == {"2"}
            assert step("back", "traffic = { 1 = 100, 2 = 0 }") == {"1"}
        finally:
            load.stop.set()
        for client in clients:
            client.result()
        assert server.metric("model_loads_total") == 2
        assert (
            server.metric("requests_total")
            == server.metric("version_requests_total", status="200")
            == len(load.answers)
        )
        server.stop()

    canary = set(load.versions("canary"))
    assert len(canary) == len(dict(canary))
    assert 0.02 < list(dict(canary).values()).count("2") / len(canary) < 0.2
    for *_, rows, reply in load.answers:
        assert reply["predictions"] == pytest.approx(models[reply["version"]].predict(rows), abs=1e-6)

    lines = [json.loads(text) for path in sorted(log.glob("*.jsonl")) for text in path.read_text().splitlines()]
    answered = [
        (reply["version"], row["price"], score)
        for *_, rows, reply in load.answers
        for row, score in zip(rows, reply["predictions"], strict=True)
    ]
    assert sorted((line["_version"], line["price"], line["_prediction"]) for line in lines) == sorted(answered)

    kept = "--keep", "_prediction", "--keep", "_version"
    succeed("predict", folder / "1/model.onnx", log, *kept, "--out", tmp_path / "again.jsonl")
    again = [line for line in map(json.loads, (tmp_path / "again.jsonl").open()) if line["_version"] == "1"]
    assert [line["score"] for line in again] == pytest.approx([line["_prediction"] for line in again], abs=1e-6)

    third = train(lines, lambda line: line["user_id"] in LIKING, folder / "3/model.onnx")
    assert [feature.name for feature in third.manifest.features] == ["user_id", "time", "tags", "price"]
    scores = third.predict([rows[0] | {"user_id": user} for user in USERS])
    assert [score > 0.5 for score in scores] == [user in LIKING for user in USERS]
    assert subprocess.run([*COMMAND, "inspect", third.path, "--against", models["1"].path]).returncode == 0
