"""An MkDocs hook that puts each name's full docstring below its table in docs/api.md.

The page itself then has no mkdocstrings directives, which GitHub would show as they are.
"""

import re
from typing import Any

ROW = re.compile(r"^\| `(?P<name>[\w.]+)(?P<arguments>\(.*\))?` \| (?P<summary>.*) \|$", re.MULTILINE)
_TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)


def import_path(name: str) -> str:
    """`Model` is what `rawserve.load` returns, and is not exported."""
    return f"rawserve.artifact.model.{name}" if name.startswith("Model.") else name


def _directive(row: re.Match[str]) -> str:
    path, options = import_path(row["name"]), []
    if row["name"].count(".") == 2:
        options.append("heading_level: 4")
    if path == "rawserve.Service":  # Only `create_app` constructs one.
        options += ["merge_init_into_class: false", "show_signature: false"]
    return f"\n::: {path}\n    options: {{{', '.join(options)}}}\n"


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri != "docs/api.md":
        return markdown
    return _TABLE.sub(lambda table: table[0] + "".join(map(_directive, ROW.finditer(table[0]))), markdown)
