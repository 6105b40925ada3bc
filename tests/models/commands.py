"""Runs the `rawmodel` command in this process."""

from typer.testing import CliRunner

from rawmodel.cli import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def succeed(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return result
