"""`rawmodel.compile`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rawmodel.compiling.options import Options
from rawmodel.compiling.pipeline import compile_file
from rawmodel.errors import SpecError


def compile(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    context: Sequence[str] = (),
    catalogue: Any = None,
    key: str | None = None,
    tables: str | None = None,
    network: str | None = None,
    standalone: bool = False,
    check: Any = None,
    tolerance: float | None = None,
) -> list[str]:
    """Rewrite a model file to be faster or smaller: run a context once, keep the items in it, or use fewer bits.

    `out` is written only if it gives the same answers as `path`, to 1e-5, on made-up rows and on `check`. Where an
    output is past 1, that is a share of the largest. `tables` and `network` lose precision, so they need `check`, and
    are held to `tolerance` on it.

    Args:
        path: A file that `train`, `export` or `wrap` wrote.
        out: The file to write.
        context: The features that usually come once a request, such as a user and their history.
        catalogue: The items: a data file or a folder, a table, or rows. Its columns that are features move into the
            model, and requests no longer send them.
        key: The catalogue's column that names an item, which requests send in their place.
        tables: `float16` or `int8`, to store the embedding tables and the catalogue so.
        network: `int8`, to run the linear layers so on a CPU. Half of the rows of `check` calibrate them.
        standalone: Whether to write a plain file that needs no rawserve: its graph tokenises, cleans and hashes. A few
            inputs and their outputs go beside it, in `NAME.examples.json`.
        check: Rows of your own, as requests to the new file would have them, in any form that `catalogue` takes.
        tolerance: The most that `tables` and `network` may cost: an output's root mean square error, as a share of its
            standard deviation, or the share of labels that change. By default it is 0.1.

    Returns:
        The lines that `rawmodel compile` prints: each pass's effect on size, time and error.

    Raises:
        SpecError: If the options do not fit the model.
        InputError: If the catalogue or the check holds a bad value, a key is missing or repeated, or the check has too
            few different rows.
        ExportError: If the new file would give other answers.

    Examples:
        >>> import rawmodel as rm
        >>> import rawserve
        >>> offers = [{"offer": "a", "price": 30}, {"offer": "b", "price": 5}, {"offer": "c", "price": 90}]
        >>> user = ["user_id", "country", "clicked", "query"]
        >>> lines = rm.compile("models/demo/demo.onnx", "shop.onnx", context=user, catalogue=offers, key="offer")
        >>> rawserve.load("shop.onnx", device="cpu").retrieve({"country": "DE"}, top_k=2)["items"]
        ['b', 'a']
    """
    if isinstance(context, str):
        raise SpecError(f"context is {context!r}; give a list of features, such as {context.split(',')}")
    if Path(out).exists() and Path(path).exists() and Path(out).samefile(path):
        raise SpecError(f"{out} is the model that goes in, which a new catalogue will need again; give another name")
    lines: list[str] = []
    options = Options(
        context=list(context),
        catalogue=catalogue,
        key=key,
        tables=tables,
        network=network,
        standalone=standalone,
        check=check,
        tolerance=tolerance,
    )
    compile_file(Path(path), Path(out), options, lines.append)
    return lines
