"""Copying weights from disk into memory, where no change to a file can harm a running model."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from mmap import ACCESS_COPY, mmap
from pathlib import Path

from rawserve.artifact.errors import ModelError
from rawserve.artifact.graph_view import ModelView
from rawserve.artifact.manifest import FUNCTION_DOMAIN
from rawserve.artifact.onnx_fields import TensorField
from rawserve.artifact.protobuf import Message, Span, initializers_from, open_model, pointing_tensor, spliced
from rawserve.artifact.resources import spare_memory
from rawserve.artifact.shared_memory import SharedMemory

_CHUNK_BYTES = 2**24
_ALIGNMENT_BYTES = 64
"""The kernels are quickest on a table that starts on a cache line."""
_LEAST_WEIGHT_BYTES = 2**16
_MOST_COPIED_NETWORK_BYTES = 2**25
"""ONNX Runtime needs three times a graph's size to load it from memory, and little more than once from a file."""
_WEIGHTS_FILE = "rawserve.weights"


def copy_file(path: Path, shared: SharedMemory | None, sha256: str | None = None) -> mmap:
    """For a data file. Its hash, if that is known, saves reading it once more to share it."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        cause = f"a copy of its data file {path.name} takes {size / 1e6:,.0f} MB, which are not free"
        no_room = f"{cause}; give the service more memory, or pass --map-data to read the file in place"
        return _copy([Span(file, 0, size)], no_room, shared if size else None, sha256)


def set_weights_apart(
    path: Path, shared: SharedMemory | None, only_tables: bool
) -> tuple[bytes | None, dict[str, mmap]]:
    """The model, with its large weights moved to a data file that is in memory, and that file by its name.

    A file that has no such weights, or is no model, gives None.
    """
    with suppress(ValueError, IndexError, RecursionError), open_model(path) as model:
        found = list(initializers_from(model, _LEAST_WEIGHT_BYTES))
        if only_tables:
            tables = _table_names(model)
            found = [(tensor, values) for tensor, values in found if tensor.string(TensorField.NAME) in tables]
        if found:
            spans = [values for _, values in found]
            *starts, size = _offsets(spans)
            no_room = (
                f"a copy of its weights takes {size / 1e6:,.0f} MB, which are not free; give the service more memory"
            )
            edits = {
                tensor.span.start: [pointing_tensor(tensor, values, _WEIGHTS_FILE, start)]
                for (tensor, values), start in zip(found, starts, strict=True)
            }
            return spliced(model.span, edits), {_WEIGHTS_FILE: _copy(spans, no_room, shared)}
    return None, {}


def has_large_network(path: Path) -> bool:
    """Whether its graph, even with the tables set apart, holds too many weights to be copied for an edit."""
    with suppress(ValueError, IndexError, RecursionError), open_model(path) as model:
        tables, found = _table_names(model), initializers_from(model, _LEAST_WEIGHT_BYTES)
        layers = (values for tensor, values in found if tensor.string(TensorField.NAME) not in tables)
        return sum(values.end - values.start for values in layers) > _MOST_COPIED_NETWORK_BYTES
    return False


def _table_names(model: Message) -> set[str]:
    """ONNX Runtime rearranges a layer's weights in a copy of its own, so only a table can be read in place."""
    names: set[str] = set()
    for node in reversed(list(ModelView(model).graph.all_nodes())):
        is_alias = node.operator == "Identity" and node.outputs[0] in names
        if is_alias or node.operator.startswith("Gather") or node.domain == FUNCTION_DOMAIN:
            names.update(node.inputs)
    return names


def _copy(spans: Sequence[Span], no_room: str, shared: SharedMemory | None, sha256: str | None = None) -> mmap:
    size = _offsets(spans)[-1]

    def while_there_is_room() -> Iterator[bytes]:
        """Other workers may be loading too."""
        left = size
        for chunk in _chunks(spans):
            if left > spare_memory():
                raise ModelError(no_room)
            left -= len(chunk)
            yield chunk

    if shared is not None:
        return shared.get(sha256 or _hash(_chunks(spans)), while_there_is_room())
    try:
        copy = mmap(-1, max(size, 1), access=ACCESS_COPY)
    except OSError:
        raise ModelError(no_room) from None
    for chunk in while_there_is_room():
        copy.write(chunk)
    return copy


def _offsets(spans: Sequence[Span]) -> list[int]:
    """Where each starts in the copy, and where the last one ends."""
    sizes = [span.end - span.start for span in spans]
    return list(accumulate([*(size + -size % _ALIGNMENT_BYTES for size in sizes[:-1]), sizes[-1]], initial=0))


def _chunks(spans: Sequence[Span]) -> Iterator[bytes]:
    for span in spans:
        for start in range(span.start, span.end, _CHUNK_BYTES):
            yield span._replace(start=start, end=min(start + _CHUNK_BYTES, span.end)).read()
        if span is not spans[-1]:
            yield bytes((span.start - span.end) % _ALIGNMENT_BYTES)


def _hash(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
