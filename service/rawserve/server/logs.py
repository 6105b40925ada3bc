"""Log lines, as text or as JSON. Either way an entry is one line, whatever a client or a file put in it."""

import json
import logging
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TextIO


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool, worker: int | None) -> None:
        super().__init__()
        self._as_json = as_json
        self._common = {} if worker is None else {"worker": worker}

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields: dict[str, Any] = {**getattr(record, "fields", {}), **self._common}
        if record.exc_info and record.exc_info[0]:
            fields["exception"] = record.exc_info[0].__name__  # Its message may quote a feature's value.
        message = record.getMessage()
        if self._as_json:
            return json.dumps({"time": time, "level": record.levelname.lower(), "message": message, **fields})
        pairs = "".join(f" {name}={json.dumps(value)}" for name, value in fields.items())
        return f"{time} {record.levelname} {message if message.isprintable() else json.dumps(message)}{pairs}"


class _Handler(logging.StreamHandler[TextIO]):
    """A line that cannot be written, as on a full disk, is counted and dropped."""

    on_lost: Callable[[], None] | None = None

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)
        elif self.on_lost is not None:
            self.on_lost()


_HANDLER = _Handler()


def start_logging(log_format: str, worker: int | None = None) -> None:
    _HANDLER.setFormatter(Formatter(log_format == "json", worker))
    logging.basicConfig(level=logging.INFO, handlers=[_HANDLER], force=True)
    logging.captureWarnings(True)


def count_lost_lines(on_lost: Callable[[], None]) -> None:
    _HANDLER.on_lost = on_lost
