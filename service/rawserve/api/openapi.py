"""The OpenAPI description of the prediction routes, made from the models that serve."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

from rawserve.api.routes import V1_TAG, V2_TAG
from rawserve.artifact.description import example_request
from rawserve.artifact.manifest import Output
from rawserve.artifact.parameters import MOST_EXPLAINED_ROWS, MOST_KEPT_FIELDS, rankable
from rawserve.protocols.tensor_columns import example_tensors, slots
from rawserve.protocols.tensors import DATATYPES
from rawserve.serving.errors import ServiceError
from rawserve.serving.repository.registry import Registry
from rawserve.serving.versions import ModelVersion
from rawserve.signature.elements import ELEMENTS

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_COUNT = {"type": "integer", "minimum": 0}
_ANY_ROWS = {
    "requestBody": {"content": {"application/json": {"schema": {"type": "object"}, "example": {"instances": [{}]}}}},
    "responses": {"200": {"description": "A prediction for each row. GET /models has each model's features."}},
}
_ERRORS = {
    400: "Bad input. The message names the place and the cause.",
    401: "The service has API keys, and the request has none of them.",
    404: "No such model or version.",
    413: "Over a limit. The message names its flag.",
    500: "The model failed on this request, or gave it a non-finite output.",
    503: "Overloaded or not ready. See Retry-After.",
    504: "Past the deadline.",
}


def with_predictions(schema: Schema, registry: Registry | None, needs_key: bool) -> Schema:
    """FastAPI's schema, and the prediction routes of these models. With no registry, it tells nothing of them."""
    paths = {"/predict": {"post": _ANY_ROWS}} if registry is None else _prediction_paths(registry)
    schema = {**schema, "paths": {**paths, **schema["paths"]}}
    if needs_key:
        components = schema.get("components", {})
        schemes = {**components.get("securitySchemes", {}), "key": {"type": "http", "scheme": "bearer"}}
        schema |= {"components": {**components, "securitySchemes": schemes}, "security": [{"key": []}]}
    return schema


def _prediction_paths(registry: Registry) -> dict[str, Schema]:
    """Names from a model file appear only as keys and values, never in a description, which is read as Markdown."""
    operations = {}
    with suppress(ServiceError):
        if default := registry.leads.get(registry.resolve(None)):
            operations["/predict"] = _native_operation(default)
            operations |= _retrieval_operations("/retrieve", default)
    for name, served in registry.leads.items():
        model = f"/models/{quote(name, safe='')}"
        operations[f"{model}/predict"] = _native_operation(served)
        operations |= _retrieval_operations(f"{model}/retrieve", served)
        operations[f"/v1{model}:predict"] = _operation(
            V1_TAG, _request(served), example_request(served.model), _object(_answers(served))
        )
        operations[f"/v2{model}/infer"] = _tensor_operation(served)
    return {path: {"post": operation} for path, operation in operations.items()}


def _operation(tag: str, request: Schema, example: object, response: Schema) -> Schema:
    error = _json(_object({"error": _TEXT}, required=["error"]))
    return {
        "tags": [tag],
        "summary": "Score rows of raw values",
        "requestBody": {"required": True, **_json(request, example=example)},
        "responses": {
            "200": {"description": "A prediction for each row in order, or for the top_k rows.", **_json(response)},
            **{str(status): {"description": text, **error} for status, text in _ERRORS.items()},
        },
    }


def _native_operation(served: ModelVersion) -> Schema:
    response = _object({**_answers(served), "model": _TEXT, "version": _TEXT}, required=["model", "version"])
    return _operation("predict", _request(served), example_request(served.model), response)


def _retrieval_operations(path: str, served: ModelVersion) -> dict[str, Schema]:
    """None, for a model that cannot retrieve."""
    manifest = served.model.manifest
    if not manifest.catalogue or manifest.per_item_features() or not rankable(manifest.outputs):
        return {}
    key, ranking = manifest.catalogue.key, _request_parameters(served)["properties"]
    values: Schema = {each.name: {"anyOf": [each.json_schema(), {"type": "null"}]} for each in manifest.features}
    fields = {"exclude": _array(values.pop(key)), "top_k": ranking["top_k"], "rank_by": ranking["rank_by"]}
    values |= {name: {"title": "ignored"} for name in manifest.ignored}
    request = _object(
        {"context": _object(values, additionalProperties=served.reader.ignore_unknown), **fields}, required=["top_k"]
    )
    row = example_request(served.model)["instances"][0]
    example = {"context": {name: value for name, value in row.items() if name != key}, "top_k": 10}
    items = _array({"type": ["integer", "string"]})
    answer = {"items": items, "predictions": _answers(served)["predictions"], "model": _TEXT, "version": _TEXT}
    operation = _operation("predict", request, example, _object(answer, required=list(answer)))
    operation["responses"]["200"]["description"] = "The best items' keys, highest first, and their predictions."
    return {path: {**operation, "summary": "Find the best items of the catalogue"}}


