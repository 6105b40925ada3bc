"""Bodies of /v2, in JSON and binary; a NUL ends the JSON part. They must equal the same rows sent natively."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from fuzz.subjects import FEATURES, OUTPUTS, ROW, VALUES, attempt, check_same, load_json, stand_in, variants
from rawserve._core import Columns
from rawserve.artifact.predictions import no_rows
from rawserve.protocols.open_inference import HEADER_LENGTH, OpenInferenceDecoder
from rawserve.protocols.tensor_columns import slots
from rawserve.protocols.tensors import DATATYPES, pack
from rawserve.signature.elements import ELEMENTS
from rawserve.signature.lists import OFFSETS
from rawserve.signature.lists import VALUES as VALUES_SUFFIX

WORDS = [*VALUES, *(f'"{word}"'.encode() for word in [*slots(FEATURES), *DATATYPES.values()])]
_MODELS = [stand_in(FEATURES), stand_in(FEATURES, ignore_unknown=True, takes_nan=True)]
_DECODERS = [(served.reader, OpenInferenceDecoder(served)) for served in _MODELS]
_SLOTS = slots(FEATURES)
_DTYPES = {datatype: ELEMENTS[name].dtype for name, datatype in DATATYPES.items()}


def seeds() -> Iterator[bytes]:
    for feature in FEATURES:
        value = ROW[feature.name]
        for dtype in (feature.dtype, "float32", "float16", "uint64"):
            plain, binary, pieces = [], [], b""
            for name, slot in slots([feature]).items():
                data = [0, len(value)] if slot.suffix == OFFSETS else value if slot.suffix else [value]
                sent = slot.dtype if slot.dtype == "string" or slot.suffix == OFFSETS else dtype
                array = np.array(data).astype(ELEMENTS[sent].dtype)
                head = {"name": name, "shape": array.shape, "datatype": DATATYPES[sent]}
                plain.append({**head, "data": data})
                binary.append({**head, "parameters": {"binary_data_size": len(pack(array))}})
                pieces += pack(array)
            yield msgspec.json.encode({"inputs": binary}) + b"\0" + pieces
        if feature.name in ("id", "word", "grid", "ids"):
            yield from variants({"inputs": plain})
            yield from (header + b"\0" + pieces for header in variants({"inputs": binary}))
    outputs = [{"name": "label", "parameters": {"binary_data": False}}, {"name": "y"}]
    yield from variants({"id": "a", "inputs": [], "outputs": outputs, "parameters": {"binary_data_output": True}})


def check(data: bytes) -> None:
    header, parted, binary = data.partition(b"\0")
    headers = {HEADER_LENGTH: b"%d" % len(header)} if parted else {}
    for reader, decoder in _DECODERS:
        found = attempt(reader, partial(_decode, decoder, header + binary, headers))
        if isinstance(found, str):
            rows = _as_rows(load_json(header)["inputs"], binary)
            check_same(found, attempt(reader, partial(reader.read_rows, rows)))


def _decode(decoder: OpenInferenceDecoder, body: bytes, headers: dict[bytes, bytes]) -> Columns:
    columns, encoder = decoder.decode(body, headers)
    [reply] = encoder.encode(no_rows(OUTPUTS), [0])
    assert load_json(bytes(reply))["outputs"]
    return columns


def _as_rows(tensors: list[dict[str, Any]], binary: bytes) -> list[dict[str, Any]]:
    columns = {}
    for tensor in tensors:
        size = (tensor.get("parameters") or {}).get("binary_data_size")
        raw, binary = (None, binary) if size is None else (binary[:size], binary[size:])
        if slot := _SLOTS.get(tensor["name"]):
            items = _elements(tensor, raw, exact=not slot.dtype.startswith("float"))
            for size in reversed(slot.item):
                items = [items[start : start + size] for start in range(0, len(items), size)]
            columns[tensor["name"]] = items
    for name in [name.removesuffix(OFFSETS) for name in columns if name.endswith(OFFSETS)]:
        items = columns.pop(name + VALUES_SUFFIX)
        columns[name] = [items[start:stop] for start, stop in pairwise(columns.pop(name + OFFSETS))]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _elements(tensor: dict[str, Any], raw: bytes | None, *, exact: bool) -> list[Any]:
    dtype = _DTYPES[tensor["datatype"]]
    items: list[Any] = []
    if raw is None:
        items = tensor["data"]
        while items and isinstance(items[0], list):
            items = [item for inner in items for item in inner]
    elif dtype.kind != "O":
        items = np.frombuffer(raw, dtype).tolist()
    else:
        while raw:
            end = 4 + int.from_bytes(raw[:4], "little")
            items.append(raw[4:end].decode())
            raw = raw[end:]
    with np.errstate(over="ignore"):
        return [dtype.type(item) if exact and dtype.kind == "f" and type(item) is float else item for item in items]
