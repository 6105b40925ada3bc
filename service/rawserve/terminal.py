"""What the `rawserve` and `rawmodel` commands share: how they read their flags, and how they print users' text."""

import re
import sys
from collections import Counter
from typing import Any, TextIO

import typer
from typer.core import TyperGroup

# Controls but for the line feed, the characters that break a line or reverse its direction, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class StrictGroup(TyperGroup):
    """Commands that refuse a second value for a flag that takes one. The parser would keep the last in silence."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            # Any other mistake is left for the command's own parse to report.
            trial = command.context_class(command, parent=ctx, info_name=name, resilient_parsing=True)
            given: list[Any] = command.make_parser(trial).parse_args(list(rest))[2]
            for flag, times in Counter(given).items():
                if times > 1 and not flag.multiple and not flag.is_flag:
                    raise typer.BadParameter(f"it is given {times} times, and takes one value", trial, flag)
        return name, command, rest


def printable(text: str) -> str:
    """The text with whatever a terminal or a page would obey spelt as JSON's escapes. Line feeds stay."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def echo(text: str, file: TextIO | None = None) -> None:
    """Prints text that may hold names or values from a user's file, in whatever encoding the terminal has."""
    file = file or sys.stdout
    encoding = getattr(file, "encoding", None) or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)
