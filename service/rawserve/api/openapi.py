"""The OpenAPI description of the prediction routes, made from the models that serve."""

from typing import Any
from urllib.parse import quote

from rawserve.artifact.description import example_request
from rawserve.artifact.manifest import Output
from rawserve.serving.errors import UnknownModelError
from rawserve.serving.registry import Registry, Served
from rawserve.signature.elements import ELEMENTS

Schema = dict[str, Any]

_ERRORS = {
    400: "Bad input. The message names the place and the cause.",
    404: "No such model or version.",
    413: "Over a limit. The message names its flag.",
    500: "The model failed on this request, or gave it a non-finite output.",
    503: "Overloaded or not ready. See Retry-After.",
}


def prediction_paths(registry: Registry) -> dict[str, Schema]:
    """Names from a model file appear only as keys and values, never in a description, which is read as Markdown."""
    models = {f"/models/{quote(name, safe='')}/predict": served for name, served in registry.served.items()}
    try:
        if default := registry.served.get(registry.resolve(None)):
            models = {"/predict": default, **models}
    except UnknownModelError:
        pass
    return {path: {"post": _operation(served)} for path, served in models.items()}


def _operation(served: Served) -> Schema:
    error = _json(_object({"error": {"type": "string"}}, required=["error"]))
    body = _json(_request(served), example=example_request(served.model))
    return {
        "tags": ["predict"],
        "summary": "Score rows of raw values",
        "requestBody": {"required": True, **body},
        "responses": {
            "200": {"description": "A prediction for each row, in order.", **_json(_response(served))},
            **{str(status): {"description": text, **error} for status, text in _ERRORS.items()},
        },
    }


def _request(served: Served) -> Schema:
    features = served.model.signature.features
    values = {
        feature.name: {"title": feature.kind, "anyOf": [feature.json_schema(), {"type": "null"}]}
        for feature in features
    }
    closed = {"additionalProperties": served.decoder.reader.ignore_unknown}
    row = _object(values, **closed)
    columns = _object({name: _array(value) for name, value in values.items()}, **closed)
    return {
        "anyOf": [
            _object({"instances": _array(row), "context": row}, title="Rows", required=["instances"]),
            _object({"inputs": columns, "context": row}, title="Columns", required=["inputs"]),
            {**row, "title": "One bare row", "minProperties": 1},
            {**_array(row), "title": "Bare rows"},
        ]
    }


def _response(served: Served) -> Schema:
    outputs = {output.name: _output_row(output) for output in served.model.manifest.outputs}
    if len(outputs) == 1:
        predictions = columns = _array(*outputs.values())
    else:
        predictions = _array(_object(outputs))
        columns = _object({name: _array(row) for name, row in outputs.items()})
    text = {"type": "string"}
    fields = {"predictions": predictions, "outputs": columns, "model": text, "version": text}
    return _object(fields, required=["model", "version"])


def _output_row(output: Output) -> Schema:
    kind = ELEMENTS[output.dtype].dtype.kind
    schema: Schema = {"type": {"f": "number", "b": "boolean", "O": "string"}.get(kind, "integer")}
    for _ in output.shape:
        schema = _array(schema)
    return schema


def _object(properties: dict[str, Schema], **more: Any) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False, **more}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _json(schema: Schema, **more: Any) -> Schema:
    return {"content": {"application/json": {"schema": schema, **more}}}
