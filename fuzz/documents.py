"""`parse_json`, which must agree with `json.loads` on what is JSON and on every value."""

import json
from collections.abc import Iterator
from typing import Any

from fuzz.subjects import NOT_JSON, ROW, VALUES, load_json, variants
from rawserve._core import parse_json
from rawserve.signature.errors import InputError, LimitError

WORDS = [*VALUES, b'"data":', b'"\\ud83d\\ude00"', b'"\\udc00":', b"\xef\xbb\xbf"]
_MAX_NESTING = 50


def seeds() -> Iterator[bytes]:
    yield json.dumps(ROW, indent=1).encode()
    yield from variants({"data": [1, {"data": "é"}], "b": {"data": None}})


def check(data: bytes) -> None:
    expected = load_json(data)
    for raw in (None, ("data", 1)):
        try:
            found = parse_json(data, _MAX_NESTING, raw=raw)
        except LimitError:
            assert data.count(b"[") + data.count(b"{") > _MAX_NESTING
        except InputError:
            assert expected is NOT_JSON
        else:
            assert repr(_with_raw_parsed(found)) == repr(expected)


def _with_raw_parsed(document: Any) -> Any:
    if isinstance(document, dict) and isinstance(document.get("data"), bytes):
        return document | {"data": load_json(document["data"])}
    return document
