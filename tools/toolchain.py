"""Finds a Rust toolchain that can build the core, and fetches one where there is none.

`setup.py` calls it, and so does `make`: `python tools/toolchain.py clippy` runs `cargo clippy` in the crate.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Mapping
from pathlib import Path

CRATE = Path(__file__).resolve().parents[1] / "service/core"
MINIMUM: str = tomllib.loads((CRATE / "Cargo.toml").read_text(encoding="utf-8"))["package"]["rust-version"]
DOWNLOADS = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "rawserve/rust"
COMPONENTS = {"fmt": "rustfmt", "clippy": "clippy"}


def _version(text: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)+", text)
    return tuple(map(int, found[0].split("."))) if found else ()


def _is_recent(program: str, environment: Mapping[str, str]) -> bool:
    path = shutil.which(environment.get(program.upper(), program), path=environment.get("PATH"))
    if path is None:
        return False
    done = subprocess.run([path, "--version"], env=environment, capture_output=True, text=True)
    return done.returncode == 0 and _version(done.stdout) >= _version(MINIMUM)


def _downloaded() -> dict[str, str]:
    """The variables that select the fetched toolchain, whatever other toolchain the caller's variables name."""
    programs = DOWNLOADS / "cargo/bin"
    return {
        "CARGO": str(programs / "cargo"),
        "RUSTC": str(programs / "rustc"),
        "CARGO_HOME": str(DOWNLOADS / "cargo"),
        "RUSTUP_HOME": str(DOWNLOADS / "rustup"),
        "RUSTUP_TOOLCHAIN": "stable",
        "PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
    }


def find() -> dict[str, str] | None:
    """The variables that select a recent toolchain: the machine's own, or else one that was fetched before."""
    for variables in ({}, _downloaded()):
        if all(_is_recent(program, os.environ | variables) for program in ("cargo", "rustc")):
            return variables
    return None


def _fetch() -> dict[str, str]:
    print(f"Found no Rust {MINIMUM} or newer. Fetching it into {DOWNLOADS}.", file=sys.stderr)
    try:
        from puccinialin import setup_rust

        setup_rust(DOWNLOADS)
    except Exception as error:  # It passes on the errors of httpx, of rustup and of the file system.
        reason = f"{type(error).__name__}: {error}"
    else:
        if variables := find():
            return variables
        reason = "the fetched toolchain is too old or does not run"
    sys.exit(
        f"rawserve needs Rust {MINIMUM} or newer to build, and could not fetch it ({reason}). "
        "Install it from https://rustup.rs (on Debian 12: apt install cargo-web), and try again."
    )


def activate() -> None:
    """Sets this process's variables so that cargo can build the core, or exits and says what to install."""
    if sys.platform != "win32" and not shutil.which("cc"):
        sys.exit(
            "rawserve needs a C compiler to link its Rust core, and `cc` is not on PATH. Install one "
            "(Debian, Ubuntu: apt install gcc libc6-dev; Fedora: dnf install gcc; macOS: xcode-select --install)."
        )
    variables = find()
    os.environ.update(_fetch() if variables is None else variables)
    # Cargo compiles PyO3 again whenever this path changes, and each isolated build has a new virtual environment.
    os.environ.setdefault("PYO3_PYTHON", os.path.realpath(sys.executable))


def _link_libpython() -> None:
    """Lets the crate's tests link. They need libpython as soon as one can reach Python, if only to drop a `PyErr`."""
    config = sysconfig.get_config_vars()
    folder = config.get("LIBDIR") or ""
    exists = any(Path(folder, f"libpython{config.get('LDVERSION')}{suffix}").exists() for suffix in (".so", ".dylib"))
    if exists and (config.get("Py_ENABLE_SHARED") or config.get("PYTHONFRAMEWORK")):
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), folder]))
    else:
        print("This Python has no libpython. If the link fails, install it (Debian: python3-dev).", file=sys.stderr)
        os.environ["PYO3_BUILD_EXTENSION_MODULE"] = "1"


def main(arguments: list[str]) -> int:
    activate()
    _link_libpython()
    cargo = os.environ.get("CARGO", "cargo")
    # The fetched toolchain is rustup's minimal one.
    if cargo == _downloaded()["CARGO"] and (component := COMPONENTS.get(arguments[0])):
        subprocess.run([DOWNLOADS / "cargo/bin/rustup", "--quiet", "component", "add", component], check=True)
    return subprocess.run([cargo, *arguments], cwd=CRATE).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
