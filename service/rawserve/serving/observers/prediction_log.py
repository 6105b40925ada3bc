"""A record of what was scored, one row a line. It is written on a thread, and drops lines rather than delay anyone."""

import logging
import math
import random
import secrets
import threading
import time
from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from rawserve._core import Template
from rawserve.artifact.predictions import Arrays
from rawserve.serving.admission.reply_size import JSON_VALUE_BYTES
from rawserve.serving.batching.spare_time import GilSharer
from rawserve.serving.jobs import Decoder, Job, Observer, SentRequest, WantedRows, request_id_of
from rawserve.serving.observers.log_files import LogFile
from rawserve.serving.versions import ModelVersion
from rawserve.settings import Settings
from rawserve.signature.log_fields import LOG_FIELDS

log = logging.getLogger("rawserve")

_MOST_HELD_BYTES = 2**26
"""Of the requests that wait, and also of one request's lines, each of which repeats its context."""
_WRITE_BYTES = 2**18
_PAUSE_S, _QUIET_S = 0.1, 60
_MOST_ID_CHARS, _OTHER_LINE_BYTES = 256, 32


class _Source:
    """One version and protocol. The loop writes the cell `slow`, and the log's thread the others."""

    def __init__(self, served: ModelVersion, decoder: Decoder) -> None:
        self.model, self.decoder, metrics = served.name, decoder, served.metrics.of_model
        self.names = msgspec.json.encode({"_model": served.name, "_version": served.version})[1:-1]
        outputs = [(output.name, output.class_names) for output in served.model.manifest.outputs]
        self.template = Template(outputs, False, b"", b"")
        self.name_bytes = len(msgspec.json.encode(outputs)) + _OTHER_LINE_BYTES
        self.written = metrics.cells("prediction_log_lines_total")
        self.slow, self.failed, self.too_large = (
            metrics.cells("prediction_log_dropped_total", reason) for reason in ("slow", "failed", "too_large")
        )


class _Entry(NamedTuple):
    source: _Source
    sent: SentRequest
    reply_id: str
    time: float
    arrays: Arrays
    held_bytes: int


class PredictionLog:
    """Takes answered requests from the event loop, and writes their rows on its own thread.

    A request is logged whole or not at all. Each model has its own files.
    """

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder, self._share = folder, settings.prediction_log_share
        self._file_bytes, self._file_s = settings.prediction_log_file_bytes, settings.prediction_log_file_s
        self._waiting: deque[_Entry] = deque()
        self._taken_bytes = self._done_bytes = 0  # Each has one thread that writes it.
        self._files: dict[str, LogFile] = {}
        self._quiet_until = -math.inf
        self._closing = threading.Event()
        # A daemon, so that a hung disk cannot keep the process from exiting.
        self._thread = threading.Thread(target=self._work, name="rawserve-log", daemon=True)
        self._thread.start()

    def observer(self, served: ModelVersion, decoder: Decoder) -> Observer:
        source, share, draw = _Source(served, decoder), self._share, random.random

        def take(job: Job, sent: SentRequest, arrays: Arrays, first: int, rows: int) -> None:
            if draw() >= share:
                return
            if self._taken_bytes - self._done_bytes >= _MOST_HELD_BYTES:
                source.slow[0] += rows
                return
            own = [array[first : first + rows].copy() for array in arrays]
            reply_id = (job.encoder.request_id or "")[:_MOST_ID_CHARS]
            self._taken_bytes += (size := sent.held_bytes(own))
            self._waiting.append(_Entry(source, sent, reply_id, time.time(), own, size))

        return take

    def close(self, wait_s: float) -> None:
        """Writes what waits, and finishes the files, unless that takes too long."""
        self._closing.set()
        self._thread.join(wait_s)
        if self._thread.is_alive():
            log.error("the prediction log is cut short, with %d request(s) unwritten", len(self._waiting))

    def _work(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_PAUSE_S)
            while self._waiting:
                self._write_some()
                self._finish_files(self._file_s)
            self._finish_files(-math.inf if is_last else self._file_s)

    def _write_some(self) -> None:
        """Several requests go in one write."""
        lines: dict[str, tuple[_Source, list[bytes]]] = {}
        size, sharer = 0, GilSharer()
        while self._waiting and size < min(_WRITE_BYTES, self._file_bytes):
            entry = self._waiting.popleft()
            own = self._lines_of(entry)
            lines.setdefault(entry.source.model, (entry.source, []))[1].extend(own)
            size += sum(map(len, own))
            self._done_bytes += entry.held_bytes
            sharer.give_way()
        for source, own in lines.values():
            if own:
                self._write(source, own)

    def _lines_of(self, entry: _Entry) -> list[bytes]:
        try:
            lines = _lines(entry)
        except Exception as error:  # The message is left out, because it may quote a feature's value.
            self._report(type(error).__name__)
            entry.source.failed[0] += len(entry.arrays[0])
            return []
        if not lines:
            entry.source.too_large[0] += len(entry.arrays[0])
        return lines

    def _write(self, source: _Source, lines: list[bytes]) -> None:
        try:
            if source.model not in self._files:
                self._files[source.model] = LogFile(self._folder, source.model)
            self._files[source.model].write(b"".join(lines))
        except (OSError, MemoryError) as error:
            self._report(str(error) or type(error).__name__)
            source.failed[0] += len(lines)
            self._finish(source.model)
            return
        source.written[0] += len(lines)

    def _finish_files(self, age_s: float) -> None:
        now = time.monotonic()
        for model, file in list(self._files.items()):
            if file.size >= self._file_bytes or now - file.opened_at >= age_s:
                self._finish(model)

    def _finish(self, model: str) -> None:
        try:
            if file := self._files.pop(model, None):
                file.finish()
        except OSError as error:
            self._report(f"a file could not be finished: {error}")

    def _report(self, cause: str) -> None:
        """Once a minute at most, since a full disk fails every write."""
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_S
            log.error("the prediction log drops lines: %s", cause)


def _lines(entry: _Entry) -> list[bytes]:
    """There are none if they would be too large."""
    source, sent, count = entry.source, entry.sent, len(entry.arrays[0])
    request_id = (request_id_of(sent.headers) or b"").decode() or entry.reply_id or secrets.token_hex(16)
    moment = datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    own = b'"_time":"%b",%b,"_request_id":%b' % (moment.encode(), source.names, msgspec.json.encode(request_id))
    room = _MOST_HELD_BYTES - count * (len(own) + source.name_bytes) - sum(map(_json_bytes, entry.arrays))
    rows = source.decoder.sent_rows(sent.body, sent.headers, WantedRows(count, LOG_FIELDS, max(room, 0)))
    if rows is None:
        return []
    in_lists = source.template.encode(entry.arrays, [1] * count)
    return [
        b'{%b%b,"_row":%d,"_prediction":%b}\n' % (fields, own, row, bytes(in_list[1:-1]))
        for row, (fields, in_list) in enumerate(zip(rows, in_lists, strict=True))
    ]


def _json_bytes(array: np.ndarray) -> int:
    return JSON_VALUE_BYTES * array.size + (sum(map(len, array.flat)) if array.dtype.kind == "O" else 0)
