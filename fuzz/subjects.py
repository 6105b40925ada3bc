"""What the targets share: models with every kind of feature and no graph, and awkward JSON values."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, cast

import msgspec

from rawserve.http.protocol import Call
from rawserve.http.replies import error_reply
from rawserve.artifact.manifest import Manifest, Output
from rawserve.artifact.predictions import no_rows
from rawserve.serving.registry import Served
from rawserve.signature.batch import AnyFeature, Signature
from rawserve.signature.errors import InputError
from rawserve.signature.features import Category, Id, Number, Vector
from rawserve.signature.limits import Limits
from rawserve.signature.lists import CategoryList, IdList, NumberList, Text, VectorList
from rawserve.signature.requests import RequestDecoder
from rawserve.signature.rows import RowReader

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
)
OUTPUTS = (Output(name="y", tensor="y", dtype="float32"), Output(name="label", tensor="label", dtype="string"))
ROW: dict[str, Any] = {
    "id": -7, "small": 3, "word": " De", "exact": "a", "x": 0.5, "half": 2, "flag": True, "grid": [[1, 2], [3, 4.5]],
    "ids": [1, 2], "tags": ["a", ""], "xs": [1.5], "pairs": [[1, 2]], "text": "Hi, you",
}  # fmt: skip
VALUES = [
    b"null", b"true", b"NaN", b"-Infinity", b"1e999", b"1e39", b"-0.0", b"0", b"-1", b"12.0", b"1.5", b"65520",
    b"4294967296", b"9007199254740993", b"9007199254740993.0", b"9223372036854775808", b"18446744073709551616",
    b"9" * 400, b'""', b'"12"', b'"NA"', b'"a|b"', b'"\\ud800"', b'"\\u0000"', b"[]", b"[[]]", b"[null]", b"[0,3,2]",
    b"{}", b'{"\\ud800":1}', b'{"b64":"YQ=="}', b'{"b64":"/w=="}', b'{"b64":1}',
]  # fmt: skip


def stand_in(features: tuple[AnyFeature, ...], *, ignore_unknown: bool = False) -> Served:
    """As much of a served model as a protocol looks at."""
    signature = Signature(features)
    model = SimpleNamespace(signature=signature, manifest=Manifest(features=features, outputs=OUTPUTS))
    decoder = RequestDecoder(RowReader(signature, LIMITS, ignore_unknown=ignore_unknown))
    return cast(Served, SimpleNamespace(name="m", version="1", model=model, decoder=decoder))


def check_call(served: Served, call: Call) -> None:
    """Rows that were accepted must make a batch, or they would fail their neighbours, and must get a reply."""
    signature = served.model.signature
    assert signature.cost(call.rows).rows <= LIMITS.max_request_rows
    for tensor in signature.collate(call.rows).tensors.values():
        if tensor.dtype.kind == "O":
            "".join(tensor.flat).encode()
    assert call.encode(served, no_rows(OUTPUTS)).status == 200


def check_refusal(error: InputError) -> None:
    assert error_reply(error).status in (400, 413)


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
