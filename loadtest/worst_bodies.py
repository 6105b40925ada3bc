"""The costliest request bodies that the default limits allow, and small ones that expand past those limits."""

import base64
import gzip
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

# The server's default limits on rows, and on the characters of a string.
ROWS, CHARS = 10_000, 262_144
V1, V2 = "/v1/models/narrow:predict", "/v2/models/narrow/infer"
# Two runs of marks in falling combining class, which take quadratic time to normalise by insertion.
MARKS = "a" + "\u0301" * 131_000 + "\u0316" * 131_000
# Each of these is a token of its own, and three bytes of UTF-8.
PUNCTUATION = "\u3001\u3002\u300c\u300d"
_FIELDS = [f"f{number}" for number in range(100)]
_encode = msgspec.json.encode


@dataclass(frozen=True)
class Request:
    body: bytes
    path: str = "/predict"
    headers: Mapping[str, str] = field(default_factory=dict)

    def gzipped(self) -> "Request":
        return replace(self, body=gzip.compress(self.body), headers={**self.headers, "Content-Encoding": "gzip"})


@dataclass(frozen=True)
class Case:
    """A request, made when it is needed, with the statuses that are right for it and the server that it goes to."""

    name: str
    make: Callable[[], Request]
    statuses: tuple[int, ...] = (200,)
    model: str = "narrow"
    flags: tuple[str, ...] = ()


@cache
def _short_ids() -> NDArray[np.int64]:
    """1.9M ids of five digits, which fit in a body even when quoted and are exact as floats."""
    return np.random.default_rng(0).integers(10_000, 100_000, (ROWS, 190))


@cache
def _long_ids() -> NDArray[np.uint64]:
    return np.random.default_rng(0).integers(0, 2**64, (ROWS, 70), np.uint64)


def _rows(row: Any, count: int = 1, path: str = "/predict", **envelope: Any) -> Request:
    return Request(_encode({"instances": [row] * count, **envelope}), path)


def _id_rows(ids: Callable[[], NDArray[Any]], quoted: bool = False) -> Request:
    rows = [{"ids": list(map(str, row)) if quoted else row} for row in ids().tolist()]
    return Request(_encode({"instances": rows}))


def _tensor(name: str, datatype: str, shape: list[int], **fields: Any) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": shape, **fields}


def _offsets(feature: str, rows: int, each: int) -> dict[str, Any]:
    return _tensor(f"{feature}__offsets", "INT64", [rows + 1], data=list(range(0, rows * each + 1, each)))


def _v2(*tensors: dict[str, Any], **envelope: Any) -> Request:
    return Request(_encode({"inputs": tensors, **envelope}), V2)


def _v2_binary(tensor: dict[str, Any], data: bytes, *others: dict[str, Any]) -> Request:
    header = _v2(tensor | {"parameters": {"binary_data_size": len(data)}}, *others).body
    return Request(header + data, V2, {"Inference-Header-Content-Length": str(len(header))})


def _id_tensors(datatype: str, binary: bool = False) -> Request:
    ids = _short_ids().astype({"INT64": "<i8", "FP64": "<f8"}[datatype])
    values, offsets = _tensor("ids__values", datatype, [ids.size]), _offsets("ids", *ids.shape)
    if binary:
        return _v2_binary(values, ids.tobytes(), offsets)
    return _v2(values | {"data": ids.ravel().tolist()}, offsets)


def _binary_strings(rows: int, each: int) -> Request:
    values = _tensor("tags__values", "BYTES", [rows * each])
    return _v2_binary(values, b"\1\0\0\0A" * (rows * each), _offsets("tags", rows, each))


def _nested(value: Any, levels: int) -> Any:
    return _nested([value], levels - 1) if levels else value


def _b64(text: str) -> dict[str, str]:
    return {"b64": base64.b64encode(text.encode()).decode()}


def _escaped(text: bytes, rows: int) -> Request:
    return _rows({"name": msgspec.Raw(b'"' + text + b'"')}, rows)


def _cut_short(request: Request) -> Request:
    return replace(request, body=request.body[:-1] + b",")


