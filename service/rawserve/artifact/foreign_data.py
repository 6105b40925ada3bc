"""The external data of a file that we did not write. It is copied, since mapped data changes under a running model."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from mmap import mmap
from pathlib import Path
from typing import NamedTuple

from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import stored_manifest
from rawserve.artifact.private_copies import read_privately
from rawserve.artifact.protobuf import data_locations, open_model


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
    """None for a file of ours, whose manifest vouches for its data, or for one that is no sound model."""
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
        yield PrivateCopy(path, {} if is_mapped else {name: read_privately(file) for name, file in files.items()})
        return
    with tempfile.TemporaryDirectory(prefix="rawserve-", ignore_cleanup_errors=True) as folder:
        for name, file in {**files, path.name: path}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(folder, name))
        yield PrivateCopy(Path(folder, path.name), {})
