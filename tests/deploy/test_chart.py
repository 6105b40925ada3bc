"""The Helm chart, as a real Kubernetes API server and the real service read it."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from tests.server import serve, wait_for

pytestmark = pytest.mark.deploy

CHART = Path(__file__).parents[2] / "deploy/helm/rawserve"
LEAST = {
    "image": {"repository": "example/rawserve"},
    "models": {"volume": {"persistentVolumeClaim": {"claimName": "m"}}},
}
CPU = LEAST | {"gpus": 0, "replicas": 1, "disruptionBudget": {"enabled": False}, "serviceMonitor": {"enabled": True}}
MOST = {
    "image": {"repository": "example/rawserve", "tag": 20260101, "pullSecrets": [{"name": "pull"}]},
    "models": {"volume": {"configMap": {"name": "models"}}, "subPath": "live"},
    "gpus": 2,
    "resources": {"limits": {"memory": 8_000_000_000}},
    "settings": {"max_queue_values": 8_000_000, "drain_s": 0.5, "timeout_ms": 1_000_000, "kernels": False},
    "env": [{"name": "NOTE", "value": "a: b"}],
    "apiKeys": {"secret": "access"},
    "service": {"type": "LoadBalancer", "port": 80, "grpcPort": 81, "annotations": {"team": "ads"}},
    "predictionLog": {"volume": {"emptyDir": {}}},
    "alerts": {"enabled": True, "labels": {"release": "prometheus"}, "without": ["RawserveSlow"]},
    "dashboard": {"enabled": True, "dataSource": "ours"},
    "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1},
    "disruptionBudget": {"maxUnavailable": "25%"},
    "autoscaling": {"enabled": True, "queueRows": 1_000_000},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "podAnnotations": {"note": 'a: "b"'},
    "runtimeClassName": "nvidia",
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack", "labelSelector": {}}]
        }
    },
}
VALUE_SETS = {
    "least": (LEAST, {"PodDisruptionBudget"}),
    "cpu": (CPU, {"ServiceMonitor"}),
    "most": (MOST, {"PodDisruptionBudget", "ServiceMonitor", "HorizontalPodAutoscaler", "PrometheusRule", "ConfigMap"}),
}

# The namespace warns of whatever the strictest pod security level would refuse. The CRDs have only the chart's fields.
CLUSTER = """
apiVersion: v1
kind: Namespace
metadata: {name: serving, labels: {pod-security.kubernetes.io/warn: restricted}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                jobLabel: &text {type: string}
                selector: {type: object, properties: {matchLabels: {type: object, additionalProperties: *text}}}
                endpoints:
                  type: array
                  items:
                    type: object
                    properties:
                      port: *text
                      path: *text
                      interval: *text
                      authorization:
                        type: object
                        properties: {type: *text, credentials: {type: object, properties: {name: *text, key: *text}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: prometheusrules.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: PrometheusRule, plural: prometheusrules}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
"""


def run(*command, stdin=""):
    # No test may reach the cluster that the developer's own configuration names.
    env = {"PATH": os.environ["PATH"], "KUBECONFIG": os.devnull}
    return subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, env=env)


def template(values):
    return run("helm", "template", "rawserve", CHART, "--values", "-", stdin=json.dumps(values))


def render(values):
    result = template(values)
    assert result.returncode == 0, result.stderr
    return {item["kind"]: item for item in yaml.safe_load_all(result.stdout)}


def pod_of(objects):
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    return pod, container, {item["name"]: item.get("value") or item["valueFrom"] for item in container["env"]}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    store, peer, api = (f"127.0.0.1:{port}" for port in free_ports(3))
    key, tokens, log_path = folder / "key.pem", folder / "tokens.csv", folder / "log"
    assert run("openssl", "genrsa", "-out", key, "2048").returncode == 0
    tokens.write_text("token,admin,1,system:masters\n")
    etcd = f"""etcd --data-dir=etcd --listen-client-urls=http://{store} --advertise-client-urls=http://{store}
        --listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer}
        --initial-cluster=default=http://{peer}"""
    # With no endpoint reconciler, the server may advertise loopback, and so looks for no other address.
    apiserver = f"""kube-apiserver --etcd-servers=http://{store} --cert-dir=. --secure-port={api.split(":")[1]}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --service-cluster-ip-range=10.0.0.0/24 --token-auth-file={tokens.name} --authorization-mode=RBAC
        --service-account-key-file={key.name} --service-account-signing-key-file={key.name}
        --service-account-issuer=https://{api}"""
    access = [f"--server=https://{api}", "--token=token", f"--certificate-authority={folder / 'apiserver.crt'}"]

    def kubectl(*arguments, stdin=""):
        return run("kubectl", *access, f"--cache-dir={folder / 'cache'}", "-n", "serving", *arguments, stdin=stdin)

    def is_ready():
        assert all(process.poll() is None for process in processes), log_path.read_text()[-3000:]
        return kubectl("get", "--raw=/readyz").returncode == 0

    with ExitStack() as stack:
        log, processes = stack.enter_context(log_path.open("w")), []
        for command in (etcd, apiserver):
            process = subprocess.Popen(command.split(), cwd=folder, stderr=log, env={"PATH": os.environ["PATH"]})
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        wait_for(is_ready, 120)
        created = kubectl("create", "-f", "-", stdin=CLUSTER)
        assert created.returncode == 0, created.stderr
        wait_for(lambda: kubectl("get", "servicemonitors,prometheusrules").returncode == 0)
        yield kubectl


def submit(kubectl, text):
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    return kubectl("create", *flags, "-o", "jsonpath={.kind} ", "-f", "-", stdin=text)


@pytest.mark.parametrize(("values", "kinds"), VALUE_SETS.values(), ids=VALUE_SETS)
def test_lint_and_a_real_api_server_accept_the_chart(kubectl, values, kinds):
    lint = run("helm", "lint", "--strict", CHART, "--values", "-", stdin=json.dumps(values))
    assert lint.returncode == 0, lint.stdout + lint.stderr
    text = template(values).stdout
    result = submit(kubectl, text)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) == {"Deployment", "Service", *kinds}
    assert "e+0" not in text


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("enableServiceLinks", "enableLinks", "unknown field"),
        ("credentials", "credential", "unknown field"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
    ],
)
def test_the_api_server_refuses_a_damaged_chart(kubectl, right, wrong, complaint):
    result = submit(kubectl, template(MOST).stdout.replace(right, wrong))
    assert result.returncode != 0
    assert complaint in result.stderr


