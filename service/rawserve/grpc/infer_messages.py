"""`ModelInfer`'s two messages, as the tensors and outputs that the REST protocol has too."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rawserve._core import Columns, count_infer_request
from rawserve.artifact.manifest import Output
from rawserve.artifact.predictions import Arrays
from rawserve.grpc.messages import message_class, parse
from rawserve.protocols.infer_request import (
    MOST_AXES,
    Checked,
    InferRequest,
    InputParameters,
    InputTensor,
    OutputParameters,
    RequestedOutput,
    RequestParameters,
    checked,
)
from rawserve.protocols.open_inference import BINARY_VALUE_BYTES, request_id_for, tensor_info, wanted_outputs
from rawserve.protocols.tensor_columns import SentTensors, TensorReader
from rawserve.protocols.tensors import pack, pack_strings
from rawserve.serving.jobs import Body, Headers, RequestHeaders, ResponseEncoder, Route, WantedRows
from rawserve.serving.versions import ModelVersion
from rawserve.signature.errors import InputError, show
from rawserve.signature.limits import over_limit

_REQUEST, _RESPONSE = message_class("ModelInferRequest"), message_class("ModelInferResponse")
_NAMES = message_class("ModelReadyRequest")
"""Its two fields are the first two of a `ModelInferRequest`, so it reads those and passes over the tensors."""
_SPARE_FIELDS, _FIELDS_A_TENSOR = 2000, 16
# For each datatype: its field of `contents`, and that field's own type.
_CONTENTS = {
    "BOOL": ("bool_contents", "BOOL", "?"),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", "INT32", "<i4")),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", "UINT32", "<u4")),
    "INT64": ("int64_contents", "INT64", "<i8"),
    "UINT64": ("uint64_contents", "UINT64", "<u8"),
    "FP32": ("fp32_contents", "FP32", "<f4"),
    "FP64": ("fp64_contents", "FP64", "<f8"),
    "BYTES": ("bytes_contents", "BYTES", ""),
}


def route_of(body: bytes) -> Route:
    names = parse(_NAMES, body)
    return Route(InferDecoder, names.name or None, names.version or None)


class InferDecoder:
    """Takes a tensor for each feature, and two for each list, as raw bytes or as typed contents."""

    def __init__(self, served: ModelVersion) -> None:
        self._outputs = served.model.manifest.outputs
        self._names = {"model_name": served.name, "model_version": served.version}
        self._limits = served.reader.limits
        self._tensors = TensorReader(served.reader)
        self._most_fields = _SPARE_FIELDS + _FIELDS_A_TENSOR * (len(self._tensors.slots) + len(self._outputs))

    def decode(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ResponseEncoder]:
        request = self._read(body)
        outputs = [_requested(index, output) for index, output in enumerate(request.outputs)]
        asked = InferRequest([], outputs, _parameters(request, RequestParameters, ""), request.id)
        encoder = InferEncoder(
            self._outputs, self._names, request_id_for(asked), list(wanted_outputs(self._outputs, asked))
        )
        return self._tensors.read(self._inputs(request)), encoder

    def sent_rows(self, body: bytes, headers: RequestHeaders, wanted: WantedRows) -> list[bytes] | None:
        return self._tensors.sent_rows(self._inputs(self._read(body)), wanted)

    def _read(self, body: bytes) -> Any:
        """Parsing holds the GIL, so what it would make is counted first. Each list has an offset more than rows."""
        fields, values = count_infer_request(body) or (math.inf, 0)
        if fields > self._most_fields:
            raise InputError(f"the message has over {self._most_fields} fields, or is not a ModelInferRequest")
        if values - fields > (most := self._limits.max_request_values):
            raise over_limit(f"the contents have {values} values", most, "max_request_values", "inputs")
        return parse(_REQUEST, body)

    def _inputs(self, request: Any) -> SentTensors:
        inputs, raws = list(request.inputs), request.raw_input_contents
        tensors = list(map(_input, inputs))
        if not raws:
            return list(map(_typed, tensors, inputs))
        if len(raws) != len(inputs):
            raise InputError(f"has {len(raws)} item(s); send one for each of the {len(inputs)}", "raw_input_contents")
        for each in inputs:
            if each.HasField("contents") and each.contents.ByteSize():
                raise InputError("has contents beside raw_input_contents; send one or the other", _place(each))
        return list(zip(tensors, raws, strict=True))


def _typed(tensor: InputTensor, sent: Any) -> tuple[InputTensor, bytes]:
    """Its contents as raw bytes, of their field's own type."""
    if tensor.datatype not in _CONTENTS:
        remedy = f"use one of {', '.join(_CONTENTS)}, or send FP16 in raw_input_contents"
        raise InputError(f"contents has no field for datatype {show(tensor.datatype)}; {remedy}", _place(sent))
    field, tensor.datatype, dtype = _CONTENTS[tensor.datatype]
    values, count = getattr(sent.contents, field), math.prod(tensor.shape)
    filled = sent.contents.ListFields()
    if len(values) != count or len(filled) > bool(count):
        causes = [f"has {len(values)} in {field}, but shape {tensor.shape} takes {count}"] * (len(values) != count)
        causes += [f"{other.name} is not read" for other, _ in filled if other.name != field]
        raise InputError("; ".join(causes), _place(sent))
    return tensor, np.asarray(values, dtype).tobytes() if dtype else pack_strings(values)


class InferEncoder:
    """The reply to one request. Outputs are always raw, which is all that Triton's clients read."""

    headers: Headers = ()
    value_bytes = BINARY_VALUE_BYTES
    explanations = None

    def __init__(self, outputs: Sequence[Output], names: dict[str, str], request_id: str, wanted: list[int]) -> None:
        self.request_id, self.echoed_bytes = request_id, len(request_id)
        self._outputs, self._names, self._wanted = outputs, names, wanted

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Body]:
        reply = _RESPONSE(id=self.request_id, **self._names)
        for position in self._wanted:
            output, array = self._outputs[position], arrays[position]
            reply.outputs.add(**tensor_info(output.name, output.dtype, array.shape))
            reply.raw_output_contents.append(pack(array))
        return [reply.SerializeToString()]


def _place(tensor: Any) -> str:
    return f"inputs.{tensor.name[:100]}"


def _shape(tensor: Any) -> list[int]:
    shape: list[int] = tensor.shape[: MOST_AXES + 1]
    if len(shape) > MOST_AXES or (shape and min(shape) < 0):
        raise InputError(f"its shape must be at most {MOST_AXES} sizes, each 0 or more", _place(tensor))
    return shape


def _input(sent: Any) -> InputTensor:
    parameters = _parameters(sent, InputParameters, f"{_place(sent)}.") if sent.parameters else None
    return InputTensor(sent.name, _shape(sent), sent.datatype, None, parameters)


def _requested(index: int, output: Any) -> RequestedOutput:
    return RequestedOutput(output.name, _parameters(output, OutputParameters, f"outputs[{index}]."))


def _parameters(owner: Any, kind: type[Checked], place: str) -> Checked | None:
    if not owner.parameters:
        return None
    sent = {key: value for key, choice in owner.parameters.items() for _, value in choice.ListFields()}
    return checked(sent, kind, f"{place}parameters")
