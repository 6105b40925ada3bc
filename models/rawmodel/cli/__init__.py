"""The `rawmodel` command.

A subcommand imports the train extra's packages only when it runs, so help is quick and `predict` works without them.
"""

import signal
import sys
from typing import Annotated

import typer

import rawserve
from rawmodel.cli import predict, train, wrap
from rawmodel.cli.compile import compile_model
from rawmodel.cli.console import one_line_errors
from rawserve.terminal import StrictGroup

app = typer.Typer(
    cls=StrictGroup,
    help="Make one ONNX file from a table of raw values, and score files with it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train")(one_line_errors()(train.train))
app.command("spec")(one_line_errors()(train.print_spec))
app.command("predict")(one_line_errors()(predict.predict))
app.command("wrap")(one_line_errors()(wrap.wrap))
app.command("compile")(one_line_errors()(compile_model))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rawmodel {rawserve.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _exit(number: int, frame: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A closing terminal sends two, and the second would stop the tidying.
    sys.exit(128 + number)


def main() -> None:
    # By default these end the process where it stands, which would leave a draft behind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under `nohup`.
            signal.signal(number, _exit)
    app(prog_name="rawmodel")
