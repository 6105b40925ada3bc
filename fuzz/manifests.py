"""A file's manifest. One that loads must survive being written again, and take its own example request."""

import json
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import cast

import msgspec

from fuzz.subjects import FEATURES, ROW, VALUES, attempt, check_same, variants
from rawserve.artifact.description import describe, example_request
from rawserve.artifact.devices import Device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import Manifest, decode_manifest, encode_manifest
from rawserve.artifact.model import Model, Result
from rawserve.artifact.predictions import no_rows
from rawserve.artifact.warm_up import warm_up
from rawserve.signature.features import Feature
from rawserve.signature.reader import Reader

WORDS = [
    *VALUES,
    *(f'"{field}":'.encode() for feature in FEATURES for field in feature.__struct_fields__),
    *(f'"{word}"'.encode() for feature in FEATURES for word in (feature.kind, feature.dtype)),
]


def seeds() -> Iterator[bytes]:
    output = {"name": "y", "tensor": "y", "dtype": "float32", "shape": [2]}
    for feature in FEATURES:
        entry = msgspec.json.decode(msgspec.json.encode(feature))
        manifest = msgspec.json.encode({"format": 1, "features": ["<feature>"], "outputs": [output]})
        for dtype in ("string", "bool", "uint8", "float16"):
            yield manifest.replace(b'"<feature>"', msgspec.json.encode({**entry, "dtype": dtype}))
        yield from (manifest.replace(b'"<feature>"', variant) for variant in variants(entry))
    yield from variants(
        {
            "format": 1,
            "features": [{"kind": "id", "name": "id", "tensor": "id"}],
            "outputs": [output],
            "counted": ["id"],
            "label": {"column": "c", "task": "binary", "classes": ["0", "1"]},
            "validation_unknown_rates": {"id": 0.5},
            "probe": {"rows": [{"id": ROW["id"]}], "outputs": {"z": [[1, 2]]}, "rtol": 0.1},
        }
    )
    yield from variants(
        {
            "format": 2,
            "features": [{"kind": "id_list", "name": "ids", "tensor": "ids"}],
            "outputs": [output],
            "counted": ["ids"],
            "probe": {"rows": [{"ids": [1]}], "outputs": {}},
            "kernels": ["Pool_0"],
            "spreads": [{"tensor": "s", "features": ["ids"], "compact": True}],
            "repeats": "r",
        }
    )


def check(data: bytes) -> None:
    try:
        model = _without_graph(decode_manifest(data))
        # A large row is legal, and takes so long to make up that the run would try little else.
        if any(_is_large(feature) for feature in model.signature.features):
            return
        warm_up(model)
    except ModelError as error:
        str(error).encode()
        return
    encoded = encode_manifest(model.manifest)
    assert encode_manifest(decode_manifest(encoded)) == encoded
    reader, example = Reader(model.signature), example_request(model)
    as_json = attempt(reader, lambda: reader.read_json(json.dumps(example).encode())[0])
    assert isinstance(as_json, str), as_json
    check_same(as_json, attempt(reader, lambda: reader.read_rows(example["instances"])))
    msgspec.json.encode([describe(model), [feature.json_schema() for feature in model.signature.features]])


def _is_large(feature: Feature) -> bool:
    return any(math.prod(shape[1:]) > 1000 for _, shape in feature.tensor_shapes.values())


def _without_graph(manifest: Manifest) -> Model:
    model = SimpleNamespace(
        path="model.onnx",
        manifest=manifest,
        has_manifest=True,
        signature=manifest.signature(),
        stored_signature=manifest.signature(),
        takes_one_row=False,
        known_keys={},
        device=Device(None, ""),
        form="file",
        form_reason="",
        nodes=[],
        kernels=[],
        rows_run_alone=False,
        run=lambda batch: Result(no_rows(manifest.outputs), []),
    )
    return cast(Model, model)
