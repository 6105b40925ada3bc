"""`rawmodel compile`."""

from pathlib import Path
from typing import Annotated

import typer

from rawmodel.cli.arguments import Columns, Delimiter, Encoding, NoQuotes, check_output, make_dialect, split_names
from rawmodel.readers.dialect import DEFAULT_ENCODING
from rawserve.terminal import echo

Files = list[Path] | None


def compile_model(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file from train, export or wrap.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .onnx file to write.")],
    context: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Features that come once a request.")] = None,
    catalogue: Annotated[Files, typer.Option(metavar="DATA", help="Items, whose features move into the file.")] = None,
    key: Annotated[str | None, typer.Option(metavar="COLUMN", help="What names an item, for requests to send.")] = None,
    tables: Annotated[str | None, typer.Option(metavar="float16|int8", help="Store the tables in fewer bits.")] = None,
    network: Annotated[str | None, typer.Option(metavar="int8", help="Run the linear layers so, on a CPU.")] = None,
    standalone: Annotated[bool, typer.Option("--standalone", help="Write a file that needs no rawserve.")] = False,
    check: Annotated[Files, typer.Option(metavar="DATA", help="Rows on which the two files must agree.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The most error, as a share of the scores' standard deviation: 0.1 by default.")
    ] = None,
    encoding: Encoding = DEFAULT_ENCODING,
    columns: Columns = None,
    delimiter: Delimiter = None,
    no_quotes: NoQuotes = False,
) -> None:
    """Make a model faster or smaller: run a context once, keep the items in the file, or use fewer bits.

    With --standalone, write a file that needs no rawserve.
    """
    from rawmodel.compiling.options import Options
    from rawmodel.compiling.pipeline import compile_file

    check_output(out, model, *catalogue or (), *check or ())
    dialect = make_dialect(encoding, delimiter, columns, no_quotes)
    options = Options(
        context=split_names(context),
        catalogue=catalogue or None,
        key=key,
        tables=tables,
        network=network,
        standalone=standalone,
        check=check or None,
        tolerance=tolerance,
        dialect=dialect,
    )
    compile_file(model, out, options, echo)
    echo(f"wrote {out} ({out.stat().st_size / 1e6:.2f} MB)")
