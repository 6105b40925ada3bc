"""The Open Inference Protocol (KServe v2, Triton, MLServer) over REST, with Triton's binary tensors."""

import uuid
from collections.abc import Sequence
from typing import Any

import msgspec

from rawserve._core import Columns, Template, parse_json
from rawserve.artifact.manifest import Output
from rawserve.artifact.predictions import Arrays
from rawserve.protocols.infer_request import InferRequest, InputTensor, OutputParameters, RequestedOutput, checked
from rawserve.protocols.json_replies import JSON, join_body
from rawserve.protocols.tensor_columns import SentTensors, TensorReader
from rawserve.protocols.tensors import DATATYPES, pack
from rawserve.serving.admission.reply_size import JSON_VALUE_BYTES
from rawserve.serving.jobs import Body, RequestHeaders, ResponseEncoder, WantedRows
from rawserve.serving.versions import ModelVersion
from rawserve.signature.errors import InputError, show
from rawserve.signature.refusals import explain

HEADER_LENGTH = b"inference-header-content-length"
_NOT_JSON = ("json_syntax", "json_not_utf8")
_NO_HEADER_LENGTH = "With binary tensors, send the length of the JSON in the header Inference-Header-Content-Length"
_TENSOR_DATA = ("data", 3)
"""The key and the depth of `inputs[i].data`, which goes to the core as bytes."""
_MOST_OTHER_VALUES = 100_000
"""The rest of the JSON becomes Python objects. This is room for 10,000 tensors."""
_FLAT_LIST = Template([("", [])], False, b"", b"")
BINARY_VALUE_BYTES = 8


class OpenInferenceDecoder:
    """Takes a tensor for each feature, and two for each list, as JSON or as bytes that follow it."""

    def __init__(self, served: ModelVersion) -> None:
        self._outputs = served.model.manifest.outputs
        self._names = {"model_name": served.name, "model_version": served.version}
        self._max_nesting = served.reader.limits.max_nesting
        self._tensors = TensorReader(served.reader)

    def decode(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ResponseEncoder]:
        length = _header_length(body, headers)
        try:
            request = _read_request(body[:length], self._max_nesting)
        except InputError as error:
            if error.code in _NOT_JSON and HEADER_LENGTH not in headers and b'"binary_data_size"' in body:
                raise InputError(f"{error}. {_NO_HEADER_LENGTH}") from None
            raise
        encoder = TensorEncoder(
            self._outputs, {**self._names, "id": request_id_for(request)}, wanted_outputs(self._outputs, request)
        )
        return self._tensors.read(_share_bytes(request.inputs, memoryview(body)[length:])), encoder

    def sent_rows(self, body: bytes, headers: RequestHeaders, wanted: WantedRows) -> list[bytes] | None:
        length = _header_length(body, headers)
        request = _read_request(body[:length], self._max_nesting)
        return self._tensors.sent_rows(_share_bytes(request.inputs, memoryview(body)[length:]), wanted)


class TensorEncoder:
    """The reply to one request. `wanted` has the position of each output to send, and whether it goes as bytes."""

    headers = JSON
    explanations = None

    def __init__(self, outputs: Sequence[Output], names: dict[str, str], wanted: dict[int, bool]) -> None:
        self._outputs = outputs
        self._names = names
        self._wanted = wanted
        self.value_bytes = BINARY_VALUE_BYTES if all(wanted.values()) else JSON_VALUE_BYTES
        self.request_id = names["id"]
        self.echoed_bytes = len(self.request_id)

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Body]:
        text: list[Body] = [_unclosed(self._names), b',"outputs":[']
        packed: list[Body] = []
        for number, (position, binary) in enumerate(self._wanted.items()):
            output, array = self._outputs[position], arrays[position]
            text += [b"," * (number > 0), _unclosed(tensor_info(output.name, output.dtype, array.shape))]
            if binary:
                packed.append(pack(array))
                text.append(b',"parameters":{"binary_data_size":%d}}' % len(packed[-1]))
            else:
                text += [b',"data":', *_FLAT_LIST.encode([array.ravel()], [array.size]), b"}"]
        text.append(b"]}")
        if packed:
            length = b"%d" % sum(map(len, text))
            self.headers = ((b"content-type", b"application/octet-stream"), (HEADER_LENGTH, length))
        return [join_body(text + packed)]


def _unclosed(fields: dict[str, Any]) -> bytes:
    return msgspec.json.encode(fields).removesuffix(b"}")


def _header_length(body: bytes, headers: RequestHeaders) -> int:
    text = headers.get(HEADER_LENGTH)
    if text is None:
        return len(body)
    if not (text.isdigit() and len(text) < 20 and int(text) <= len(body)):
        cause = f"is {show(text.decode('latin-1'))}; send the length of the JSON, within the body's {len(body)} bytes"
        raise InputError(cause, "Inference-Header-Content-Length")
    return int(text)


def _read_request(header: bytes, max_nesting: int) -> InferRequest:
    return checked(parse_json(header, max_nesting, _MOST_OTHER_VALUES, _TENSOR_DATA), InferRequest)


def request_id_for(request: InferRequest) -> str:
    try:
        return request.id.encode().decode() if request.id else str(uuid.uuid4())
    except UnicodeEncodeError:
        raise explain("broken_string", ["id"], [request.id]) from None


def _share_bytes(tensors: list[InputTensor], binary: memoryview) -> SentTensors:
    shares: SentTensors = []
    start = 0
    for index, tensor in enumerate(tensors):
        size = tensor.binary_size
        if size is not None and start + size > len(binary):
            cause = f"is {size}, but {len(binary) - start} bytes are left; check Inference-Header-Content-Length"
            raise InputError(cause, f"inputs[{index}].parameters.binary_data_size")
        shares.append((tensor, None if size is None else binary[start : start + size]))
        start += size or 0
    if start != len(binary):
        raise InputError(f"{len(binary)} bytes follow the JSON, but each binary_data_size adds up to {start}", "inputs")
    return shares


def wanted_outputs(outputs: Sequence[Output], request: InferRequest) -> dict[int, bool]:
    names = [output.name for output in outputs]
    binary = bool(request.parameters and request.parameters.binary_data_output)
    wanted = {}
    for index, output in enumerate(request.outputs or map(RequestedOutput, names)):
        if output.name not in names:
            cause = f"unknown output {show(output.name)}; the model gives {', '.join(names)}"
            raise InputError(cause, f"outputs[{index}]")
        own = output.parameters or OutputParameters()
        if own.classification or own.shared_memory_region:
            raise InputError("classification and shared memory are not supported", f"outputs[{index}].parameters")
        wanted[names.index(output.name)] = binary if own.binary_data is None else own.binary_data
    return wanted


def tensor_info(name: str, dtype: str, shape: tuple[int, ...]) -> dict[str, Any]:
    return {"name": name, "datatype": DATATYPES[dtype], "shape": shape}
