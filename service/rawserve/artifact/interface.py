"""A graph's inputs and outputs: a manifest for a file that has none, and a check of one that it has."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, cast

from rawserve.artifact.classifier_outputs import MAP_TYPES, MATRIX_LISTS, Classes, read_classes
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import PRIVATE_PREFIX, UNKNOWN_COUNTS, Manifest, Output
from rawserve.signature.batch import AnyFeature
from rawserve.signature.elements import ELEMENTS, ElementName
from rawserve.signature.features import Category, Id, Number, Vector
from rawserve.signature.lists import OFFSETS, VALUES, CategoryList, IdList, NumberList, VectorList, list_name

_ONNX_SPELLINGS = {"float": "float32", "double": "float64"}


class TensorInfo(Protocol):
    """ONNX Runtime's description of an input or output. A free size is a string or None."""

    name: str
    type: str
    shape: list[Any]


def infer_manifest(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], path: Path) -> Manifest:
    features = tuple(_infer_features(inputs))
    try:
        return Manifest(features=features, outputs=tuple(infer_outputs(outputs, path)))
    except ValueError as error:
        raise ModelError(f"the graph cannot be served: {error}") from None


def _infer_features(inputs: Sequence[TensorInfo]) -> Iterator[AnyFeature]:
    names = {tensor.name for tensor in inputs}
    for tensor in inputs:
        stem = list_name(tensor.name)
        if stem == tensor.name or stem + VALUES not in names or stem + OFFSETS not in names:
            yield _fixed_feature(tensor)
        elif tensor.name.endswith(VALUES):
            yield _list_feature(stem, tensor)


def takes_one_row(inputs: Sequence[TensorInfo]) -> bool:
    """Whether it was exported with a first axis of 1."""
    return any(tensor.shape[:1] == [1] for tensor in inputs)


def infer_outputs(outputs: Sequence[TensorInfo], path: Path) -> list[Output]:
    maps = read_classes(path) if any(tensor.type in MAP_TYPES for tensor in outputs) else {}
    public = (tensor for tensor in outputs if not tensor.name.startswith(PRIVATE_PREFIX))
    return [_describe_output(tensor, maps.get(tensor.name, ())) for tensor in public]


def _describe_output(tensor: TensorInfo, classes: Classes) -> Output:
    output = partial(Output, name=tensor.name, tensor=tensor.name)
    if classes:
        return output(dtype="float32", shape=(len(classes),), classes=classes)
    if tensor.type in MATRIX_LISTS:
        return output(dtype="float64" if "double" in tensor.type else "float32", shape=(-1, -1), per_label=True)
    dtype, shape = _element(tensor, "output"), [size if isinstance(size, int) else -1 for size in tensor.shape]
    if len(shape) == 3 and shape[0] > 1 and shape[1] == -1:
        return output(dtype=dtype, shape=(shape[0], shape[2]), per_label=True)
    return output(dtype=dtype, shape=tuple(shape[1:]))


def check_interface(manifest: Manifest, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
    """Refuse a manifest that describes another graph."""
    fed = {name: dtype for feature in manifest.features for name, (dtype, _) in feature.tensor_shapes.items()}
    for tensor in inputs:
        dtype = fed.pop(tensor.name, None)
        if dtype is None:
            raise ModelError(f"input {tensor.name!r} belongs to no feature in the manifest")
        if dtype != _element(tensor, "input"):
            raise ModelError(f"input {tensor.name!r} is {tensor.type}, but the service would feed it {dtype}")
    wanted = [output.tensor for output in manifest.outputs] + [UNKNOWN_COUNTS] * bool(manifest.counted)
    by_name = {tensor.name: tensor for tensor in outputs}
    if absent := [*fed, *(name for name in wanted if name not in by_name)]:
        raise ModelError(f"the manifest names the tensor {absent[0]!r}, which the graph lacks")
    for output in manifest.outputs:
        if not _fits(output, tensor := by_name[output.tensor]):
            raise ModelError(f"output {output.tensor!r} is a {tensor.type}, which is not what the manifest says")


def _fits(output: Output, tensor: TensorInfo) -> bool:
    if output.classes:
        return tensor.type in MAP_TYPES or (tensor.type, tensor.shape[1:]) == ("tensor(float)", [len(output.classes)])
    return tensor.type.startswith("tensor(") or (output.per_label and tensor.type in MATRIX_LISTS)


def _element(tensor: TensorInfo, role: str) -> ElementName:
    name = tensor.type.removeprefix("tensor(").removesuffix(")")
    name = _ONNX_SPELLINGS.get(name, name)
    if name not in ELEMENTS:
        raise ModelError(f"{role} {tensor.name!r} is a {tensor.type}; only tensors of numbers or strings are served")
    return cast(ElementName, name)


def _row_shape(tensor: TensorInfo) -> tuple[int, ...]:
    where = f"input {tensor.name!r} has shape {tensor.shape}"
    if not tensor.shape or (isinstance(tensor.shape[0], int) and tensor.shape[0] != 1):
        raise ModelError(f"{where}, so it cannot take a batch; export it with a dynamic first axis")
    if not all(isinstance(size, int) and size > 0 for size in tensor.shape[1:]):
        first = "export it with a dynamic first axis, and " * (tensor.shape[0] == 1)
        raise ModelError(
            f"{where}, and only the first axis may be free, since requests are joined along it; {first}"
            "say what fills it with `rawmodel wrap`: a vector of a given size, or a list that is padded"
        )
    return tuple(tensor.shape[1:])


def _fixed_feature(tensor: TensorInfo) -> AnyFeature:
    dtype, shape = _element(tensor, "input"), _row_shape(tensor)
    is_float = dtype.startswith("float")
    common: dict[str, Any] = {"name": tensor.name, "tensor": tensor.name, "dtype": dtype, "required": not is_float}
    if shape not in ((), (1,)):
        return Vector(shape=shape, **common)
    kind = Category if dtype == "string" else Id if "int" in dtype else Number
    return kind(column=bool(shape), **common)


def _list_feature(name: str, values: TensorInfo) -> AnyFeature:
    dtype, shape = _element(values, "input"), _row_shape(values)
    if shape:
        return VectorList(name=name, tensor=name, dtype=dtype, shape=shape)
    kind = CategoryList if dtype == "string" else IdList if "int" in dtype else NumberList
    return kind(name=name, tensor=name, dtype=dtype)
