"""The README and the pages under docs/, taken apart into code blocks, commands and links."""

import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs/tutorial.md"
SHELLS = {"sh", "bash", "shell", "console"}


class Page:
    def __init__(self, path):
        self.path = path
        self._tokens = MarkdownIt().enable("table").parse(path.read_text())
        self._inline = [child for token in self._tokens for child in token.children or ()]
        self.blocks = [token for token in self._tokens if token.type == "fence"]

    def __str__(self):
        return self.path.name

    def commands(self):
        return [command for block in self.blocks for command in commands_of(block)]

    def code_spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    def relative_links(self):
        links = [token.attrs.get("href") or token.attrs.get("src") for token in self._inline]
        return [link for link in links if link and not re.match(r"\w+:", link)]

    def anchors(self):
        """The headings, as GitHub names them."""
        titles = [self._tokens[i + 1].content for i, token in enumerate(self._tokens) if token.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def steps_of(block):
    """Each command of a console block, with its output. A command goes on for as long as its quote is open."""
    return re.findall(r"^\$ ((?:[^'\n]|'[^']*')+)\n((?:(?!\$ ).*\n)*)", block.content, re.MULTILINE)


def commands_of(block):
    """The words of each command in a shell block. In a console block, a line with no prompt is output."""
    if block.info not in SHELLS:
        return []
    lines = block.content.replace("\\\n", " ").splitlines()
    if block.info == "console":
        lines = [command for command, _ in steps_of(block)]
    return [words for line in lines for part in line.split(" && ") if (words := shlex.split(part, comments=True))]


def pages():
    return [Page(path) for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]]
