"""The options for reading a text file: its encoding, delimiter, column names and quoting."""

from typing import NamedTuple

DEFAULT_ENCODING = "utf-8"


class Dialect(NamedTuple):
    """How a text file is written.

    With no `delimiter`, it is found from the first lines. `columns` are the names for a file with no header.
    """

    encoding: str = DEFAULT_ENCODING
    delimiter: str | None = None
    columns: tuple[str, ...] = ()
    quotes: bool = True


USUAL_DIALECT = Dialect()