_bare, _quoted = partial(_id_rows, _short_ids), partial(_id_rows, _short_ids, quoted=True)

# Each group holds the same ids in several forms. The first is the one that the others are compared with.
SAME_IDS = [
    [
        Case("1.9M ids, bare", _bare),
        Case("1.9M ids, quoted", _quoted),
        Case("1.9M ids, v2 JSON INT64", lambda: _id_tensors("INT64")),
        Case("1.9M ids, v2 JSON FP64", lambda: _id_tensors("FP64")),
        Case("1.9M ids, v2 binary FP64", lambda: _id_tensors("FP64", binary=True)),
    ],
    [
        Case("700,000 64-bit ids, bare", lambda: _id_rows(_long_ids)),
        Case("700,000 64-bit ids, quoted", lambda: _id_rows(_long_ids, quoted=True)),
    ],
]

_IGNORE = ("--ignore-unknown-features",)
WITHIN_LIMITS = [
    *(case for group in SAME_IDS for case in group),
    Case("1.9M quoted ids in gzip", lambda: _quoted().gzipped()),
    Case("1.9M quoted ids, then a syntax error", lambda: _cut_short(_quoted()), (400,)),
    Case("1.9M ids as columns", lambda: Request(_encode({"inputs": {"ids": _short_ids().tolist()}}))),
    Case("1.9M strings to tidy", lambda: _rows({"tags": [" Ab "] * 190}, ROWS)),
    Case("long texts, 1.9M words", lambda: _rows({"text": "Seventh " * 32_000}, 60)),
    Case("long texts of Greek capitals", lambda: _rows({"text": "\u039f\u0394\u039f\u03a3 " * 50_000}, 35)),
    Case("CJK punctuation, 1.9M tokens", lambda: _rows({"text": PUNCTUATION * 16_000}, 30)),
    Case("262,000 combining marks as text", lambda: _rows({"text": MARKS})),
    Case("262,000 combining marks as a tidy category", lambda: _rows({"name": MARKS})),
    Case("30 rows of those combining marks", lambda: _rows({"text": MARKS}, 30)),
    Case("escapes", lambda: _escaped(rb"\u00e9\n\"\ud83d\ude00" * 65_000, 11)),
    Case("10,000 tiny rows", lambda: _rows({"user": 1}, ROWS)),
    Case("16 MB of spaces", lambda: Request(b" " * 16_000_000 + b'[{"user":1}]')),
    Case("numbers of 1,500 digits", lambda: _rows({"price": msgspec.Raw(b"0." + b"3" * 1500)}, ROWS)),
    Case(
        "65,000 strings in the context of 10,000 rows",
        lambda: _rows({"user": 1}, ROWS, context={"tags": ["ab"] * 65_000}),
    ),
    Case(
        "19,000 ids in the context of 100 rows to explain",
        lambda: _rows({"user": 1}, 100, context={"ids": [7] * 19_000}, parameters={"explain": True}),
    ),
    Case(
        "100 fields of 10,000 rows, ranked and kept",
        lambda: _rows(dict.fromkeys(_FIELDS, 1234567), ROWS, parameters={"top_k": ROWS, "keep": _FIELDS}),
    ),
    Case(
        "a long string in the context of 10,000 rows",
        lambda: _rows({"user": 1}, ROWS, context={"name": "w" * CHARS}),
        (200, 413),
    ),
    Case(
        "junk in an ignored field",
        lambda: _rows({"user": 1}, path=V1, signature_name=[{}] * 5_000_000),
        (200, 400, 413),
    ),
    Case(
        "junk in v2 parameters",
        lambda: _v2(_tensor("user", "INT64", [1], data=[1]), parameters={"x": [7] * 7_000_000}),
        (200, 400, 413),
    ),
    Case("v2 JSON, nested by shape", lambda: _v2(_tensor("vector", "FP32", [ROWS, 2], data=[[1 / 3] * 2] * ROWS))),
    Case(
        "v2 JSON, 28 levels deep",
        lambda: _v2(
            _tensor("ids__values", "INT64", [250_000], data=[_nested(7, 27)] * 250_000), _offsets("ids", ROWS, 25)
        ),
        (200, 400, 413),
    ),
    Case(
        "v2 JSON, 200,000 tensors",
        lambda: _v2(*(_tensor(f"x{at}", "INT64", [1], data=[1]) for at in range(200_000))),
        (400, 413),
    ),
    Case(
        "v2 JSON, 1.9M strings",
        lambda: _v2(
            _tensor("tags__values", "BYTES", [ROWS * 190], data=["Ab"] * (ROWS * 190)), _offsets("tags", ROWS, 190)
        ),
    ),
    Case("v2 binary, 1.9M strings", lambda: _binary_strings(ROWS, 190)),
    Case("TF Serving, 1M b64 strings", lambda: _rows({"tags": [_b64("abc")] * 100}, ROWS, V1)),
    Case("TF Serving, long b64 texts", lambda: _rows({"text": _b64("Seventh " * 32_000)}, 45, V1)),
    Case("junk in ignored features", lambda: _rows({"user": 1, "junk": [[]] * 500}, ROWS), (200, 413), flags=_IGNORE),
    Case(
        "1M ignored names",
        lambda: _rows({"user": 1} | {f"x{at}": 0 for at in range(1_000_000)}),
        (200, 413),
        flags=_IGNORE,
    ),
    Case("10,000 rows for a 768-float output", lambda: _rows({"user": 1}, ROWS), model="wide"),
    Case(
        "the same over v2",
        lambda: replace(_v2(_tensor("user", "INT64", [ROWS], data=[1] * ROWS)), path="/v2/models/wide/infer"),
        model="wide",
    ),
]

