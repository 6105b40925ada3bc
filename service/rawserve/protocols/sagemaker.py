"""SageMaker's `POST /invocations`: a body of `/predict`, or the JSON Lines that a batch transform sends."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import numpy as np

from rawserve._core import Columns
from rawserve.artifact.predictions import Arrays
from rawserve.protocols.native import NativeDecoder
from rawserve.serving.admission.reply_size import JSON_VALUE_BYTES
from rawserve.serving.jobs import Body, Headers, RequestHeaders, ResponseEncoder, WantedRows
from rawserve.serving.versions import ModelVersion
from rawserve.signature.errors import InputError
from rawserve.signature.limits import over_limit

CONTENT_TYPE = b"content-type"
_LINES_TYPE = re.compile(rb"application/(x-)?(jsonl(ines)?|ndjson)\b", re.IGNORECASE)
_VALUE_START = re.compile(rb"\s*+[{\[]")
_LINES_A_BLOCK = 256
"""A line's own columns take far more memory than its share of a block's."""
_LINE_BYTES = 128
"""About what a line of reply holds beside its prediction: the keys, and the model's name and version."""


class InvocationsDecoder:
    """Reads each line as a request of `/predict` for one row, and scores them all as one request."""

    def __init__(self, served: ModelVersion) -> None:
        self._native = NativeDecoder(served)
        self._signature, self._limits = served.reader.signature, served.reader.limits
        names = {*self._signature.positions, *self._signature.ignored}
        self._refuses_envelopes = not served.reader.ignore_unknown and names.isdisjoint(("instances", "inputs"))

    def decode(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ResponseEncoder]:
        if _has_several_lines(body):
            return self._decode_lines(body, headers)
        columns, encoder = self._native.decode(body, headers)
        return columns, LinesEncoder([encoder]) if _LINES_TYPE.match(headers.get(CONTENT_TYPE, b"")) else encoder

    def sent_rows(self, body: bytes, headers: RequestHeaders, wanted: WantedRows) -> list[bytes] | None:
        if not _has_several_lines(body):
            return self._native.sent_rows(body, headers, wanted)
        rows, room = [], wanted.most_bytes
        for line in _lines(body):
            if (row := self._native.sent_rows(line, headers, WantedRows(1, wanted.reserved, max(room, 0)))) is None:
                return None
            rows += row
            room -= len(row[0])
        return rows

    def _decode_lines(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ResponseEncoder]:
        limits, blocks, block, encoders, values = self._limits, [], [], [], 0
        body = body.rstrip()
        if (count := body.count(b"\n") + 1) > limits.max_request_rows:
            raise over_limit(f"the body has {count} lines", limits.max_request_rows, "max_request_rows")
        if at_once := self._decode_at_once(body.split(b"\n"), headers):
            return at_once
        for number, line in enumerate(_lines(body), 1):
            try:
                columns, encoder = self._decode_line(line, headers)
            except InputError as error:
                raise _in_line(error, number) from None
            if (values := values + columns.values) > limits.max_request_values:
                found = f"brings the request to {values} values"
                raise over_limit(found, limits.max_request_values, "max_request_values", f"line {number}")
            encoders.append(encoder)
            block.append(columns)
            if len(block) == _LINES_A_BLOCK or number == count:
                blocks.append(self._signature.join(block))
                block.clear()
        return self._signature.join(blocks), LinesEncoder(encoders)

    def _decode_at_once(self, lines: list[bytes], headers: RequestHeaders) -> tuple[Columns, ResponseEncoder] | None:
        """Bare rows, as one list, which is four times as quick. None leaves other lines, and errors, to the caller."""
        if not (self._refuses_envelopes and _have_one_brace_each(lines)):
            return None
        with suppress(InputError):
            columns, encoder = self._native.decode(b"[%b]" % b",\n".join(lines), headers)
            if len(columns) == len(lines) and _each_has_a_value(columns, len(self._signature.features)):
                return columns, LinesEncoder([encoder] * len(lines))
        return None

    def _decode_line(self, line: bytes, headers: RequestHeaders) -> tuple[Columns, ResponseEncoder]:
        if line.isspace():
            raise InputError("is blank, so the reply's lines would not match the request's; remove it")
        columns, encoder = self._native.decode(line.removesuffix(b"\n"), headers)
        if len(columns) != 1:
            raise InputError(f"has {len(columns)} rows; send one a line")
        if encoder.explanations is not None:
            raise InputError("explain takes a request of one line")
        return columns, encoder


class LinesEncoder:
    """A line of reply for each line of a request, in that line's own form. Of several lines, each is one row."""

    headers: Headers = ((CONTENT_TYPE, b"application/jsonlines"),)
    value_bytes, request_id = JSON_VALUE_BYTES, None

    def __init__(self, encoders: Sequence[ResponseEncoder]) -> None:
        self._runs = [(encoder, len(list(alike))) for encoder, alike in groupby(encoders)]
        self._is_one_line = len(encoders) == 1
        self.explanations = encoders[0].explanations
        self.echoed_bytes = sum(count * (_LINE_BYTES + encoder.echoed_bytes) for encoder, count in self._runs)

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Body]:
        lines, first = list[Body](), 0
        for encoder, count in self._runs:
            rows = counts if self._is_one_line else [1] * count
            lines += encoder.encode([array[first : first + sum(rows)] for array in arrays], rows)
            first += count
        return [b"\n".join([*lines, b""])]


def _in_line(error: InputError, number: int) -> InputError:
    """The line was read as a body of its own, so the error's place is within that."""
    cause = str(error).removeprefix("instances[0]").lstrip(".: ")
    if error.code == "json_syntax":
        cause = cause.replace("at line 1, column", "at column")
    return type(error)(cause, f"line {number}")


def _have_one_brace_each(lines: list[bytes]) -> bool:
    """As their first byte. If they then make as many rows as lines, no row spans two lines."""
    return {line.rfind(b"{") for line in lines} == {0}


def _each_has_a_value(columns: Columns, features: int) -> bool:
    """A line must name a feature, which a row of a list need not."""
    has_none = np.ones(len(columns), bool)
    for position in range(features):
        has_none &= columns.gaps(position)
        if not has_none.any():
            return True
    return False


def _has_several_lines(body: bytes) -> bool:
    """Whether the first line ends a value and the next starts one. Within one JSON value, a comma would part them."""
    end = body.find(b"\n")
    return end >= 0 and _VALUE_START.match(body, end) is not None and body[:end].rstrip().endswith((b"}", b"]"))


def _lines(body: bytes) -> Iterator[bytes]:
    return io.BytesIO(body.rstrip())
