"""What a run tells its user. Notes and warnings are also kept, for the report."""

import sys
from collections.abc import Callable
from typing import TextIO


class RunLog:
    def __init__(self, say: Callable[[str, TextIO], None]) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._say = say

    def progress(self, line: str) -> None:
        self._say(line, sys.stdout)

    def report(self, line: str) -> None:
        """Progress that the report should have too."""
        self.notes.append(line)
        self.progress(line)

    def note(self, *lines: str) -> None:
        self.notes += lines
        for line in lines:
            self._say(f"note: {line}", sys.stderr)

    def warn(self, *lines: str) -> None:
        self.warnings += lines
        for line in lines:
            self._say(f"warning: {line}", sys.stderr)
