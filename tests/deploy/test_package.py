"""The wheel, the sdist and a git URL, installed outside the checkout. The tests share one environment, in order."""

import subprocess
import sys
import tarfile
import zipfile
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
    assert Path(run(scripts / "python", "-c", "import rawserve; print(rawserve.__file__)")).is_relative_to(
        scripts.parent
    )


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """`build` makes the sdist, and then the wheel from that sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return folder / f"{RELEASE}-py3-none-any.whl"


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin"


def test_wheel_holds_the_two_typed_packages_and_the_demo(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        assert archive.read("rawserve/demo.onnx") == (ROOT / "models/demo/demo.onnx").read_bytes()
    assert {"rawserve/py.typed", "rawmodel/py.typed"} <= names
    assert {name.split("/")[0] for name in names} == {"rawserve", "rawmodel", f"{RELEASE}.dist-info"}


def test_sdist_holds_the_sources_and_nothing_else_from_the_checkout(wheel):
    with tarfile.open(wheel.with_name(f"{RELEASE}.tar.gz")) as archive:
        names = {name.removeprefix(f"{RELEASE}/") for name in archive.getnames()}
    assert {"service/rawserve/py.typed", "models/rawmodel/py.typed", "models/demo/demo.onnx"} <= names
    beside = {".gitignore", "PKG-INFO", "README.md", "constraints.txt", "pyproject.toml"}
    assert {name.split("/")[0] for name in names} == {"service", "models", *beside}
    assert not [name for name in names if "/." in name or "__pycache__" in name]


@pytest.mark.parametrize("source", ["git", "wheel"])
def test_installed_package_serves_the_demo(source, scripts, wheel):
    install(scripts, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    for command in ("rawserve", "rawmodel"):
        assert run(scripts / command, "--version") == f"{command} {rawserve.__version__}\n"
    row = {"user_id": -8070450532247928832, "country": "DE", "clicked": [17, 99], "query": "red shoes", "price": 39.5}
    with serve(command=[scripts / "rawserve"]) as server:
        assert server.predict([row]) == pytest.approx([0.196988], abs=1e-5)
        assert server.client.get("/docs").status_code == 200


def test_training_without_the_extra_says_in_one_line_what_to_install(scripts, wheel):
    install(scripts, wheel)
    write_clicks(Path("clicks.csv"))
    done = subprocess.run([scripts / "rawmodel", *TRAIN], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert "pip install '.[train]'" in line


def test_train_extra_takes_a_csv_to_a_served_model(scripts, wheel):
    install(scripts, f"{wheel}[train]")
    write_clicks(Path("clicks.csv"), rows=2000)
    run(scripts / "rawmodel", *TRAIN)
    with serve("clicks.onnx", command=[scripts / "rawserve"]) as server:
        clicks, passes = server.predict([{"user_id": 2**60, "country": one, "price": 1.5} for one in ("DE", "FR")])
    assert clicks > 0.5 > passes
