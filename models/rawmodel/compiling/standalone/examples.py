"""The JSON beside a standalone file: its inputs and outputs, and a few batches for another program's tests."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from rawmodel.compiling.standalone.check import StockCheck
from rawserve.artifact.manifest import Manifest, Output
from rawserve.signature.features import Feature, Scalar
from rawserve.signature.samples import Row

SUFFIX = ".examples.json"


def examples_json(manifest: Manifest, fed: Sequence[Feature], check: StockCheck, batches: Sequence[list[Row]]) -> bytes:
    """NaN is written as null."""
    document: dict[str, Any] = {
        "inputs": [each for pair in zip(manifest.features, fed, strict=True) for each in _inputs(*pair)],
        "outputs": [_output(each, manifest) for each in manifest.outputs],
        "examples": [_example(manifest, check, rows) for rows in batches],
    }
    if manifest.context:
        document["context"] = {"name": manifest.context.tensor, "features": manifest.context.features}
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def telling_rows(name: str, rows: Sequence[Row]) -> list[Row]:
    """Of a feature's awkward rows, one that another locale would get wrong, and one that Java's UTF-8 would."""
    texts = [(row, str(row[name])) for row in rows]
    astral = [row for row, text in texts if max(text, default="") > "\uffff"]
    cased = [row for row, text in texts if any("\x7f" < each <= "\uffff" and each.isupper() for each in text)]
    return cased[-1:] + astral[-1:]


def _inputs(feature: Feature, fed: Feature) -> Iterator[dict[str, Any]]:
    for name, (dtype, shape) in fed.tensor_shapes.items():
        entry = {"name": name, "type": dtype, "shape": shape, "feature": feature.name, "kind": feature.kind}
        has_stand_in = isinstance(fed, Scalar) and not fed.required
        yield entry | {"required": fed.required} | ({"missing": fed.rules().stand_in} if has_stand_in else {})


def _output(output: Output, manifest: Manifest) -> dict[str, Any]:
    entry = {"name": output.tensor, "type": output.dtype, "shape": (-1, *output.shape)}
    trained = manifest.label.classes if manifest.label and output.shape == (len(manifest.label.classes),) else ()
    classes = output.classes or trained or (output.role == "class_scores" and output.labels)
    return entry | ({"classes": classes} if classes else {})


def _example(manifest: Manifest, check: StockCheck, rows: list[Row]) -> dict[str, Any]:
    tensors = check.feed(rows)
    outputs = dict(zip((output.tensor for output in manifest.outputs), check.run(tensors), strict=True))
    return {
        "rows": rows,
        "inputs": {name: _tensor(array) for name, array in tensors.items()},
        "outputs": {name: _tensor(array) for name, array in outputs.items()},
    }


def _tensor(array: Any) -> Any:
    """A multi-label classifier's output is a sequence of tensors."""
    if not isinstance(array, np.ndarray):
        return list(map(_tensor, array))
    return {"shape": array.shape, "values": array.ravel().tolist()}
