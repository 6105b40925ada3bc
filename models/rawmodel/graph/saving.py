"""Writes a graph as one file, or past protobuf's limit as a file and its data, and puts them in place."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np
import onnx
import onnx_ir as ir

from rawmodel.drafts import atomic_write, writing
from rawmodel.errors import ExportError
from rawserve.artifact.checksum import append_checksum
from rawserve.artifact.external_data import declared_data
from rawserve.artifact.manifest import METADATA_KEY, DataFile, Manifest, encode_manifest
from rawserve.artifact.onnx_fields import GraphField, ModelField, TensorField
from rawserve.artifact.protobuf import field_start, metadata_entry

# The margin is for the nodes and the manifest.
LARGEST_FILE_BYTES = 2**31 - 2**25
# Shape inference reads small constants, and cannot follow them into a data file.
_LEAST_EXTERNAL_BYTES = 1024
# A tensor that starts on a page can be mapped into memory, on every system.
_ALIGNMENT_BYTES = 2**16
_LEAST_STREAMED_BYTES = 2**24
_NAME_DIGITS = 16


@contextmanager
def replacing_model(target: Path) -> Iterator[Path]:
    """Yields a draft that replaces `target`. The old model's data file is then removed, if nothing else needs it."""
    if target.is_dir():
        raise ExportError(f"{target} is a folder; give a file's name, such as {target / 'model.onnx'}")
    with atomic_write(target, ExportError) as draft:
        yield draft
        with writing(target, ExportError):
            append_checksum(draft)
        previous = declared_data(target) if target.is_file() and not target.is_symlink() else None
        data = declared_data(draft)
    if previous and previous != data:
        _remove_if_unused(target.parent, previous)


def save(model: ir.Model, manifest: Manifest, draft: Path, target: Path) -> Manifest:
    """Returns the manifest as it was saved.

    The manifest goes last, where it can be replaced alone.
    """
    model.producer_name, model.producer_version = "rawmodel", None
    with writing(target, ExportError):
        if _inline_bytes(model) > LARGEST_FILE_BYTES:
            data = _move_out(model, draft.parent, target.stem)
            # A kernel cannot read an attribute that is in the data file.
            moved = {node.op_type for node, _, tensor in _attributes(model) if isinstance(tensor, ir.ExternalTensor)}
            kernels = tuple(name for name in manifest.kernels if name not in moved)
            manifest = msgspec.structs.replace(manifest, data=data, kernels=kernels)
        with draft.open("wb") as file:
            file.writelines(_serialised(model))
            file.write(_metadata(manifest))
    return manifest


def _serialised(model: ir.Model) -> list[bytes | memoryview]:
    """In pieces, with the large tables straight from their own memory. Protobuf would copy each three times."""
    large = [(value, tensor) for value, tensor in _initializers(model) if _is_streamed(tensor)]
    if not large:
        return [ir.to_proto(model).SerializeToString(deterministic=True)]
    for value, tensor in large:
        value.const_value = ir.tensor(np.empty(0, tensor.dtype.numpy()), name=value.name)
    proto = ir.to_proto(model)
    pieces: list[bytes | memoryview] = []
    for value, tensor in large:
        value.const_value = tensor
        proto.graph.initializer.remove(next(each for each in proto.graph.initializer if each.name == value.name))
        described = onnx.TensorProto(name=value.name, data_type=tensor.dtype, dims=tensor.shape.numpy())
        start = described.SerializeToString() + field_start(TensorField.RAW_DATA, tensor.nbytes)
        pieces += [field_start(GraphField.INITIALIZERS, len(start) + tensor.nbytes), start, _raw_bytes(tensor)]
    pieces.insert(0, proto.graph.SerializeToString(deterministic=True))
    proto.ClearField("graph")
    return [proto.SerializeToString(deterministic=True), field_start(ModelField.GRAPH, sum(map(len, pieces))), *pieces]


def _is_streamed(tensor: ir.TensorProtocol) -> bool:
    return _can_move(tensor) and tensor.nbytes >= _LEAST_STREAMED_BYTES and not isinstance(tensor, ir.ExternalTensor)


def _raw_bytes(tensor: ir.TensorProtocol) -> memoryview:
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data


