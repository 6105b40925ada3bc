"""Rows as a gRPC request of raw tensors."""

from collections.abc import Iterable, Sequence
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


def encode_rows(features: Iterable[Feature], rows: Sequence[dict[str, Any]]) -> bytes:
    """Only a list may be missing from a row."""
    request = Request()
    for name, slot in slots(features).items():
        values = [row.get(slot.feature.name, []) for row in rows]
        if slot.suffix == OFFSETS:
            values = list(accumulate(map(len, values), initial=0))
        elif slot.suffix:
            values = [value for own in values for value in own]
        request.inputs.add(name=name, datatype=DATATYPES[slot.dtype], shape=[len(values)])
        request.raw_input_contents.append(pack(np.array(values, ELEMENTS[slot.dtype].dtype)))
    return bytes(request.SerializeToString())
