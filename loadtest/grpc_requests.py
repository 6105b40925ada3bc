"""Rows as the tensors of the Open Inference Protocol, and as a gRPC request of them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from rawserve.grpc.messages import SERVICE, message_class
from rawserve.protocols.tensor_columns import slots
from rawserve.protocols.tensors import DATATYPES, pack
from rawserve.signature.elements import ELEMENTS
from rawserve.signature.features import Feature
from rawserve.signature.lists import OFFSETS

INFER = f"/{SERVICE}/ModelInfer"
Request, Response = message_class("ModelInferRequest"), message_class("ModelInferResponse")
# Each channel has its own connection, and goes to the server, whatever proxy the environment names.
OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
]


def tensors_of(
    features: Iterable[Feature], rows: Sequence[dict[str, Any]]
) -> Iterator[tuple[dict[str, Any], list[Any], bytes]]:
    """Each tensor's description, its values and their bytes. Only a list may be missing from a row."""
    for name, slot in slots(features).items():
        values = [row.get(slot.feature.name, []) for row in rows]
        if slot.suffix == OFFSETS:
            values = list(accumulate(map(len, values), initial=0))
        elif slot.suffix:
            values = [value for own in values for value in own]
        if slot.dtype == "string":  # A category takes integers too, but its tensor does not.
            values = list(map(str, values))
        info = {"name": name, "datatype": DATATYPES[slot.dtype], "shape": [len(values)]}
        yield info, values, pack(np.array(values, ELEMENTS[slot.dtype].dtype))


def encode_rows(features: Iterable[Feature], rows: Sequence[dict[str, Any]]) -> bytes:
    request = Request()
    for info, _, raw in tensors_of(features, rows):
        request.inputs.add(**info)
        request.raw_input_contents.append(raw)
    return bytes(request.SerializeToString())
