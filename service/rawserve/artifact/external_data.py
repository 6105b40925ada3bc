"""A model's external data files. They are copied into memory, since a mapped file can change under a running model."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from mmap import mmap
from pathlib import Path
from typing import NamedTuple

from rawserve.artifact.copies import copy_file, set_weights_apart
from rawserve.artifact.counted_indices import expose_indices
from rawserve.artifact.devices import Device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import DataFile, stored_manifest
from rawserve.artifact.protobuf import data_locations, open_model
from rawserve.artifact.shared_memory import SharedMemory


class Weights(NamedTuple):
    """Where a graph's external data is: in `contents`, by file name, or else in files of `folder`, which are mapped.

    ONNX Runtime copies the contents, unless it reads them `in_place`. They must then outlive the session.
    """

    contents: Mapping[str, mmap] = {}
    folder: Path | None = None
    in_place: bool = False


class ForeignData(NamedTuple):
    """The data files of a model.

    Each file by the name that the graph gives it. `is_nested` if more than the main graph's weights are in them.
    """

    files: dict[str, Path]
    is_nested: bool


class PrivateCopy(NamedTuple):
    """The model to open, what stands in for its data files, and the names of any `indices` that it now outputs."""

    graph: Path | bytes
    weights: Weights
    indices: Sequence[str] = ()


def find_data(path: Path) -> ForeignData:
    """None for a file of ours, whose manifest has its data's hash, or for a damaged one."""
    with suppress(OSError, ValueError, RecursionError), open_model(path) as model:
        locations = data_locations(model)
        manifest = stored_manifest(path) if locations else None
        if manifest is None or manifest.data is None:
            return ForeignData({name: path.parent / name for name in sorted(locations)}, any(locations.values()))
    return ForeignData({}, False)


@contextmanager
def private_copy(
    path: Path, device: Device, is_mapped: bool = False, shared: SharedMemory | None = None, with_indices: bool = False
) -> Iterator[PrivateCopy]:
    """ONNX Runtime takes only the main graph's weights from memory. For any others, it maps a copy that has no name."""
    files, is_nested = find_data(path)
    folders = path.parent.resolve(), path.resolve().parent
    for name, file in files.items():
        is_inside = ".." not in Path(name).parts and not Path(name).is_absolute() and "\0" not in name
        if not (is_inside and any(map(file.resolve().is_relative_to, folders))):
            raise ModelError(f"its data file {name!r} is outside its folder")
        if not file.is_file():
            raise ModelError(f"its data file {name} is missing; copy it into the model's folder")
    if is_mapped and files:
        yield PrivateCopy(path, Weights())
        return
    if not is_nested:
        on_cpu = device.card is None
        shared = shared if on_cpu else None
        # Adding outputs copies the graph, so its tables leave it first. The CPU then reads them where they are.
        apart, contents = set_weights_apart(path, shared, only_tables=True) if shared or with_indices else (None, {})
        in_place = shared is not None or (on_cpu and bool(contents) and not files)
        graph, indices = expose_indices(apart or path) if with_indices else (apart or path, [])
        del apart
        contents |= {name: copy_file(file, shared) for name, file in files.items()}
        yield PrivateCopy(graph, Weights(contents, path.parent, in_place), indices)
        return
    with tempfile.TemporaryDirectory(prefix="rawserve-", ignore_cleanup_errors=True) as folder:
        for name, file in {**files, path.name: path}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(folder, name))
        yield PrivateCopy(Path(folder, path.name), Weights())


def declared_data(path: Path) -> DataFile | None:
    manifest = stored_manifest(path)
    return None if manifest is None else manifest.data


def open_data(folder: Path, data: DataFile, is_mapped: bool, shared: SharedMemory | None) -> Weights:
    """Checks the very bytes that the model will read."""
    remedy = "copy the one that was exported with the model into the model's folder"
    try:
        if (size := (path := folder / data.name).stat().st_size) != data.size:
            raise ModelError(
                f"its data file {data.name} has {size:,} bytes in place of {data.size:,}, so it is cut short or "
                f"belongs to another model; {remedy}"
            )
        copies = {} if is_mapped or shared else {data.name: copy_file(path, None)}
        with path.open("rb") as file:
            digest = hashlib.sha256(copies[data.name]) if copies else hashlib.file_digest(file, "sha256")
        if digest.hexdigest() != data.sha256:
            raise ModelError(
                f"its data file {data.name} has the wrong SHA-256, so it is damaged or belongs to another model; "
                f"{remedy}"
            )
        if shared and not is_mapped:
            copies = {data.name: copy_file(path, shared, data.sha256)}
        return Weights(copies, folder, in_place=True)
    except FileNotFoundError:
        raise ModelError(f"its data file {data.name} is missing; {remedy}") from None
    except OSError as error:
        raise ModelError(f"its data file {data.name} cannot be read: {error.strerror}") from None