def test_lint_passes_before_the_required_values_are_set():
    lint = run("helm", "lint", CHART)
    assert lint.returncode == 0, lint.stdout + lint.stderr


def test_the_default_is_two_read_only_gpu_pods_of_this_release():
    objects = render(LEAST)
    pod, container, env = pod_of(objects)
    assert objects["Deployment"]["spec"]["replicas"] == 2
    assert container["image"] == f"example/rawserve:{version('rawserve')}"
    assert (container["resources"]["limits"], env["RAWSERVE_DEVICE"]) == ({"nvidia.com/gpu": 1}, "cuda")
    assert container["securityContext"]["readOnlyRootFilesystem"] is True
    assert pod["enableServiceLinks"] is False
    assert (env["RAWSERVE_REQUIRE_ALL_MODELS"], env["RAWSERVE_IDLE_TIMEOUT_S"]) == ("true", "620")


def test_no_gpus_means_the_cpu_and_no_card():
    pod, _, env = pod_of(render(CPU))
    assert env["RAWSERVE_DEVICE"] == "cpu"
    assert "nvidia" not in json.dumps(pod)


def test_the_autoscaler_owns_the_replica_count():
    assert "replicas" not in render(MOST)["Deployment"]["spec"]


@pytest.mark.parametrize(("values", "needed_s"), [(LEAST, 40), (MOST, 1000.5)])
def test_the_grace_period_covers_the_drain_and_the_timeout(values, needed_s):
    assert needed_s + 10 < pod_of(render(values))[0]["terminationGracePeriodSeconds"] < needed_s + 30


