"""What the targets share: models with every kind of feature and no graph, and awkward JSON values."""

import json
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, cast

import msgspec

from rawserve._core import Columns
from rawserve.artifact.manifest import Manifest, Output
from rawserve.serving.versions import ModelVersion
from rawserve.signature.batch import AnyFeature, Signature
from rawserve.signature.errors import InputError
from rawserve.signature.features import Category, Datetime, Id, Number, Vector
from rawserve.signature.limits import Limits
from rawserve.signature.lists import CategoryList, IdList, NumberList, Text, VectorList
from rawserve.signature.reader import Reader

LIMITS = Limits(max_request_rows=8, max_request_values=200, max_list_values=6, max_string_chars=24, max_nesting=8)
FEATURES: tuple[AnyFeature, ...] = (
    Id(name="id", tensor="id"),
    Id(name="small", tensor="small", dtype="uint8", column=True),
    Category(name="word", tensor="word", tidy=True, lower=True, missing_values=("NA",)),
    Category(name="exact", tensor="exact"),
    Number(name="x", tensor="x"),
    Number(name="half", tensor="half", dtype="float16"),
    Id(name="flag", tensor="flag", dtype="bool"),
    Vector(name="grid", tensor="grid", shape=(2, 2)),
    IdList(name="ids", tensor="ids", max_length=3, overflow="keep_last"),
    CategoryList(name="tags", tensor="tags", separator="|", missing_values=("",)),
    NumberList(name="xs", tensor="xs", max_length=4, padded=True),
    VectorList(name="pairs", tensor="pairs", shape=(2,)),
    Text(name="text", tensor="text"),
    Text(name="han", tensor="han", tokeniser="words-2"),
    Datetime(name="at", tensor="at"),
)
OUTPUTS = (Output(name="y", tensor="y", dtype="float32"), Output(name="label", tensor="label", dtype="string"))
ROW: dict[str, Any] = {
    "id": -7, "small": 3, "word": " De", "exact": "a", "x": 0.5, "half": 2, "flag": True, "grid": [[1, 2], [3, 4.5]],
    "ids": [1, 2], "tags": ["a", ""], "xs": [1.5], "pairs": [[1, 2]], "text": "Hi, you", "han": "你好 you",
    "at": 60000,
}  # fmt: skip
VALUES = [
    b"null", b"true", b"NaN", b"-Infinity", b"1e999", b"1e39", b"-0.0", b"0", b"-1", b"12.0", b"1.5", b"65520",
    b"4294967296", b"9007199254740993", b"9007199254740993.0", b"9223372036854775808", b"18446744073709551616",
    b"9" * 400, b'""', b'"12"', b'"NA"', b'"a|b"', b'"\\ud800"', b'"\\u0000"', b"[]", b"[[]]", b"[null]", b"[0,3,2]",
    b"{}", b'{"\\ud800":1}', b'{"b64":"YQ=="}', b'{"b64":"/w=="}', b'{"b64":1}', b'"2025-03-04 09:30:00 +01"',
]  # fmt: skip


NOT_JSON = object()


def stand_in(
    features: tuple[AnyFeature, ...], *, ignore_unknown: bool = False, takes_nan: bool = False
) -> ModelVersion:
    """As much of a served model as a protocol looks at."""
    reader = Reader(Signature(features, takes_nan=takes_nan), LIMITS, ignore_unknown=ignore_unknown)
    model = SimpleNamespace(manifest=Manifest(features=features, outputs=OUTPUTS))
    return cast(ModelVersion, SimpleNamespace(name="m", version="1", model=model, reader=reader))


def load_json(data: bytes) -> Any:
    """What the standard library makes of these bytes, or `NOT_JSON`."""
    try:
        return json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return NOT_JSON


def attempt(reader: Reader, read: Callable[[], Columns]) -> str | InputError:
    """The batch that `read` leads to, as text, or its refusal. A panic is a `RuntimeError`, which passes."""
    try:
        columns = read()
    except InputError as error:
        return error
    assert len(columns) <= reader.limits.max_request_rows
    assert columns.values <= reader.limits.max_request_values
    batch = reader.signature.collate(columns)
    tensors = [(array.shape, array.tolist()) for array in batch.tensors.values()]
    for name, array in reader.signature.collate_for_session(columns).tensors.items():
        if array.dtype.kind == "S":
            assert [text.decode() for text in array.flat] == list(batch.tensors[name].flat)
    return repr((tensors, batch.missing, batch.present))


def check_same(found: str | InputError, expected: str | InputError, *, words: bool = True) -> None:
    """Both are one batch, or both are refusals: with `words`, for one cause."""
    if isinstance(found, str) or isinstance(expected, str):
        assert found == expected, (found, expected)
    elif words and "max_request_values" not in (found.code, expected.code):
        assert found.cause.startswith(expected.cause), (found, expected)  # A bare row's may have a further hint.


def variants(document: Any) -> Iterator[bytes]:
    """The document with each awkward value in each place: random bytes seldom keep JSON well formed."""
    for holed in _with_a_hole(document):
        text = msgspec.json.encode(holed)
        for value in VALUES:
            yield text.replace(b'"<hole>"', value)


def _with_a_hole(node: Any) -> Iterator[Any]:
    yield "<hole>"
    if isinstance(node, dict):
        for key, value in node.items():
            yield from ({**node, key: holed} for holed in _with_a_hole(value))
    elif isinstance(node, list):
        for index, value in enumerate(node):
            yield from ([*node[:index], holed, *node[index + 1 :]] for holed in _with_a_hole(value))
