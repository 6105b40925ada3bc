"""Schemathesis against a real server of the demo: python -m fuzz.schema [more of `schemathesis run`'s options]."""

import os
import subprocess
import sys
from pathlib import Path

from tests.server import serve

_CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"


def main() -> int:
    folder = Path("build/fuzz/schema")
    folder.mkdir(parents=True, exist_ok=True)
    with serve() as server:
        command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{server.url}/openapi.json"]
        command += ["--checks", _CHECKS, "--max-examples", "500", "--request-timeout", "10", *sys.argv[1:]]
        status = subprocess.run(command, cwd=folder, env={**os.environ, "no_proxy": "*"}).returncode
        return status or int(not server.is_ready())


if __name__ == "__main__":
    sys.exit(main())