def _tensor_operation(served: ModelVersion) -> Schema:
    manifest = served.model.manifest
    output_name = {"enum": [output.name for output in manifest.outputs]}
    wanted = _object({"name": output_name, "parameters": _parameters("binary_data")}, required=["name"])
    fields = {
        "id": _TEXT,
        "inputs": _array(_tensor({"enum": list(slots(manifest.features))})),
        "outputs": _array(wanted),
        "parameters": _parameters("binary_data_output"),
    }
    answer = {"model_name": _TEXT, "model_version": _TEXT, "id": _TEXT, "outputs": _array(_tensor(output_name))}
    example = {"inputs": example_tensors(manifest.features, example_request(served.model)["instances"][0])}
    request = _object(fields, required=["inputs"])
    operation = _operation(V2_TAG, request, example, _object(answer, required=list(answer)))
    operation["responses"]["200"]["content"]["application/octet-stream"] = {}
    return operation


def _tensor(name: Schema) -> Schema:
    shape = _array(_COUNT)
    fields = {"name": name, "shape": shape, "datatype": {"enum": list(DATATYPES.values())}, "data": _array({})}
    return _object(fields, required=list(fields))


def _parameters(flag: str) -> Schema:
    return _object({flag: {"type": "boolean"}})


def _request(served: ModelVersion) -> Schema:
    features = served.model.signature.features
    values = {
        feature.name: {"title": feature.kind, "anyOf": [feature.json_schema(), {"type": "null"}]}
        for feature in features
    }
    values |= {name: {"title": "ignored"} for name in served.model.manifest.ignored}
    closed = {"additionalProperties": served.reader.ignore_unknown}
    row = _object(values, **closed)
    columns = _object({name: _array(value) for name, value in values.items()}, **closed)
    beside = {"context": row, "parameters": _request_parameters(served)}
    # Beside `keep`, a row may hold fields that are no features.
    keeps = {**beside["parameters"], "required": ["keep"]}
    any_row, any_columns = ({**each, "additionalProperties": True} for each in (row, columns))
    beside_kept = {"context": any_row, "parameters": keeps}
    return {
        "anyOf": [
            _object({"instances": _array(row), **beside}, title="Rows", required=["instances"]),
            _object({"inputs": columns, **beside}, title="Columns", required=["inputs"]),
            _object(
                {"instances": _array(any_row), **beside_kept},
                title="Rows with other fields",
                required=["instances", "parameters"],
            ),
            _object(
                {"inputs": any_columns, **beside_kept},
                title="Columns with other fields",
                required=["inputs", "parameters"],
            ),
            {**row, "title": "One bare row", "minProperties": 1},
            {**_array(row), "title": "Bare rows"},
        ]
    }


def _request_parameters(served: ModelVersion) -> Schema:
    fields: dict[str, Schema] = {}
    if choices := rankable(served.model.manifest.outputs):
        fields["top_k"] = {"type": "integer", "minimum": 1, "description": "Send only this many rows, highest first."}
        fields["rank_by"] = {"enum": choices, "description": "The output for top_k. Required if there are several."}
    fields["keep"] = {**_array(_TEXT), "maxItems": MOST_KEPT_FIELDS, "description": "Fields of the rows to send back."}
    explain = f"Name each row's unknown and missing features, for up to {MOST_EXPLAINED_ROWS} rows."
    fields["explain"] = {"type": "boolean", "description": explain}
    return _object(fields)


def _answers(served: ModelVersion) -> dict[str, Schema]:
    outputs = {output.name: _output_row(output) for output in served.model.manifest.outputs}
    if len(outputs) == 1:
        predictions = columns = _array(*outputs.values())
    else:
        predictions = _array(_object(outputs))
        columns = _object({name: _array(row) for name, row in outputs.items()})
    explanation = _object({"unknown": _object({}, additionalProperties=_COUNT), "missing": _array(_TEXT)})
    return {
        "predictions": predictions,
        "outputs": columns,
        "indices": _array(_COUNT),
        "kept": _object({}, additionalProperties=_array({})),
        "explained": _array(explanation),
    }


def _output_row(output: Output) -> Schema:
    kind = ELEMENTS[output.dtype].dtype.kind
    schema: Schema = {"type": {"f": "number", "b": "boolean", "O": "string"}.get(kind, "integer")}
    if output.classes:
        return _object(dict.fromkeys(output.class_names, schema))
    for _ in output.shape:
        schema = _array(schema)
    return schema


def _object(properties: dict[str, Schema], **more: Any) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False, **more}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _json(schema: Schema, **more: Any) -> Schema:
    return {"content": {"application/json": {"schema": schema, **more}}}