# Once unzipped, all but the last are within the limit on a body's bytes, so the server has to read them.
_PAST_LIMITS: dict[str, Callable[[], Request]] = {
    "4M quoted ids": lambda: _rows({"ids": ["7"] * 400}, ROWS),
    "4M quoted ids in one list": lambda: _rows({"ids": ["7"] * 4_000_000}),
    "8M bare ids": lambda: _rows({"ids": [7] * 800}, ROWS),
    "8M ids as columns": lambda: Request(_encode({"inputs": {"ids": [[7] * 800] * ROWS}})),
    "3M strings": lambda: _rows({"tags": ["Ab"] * 320}, ROWS),
    "CJK punctuation as text": lambda: _rows({"text": PUNCTUATION * 16_000}, 85),
    "ASCII punctuation as text": lambda: _rows({"text": "!" * 64_000}, 250),
    "5M empty rows": lambda: _rows({}, 5_000_000),
    "one string of 16M characters": lambda: _rows({"name": "w" * 16_000_000}),
    "65,000 strings in the context of 100 rows to explain": lambda: _rows(
        {"user": 1}, 100, context={"tags": ["ab"] * 65_000}, parameters={"explain": True}
    ),
    "8M levels of nesting": lambda: Request(b"[" * 8_000_000 + b"]" * 8_000_000),
    "v2 JSON, 4M FP64 ids": lambda: _v2(
        _tensor("ids__values", "FP64", [ROWS * 400], data=[7.0] * (ROWS * 400)), _offsets("ids", ROWS, 400)
    ),
    "v2 JSON, 5M empty lists": lambda: _v2(_tensor("user", "INT64", [1], data=[[]] * 5_000_000)),
    "v2 binary, 3M strings": lambda: _binary_strings(ROWS, 320),
    "v2 binary, 16M INT8 ids": lambda: _v2_binary(
        _tensor("ids__values", "INT8", [ROWS * 1600]), bytes(ROWS * 1600), _offsets("ids", ROWS, 1600)
    ),
    "TF Serving, 1M b64 strings in one list": lambda: _rows({"tags": [_b64("abc")] * 1_000_000}, path=V1),
    "300 MB of spaces": lambda: Request(b" " * 300_000_000),
}


def _gzipped(make: Callable[[], Request]) -> Request:
    return make().gzipped()


PAST_LIMITS = [Case(name, partial(_gzipped, make), (400, 413)) for name, make in _PAST_LIMITS.items()]
