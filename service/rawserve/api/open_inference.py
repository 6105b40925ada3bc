"""The Open Inference Protocol (KServe v2, Triton, MLServer) over REST, with Triton's binary tensors."""

import uuid
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from rawserve import __version__
from rawserve.api.protocol import Call, RequestHeaders
from rawserve.api.replies import Reply, json_reply
from rawserve.api.responses import addressed, respond
from rawserve.api.tensor_columns import read_tensors, slots
from rawserve.api.tensors import DATATYPES, InputTensor, pack
from rawserve.artifact.predictions import Arrays
from rawserve.serving.errors import UnavailableError
from rawserve.serving.registry import Registry, Served
from rawserve.signature.documents import parse_json
from rawserve.signature.elements import read_string
from rawserve.signature.errors import InputError, show

TAG = "Open Inference Protocol v2"
MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
HEADER_LENGTH = b"inference-header-content-length"
_MOST_TENSORS = 10_000


class OutputParameters(msgspec.Struct):
    binary_data: bool | None = None
    classification: Any = None
    shared_memory_region: Any = None


class RequestedOutput(msgspec.Struct):
    name: str
    parameters: OutputParameters | None = None


class RequestParameters(msgspec.Struct):
    binary_data_output: bool = False


class InferRequest(msgspec.Struct):
    inputs: list[InputTensor]
    outputs: list[RequestedOutput] | None = None
    parameters: RequestParameters | None = None
    id: str | None = None


def read_call(served: Served, body: bytes, headers: RequestHeaders) -> Call:
    length = _header_length(body, headers)
    request = _read_request(served, body[:length])
    try:
        request_id = read_string(request.id) if request.id else str(uuid.uuid4())
    except InputError as error:
        raise error.within("id") from None
    wanted = _wanted_outputs(served, request)
    rows = read_tensors(served.decoder.reader, _share_bytes(request.inputs, memoryview(body)[length:]))
    return Call(rows, partial(_encode, request_id, wanted))


def _header_length(body: bytes, headers: RequestHeaders) -> int:
    text = headers.get(HEADER_LENGTH)
    if text is None:
        return len(body)
    if not (text.isdigit() and len(text) < 20 and int(text) <= len(body)):
        cause = f"is {show(text.decode('latin-1'))}; send the length of the JSON, within the body's {len(body)} bytes"
        raise InputError(cause, "Inference-Header-Content-Length")
    return int(text)


def _read_request(served: Served, header: bytes) -> InferRequest:
    # The objects that the parser takes for rows are tensors here. Rows are counted from the shapes.
    limits = replace(served.decoder.reader.limits, max_request_rows=_MOST_TENSORS)
    try:
        return msgspec.convert(parse_json(header, limits), InferRequest)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        raise InputError(cause, place.strip(".`") or "the body") from None
    except UnicodeEncodeError:
        raise InputError("the JSON holds half of a surrogate pair, which is not text") from None


def _share_bytes(tensors: list[InputTensor], binary: memoryview) -> list[tuple[InputTensor, memoryview | None]]:
    shares, start = [], 0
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


def _wanted_outputs(served: Served, request: InferRequest) -> dict[int, bool]:
    """The position of each output to send, and whether it goes as bytes."""
    names = [output.name for output in served.model.manifest.outputs]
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


def _encode(request_id: str, wanted: dict[int, bool], served: Served, arrays: Arrays) -> Reply:
    tensors, pieces = [], []
    for position, binary in wanted.items():
        output, array = served.model.manifest.outputs[position], arrays[position]
        tensor = _tensor_info(output.name, output.dtype, array.shape)
        if binary:
            pieces.append(pack(array))
            tensor["parameters"] = {"binary_data_size": len(pieces[-1])}
        else:
            tensor["data"] = array.ravel().tolist()
        tensors.append(tensor)
    reply = json_reply(
        {"model_name": served.name, "model_version": served.version, "id": request_id, "outputs": tensors}
    )
    if not pieces:
        return reply
    headers = ((b"content-type", b"application/octet-stream"), (HEADER_LENGTH, b"%d" % len(reply.body)))
    return Reply(200, headers, b"".join([reply.body, *pieces]))


def _tensor_info(name: str, dtype: str, shape: tuple[int, ...]) -> dict[str, Any]:
    return {"name": name, "datatype": DATATYPES[dtype], "shape": shape}


def _metadata(served: Served) -> dict[str, Any]:
    manifest = served.model.manifest
    return {
        "name": served.name,
        "versions": [served.version],
        "platform": "onnx_onnxv1",
        "inputs": [_tensor_info(name, one.dtype, (-1, *one.item)) for name, one in slots(manifest.features).items()],
        "outputs": [_tensor_info(one.name, one.dtype, (-1, *one.shape)) for one in manifest.outputs],
    }


def _health(state: dict[str, Any], problem: str | None) -> Response:
    """The status is what Triton's clients and probes read, and the body what KServe's do."""
    return respond(json_reply(state) if problem is None else json_reply({**state, "error": problem}, 503))


def create_router(registry: Registry) -> APIRouter:
    router = APIRouter(tags=[TAG])

    @router.get("/v2", summary="The server's name, version and extensions")
    async def server_metadata() -> Response:
        return respond(json_reply({"name": "rawserve", "version": __version__, "extensions": ["binary_tensor_data"]}))

    @router.get("/v2/health/live", summary="The same as /healthz")
    async def live() -> Response:
        problem = registry.liveness_problem()
        return _health({"live": problem is None}, problem)

    @router.get("/v2/health/ready", summary="The same as /readyz")
    async def ready() -> Response:
        problem = registry.readiness_problem()
        return _health({"live": registry.liveness_problem() is None, "ready": problem is None}, problem)

    async def model_ready(name: str, request: Request) -> Response:
        try:
            addressed(registry, name, request)
            problem = None if registry.model_ready(name) else f"model {name} is not ready"
        except UnavailableError as error:
            problem = str(error)
        return _health({"name": name, "ready": problem is None}, problem)

    async def model_metadata(name: str, request: Request) -> Response:
        return respond(json_reply(_metadata(addressed(registry, name, request))))

    for path in MODEL_PATHS:
        listed = "{version}" not in path
        router.get(path, summary="A model's inputs and outputs", include_in_schema=listed)(model_metadata)
        router.get(f"{path}/ready", summary="Whether a model serves", include_in_schema=listed)(model_ready)
    return router
