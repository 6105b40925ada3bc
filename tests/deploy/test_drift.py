"""The demo's rows, replayed with faults to a real server, whose alerts a real Prometheus evaluates on a fast clock."""

import json
import re
import runpy
import shutil
from itertools import cycle

import pytest

from tests.deploy.test_monitoring import DEPLOY, query, run_prometheus
from tests.graphs import save_rollout
from tests.models.commands import succeed
from tests.server import serve, wait_for

pytestmark = pytest.mark.deploy

MINUTE_MS = 400
TRAINING_ROWS, REQUEST_ROWS = 5000, 10
FAULTS = {
    "ordinary": lambda row: row,
    "unit": lambda row: row | {"price": row["price"] * 100},
    "stuck": lambda row: row | {"price": 19.99},
    "dropped": lambda row: row | {"country": None},
    "no-price": lambda row: row | {"price": None},
    "canary": lambda row: row,
}
EXPECTED = {
    ("RawserveDrift", "unit", "1", "price"),
    ("RawserveDrift", "unit", "1", "outputs.score"),
    ("RawserveDrift", "stuck", "1", "price"),
    ("RawserveMissingRateJumped", "dropped", None, "country"),
    ("RawserveMissingRateJumped", "no-price", None, "price"),
    ("RawserveCanaryUnknownRate", "canary", "2", "country"),
}


def on_a_fast_clock(rules):
    """Only the durations change."""

    def shorter(found):
        return f"{found[1]}{int(found[2]) * {'m': 1, 'h': 60}[found[3]] * MINUTE_MS}ms"

    return re.sub(r"(\[|offset |for: )(\d+)([mh])\b", shorter, rules)


def train(rows, path):
    path.parent.mkdir(parents=True)
    (data := path.with_name(".rows.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
    succeed("train", data, "--label", "click", "--out", path)
    data.unlink()


def raised(prometheus, state):
    """Every alert that has been in this state, but for those that depend on the machine."""
    alerts = f'ALERTS{{alertstate=~"{state}", alertname!~"RawserveOnCpu|RawserveSlow|RawserveAbsent"}}'
    found = (labels for labels, _ in query(prometheus, f"last_over_time({alerts}[1h])"))
    return {(at["alertname"], at["model"], at.get("version"), at.get("name", at.get("feature"))) for at in found}


def test_ordinary_traffic_fires_nothing_and_each_fault_fires_the_alert_that_names_its_feature(tmp_path):
    rows = list(runpy.run_path(str(DEPLOY.parent / "models/recipes/demo.py"))["clicks"](2 * TRAINING_ROWS))
    known, fresh, models = rows[:TRAINING_ROWS], rows[TRAINING_ROWS:], tmp_path / "models"
    train(known, models / "ordinary/1/model.onnx")
    for name in FAULTS.keys() - {"ordinary"}:
        shutil.copytree(models / "ordinary", models / name)
    train([row for row in known if row["country"] in ("US", "DE", "FR")], models / "canary/2/model.onnx")
    save_rollout(models / "canary", "traffic = { 1 = 1 }")
    (rules := tmp_path / "alerts.yml").write_text(on_a_fast_clock((DEPLOY / "prometheus/alerts.yml").read_text()))
    requests = cycle([fresh[at : at + REQUEST_ROWS] for at in range(0, len(fresh), REQUEST_ROWS)])

    with (
        serve(models, "--device", "cpu", "--ignore-unknown-features") as server,
        run_prometheus(tmp_path, f"127.0.0.1:{server.port}", rules, f"{MINUTE_MS}ms") as prometheus,
    ):

        def replay(is_faulty):
            for _ in range(10):
                request = next(requests)
                for name, fault in FAULTS.items():
                    server.predict(list(map(fault, request)) if is_faulty else request, f"/models/{name}/predict")
            return True

        history = f"rate(rawserve_batch_rows_sum[1h] offset {30 * MINUTE_MS}ms) > 0"
        wait_for(lambda: replay(False) and len(query(prometheus, history)) == len(FAULTS))
        indices = [value for _, value in query(prometheus, "rawserve:distribution_psi:30m")]
        assert (len(indices), max(indices) < 0.1, raised(prometheus, "firing")) == (2 * len(FAULTS), True, set())

        save_rollout(models / "canary", "traffic = { 1 = 2, 2 = 1 }")
        wait_for(lambda: replay(True) and raised(prometheus, "firing") >= EXPECTED, 120)
        # A model that loses a feature may give other scores too, and so large a canary shows in its model's rate.
        others = raised(prometheus, "firing") - EXPECTED - {("RawserveUnknownRateJumped", "canary", None, "country")}
        assert {alert for alert in others if alert[1] == "ordinary" or alert[3] != "outputs.score"} == set()
