"""Judging the prediction log that a soak leaves."""

import json
from pathlib import Path

from loadtest.soak.model import answer


def check_log(folder: Path) -> tuple[int, list[str]]:
    """How many lines its whole files have, and those that are not what their version answers to their fields."""
    count, wrong = 0, []
    for path in folder.glob("*.jsonl"):
        with path.open("rb") as file:
            for text in file:
                count += 1
                if not _is_right(text):
                    wrong.append(f"{path.name}: {text[:300]!r}")
    return count, wrong


def _is_right(text: bytes) -> bool:
    try:
        line = json.loads(text)
        return text.endswith(b"\n") and line["_prediction"] == answer(int(line["_version"]), line)
    except (ValueError, KeyError):
        return False
