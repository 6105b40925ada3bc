"""Spark's CSV, in which a backslash escapes a quote, rewritten as standard CSV, in which a quote is doubled."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from rawmodel.readers.chunks import CHUNK_ROWS

_ESCAPED_TEXT = r'(?:[^"\\]|\\.)*+'
_ESCAPE = re.compile(r'\\(["\\])')


def with_doubled_quotes(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """A path such as `"C:\\"` is standard, so nothing changes until a line makes sense only with escapes."""
    between = re.escape(delimiter)
    standard, escaped = (
        re.compile(rf'(?:(?: *"{text}" *|[^"{between}\r\n]*+)(?:{between}|[\r\n]*\Z))*+', re.DOTALL)
        for text in ('(?:[^"]|"")*+', _ESCAPED_TEXT)
    )
    doubled = re.compile(rf'[^\\{between}\r\n]""')
    quoted_cell = re.compile(rf'((?:\A|{between}) *")({_ESCAPED_TEXT})("?)', re.DOTALL)
    is_inside = False

    def rewrite_cell(match: re.Match[str]) -> str:
        nonlocal is_inside
        is_inside = not match[3]
        return match[1] + _ESCAPE.sub(lambda escape: escape[1].replace('"', '""'), match[2]) + match[3]

    def rewrite(line: str) -> str:
        return quoted_cell.sub(rewrite_cell, f'"{line}')[1:] if is_inside else quoted_cell.sub(rewrite_cell, line)

    def runs() -> Iterator[Iterator[str]]:
        while run := list(islice(lines, CHUNK_ROWS)):
            text = "".join(run)
            if '\\"' in text and not doubled.search(text):
                suspects = (line for line in run if '\\"' in line)
                if any(escaped.fullmatch(line) and not standard.fullmatch(line) for line in suspects):
                    yield map(rewrite, chain(run, lines))
                    return
            yield iter(run)

    return chain.from_iterable(runs())
