"""The real Dockerfile's targets, started by their own entry point as their own user."""

import json
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
import yaml

import rawserve
from loadtest.processes import free_port
from tests.deploy.engines import ROOT, BuildahImage, built
from tests.grpc_client import ask, connected
from tests.models.graph.test_placement import export_clicks
from tests.placement import stand_in_libraries
from tests.server import Server, wait_for
from tests.service.server import test_shared_tables as shared_tables

pytestmark = pytest.mark.deploy

ROW = {"user_id": -8070450532247928832, "country": "DE", "clicked": [17, 99], "query": "red shoes", "price": 39.5}
DEMO = ROOT / "models/demo/demo.onnx"
LOOPBACK = {"RAWSERVE_HOST": "127.0.0.1", "RAWSERVE_PORT": "0"}
ON_CPU = {"RAWSERVE_DEVICE": "cpu"}

PACKAGES = "import importlib.metadata as m, json; print(json.dumps({d.name: d.version for d in m.distributions()}))"
BUILD_TOOLS = r"""
import json, os, re
tool = re.compile(r"(.*-linux-gnu-)?(cc|cc1|gcc|clang|as|ld|rustc|cargo|rustup)(-[\d.]+)?|Cargo\.toml")
found = []
for folder, folders, files in os.walk("/"):
    if folder == "/":
        folders[:] = set(folders) - {"dev", "proc", "sys"}
    found += [os.path.join(folder, name) for name in files if tool.fullmatch(name)]
print(json.dumps([path for path in found if not path.startswith("/usr/share/")]))
"""
# With no card the provider itself cannot load, so this loads all that it names, after the server's own preload.
UNRESOLVED = r"""
import ctypes, json, pathlib, re, subprocess, onnxruntime
onnxruntime.preload_dlls()
provider = pathlib.Path(onnxruntime.__file__).parent / "capi/libonnxruntime_providers_cuda.so"
needed = re.findall(r"(\S+) => ", subprocess.check_output(["ldd", provider], text=True))
missing = []
for name in [*needed, "libcudnn.so.9"]:
    try:
        ctypes.CDLL(name)
    except OSError:
        missing.append(name)
print(json.dumps([needed, missing]))
"""


@pytest.fixture(scope="module")
def cpu():
    with built("cpu") as image:
        yield image


@pytest.fixture(scope="module")
def gpu():
    with built() as image:
        yield image


