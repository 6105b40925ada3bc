"""Writes a test's files, and runs `rawmodel` on them."""

from typer.testing import CliRunner

from rawmodel.cli import app


def save(path, content):
    if isinstance(content, dict):
        path.mkdir()
        for name, part in content.items():
            save(path / name, part)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
