"""JSON bytes to Python values, with exact integers and within the limits."""

import codecs
import json
from typing import Any

import msgspec
import numpy as np

from rawserve.signature.errors import InputError, LimitError
from rawserve.signature.limits import NO_LIMITS, Limits, over_limit

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEP = np.zeros(256, np.int8)
_DEPTH_STEP[list(b"[{")] = 1
_DEPTH_STEP[list(b"]}")] = -1
_ENVELOPE_CONTAINERS = 3
_SCAN_BYTES = 65_536


def parse_json(body: bytes, limits: Limits = NO_LIMITS) -> Any:
    """Also takes a byte order mark and the bare `NaN` that Python clients send."""
    if limits is not NO_LIMITS:
        _check_structure(body, limits)
    try:
        try:
            return msgspec.json.decode(body)
        except msgspec.DecodeError:
            # Slower, but it takes what msgspec will not, and its errors give a line and a column.
            return json.loads(body.removeprefix(codecs.BOM_UTF8).decode())
    except UnicodeDecodeError as error:
        raise InputError(f"not valid JSON: the bytes are not UTF-8 ({error.reason}); are they compressed?") from None
    except json.JSONDecodeError as error:
        cause = "a second value follows the first" if error.msg == "Extra data" else error.msg
        raise InputError(f"not valid JSON: {cause} at line {error.lineno}, column {error.colno}") from None
    except ValueError:
        raise InputError("not valid JSON: a number has too many digits") from None
    except RecursionError:
        raise LimitError("the JSON is nested too deeply to read") from None


def _check_structure(body: bytes, limits: Limits) -> None:
    """Refuse too much nesting and too many rows before a parser builds an object for each."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = body.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    if len(brackets) <= limits.max_nesting:
        return
    row_depth = 2 if brackets.startswith(b"[") else 3
    depth = rows = containers = 0
    in_string = False
    for start in range(0, len(brackets), _SCAN_BYTES):
        marks = np.frombuffer(brackets[start : start + _SCAN_BYTES], np.uint8)
        quoted = np.logical_xor.accumulate(marks == ord('"')) ^ in_string
        steps = np.where(quoted, 0, _DEPTH_STEP[marks])
        depths = depth + steps.cumsum()
        depth, in_string = depths[-1], quoted[-1]
        rows += int(np.count_nonzero((marks == ord("{")) & ~quoted & (depths == row_depth)))
        containers += int(np.count_nonzero(steps > 0))
        if (deepest := depths.max()) > limits.max_nesting:
            raise over_limit(f"the JSON is nested at least {deepest} levels deep", limits.max_nesting, "max_nesting")
        if rows > limits.max_request_rows:
            raise over_limit(f"the request has at least {rows} rows", limits.max_request_rows, "max_request_rows")
        if (lists := containers - rows - _ENVELOPE_CONTAINERS) > limits.max_request_values:
            found = f"the request has at least {lists} values"
            raise over_limit(found, limits.max_request_values, "max_request_values")
