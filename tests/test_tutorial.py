"""Types the tutorial's commands into a shell, and compares what comes back with what the page shows."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.manual import ROOT, TUTORIAL, Page, steps_of
from tests.server import serve, wait_for

DECIMAL = r"\d+\.\d+"
# A time and a version differ from run to run.
ANY_OF_ITS_FORM = r"\d{4}-\d\d-\d\dT\S+", r'"version":"[0-9a-f]{12}"'


def assert_shows(printed, shown):
    """Scores depend a little on the processor, and `...` stands for any lines."""
    for form in ANY_OF_ITS_FORM:
        printed, shown = re.sub(form, "*", printed), re.sub(form, "*", shown)
    parts = [f"({DECIMAL})".join(map(re.escape, re.split(DECIMAL, part))) for part in shown.split("...\n")]
    found = re.fullmatch(r"(?:.*\n)*?".join(parts), printed)
    assert found, f"the page shows:\n{shown}\nbut it printed:\n{printed}"
    assert list(map(float, found.groups())) == pytest.approx(list(map(float, re.findall(DECIMAL, shown))), abs=0.05)


def test_every_step_prints_what_the_page_shows(tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "*")
    steps = [step for block in Page(TUTORIAL).blocks if block.info == "console" for step in steps_of(block)]
    server = None
    with ExitStack() as running:
        for command, shown in steps:
            if command.startswith("rawserve serve "):
                server = running.enter_context(serve(*command.split()[2:]))
                wait_for(lambda server=server: "INFO ready" in server.log)
                assert_shows(server.log.replace(server.url, "http://127.0.0.1:8000"), shown)
                continue
            if "localhost:8000" in command:
                command = command.replace("localhost:8000", server.url)
            done = subprocess.run(command, shell=True, capture_output=True, text=True)
            assert done.returncode == 0, f"{command}\n{done.stderr}"
            assert_shows(done.stdout.removesuffix("\n") + "\n" if done.stdout else "", shown)
        assert server.metric("requests_total", status="400") == 2
