import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import rawserve
from rawserve.artifact.devices import choose_device
from rawserve.settings import demo_path
from tests.graphs import FOR_EVER
from tests.server import COMMAND, serve, wait_for
from tests.wire import post

without_card = pytest.mark.skipif(choose_device("auto").card is not None, reason="needs a machine with no GPU")


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options)


def test_metrics_count_what_was_sent_and_nothing_else():
    rows = [{"user_id": 1, "country": "DE", "clicked": [17, 99, 123456789]}, {"country": "nowhere"}] * 100
    with serve("--max-wait-ms", 5) as server:
        assert server.metric("batch_rows_count") == server.metric("feature_values_total") == 0
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(lambda row: server.predict([row]), rows))
        server.client.post("/predict", content="{")
        metric = server.metric
        assert (metric("requests_total", status="200"), metric("requests_total", status="400")) == (200, 1)
        assert metric("request_duration_seconds_count", model="demo") == 201
        for stage in ("decode", "queue", "collate", "infer", "encode"):
            assert metric("stage_duration_seconds_count", stage=stage) == 200
            assert metric("stage_duration_seconds_sum", stage=stage) > 0
        assert metric("batch_rows_sum") == 200 > metric("batch_rows_count")
        assert metric("queue_rows") == 0
        counts = {
            name: [metric(f"feature_{what}_total", feature=name) for what in ("values", "unknown", "missing")]
            for name in ("user_id", "country", "clicked")
        }
        assert counts == {"user_id": [100, 100, 100], "country": [200, 100, 0], "clicked": [300, 100, 100]}
        assert metric("model_info", model="demo") == metric("model_loads_total", result="success") == 1
        assert 'le="5e-05"' in server.client.get("/metrics").text


def test_stuck_model_blocks_neither_health_nor_metrics(plain_folder, connect):
    """It takes a real run, since a held one would not show that ONNX Runtime lets go of the GIL."""
    with serve(plain_folder / "slow.onnx", "--max-batch-rows=1") as server:
        connect(server, post([{"steps": FOR_EVER}, {"steps": 1}]))
        wait_for(lambda: server.metric("queue_rows") == 1)
        assert server.metric("batch_rows_count") == 0
        assert server.client.get("/healthz").status_code == 200


def test_docs_example_gets_the_answer_that_load_gives(demo):
    assert "swagger" in demo.client.get("/docs").text
    content = demo.client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]["content"]
    schema, example = content["application/json"]["schema"], content["application/json"]["example"]
    row_schema = schema["anyOf"][0]["properties"]["instances"]["items"]
    assert set(row_schema["properties"]) == {"user_id", "country", "clicked", "query", "price"}
    expected = rawserve.load(demo_path()).predict(example["instances"])
    assert demo.predict(example["instances"]) == pytest.approx(expected, abs=1e-5)


def test_inspect_and_models_describe_the_same_file(command, demo):
    (served,) = demo.client.get("/models").json()["models"]
    inspected = json.loads(command("inspect", demo_path(), "--json")[1])
    assert "price" in inspected.pop("baseline")["distributions"]
    live = {"version": served["version"], "traffic": {served["version"]: 1}, "shadow": None}
    assert served == {"name": "demo", **live, **inspected}
    assert {feature["name"]: feature["kind"] for feature in served["features"]}["clicked"] == "id_list"
    assert "id_list" in command("inspect", demo_path())[1]


@without_card
def test_auto_says_which_provider_it_took_and_why(demo):
    assert "on the CPUExecutionProvider: " + choose_device("auto").reason in demo.log


@without_card
def test_device_cuda_without_a_card_exits_with_the_cause():
    result = run("serve", "--device", "cuda", "--port", 0)
    assert result.returncode == 1
    assert all(words in result.stderr for words in ("cannot use device cuda", "--gpus all", "--device cpu"))


def test_mistakes_get_one_clear_line(tmp_path, demo):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.onnx").write_text("not a model")
    mistakes = {
        "holds no model": ["serve", tmp_path / "empty"],
        "No such file": ["serve", tmp_path / "absent.onnx"],
        "broken.onnx: it is not an ONNX file": ["serve", tmp_path / "broken.onnx", "--port", 0],
        "--max-batch-rows is 0": ["serve", "--max-batch-rows", 0],
        "unknown device": ["serve", "--device", "gpu"],
        "cannot listen": ["serve", "--port", demo.port],
        "it is a folder": ["inspect", tmp_path],
    }
    for message, arguments in mistakes.items():
        result = run(*arguments)
        assert result.returncode == 1
        assert message in result.stderr.splitlines()[-1]
        assert "Traceback" not in result.stderr


def test_every_flag_is_also_a_variable(plain_folder):
    with serve(
        env={"RAWSERVE_PATH": str(plain_folder / "root.onnx"), "RAWSERVE_IGNORE_UNKNOWN_FEATURES": "1"}
    ) as server:
        assert server.predict([{"x": 4, "other": 1}]) == [2]


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("rawserve.cli.commands, rawserve.server.process", {"torch", "onnx", "rawmodel"}),
        ("rawserve.cli.commands, rawserve.server.supervisor", {"fastapi"}),
    ],
    ids=["a server and training", "a supervisor and the web framework"],
)
def test_process_does_not_import_what_it_has_no_use_for(modules, unwanted):
    imported = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not unwanted.intersection(imported.split())