def replace_manifest(path: Path, old: Manifest, new: Manifest) -> None:
    with path.open("r+b") as file:
        file.seek(-len(_metadata(old)), os.SEEK_END)
        file.write(_metadata(new))
        file.truncate()


def remove_manifest(path: Path, manifest: Manifest) -> None:
    os.truncate(path, path.stat().st_size - len(_metadata(manifest)))


def _metadata(manifest: Manifest) -> bytes:
    return metadata_entry(METADATA_KEY, encode_manifest(manifest))


def _initializers(model: ir.Model) -> list[tuple[ir.Value, ir.TensorProtocol]]:
    return [(each, each.const_value) for each in model.graph.initializers.values() if each.const_value is not None]


def _attributes(model: ir.Model) -> list[tuple[ir.Node, str, ir.TensorProtocol]]:
    found = ((node, each) for node in model.graph for each in node.attributes.values())
    return [(node, each.name, each.as_tensor()) for node, each in found if each.type == ir.AttributeType.TENSOR]


def _inline_bytes(model: ir.Model) -> int:
    tensors = [tensor for _, tensor in _initializers(model)] + [tensor for _, _, tensor in _attributes(model)]
    return sum(map(_stored_bytes, tensors))


def _stored_bytes(tensor: ir.TensorProtocol) -> int:
    """Each string also takes a tag and a length."""
    return tensor.nbytes + (3 * tensor.size if tensor.dtype == ir.DataType.STRING else 0)


def _can_move(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.dtype.bitwidth >= 8 and tensor.nbytes >= _LEAST_EXTERNAL_BYTES


def _move_out(model: ir.Model, folder: Path, stem: str) -> DataFile:
    """Id keys move only if they must, since ONNX Runtime copies them into a hash table wherever they are."""
    tables = [(value, tensor) for value, tensor in _initializers(model) if _can_move(tensor)]
    left = _inline_bytes(model) - sum(tensor.nbytes for _, tensor in tables)
    keys = [entry for entry in _attributes(model) if left > LARGEST_FILE_BYTES and _can_move(entry[-1])]
    if (left := left - sum(tensor.nbytes for _, _, tensor in keys)) > LARGEST_FILE_BYTES:
        raise ExportError(
            f"the string vocabularies take {left / 2**30:.1f} GiB, and ONNX keeps strings in a file that holds 2; "
            "set `max_size` or `min_count`"
        )
    tensors = [tensor for _, tensor in tables] + [tensor for _, _, tensor in keys]
    data, offsets = _write_data(tensors, folder, stem)
    moved = (
        ir.ExternalTensor(
            data.name, at, each.nbytes, each.dtype, shape=ir.Shape(each.shape.numpy()), name=each.name or ""
        )
        for each, at in zip(tensors, offsets, strict=True)
    )
    for value, _ in tables:
        value.const_value = next(moved)
    for node, name, _ in keys:
        node.attributes[name] = ir.AttrTensor(name, next(moved))
    return data


def _write_data(tensors: list[ir.TensorProtocol], folder: Path, stem: str) -> tuple[DataFile, list[int]]:
    """Straight from each tensor's own memory. Returns their offsets too."""
    digest, offsets, path = hashlib.sha256(), [], folder / "data"
    with path.open("wb") as file:
        for tensor in tensors:
            padding = bytes(-file.tell() % _ALIGNMENT_BYTES)
            offsets.append(file.tell() + len(padding))
            for part in (padding, _raw_bytes(tensor)):
                digest.update(part)
                file.write(part)
    sha256 = digest.hexdigest()
    data = DataFile(name=f"{stem}.{sha256[:_NAME_DIGITS]}.data", size=path.stat().st_size, sha256=sha256)
    path.replace(folder / data.name)
    return data, offsets


def _remove_if_unused(folder: Path, data: DataFile) -> None:
    """A copy of the replaced model, under any name, still needs it. Windows refuses while the file is mapped."""
    with suppress(OSError):
        declared = (declared_data(path) for path in folder.iterdir() if path.is_file())
        if not any(other and other.name == data.name for other in declared):
            (folder / data.name).unlink()
