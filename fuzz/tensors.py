"""Bodies of /v2, in JSON and binary. A NUL ends the JSON part. Only `InputError` may escape."""

from collections.abc import Iterator

import msgspec
import numpy as np

from fuzz.subjects import FEATURES, ROW, VALUES, check_call, check_refusal, stand_in, variants
from rawserve.api import open_inference
from rawserve.protocols.tensor_columns import slots
from rawserve.protocols.tensors import DATATYPES, pack
from rawserve.signature.elements import ELEMENTS
from rawserve.signature.errors import InputError
from rawserve.signature.lists import OFFSETS

WORDS = [*VALUES, *(f'"{word}"'.encode() for word in [*slots(FEATURES), *DATATYPES.values()])]
_MODELS = [stand_in(FEATURES), stand_in(FEATURES, ignore_unknown=True)]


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
    headers = {open_inference.HEADER_LENGTH: b"%d" % len(header)} if parted else {}
    for served in _MODELS:
        try:
            call = open_inference.read_call(served, header + binary, headers)
        except InputError as error:
            check_refusal(error)
        else:
            check_call(served, call)
