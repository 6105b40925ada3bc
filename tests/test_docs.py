"""Runs the manual, each page from top to bottom in a folder of its own, as its reader would."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

import rawmodel
import rawmodel.cli
import rawserve.cli.commands
from tests.clicks import write_log
from tests.manual import ROOT, SHELLS, TUTORIAL, Page, commands_of, pages
from tests.server import COMMAND, serve, wait_for

CLIENTS_PYTHON = ROOT / ".venv-clients/bin/python"
DEFAULT_ADDRESS = re.compile(r"(localhost|127\.0\.0\.1):8000")
GRPC_ADDRESS = "localhost:8001"
DEMO_PATH = "models/demo/demo.onnx"

# Commands that cannot run inside this suite, each with what runs the like of it.
COVERED_ELSEWHERE = {
    r"python3 -m venv |\. \.venv/bin/activate|pip install ": "tests/deploy/test_package.py",
    r"docker (build|run) ": "tests/deploy/test_image.py",
    r"(MODELS=\S+ )?docker compose ": "tests/deploy/test_compose.py",
    r"helm ": "tests/deploy/test_chart.py",
    r"torchrun ": "tests/models/training/test_torchrun.py",
    r"make ": "tests/test_docs.py",  # Only that the target exists.
}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def invoke(app, *arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


class Reader:
    """Keeps one page's Python names, and sends what is meant for port 8000 to the demo's port.

    Once the page serves a file that it compiled, that server gets them instead, until `stack` closes.
    """

    def __init__(self, demo, stack):
        self._stack, self._compiled = stack, None
        self._address = f"127.0.0.1:{demo.port}"
        self._grpc_address = demo.grpc_address
        self._names = {"__name__": "__main__"}

    def python(self, source, place):
        if not re.search(r"^(import|from) (tritonclient|kserve)", source, re.MULTILINE):
            exec(compile(self._redirect(source), place, "exec"), self._names)
        elif CLIENTS_PYTHON.exists():
            run(CLIENTS_PYTHON, "-c", self._redirect(source))
        else:
            pytest.skip("needs the clients' environment, which `make test` makes")

    def shell(self, words):
        match words:
            case ["rawmodel", *arguments, ">", file]:
                Path(file).write_text(invoke(rawmodel.cli.app, *arguments))
            case ["printf", text, ">", file]:
                Path(file).write_text(run("printf", text))
            case ["rawmodel", "compile", *_, "--out", file]:
                invoke(rawmodel.cli.app, *(str(ROOT / each) if each == DEMO_PATH else each for each in words[1:]))
                self._compiled = file
            case ["rawserve", "serve", file] if file == self._compiled:
                self._address = f"127.0.0.1:{self._stack.enter_context(serve(file)).port}"
            case ["rawmodel", *arguments]:
                invoke(rawmodel.cli.app, *arguments)
            case ["rawserve", "serve", *arguments]:
                with serve(*arguments, "--host", "127.0.0.1", ready=False) as server:
                    wait_for(server.is_ready)
            case ["rawserve", "bench", url, *arguments] if DEFAULT_ADDRESS.search(url):
                run(*COMMAND, "bench", self._redirect(url), *arguments, "--duration", "0.2")
            case ["rawserve", "inspect" | "--version", *_]:
                invoke(rawserve.cli.commands.app, *words[1:])
            case ["curl", *arguments] if any(map(DEFAULT_ADDRESS.search, arguments)):
                run("curl", "--fail-with-body", "--noproxy", "*", *map(self._redirect, arguments))
            case _:
                line = shlex.join(words)
                assert any(re.match(start, line) for start in COVERED_ELSEWHERE), f"no test runs: {line}"

    def _redirect(self, text):
        return DEFAULT_ADDRESS.sub(self._address, text).replace(GRPC_ADDRESS, self._grpc_address)


@pytest.fixture(scope="module")
def demo():
    with serve("--grpc-port", 0) as server:
        yield server


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The files that the manual takes its reader to have."""
    folder = tmp_path_factory.mktemp("inputs")
    runpy.run_path(str(ROOT / "models/recipes/demo.py"))["write_csv"](folder / "clicks.csv", 200)
    shutil.copy(folder / "clicks.csv", folder / "later.csv")
    write_log(folder / "monday.csv", "2025-03-03")
    write_log(folder / "tuesday.csv", "2025-03-04")
    (folder / "rows.jsonl").write_text(f"{json.dumps({'country': 'DE', 'clicked': [17, 99]})}\n" * 20)
    (folder / "words.txt").write_text("red\nshoes\n")
    np.save(folder / "words.npy", np.eye(2, 4, dtype=np.float32))
    (folder / "keys.txt").write_text("a-key-for-the-manual\n")
    (folder / "models").mkdir()
    shutil.copy(ROOT / "models/demo/demo.onnx", folder / "models")
    for version in "78":
        (folder / "served/fraud" / version).mkdir(parents=True)
        shutil.copy(ROOT / "models/demo/demo.onnx", folder / "served/fraud" / version / "model.onnx")
    certificate = ["-subj", "/CN=localhost", "-keyout", folder / "key.pem", "-out", folder / "cert.pem"]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *certificate)
    return folder


@pytest.mark.parametrize("page", [page for page in pages() if page.blocks and page.path != TUTORIAL], ids=str)
def test_code_on_the_page_runs(page, demo, inputs, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "reader"))
    reader = Reader(demo, stack := ExitStack())
    request.addfinalizer(stack.close)
    for block in page.blocks:
        if block.info == "python":
            reader.python("\n" * (block.map[0] + 1) + block.content, str(page.path))  # Tracebacks name the page's line.
        elif block.info in SHELLS:
            for words in commands_of(block):
                reader.shell(words)
        elif block.info == "yaml":
            if "features" in (parsed := yaml.safe_load(block.content)):
                rawmodel.Spec.from_dict(parsed)
        else:
            assert block.info in {"", "text", "json"}, f"no test reads a {block.info} block"


def test_commands_that_do_not_run_here_name_a_test_that_exists():
    assert [path for path in COVERED_ELSEWHERE.values() if not (ROOT / path).is_file()] == []


def test_make_targets_in_the_manual_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    lines = [line for page in pages() for line in [*page.code_spans(), *map(shlex.join, page.commands())]]
    named = {found[1] for line in lines if (found := re.match(r"make ([a-z][\w-]*)", line))}
    assert {"serve", "test"} <= named <= set(targets)


def test_relative_links_lead_to_a_file_and_a_heading():
    def leads_somewhere(page, link):
        name, _, anchor = link.partition("#")
        target = page.path.parent / name if name else page.path
        return target.exists() and (not anchor or anchor in Page(target).anchors())

    links = [(page, link) for page in pages() for link in page.relative_links()]
    assert links
    assert [f"{page}: {link}" for page, link in links if not leads_somewhere(page, link)] == []
