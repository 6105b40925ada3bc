"""What a case comes to, as plain data. Release 1's outcomes are recorded in this form."""

import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fuzz.parity.cases import Case
from fuzz.parity.values import DTYPES, PYTHON_NAMES
from rawserve.artifact.manifest import Output
from rawserve.signature.batch import AnyFeature, Signature
from rawserve.signature.errors import InputError, LimitError
from rawserve.signature.limits import Limits

Outcome = dict[str, Any]

_HEADER_LENGTH = b"inference-header-content-length"
_OUTPUTS = [
    [Output(name="y", tensor="y", dtype="float32")],
    [Output(name="y", tensor="y", dtype="float64", shape=(2, 1)), Output(name='é"', tensor="z", dtype="string")],
    [Output(name="y", tensor="y", dtype="float32", shape=(2,), classes=("é\n", -1))],
    [
        Output(name="z", tensor="z", dtype="int8", shape=(0,)),
        Output(name="y", tensor="y", dtype="float16", shape=(1,), classes=(0,)),
    ],
    [Output(name=dtype, tensor=dtype, dtype=dtype) for dtype in DTYPES],  # type: ignore[arg-type]
]


def outcome_of(case: Case, read: Callable[[Case], Outcome]) -> Outcome:
    try:
        return read(case)
    except InputError as error:
        return {"status": 413 if isinstance(error, LimitError) else 400, "place": error.place, "cause": error.cause}
    except Exception as error:
        return {"status": 500, "place": "", "cause": repr(error)}


def signature_and_limits(case: Case) -> tuple[Signature, Limits]:
    entries = [{**entry, "tensor": entry["name"]} for entry in case["features"]]
    return Signature(msgspec.convert(entries, list[AnyFeature])), Limits(**case.get("limits", {}))


def stand_in(case: Case, **members: object) -> Any:
    """As much of a served model as a protocol looks at."""
    model = SimpleNamespace(manifest=SimpleNamespace(outputs=_OUTPUTS[case.get("outputs", 0)]))
    return SimpleNamespace(name="m", version="1", model=model, **members)


def python_arguments(case: Case) -> Any:
    return eval(case["body"], dict(PYTHON_NAMES))


def body_and_headers(case: Case) -> tuple[bytes, dict[bytes, bytes]]:
    body = case["body"].encode(errors="surrogateescape")
    if "binary" not in case:
        return body, {}
    return body + bytes.fromhex(case["binary"]), {_HEADER_LENGTH: b"%d" % len(body)}


def made_up_outputs(case: Case, rows: int) -> list[NDArray[Any]]:
    """Finite values from all over each type's range."""
    arrays = []
    for output in _OUTPUTS[case["outputs"]]:
        shape = (rows, *output.shape)
        bits = (np.arange(np.prod(shape), dtype=np.uint64) + len(case["body"])) * np.uint64(0x9E3779B97F4A7C15)
        if output.dtype == "string":
            array = np.array(["", 'a"\\\n\0', "é😀\u2028"], object)[bits % 3]
        elif output.dtype == "bool":
            array = bits % 2 == 0
        else:
            array = np.nan_to_num(bits.astype(f"u{np.dtype(output.dtype).itemsize}").view(output.dtype))
        arrays.append(array.reshape(shape))
    return arrays


def describe_batch(batch: Any, values: int) -> Outcome:
    tensors = {
        name: f"{array.dtype}{list(array.shape)} {array.ravel().tolist()}" for name, array in batch.tensors.items()
    }
    return {"status": 200, "tensors": tensors, "missing": list(batch.missing), "values": values}


def describe_reply(headers: Any, body: bytes) -> str:
    """The JSON in one spelling, without an id that the service made up, and then any bytes."""
    named = dict(headers)
    length = int(named.get(_HEADER_LENGTH, len(body)))
    document = json.loads(body[:length])
    if len(document.get("id", "")) == 36:
        del document["id"]
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    return text if named[b"content-type"] == b"application/json" else f"{text} {body[length:].hex()}"
