"""TensorFlow Serving's REST protocol, which is also KServe's v1."""

import base64
from typing import Any

from fastapi import APIRouter, Request, Response

from rawserve.api.protocol import Call, RequestHeaders
from rawserve.api.replies import Reply, json_reply
from rawserve.api.responses import addressed, respond
from rawserve.artifact.predictions import Arrays, by_column, by_row
from rawserve.serving.errors import UnavailableError
from rawserve.serving.registry import Registry, Served
from rawserve.signature.batch import Signature
from rawserve.signature.documents import parse_json
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Feature
from rawserve.signature.lists import ListFeature, Text

TAG = "TF Serving and KServe v1"
MODEL_PATHS = ("/v1/models/{name}", "/v1/models/{name}/versions/{version}")
_DTYPE_SPELLINGS = {"float16": "half", "float32": "float", "float64": "double"}


def read_call(served: Served, body: bytes, headers: RequestHeaders) -> Call:
    decoder = served.decoder
    rows = decoder.decode_typed(body)
    if rows is not None:
        return Call(rows, _encode_rows)
    document = parse_json(body, decoder.reader.limits)
    if isinstance(document, dict):
        if isinstance(instances := document.get("instances"), list):
            # Bare values are two bytes each, and the next steps build an object for every row.
            decoder.reader.check_row_count(len(instances), "instances")
        _name_only_input(document, decoder.reader.signature)
        if b"b64" in body:
            _decode_envelope(document, decoder.reader.signature)
    decoded = decoder.read(document)
    return Call(decoded.rows, _encode_columns if decoded.by_column else _encode_rows)


def _name_only_input(envelope: dict[str, Any], signature: Signature) -> None:
    """A model with one input may leave its name out."""
    if len(signature.features) > 1:
        return
    name = signature.features[0].name
    if isinstance(column := envelope.get("inputs"), list):
        envelope["inputs"] = {name: column}
    if isinstance(rows := envelope.get("instances"), list):
        for index, row in enumerate(rows):
            if not isinstance(row, dict) or (_is_b64(row) and name not in row):
                rows[index] = {name: row}


def _is_b64(value: object) -> bool:
    return isinstance(value, dict) and len(value) == 1 and "b64" in value


def _decode_envelope(envelope: dict[str, Any], signature: Signature) -> None:
    """Put its string in place of each `{"b64": ...}`. Whatever is malformed otherwise is left to the row reader."""
    groups = [(key, envelope.get(key)) for key in ("inputs", "context")]
    if isinstance(rows := envelope.get("instances"), list):
        groups += [(f"instances[{index}]", row) for index, row in enumerate(rows)]
    for place, group in groups:
        if isinstance(group, dict):
            for name, value in group.items():
                if name in signature.positions:
                    depth = len(_shape(signature.features[signature.positions[name]])) + 1
                    try:
                        group[name] = _decode_strings(value, depth)
                    except InputError as error:
                        raise error.within(f"{place}.{name}") from None


def _decode_strings(value: Any, depth: int) -> Any:
    if _is_b64(value):
        try:
            return base64.b64decode(value["b64"], altchars=b"-_", validate=True).decode()
        except (ValueError, TypeError):
            raise InputError(f"{show(value['b64'])} is not UTF-8 text in base64") from None
    if isinstance(value, list) and depth:
        for index, item in enumerate(value):
            try:
                value[index] = _decode_strings(item, depth - 1)
            except InputError as error:
                raise error.within(f"[{index}]") from None
    return value


def _encode_rows(served: Served, arrays: Arrays) -> Reply:
    return json_reply({"predictions": by_row(served.model.manifest.outputs, arrays)})


def _encode_columns(served: Served, arrays: Arrays) -> Reply:
    return json_reply({"outputs": by_column(served.model.manifest.outputs, arrays)})


def _shape(feature: Feature) -> tuple[int, ...]:
    """Of a feature's column as a client sends it, which for a list is not as the graph takes it."""
    if isinstance(feature, ListFeature):
        return (-1,) if isinstance(feature, Text) else (-1, -1, *feature.item_shape)
    return feature.tensor_shapes[feature.tensor][1]


def _tensor_info(name: str, dtype: str, shape: tuple[int, ...]) -> dict[str, Any]:
    return {
        "dtype": "DT_" + _DTYPE_SPELLINGS.get(dtype, dtype).upper(),
        "name": name,
        "tensor_shape": {"dim": [{"size": str(size), "name": ""} for size in shape], "unknown_rank": False},
    }


def _metadata(served: Served) -> dict[str, Any]:
    manifest = served.model.manifest
    signature = {
        "inputs": {one.name: _tensor_info(one.name, one.dtype, _shape(one)) for one in manifest.features},
        "outputs": {one.name: _tensor_info(one.name, one.dtype, (-1, *one.shape)) for one in manifest.outputs},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": served.name, "signature_name": "", "version": served.version},
        "metadata": {"signature_def": {"signature_def": {"serving_default": signature}}},
    }


def create_router(registry: Registry) -> APIRouter:
    router = APIRouter(tags=[TAG])

    @router.get("/", summary="The same as /healthz, where KServe's v1 client looks for it")
    async def alive() -> Response:
        if problem := registry.liveness_problem():
            raise UnavailableError(problem)
        return respond(json_reply({"status": "alive"}))

    @router.get("/v1/models", summary="The models' names")
    async def model_names() -> Response:
        return respond(json_reply({"models": registry.names}))

    async def model_status(name: str, request: Request) -> Response:
        served, ready = addressed(registry, name, request), registry.model_ready(name)
        state = {
            "version": served.version,
            "state": "AVAILABLE" if ready else "UNLOADING",
            "status": {"error_code": "OK" if ready else "UNAVAILABLE", "error_message": ""},
        }
        content = {"model_version_status": [state], "name": name, "ready": ready}
        return respond(json_reply(content, 200 if ready else 503))

    async def model_metadata(name: str, request: Request) -> Response:
        return respond(json_reply(_metadata(addressed(registry, name, request))))

    for path in MODEL_PATHS:
        listed = "{version}" not in path
        router.get(path, summary="A model's state", include_in_schema=listed)(model_status)
        router.get(f"{path}/metadata", summary="A model's inputs and outputs", include_in_schema=listed)(model_metadata)
    return router
