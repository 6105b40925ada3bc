"""Which Rust the build uses, with stand-ins for the programs and for puccinialin, which fetches them."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RECENT = "1.200.0"
FETCH = "import shutil\ndef setup_rust(folder): shutil.copytree({!r}, folder / 'cargo/bin', dirs_exist_ok=True)"
OFFLINE = "def setup_rust(folder): raise OSError('no network')"


def write_programs(folder: Path, origin: str, **versions: str) -> None:
    """Each program prints its version, or else its origin and how it was called."""
    folder.mkdir(exist_ok=True)
    for name, version in versions.items():
        answers = f'if [ "$1" = --version ]; then echo {name} {version}; else echo {origin} {name} "$@"; fi'
        (folder / name).write_text(f"#!/bin/sh\n{answers}\n")
        (folder / name).chmod(0o755)


@dataclass
class Machine:
    folder: Path

    def install(self, **versions: str) -> None:
        write_programs(self.folder / "bin", "own", **versions)

    def offer(self, version: str) -> None:
        write_programs(self.folder / "remote", "fetched", cargo=version, rustc=version, rustup="1.0")
        (self.folder / "puccinialin.py").write_text(FETCH.format(str(self.folder / "remote")))

    def disconnect(self) -> None:
        (self.folder / "puccinialin.py").write_text(OFFLINE)

    def cargo(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        environment = {"PATH": self.folder / "bin", "PYTHONPATH": self.folder, "XDG_CACHE_HOME": self.folder / "cache"}
        command = [sys.executable, "-B", ROOT / "tools/toolchain.py", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture
def machine(tmp_path: Path) -> Machine:
    machine = Machine(tmp_path)
    machine.install(cc="12.0")
    machine.offer(RECENT)
    return machine


def test_a_recent_rust_is_used_as_it_is(machine: Machine) -> None:
    machine.install(cargo=RECENT, rustc=RECENT)
    assert machine.cargo("clippy").stdout == "own cargo clippy\n"


@pytest.mark.parametrize(
    "versions", [{}, {"rustc": RECENT}, {"cargo": "1.65.0", "rustc": "1.63.0"}, {"cargo": RECENT, "rustc": "1.9.0"}]
)
def test_a_missing_or_old_rust_is_fetched_once(machine: Machine, versions: dict[str, str]) -> None:
    machine.install(**versions)
    assert machine.cargo("test").stdout == "fetched cargo test\n"
    machine.disconnect()
    assert machine.cargo("test").stdout == "fetched cargo test\n"


def test_a_fetched_rust_gets_the_linter_that_is_asked_for(machine: Machine) -> None:
    lines = machine.cargo("fmt", "--check").stdout.splitlines()
    assert lines == ["fetched rustup --quiet component add rustfmt", "fetched cargo fmt --check"]


def test_a_failed_fetch_says_why_and_what_to_install(machine: Machine) -> None:
    machine.disconnect()
    done = machine.cargo("test")
    assert done.returncode == 1
    assert "no network" in done.stderr
    assert "rustup.rs" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_fetched_rust_that_is_too_old_is_refused(machine: Machine) -> None:
    machine.offer("1.63.0")
    done = machine.cargo("test")
    assert (done.returncode, done.stdout) == (1, "")
    assert "too old" in done.stderr


def test_a_missing_linker_is_named_before_anything_is_fetched(machine: Machine) -> None:
    (machine.folder / "bin/cc").unlink()
    done = machine.cargo("test")
    assert done.returncode == 1
    assert "apt install gcc" in done.stderr
    assert not (machine.folder / "cache").exists()