def test_the_service_lets_in_the_probes_the_clients_and_the_monitor(tmp_path):
    secret = {"keys": "first\nsecond\n", "metrics-key": "scraper"}
    objects = render(MOST | {"gpus": 0})
    pod, container, env = pod_of(objects)
    assert (env["RAWSERVE_MAX_QUEUE_VALUES"], env["NOTE"]) == ("8000000", "a: b")
    [mount] = (item for item in container["volumeMounts"] if item["name"] == "keys")
    [[item]] = (volume["secret"]["items"] for volume in pod["volumes"] if volume["name"] == "keys")
    (tmp_path / item["path"]).write_text(secret[item["key"]])
    env["RAWSERVE_API_KEY_FILE"] = env["RAWSERVE_API_KEY_FILE"].replace(mount["mountPath"], str(tmp_path))
    env["RAWSERVE_API_KEY"] = secret[env["RAWSERVE_API_KEY"]["secretKeyRef"]["key"]]
    env |= {"RAWSERVE_PREDICTION_LOG": str(tmp_path / "log"), "RAWSERVE_GRPC_PORT": "0"}
    [endpoint] = objects["ServiceMonitor"]["spec"]["endpoints"]
    with serve(env=env) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server.client.get(container[probe]["httpGet"]["path"]).status_code == 200
        assert server.client.get(endpoint["path"]).status_code == 401
        for key in ("second", secret[endpoint["authorization"]["credentials"]["key"]]):
            reply = server.client.get(endpoint["path"], headers={"Authorization": f"Bearer {key}"})
            [metric] = objects["HorizontalPodAutoscaler"]["spec"]["metrics"]
            assert metric["pods"]["metric"]["name"] + "{" in reply.text


@pytest.mark.parametrize(("gpus", "left_out"), [(1, ["RawserveSlow"]), (0, ["RawserveSlow", "RawserveOnCpu"])])
def test_the_chart_installs_the_shipped_alerts_and_dashboard(gpus, left_out):
    objects, deploy = render(MOST | {"gpus": gpus}), CHART.parents[1]
    (group,) = yaml.safe_load((deploy / "prometheus/alerts.yml").read_text())["groups"]
    rules = [rule for rule in group["rules"] if rule.get("alert") not in left_out]
    assert objects["PrometheusRule"]["spec"] == {"groups": [{"name": group["name"], "rules": rules}]}
    shipped = (deploy / "grafana/dashboards/rawserve.json").read_text()
    assert objects["ConfigMap"]["data"] == {"rawserve.json": shipped.replace('"uid": "prometheus"', '"uid": "ours"')}
    assert objects["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"


def test_grpc_and_the_prediction_log_are_off_until_they_get_a_port_and_a_volume():
    assert not {"RAWSERVE_GRPC_PORT", "RAWSERVE_PREDICTION_LOG"} & pod_of(render(LEAST))[2].keys()
    objects = render(MOST)
    _, container, env = pod_of(objects)
    assert {"name": "grpc", "containerPort": int(env["RAWSERVE_GRPC_PORT"])} in container["ports"]
    assert {"name": "predictions", "mountPath": env["RAWSERVE_PREDICTION_LOG"]} in container["volumeMounts"]
    assert [(port["port"], port["targetPort"]) for port in objects["Service"]["spec"]["ports"]] == [
        (80, "http"),
        (81, "grpc"),
    ]


def test_the_api_server_accepts_the_container_of_the_kserve_runtime(kubectl):
    containers = yaml.safe_load((CHART.parents[1] / "kserve/serving-runtime.yaml").read_text())["spec"]["containers"]
    spec = {"containers": containers, "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
    pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "m"}, "template": {"spec": spec}}
    result = submit(kubectl, json.dumps(pod))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"image": {}}, "image.repository"),
        ({"models": {}}, "models.volume"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"settings": {"max_batch_row": 8}}, "max_batch_row"),
        ({"settings": {"api_key": "plain"}}, "api_key"),
        ({"settings": {"drain_s": "10s"}}, "drain_s"),
    ],
)
def test_a_wrong_value_is_refused_by_name(change, named):
    result = template(LEAST | change)
    assert result.returncode != 0
    assert named in result.stderr