@pytest.fixture(params=["cpu", "gpu"])
def image(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def models(tmp_path):
    """An empty folder that the image's user can read."""
    folder = tmp_path / "models"
    folder.mkdir()
    folder.chmod(0o755)
    return folder


def run(image, program=None, env=None, models=None):
    command = image.command(program, LOOPBACK | (env or {}), models)
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def python(image, code):
    result = run(image, ["python", "-c", code])
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def is_healthy(image, env):
    kind, *program = image.config["Healthcheck"]["Test"]
    assert kind == "CMD"
    return run(image, program, env).returncode == 0


@contextmanager
def serving(image, models, env, **start):
    log_path = models.parent / "log"
    with log_path.open("w") as log:
        process = subprocess.Popen(image.command(None, LOOPBACK | env, models, **start), stdout=log, stderr=log)
    try:
        server = Server(process, log_path)
        with server.client:
            wait_for(server.is_ready)
            yield server
    finally:
        if process.poll() is None:
            image.signal(process, signal.SIGKILL)
        process.wait(30)


@pytest.mark.parametrize("workers", [1, 2])
def test_it_serves_the_mounted_model_and_drains_on_sigterm(image, models, workers):
    shutil.copy(DEMO, models / "clicks.onnx")
    with serving(image, models, ON_CPU | {"RAWSERVE_WORKERS": workers, "RAWSERVE_DRAIN_S": 3}) as server:
        reply = server.client.post("/predict", json={"instances": [ROW]}).json()
        assert reply["model"] == "clicks"
        assert reply["predictions"] == pytest.approx(rawserve.load(DEMO, device="cpu").predict([ROW]), abs=1e-6)
        image.signal(server.process, signal.SIGTERM)
        wait_for(lambda: not server.is_ready())
        assert server.predict([ROW]) == reply["predictions"]
        assert server.process.wait(30) == 0
        assert "Traceback" not in server.log


def test_its_workers_share_one_copy_of_tables_that_are_larger_than_dockers_dev_shm(cpu, models):
    shared_tables.plain(models / "large.onnx", 1, rows=3 * shared_tables.ROWS)
    with serving(cpu, models, {"RAWSERVE_WORKERS": 2}) as server:
        server.wait_for_workers(2)
        assert shared_tables.answers(server) == [1, shared_tables.ROWS - 1]
        if isinstance(cpu, BuildahImage):  # Docker's processes have other numbers outside.
            first, second = map(shared_tables.copies, server.worker_pids())
            assert (len(first), first) == (1, second)


def test_an_empty_mount_is_an_error_whose_remedy_serves_the_demo(image, models):
    result = run(image, env=ON_CPU, models=models)
    assert result.returncode == 1
    assert "/models holds no model" in result.stderr
    assert "-e RAWSERVE_PATH=" in result.stderr
    with serving(image, models, ON_CPU | {"RAWSERVE_PATH": ""}) as server:
        assert server.client.post("/predict", json={"instances": [ROW]}).json()["model"] == "demo"


@pytest.mark.parametrize("tls", [False, True])
def test_the_health_check_follows_the_port_and_tls_and_fails_while_draining(cpu, models, tls):
    env = {"RAWSERVE_PATH": "", "RAWSERVE_DRAIN_S": 60, "RAWSERVE_API_KEY": "secret"}
    if tls:
        pem = models / "server.pem"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=rawserve.example"]
        subprocess.run([*request, "-keyout", pem, "-out", pem], check=True, capture_output=True)
        pem.chmod(0o644)
        env["RAWSERVE_TLS_CERT_FILE"] = "/models/server.pem"
    with serving(cpu, models, env) as server:
        env["RAWSERVE_PORT"] = server.port
        assert is_healthy(cpu, env)
        cpu.signal(server.process, signal.SIGTERM)
        wait_for(lambda: not server.is_ready())
        assert not is_healthy(cpu, env)


def test_it_serves_as_kserve_starts_it(image, models):
    (container,) = yaml.safe_load((ROOT / "deploy/kserve/serving-runtime.yaml").read_text())["spec"]["containers"]
    arguments = [argument.replace("{{.Name}}", "clicks") for argument in container["args"]]
    assert f"--port={container['readinessProbe']['httpGet']['port']}" in arguments
    shutil.copy(DEMO, models / "model.onnx")
    on_free_ports = [f"{each.partition('=')[0]}=0" if "port=" in each else each for each in arguments]
    with serving(image, models, {}, mount_at="/mnt/models", arguments=on_free_ports) as server:
        assert server.client.get(container["readinessProbe"]["httpGet"]["path"]).status_code == 200
        expected = rawserve.load(DEMO, device="cpu").predict([ROW])
        assert server.predict([ROW], "/v1/models/clicks:predict") == pytest.approx(expected, abs=1e-6)
        with connected(server) as channel:
            assert ask(channel, "ModelReady", name="clicks").ready


def test_it_serves_as_sagemaker_starts_it(models):
    shutil.copy(DEMO, models / "model.onnx")
    (models / "model.onnx").chmod(0o600)
    with built("sagemaker", "--build-arg=SAGEMAKER_ON=cpu") as image:
        env = dict(entry.split("=", 1) for entry in image.config["Env"])
        assert (env["RAWSERVE_PORT"], env["NVIDIA_VISIBLE_DEVICES"]) == ("8080", "all")
        assert float(env["RAWSERVE_DRAIN_S"]) + float(env["RAWSERVE_TIMEOUT_MS"]) / 1000 + 13 < 30
        assert image.config["Labels"]["com.amazonaws.sagemaker.capabilities.accept-bind-to-port"] == "true"
        for asked in ({}, {"SAGEMAKER_BIND_TO_PORT": free_port()}):
            with serving(image, models, asked, mount_at="/opt/ml/model", arguments=["serve"]) as server:
                assert server.port == asked.get("SAGEMAKER_BIND_TO_PORT", server.port)
                assert server.client.get("/ping").status_code == 200
                expected = rawserve.load(DEMO, device="cpu").predict([ROW])
                assert server.predict([ROW], "/invocations") == pytest.approx(expected, abs=1e-6)
                image.signal(server.process, signal.SIGTERM)
                assert server.process.wait(30) == 0


def test_it_is_not_root_and_cannot_change_itself(image):
    code = "import os, json; print(json.dumps([os.getuid(), os.access('/opt/rawserve', os.W_OK)]))"
    assert python(image, code) == [10001, False]


def test_it_holds_the_compiled_core_and_no_compiler(image):
    core = python(image, "import json, rawserve._core as core; print(json.dumps(core.__file__))")
    assert core.endswith("/site-packages/rawserve/_core.abi3.so")
    assert python(image, BUILD_TOOLS) == []


@pytest.mark.parametrize(("target", "runtime"), [("cpu", "onnxruntime"), ("gpu", "onnxruntime-gpu")])
def test_it_holds_one_runtime_no_torch_and_only_pinned_packages(request, target, runtime):
    packages = python(request.getfixturevalue(target), PACKAGES)
    rewriters = {"onnx", "onnx-ir"} if target == "gpu" else set()
    assert {name for name in packages if name.startswith(("onnx", "torch"))} == {runtime, *rewriters}
    pins = (ROOT / "constraints.txt").read_text().replace("onnxruntime-gpu", runtime)
    if target == "gpu":
        pins += (ROOT / "constraints-cuda.txt").read_text()
    installed = {
        f"{name}=={version}"
        for name, version in packages.items()
        if name not in ("pip", "setuptools", "wheel", "rawserve")
    }
    assert installed <= set(pins.splitlines())


def test_the_gpu_image_without_a_card_exits_and_names_both_remedies(gpu, models):
    shutil.copy(DEMO, models)
    result = run(gpu, env={"CUDA_VISIBLE_DEVICES": "-1"}, models=models)
    assert result.returncode == 1
    assert "--gpus all" in result.stderr
    assert "--device cpu" in result.stderr
    assert "Traceback" not in result.stderr


def with_stand_ins(models):
    """The variables for a container that finds stand-in NVIDIA libraries in its folder of models."""
    shutil.copytree(stand_in_libraries()["LD_LIBRARY_PATH"], folder := models / ".cuda")
    folder.chmod(0o755)
    return {"LD_PRELOAD": " ".join(f"/models/.cuda/{each.name}" for each in folder.glob("*.so.*"))}


def test_the_gpu_image_exits_on_an_old_driver_also_where_the_platform_asks_for_auto(gpu, models):
    shutil.copy(DEMO, models)
    result = run(gpu, env=with_stand_ins(models) | {"FAKE_CUDA": "old", "RAWSERVE_DEVICE": "auto"}, models=models)
    assert (result.returncode, "needs driver 580" in result.stderr) == (1, True)


def test_the_gpu_image_runs_the_packed_graph(gpu, models):
    export_clicks(models / "clicks.onnx").chmod(0o644)
    with serving(gpu, models, with_stand_ins(models)) as server:
        assert (server.predict([{"id0": 1}]), "it runs the packed graph" in server.log) == ([0], True)


def test_the_gpu_image_has_every_library_of_the_cuda_provider_but_the_driver(gpu):
    needed, missing = python(gpu, UNRESOLVED)
    assert any(name.startswith("libcublas") for name in needed)
    assert set(missing) <= {"libcuda.so.1"}
