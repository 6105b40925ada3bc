"""The wheel, the sdist and a git URL, installed outside the checkout. The tests share one environment, in order."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import rawserve
from tests.clicks import write_clicks
from tests.server import serve

pytestmark = pytest.mark.deploy

ROOT = Path(__file__).parents[2]
RELEASE = f"rawserve-{rawserve.__version__}"
TRAIN = ["train", "clicks.csv", "--label", "click", "--out", "clicks.onnx"]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(scripts, requirement):
    """Put the project there afresh, and keep the dependencies that an earlier test installed."""
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    run(*pip, "uninstall", "--yes", "rawserve")
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement)
    core = run(scripts / "python", "-c", "import rawserve._core as core; print(core.__file__)")
    assert Path(core).is_relative_to(scripts.parent)


def tracked(*folders):
    return set(run("git", "-C", ROOT, "ls-files", *folders).splitlines())


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module", autouse=True)
def crates_compiled_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CARGO_TARGET_DIR", str(folder))
        yield
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """`build` makes the sdist, and then the wheel from that sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    [path] = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def sdist(wheel):
    return wheel.with_name(f"{RELEASE}.tar.gz")


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin"


@pytest.fixture
def machine_without_rust(tmp_path, monkeypatch):
    """Hides cargo, and serves a stand-in for rustup's installer, which installs scripts that call the hidden one."""
    names = ("CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN")
    environment = os.environ | runpy.run_path(str(ROOT / "tools/toolchain.py"))["find"]()
    restore = [
        *(f"-u{name}" for name in names),
        *(f"{name}={environment[name]}" for name in names if name in environment),
    ]
    lines = ["#!/bin/sh", 'mkdir -p "$CARGO_HOME/bin" && cd "$CARGO_HOME/bin"']
    for program in ("cargo", "rustc"):
        command = shlex.join(["env", *restore, shutil.which(program, path=environment["PATH"])])
        script = f'#!/bin/sh\nexec {command} "$@"'
        lines.append(f"echo {shlex.quote(script)} > {program} && chmod +x {program}")
        monkeypatch.setenv(program.upper(), str(tmp_path / "missing"))
    installer = "\n".join(lines).encode()

    class Download(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(installer)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(installer)

    monkeypatch.setenv("PIP_CACHE_DIR", run(sys.executable, "-m", "pip", "cache", "dir").strip())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), Download) as server:
        monkeypatch.setenv("RUSTUP_UPDATE_ROOT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def test_one_wheel_serves_every_python_from_3_11(wheel):
    assert wheel.name.startswith(f"{RELEASE}-cp311-abi3-")


def test_wheel_holds_the_two_typed_packages_the_core_and_the_demo(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        assert archive.read("rawserve/demo.onnx") == (ROOT / "models/demo/demo.onnx").read_bytes()
    assert {"rawserve/py.typed", "rawmodel/py.typed", "rawserve/_core.abi3.so"} <= names
    assert {name.split("/", 1)[1] for name in tracked("service/rawserve", "models/rawmodel")} <= names
    assert {name.split("/")[0] for name in names} == {"rawserve", "rawmodel", f"{RELEASE}.dist-info"}


def test_sdist_holds_the_sources_and_nothing_else_from_the_checkout(sdist):
    with tarfile.open(sdist) as archive:
        names = {entry.name.removeprefix(f"{RELEASE}/") for entry in archive if entry.isfile()}
    assert tracked("service/core/src", "service/core/Cargo.lock") <= names
    assert {"service/rawserve/py.typed", "models/rawmodel/py.typed", "models/demo/demo.onnx"} <= names
    beside = {"MANIFEST.in", "PKG-INFO", "README.md", "constraints.txt", "pyproject.toml", "setup.cfg", "setup.py"}
    assert {name.split("/")[0] for name in names} == {"service", "models", "tools", "rawserve.egg-info", *beside}
    assert not [name for name in names if re.search(r"/\.|__pycache__|/target/|\.so$", name)]


@pytest.mark.parametrize("source", ["git", "wheel"])
def test_installed_package_serves_the_demo(source, scripts, wheel):
    install(scripts, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    for command in ("rawserve", "rawmodel"):
        assert run(scripts / command, "--version") == f"{command} {rawserve.__version__}\n"
    row = {"user_id": -8070450532247928832, "country": "DE", "clicked": [17, 99], "query": "red shoes", "price": 39.5}
    with serve(command=[scripts / "rawserve"]) as server:
        assert server.predict([row]) == pytest.approx([0.205672], abs=1e-5)
        assert server.client.get("/docs").status_code == 200


def test_sdist_installs_on_a_machine_without_rust(scripts, sdist, machine_without_rust, tmp_path):
    install(scripts, sdist)
    assert (tmp_path / "cache/rawserve/rust/cargo/bin/cargo").exists()


def test_training_without_the_extra_says_in_one_line_what_to_install(scripts, wheel):
    install(scripts, wheel)
    write_clicks(Path("clicks.csv"))
    done = subprocess.run([scripts / "rawmodel", *TRAIN], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert "pip install '.[train]'" in line


@pytest.mark.parametrize("source", ["git", "wheel"])
def test_train_extra_takes_a_csv_to_a_compiled_and_served_model(source, scripts, wheel):
    install(scripts, f"{wheel}[train]" if source == "wheel" else f"rawserve[train] @ git+{ROOT.as_uri()}")
    write_clicks(Path("clicks.csv"), rows=2000)
    run(scripts / "rawmodel", *TRAIN)
    run(scripts / "rawmodel", "compile", "clicks.onnx", "--context", "user_id", "--out", "served.onnx")
    with serve("served.onnx", command=[scripts / "rawserve"]) as server:
        clicks, passes = server.predict([{"user_id": 2**60, "country": one, "price": 1.5} for one in ("DE", "FR")])
    assert clicks > 0.5 > passes
