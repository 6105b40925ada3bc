"""A model's external data files. They are copied into memory, since a mapped file can change under a running model."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from mmap import ACCESS_COPY, mmap
from pathlib import Path
from typing import NamedTuple

from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import DataFile, stored_manifest
from rawserve.artifact.protobuf import data_locations, open_model
from rawserve.artifact.resources import spare_memory

_CHUNK_BYTES = 2**26


class Weights(NamedTuple):
    """Where a graph's external data is: in `contents`, by file name, or else in files of `folder`, which are mapped.

    ONNX Runtime copies the contents, unless it reads them `in_place`. They must then outlive the session.
    """

    contents: Mapping[str, bytes | mmap] = {}
    folder: Path | None = None
    in_place: bool = False


class ForeignData(NamedTuple):
    """The data files of a model.

    Each file by the name that the graph gives it. `is_nested` if more than the main graph's weights are in them.
    """

    files: dict[str, Path]
    is_nested: bool


class PrivateCopy(NamedTuple):
    """The file to open, and the contents that stand in for its data files."""

    path: Path
    contents: dict[str, mmap]


def find_data(path: Path) -> ForeignData:
    """None for a file of ours, whose manifest has its data's hash, or for a damaged one."""
    with suppress(OSError, ValueError, RecursionError), open_model(path) as model:
        locations = data_locations(model)
        manifest = stored_manifest(path) if locations else None
        if manifest is None or manifest.data is None:
            return ForeignData({name: path.parent / name for name in sorted(locations)}, any(locations.values()))
    return ForeignData({}, False)


@contextmanager
def private_copy(path: Path, is_mapped: bool) -> Iterator[PrivateCopy]:
    """ONNX Runtime takes only the main graph's weights from memory. For any others, it maps a copy that has no name."""
    files, is_nested = find_data(path)
    folders = path.parent.resolve(), path.resolve().parent
    for name, file in files.items():
        is_inside = ".." not in Path(name).parts and not Path(name).is_absolute() and "\0" not in name
        if not (is_inside and any(map(file.resolve().is_relative_to, folders))):
            raise ModelError(f"its data file {name!r} is outside its folder")
        if not file.is_file():
            raise ModelError(f"its data file {name} is missing; copy it into the model's folder")
    if is_mapped or not is_nested:
        yield PrivateCopy(path, {} if is_mapped else {name: _read_into_memory(file) for name, file in files.items()})
        return
    with tempfile.TemporaryDirectory(prefix="rawserve-", ignore_cleanup_errors=True) as folder:
        for name, file in {**files, path.name: path}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(folder, name))
        yield PrivateCopy(Path(folder, path.name), {})


def declared_data(path: Path) -> DataFile | None:
    manifest = stored_manifest(path)
    return None if manifest is None else manifest.data


def open_data(folder: Path, data: DataFile, is_mapped: bool) -> Weights:
    """Checks the very bytes that the model will read."""
    remedy = "copy the one that was exported with the model into the model's folder"
    try:
        if (size := (path := folder / data.name).stat().st_size) != data.size:
            raise ModelError(
                f"its data file {data.name} has {size:,} bytes in place of {data.size:,}, so it is cut short or "
                f"belongs to another model; {remedy}"
            )
        copies = {} if is_mapped else {data.name: _read_into_memory(path)}
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256") if is_mapped else hashlib.sha256(copies[data.name])
        if digest.hexdigest() != data.sha256:
            raise ModelError(
                f"its data file {data.name} has the wrong SHA-256, so it is damaged or belongs to another model; "
                f"{remedy}"
            )
        return Weights(copies, folder, in_place=True)
    except FileNotFoundError:
        raise ModelError(f"its data file {data.name} is missing; {remedy}") from None
    except OSError as error:
        raise ModelError(f"its data file {data.name} cannot be read: {error.strerror}") from None


def _read_into_memory(path: Path) -> mmap:
    """It starts on a page, as the kernels need. Other workers may be loading too, so the room is checked all along."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        remedy = "give the service more memory, or pass --map-data to read the file in place"
        cause = f"a copy of its data file {path.name} takes {size / 1e6:,.0f} MB, which are not free"
        no_room = ModelError(f"{cause}; {remedy}")
        try:
            copy = mmap(-1, max(size, 1), access=ACCESS_COPY)
        except OSError:
            raise no_room from None
        for start in range(0, size, _CHUNK_BYTES):
            if size - start > spare_memory():
                raise no_room
            file.readinto(memoryview(copy)[start : start + _CHUNK_BYTES])
    return copy
