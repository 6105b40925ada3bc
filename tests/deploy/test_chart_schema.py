"""The chart's schema refuses a setting that it lacks. This check needs no Helm, so `make test` runs it."""

import json
from pathlib import Path

from rawserve.settings import Settings


def test_the_schema_has_every_setting_that_the_chart_does_not_own():
    schema = json.loads((Path(__file__).parents[2] / "deploy/helm/rawserve/values.schema.json").read_text())
    owned = {"path", "host", "port", "api_key", "api_key_file", "tls_cert_file", "tls_key_file"}
    owned |= {"grpc_port", "model_name", "prediction_log"}
    assert schema["properties"]["settings"]["properties"].keys() == Settings.model_fields.keys() - owned
