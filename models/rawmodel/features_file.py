"""Fitted features as one zip file, with no pickle.

`header.json` holds the format, the spec and the number statistics, and names the other members: ids and vectors
are .npy files (uint64 for ids that were spelt unsigned), and strings are JSON lists. Keys are in their rows' order.
"""

import io
import os
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features import Features
from rawmodel.kinds import Number
from rawmodel.pretrained import Given
from rawmodel.spec import Spec
from rawmodel.tallies import Statistics

FORMAT = 1
_HEADER = "header.json"
_ARRAY_OPTIONS = ("vocabulary", "vectors")
# What zipfile, NumPy and msgspec raise between them for bytes that were changed or cut off.
_DAMAGE = (zipfile.BadZipFile, zlib.error, msgspec.DecodeError, EOFError, KeyError, OSError, RuntimeError, ValueError)


class _Version(msgspec.Struct):
    format: int


class _Header(_Version):
    """`vocabularies` lists each fitted one under its owner. A given one is an option in `features`."""

    features: dict[str, dict[str, Any]]
    vocabularies: dict[str, str]
    statistics: dict[str, Statistics]


def save(features: Features, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".features-", dir=path.parent) as folder:
            with (draft := Path(folder, "draft")).open("wb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    _write(features, archive)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise SpecError(f"cannot write {path}: {error.strerror}") from None


def load(path: Path) -> Features:
    try:
        file = path.open("rb")
    except OSError as error:
        raise SpecError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            header = archive.read(_HEADER)
            if (version := msgspec.json.decode(header, type=_Version).format) > FORMAT:
                raise SpecError(f"it has format {version}, and this release reads up to {FORMAT}")
            return _read(msgspec.json.decode(header, type=_Header), archive)
    except SpecError as error:
        raise SpecError(f"{path} was saved by a newer release, so upgrade rawserve: {error}") from None
    except _DAMAGE as error:
        raise SpecError(f"{path} is damaged, or `features.save` did not write it ({error}); restore a copy") from None


def _write(features: Features, archive: zipfile.ZipFile) -> None:
    header = _Header(FORMAT, {}, {}, features.statistics)
    for name, kind in features.spec.kinds.items():
        entry = header.features[name] = {"kind": kind.kind}
        for option in kind.chosen(*kind.__struct_fields__):
            value = getattr(kind, option)
            entry[option] = _write_array(value.array, archive) if isinstance(value, Given) else value
        if (vocabulary := features.vocabularies.get(name)) is not None and not kind.chosen("share", "vocabulary"):
            keys = vocabulary.keys.view(np.uint64) if vocabulary.unsigned else vocabulary.keys
            header.vocabularies[name] = _write_array(keys, archive)
    archive.writestr(zipfile.ZipInfo(_HEADER), msgspec.json.encode(header))


def _read(header: _Header, archive: zipfile.ZipFile) -> Features:
    for entry in header.features.values():
        for option in entry.keys() & _ARRAY_OPTIONS:
            entry[option] = Given(_read_array(str(entry[option]), archive), None)
    spec = Spec.from_dict({"features": header.features})
    owned = {}
    for name, kind in spec.kinds.items():
        if isinstance(kind, Number) and name not in header.statistics:
            raise ValueError(f"feature {name!r} has no statistics")
        if given := getattr(kind, "vocabulary", None):
            owned[name] = given.vocabulary()
        elif not kind.chosen("share") and kind.learner().finish().vocabulary is not None:
            owned[name] = Given(_read_array(header.vocabularies[name], archive), None).vocabulary()
    vocabularies = {name: owned[owner] for name, owner in spec.owners.items() if owner in owned}
    return Features(spec, vocabularies, header.statistics)


def _write_array(array: NDArray[Any], archive: zipfile.ZipFile) -> str:
    """Returns the member's name. A bare ZipInfo has a fixed date, so equal features give equal files."""
    strings = array.dtype == object
    name = f"{len(archive.filelist)}.{'json' if strings else 'npy'}"
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
        if strings:
            member.write(msgspec.json.encode(array.tolist()))
        else:
            np.save(member, array, allow_pickle=False)
    return name


def _read_array(name: str, archive: zipfile.ZipFile) -> NDArray[Any]:
    content = archive.read(name)  # Whole, so that its checksum is verified before it is parsed.
    if name.endswith(".json"):
        return np.fromiter(msgspec.json.decode(content, type=list[str]), object)
    return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))
