"""Both forms of the Compose project, as Compose itself reads them. No engine is needed."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.deploy

ROOT = Path(__file__).parents[2]
CPU = ("-f", "docker-compose.yml", "-f", "docker-compose.cpu.yml")


@pytest.fixture(scope="module")
def services():
    for compose in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(compose[0]) and subprocess.run([*compose, "version"], capture_output=True).returncode == 0:
            break
    else:
        pytest.fail("needs `docker compose` or docker-compose on PATH", pytrace=False)

    def read(*files, models=""):
        command = [*compose, *files, "config", "--format", "json"]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | {"MODELS": models}))["services"]

    return read


def mounts(service):
    return {volume["target"]: Path(volume["source"]) for volume in service["volumes"] if volume["type"] == "bind"}


def test_the_default_form_reserves_a_gpu(services):
    service = services()["rawserve"]
    (device,) = service["deploy"]["resources"]["reservations"]["devices"]
    assert (service["build"]["target"], device["driver"], device["capabilities"]) == ("gpu", "nvidia", ["gpu"])


def test_the_cpu_form_asks_for_no_gpu(services):
    service = services(*CPU)["rawserve"]
    assert service["build"]["target"] == "cpu"
    assert "nvidia" not in json.dumps(service.get("deploy"))


@pytest.mark.parametrize("files", [(), CPU], ids=["gpu", "cpu"])
def test_ports_are_on_loopback_and_mounts_exist_and_are_read_only(services, files):
    project = services(*files)
    assert project["rawserve"]["read_only"]
    for service in project.values():
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
        assert all(volume["read_only"] for volume in service["volumes"] if volume["type"] == "bind")
        assert [path for path in mounts(service).values() if not path.is_dir()] == []


def test_models_names_the_folder_that_is_served(services, tmp_path):
    assert mounts(services(models=str(tmp_path))["rawserve"]) == {"/models": tmp_path}


def test_grafana_reaches_its_dashboard_and_prometheus_which_reaches_the_service(services):
    project = services()
    address = {name: f"{name}:{service['ports'][0]['target']}" for name, service in project.items()}
    prometheus = yaml.safe_load((mounts(project["prometheus"])["/etc/prometheus"] / "prometheus.yml").read_text())
    assert prometheus["scrape_configs"][0]["static_configs"][0]["targets"] == [address["rawserve"]]
    grafana = mounts(project["grafana"])
    (sources,) = grafana["/etc/grafana/provisioning"].glob("datasources/*.yml")
    (providers,) = grafana["/etc/grafana/provisioning"].glob("dashboards/*.yml")
    assert yaml.safe_load(sources.read_text())["datasources"][0]["url"] == f"http://{address['prometheus']}"
    folder = yaml.safe_load(providers.read_text())["providers"][0]["options"]["path"]
    assert (grafana[folder] / "rawserve.json").is_file()
