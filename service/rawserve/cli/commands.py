"""The `rawserve` command."""

import inspect
import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
import typer
from pydantic.fields import FieldInfo

from rawserve import ModelError, __version__, load
from rawserve.artifact.compatibility import breaking_changes
from rawserve.artifact.description import describe
from rawserve.bench.errors import BenchError
from rawserve.cli.baselines import describe_shift, score_shifts
from rawserve.cli.bench import bench
from rawserve.cli.inspection import render
from rawserve.server.startup import start
from rawserve.settings import VARIABLES_ONLY, Settings, SettingsError, flag_of, read_settings
from rawserve.terminal import StrictGroup, echo, printable

_BREAKS_CLIENTS = 3
"""1 is a file that cannot be loaded, and 2 a mistake in the command."""

app = typer.Typer(
    cls=StrictGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rawserve {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Serve categorical models from raw JSON, through one ONNX file."""


def serve(**flags: Any) -> None:
    """Serve a model file, a folder of models, or the demo.

    Every option is also a variable: --max-batch-rows is RAWSERVE_MAX_BATCH_ROWS.
    """
    start(read_settings({name: value for name, value in flags.items() if value is not None}))


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """A setting as an option that defaults to None, so that its variable and its own default still apply."""
    kind = next((one for one in get_args(field.annotation) if isinstance(one, type)), field.annotation)
    default = "" if field.default is None or kind is bool else f"  [default: {field.default}]"
    if name == "path":
        option = typer.Argument(help=field.description, show_default=False)
    else:
        flag = f"{flag_of(name)}/--no-{flag_of(name)[2:]}" if field.default is True else flag_of(name)
        option = typer.Option(flag, help=f"{field.description}{default}", show_default=False)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_parameters = [_parameter(name, field) for name, field in Settings.model_fields.items() if name not in VARIABLES_ONLY]
serve.__signature__ = inspect.Signature(_parameters)  # type: ignore[attr-defined]
serve.__annotations__ = {parameter.name: parameter.annotation for parameter in _parameters}
app.command()(serve)


@app.command("inspect")
def inspect_model(
    model: Annotated[Path, typer.Argument(help="An ONNX file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print what GET /models gives for it.")] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    embeddings: Annotated[str, typer.Option(help="On a GPU, where the tables are: auto, gpu or cpu.")] = "auto",
    against: Annotated[
        Path | None,
        typer.Option(
            help="An older file. Compare the scores, list what would break its clients, and exit with 3 if any."
        ),
    ] = None,
) -> None:
    """Show a model's features, outputs and baseline, which kernels run, and which nodes stay on the CPU."""
    opened = partial(load, device=device, embeddings=embeddings, map_data=True)  # It only looks.
    if against is not None:
        old, new = opened(against).manifest, opened(model).manifest
        changes, shifts = breaking_changes(old, new), score_shifts(old, new)
        listing = {"changes": [{"feature": change.name, "cause": change.cause} for change in changes], "scores": shifts}
        text = "\n".join(map(str, changes)) or f"{model} takes every request that {against} takes"
        lines = [text, *map(describe_shift, shifts)]
        if bool(old.baseline) != bool(new.baseline):
            lines.append(f"the scores are not compared, since {model if old.baseline else against} has no baseline")
        echo(json.dumps(listing, indent=2) if as_json else "\n".join(lines))
        raise typer.Exit(_BREAKS_CLIENTS if changes else 0)
    description = describe(loaded := opened(model))
    baseline = loaded.manifest.baseline or None
    if as_json:
        echo(json.dumps(description | {"baseline": msgspec.to_builtins(baseline)}, indent=2))
    else:
        echo("\n".join(render(description, baseline)))


app.command()(bench)


def main() -> None:
    try:
        app(prog_name="rawserve")
    except (BenchError, ModelError, SettingsError) as error:
        sys.exit(printable(f"error: {error}"))
