"""The dashboard and the alerts, against a real Prometheus. Needs `prometheus` and `promtool` on PATH."""

import json
import math
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from string import Template

import httpx
import pytest
import yaml

from rawserve.settings import demo_path
from tests.graphs import save_graph, save_rollout, scaled
from tests.server import serve, wait_for

pytestmark = pytest.mark.deploy

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/rawserve.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
ALERTS = [rule for rule in RULES if "alert" in rule]

ROW = {"user_id": 1, "country": "DE", "clicked": [17, 99], "query": "red shoes", "price": 39.5}
ROWS = [ROW, ROW, ROW, {**ROW, "country": "Atlantis"}, {**ROW, "country": None}]


def name_of(rule):
    return rule.get("alert") or rule["record"]


def promtool(*arguments, text=None):
    done = subprocess.run(
        ["promtool", *arguments], input=text, cwd=DEPLOY / "prometheus", capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@contextmanager
def run_prometheus(folder, target, rules=None, interval="1s"):
    """The shipped configuration, but with one target and no waiting."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": interval, "evaluation_interval": interval}
    config["rule_files"] = [str(rules or DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    log_path = folder / "log"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with log_path.open("w") as log:
        process = subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder, stderr=log)
    try:
        wait_for(lambda: process.poll() is not None or "ready to receive web requests" in log_path.read_text())
        assert process.poll() is None, log_path.read_text()
        with httpx.Client(base_url=f"http://{address}/api/v1", timeout=60, trust_env=False) as client:
            yield client
    finally:
        process.kill()
        process.wait()


def query(prometheus, expression):
    reply = prometheus.get("/query", params={"query": expression})
    assert reply.status_code == 200, reply.text
    return [(series["metric"], float(series["value"][1])) for series in reply.json()["data"]["result"]]


def as_grafana_sends(target):
    expression = target["expr"].replace("${distribution:doublequote}", '"demo 1 outputs.score"')
    return Template(expression).substitute(model="demo", __rate_interval="5m")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The demo is its own canary and its own shadow. A fourth version, which takes no traffic, has other features.

    Its scores are all -2.
    """
    folder = tmp_path_factory.mktemp("models")
    for version in "123":
        (folder / "demo" / version).mkdir(parents=True)
        shutil.copy(demo_path(), folder / "demo" / version / "model.onnx")
    save_graph(folder / "demo/4/model.onnx", scaled(-2))
    save_rollout(folder / "demo", "traffic = { 1 = 1, 2 = 1, 4 = 0 }\nshadow = 3")
    with serve(folder, "--device", "cpu", "--prediction-log", tmp_path_factory.mktemp("log")) as server:
        server.predict(ROWS)
        yield server


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    with run_prometheus(tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{server.port}") as prometheus:

        def load_was_scraped():
            for path in ["/predict"] * 60 + ["/models/demo/versions/3/predict"]:
                server.predict(ROWS, path)
            server.predict([{"x": 1}] * len(ROWS), "/models/demo/versions/4/predict")
            for version in "12":
                reply = server.client.post(f"/models/demo/versions/{version}/predict", json={**ROW, "price": []})
                assert reply.status_code == 400
            is_recorded = query(prometheus, 'rawserve:distribution_psi:30m{version="1"}')
            return is_recorded and query(prometheus, 'changes(rawserve_requests_total{status="400"}[5m]) >= 3')

        wait_for(load_was_scraped)
        yield prometheus


@pytest.mark.parametrize(
    "arguments", ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts_test.yml"]
)
def test_promtool_passes_the_shipped_files(arguments):
    status, output = promtool(*arguments.split())
    assert status == 0, output


def test_promtool_passes_the_metrics(server):
    assert promtool("check", "metrics", text=server.client.get("/metrics").text) == (0, "")


def test_every_alert_has_a_case_in_which_it_fires():
    cases = yaml.safe_load((DEPLOY / "prometheus/alerts_test.yml").read_text())["tests"]
    fired = {check["alertname"] for case in cases for check in case["alert_rule_test"] if check["exp_alerts"]}
    assert fired == {rule["alert"] for rule in ALERTS}


@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_a_panel_returns_numbers_with_the_labels_of_its_legend(prometheus, title):
    for target in PANELS[title]["targets"]:
        result = query(prometheus, as_grafana_sends(target))
        assert result, target["expr"]
        for labels, value in result:
            assert math.isfinite(value), labels
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) == labels.keys() - {"__name__"}


@pytest.mark.parametrize(
    ("title", "labels", "expected"),
    [
        ("Unknown rate", {"feature": "country"}, 1 / 4),
        ("Missing rate", {"feature": "country"}, 1 / 5 * 61 / 62),  # One request in 62 is for the fourth version.
        ("Batch size", {}, 5),
        ("Mean prediction by version", {"version": "4"}, -2),
        ("Unknown rate by version", {"version": "1", "feature": "country"}, 1 / 4),
        ("Shadow difference", {"version": "3"}, 0),
        ("Schema changes", {"version": "4", "feature": "country"}, 1),
    ],
)
def test_a_panel_shows_what_was_sent(prometheus, title, labels, expected):
    result = query(prometheus, as_grafana_sends(PANELS[title]["targets"][0]))
    assert [value for found, value in result if labels.items() <= found.items()] == [
        pytest.approx(expected, 0.02, 1e-6)
    ]


def test_the_model_menu_lists_the_served_model(prometheus):
    variable, _ = DASHBOARD["templating"]["list"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert "demo" in prometheus.get(f"/label/{label}/values", params={"match[]": metric}).json()["data"]


def test_the_pictures_are_of_each_versions_scores_and_of_the_features_that_drifted(prometheus):
    _, variable = DASHBOARD["templating"]["list"]
    expression = as_grafana_sends({"expr": re.fullmatch(r"query_result\((.*)\)", variable["query"])[1]})
    assert {labels["key"] for labels, _ in query(prometheus, expression)} >= {"demo 2 outputs.score", "demo 1 price"}


def test_every_panel_reads_the_provisioned_data_source():
    (source,) = yaml.safe_load((DEPLOY / "grafana/provisioning/datasources/prometheus.yml").read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS.values()} == {source["uid"]}


@pytest.mark.parametrize("rule", RULES, ids=name_of)
def test_a_rule_reads_only_series_that_exist(prometheus, rule):
    selectors = re.findall(r"\b(?:rawserve[_:][\w:]+|up\b)(?:{.*?})?", rule["expr"])
    assert selectors
    absent = {selector for selector in selectors if not query(prometheus, selector)}
    assert absent <= {"rawserve:rate_margin:10m"}  # It needs 30 minutes of history.


def test_every_alert_evaluates_and_a_healthy_cpu_server_raises_only_the_cpu_one(prometheus):
    (group,) = prometheus.get("/rules").json()["data"]["groups"]
    assert {rule["name"]: rule["health"] for rule in group["rules"]} == {name_of(rule): "ok" for rule in RULES}
    # Latency depends on the machine, and every row here has one price.
    raised = {rule["name"] for rule in group["rules"] if rule.get("alerts")}
    assert raised - {"RawserveSlow", "RawserveDrift"} == {"RawserveOnCpu"}
