"""Fitted features as one zip file, with no pickle.

`header.json` holds the format, the spec and the number statistics, and names the other members: ids and vectors
are .npy files (uint64 for ids that were spelt unsigned), and strings are JSON lists. Keys are in their indices' order.
"""

import io
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawmodel.drafts import atomic_write, writing
from rawmodel.errors import SpecError
from rawmodel.features.kinds import AnyKind, Keyed, Number
from rawmodel.features.links import check_kinds, table_owners
from rawmodel.features.pretrained import ProvidedArray
from rawmodel.features.spec_dict import read_kinds
from rawmodel.features.tallies import Statistics
from rawmodel.features.vocabulary import BooleanVocabulary, Vocabulary

FORMAT = 1
_HEADER = "header.json"
_ARRAY_OPTIONS = ("vocabulary", "vectors")
# What zipfile, NumPy and msgspec raise between them for bytes that were changed or cut off.
_DAMAGE = (zipfile.BadZipFile, zlib.error, msgspec.DecodeError, EOFError, KeyError, OSError, RuntimeError, ValueError)

Stored = TypeVar("Stored")


class Contents(NamedTuple):
    """The parts of a `Features` that are stored."""

    kinds: dict[str, AnyKind]
    vocabularies: dict[str, Vocabulary]
    statistics: dict[str, Statistics]
    thousands_points: frozenset[str]


class _Version(msgspec.Struct):
    format: int


class _Header(_Version):
    """The content of `header.json`.

    `vocabularies` lists each fitted one under its owner. A given one is an option in `features`. `booleans`
    names those whose keys stand for every spelling of true and false.
    """

    features: dict[str, dict[str, Any]]
    vocabularies: dict[str, str]
    statistics: dict[str, Statistics]
    booleans: list[str] = []
    thousands_points: list[str] = []


def write_archive(contents: Contents, path: Path) -> None:
    with atomic_write(path, SpecError) as draft, writing(path, SpecError), zipfile.ZipFile(draft, "w") as archive:
        write_members(contents, archive)


def read_archive(path: Path) -> Contents:
    return read_stored(path, read_members, "`features.save`")


def read_stored(path: Path, read: Callable[[zipfile.ZipFile], Stored], writer: str) -> Stored:
    """Words the ways in which one of our zip files may fail to open. From `read`, a `SpecError` means too new."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise SpecError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            return read(archive)
    except SpecError as error:
        raise SpecError(f"{path} was saved by a newer release, so upgrade rawserve: {error}") from None
    except _DAMAGE as error:
        raise SpecError(f"{path} is damaged, or {writer} did not write it ({error}); restore a copy") from None


def write_members(contents: Contents, archive: zipfile.ZipFile) -> None:
    header = _Header(FORMAT, {}, {}, contents.statistics, thousands_points=sorted(contents.thousands_points))
    for name, kind in contents.kinds.items():
        entry = header.features[name] = {"kind": kind.kind}
        for option, value in kind.given().items():
            entry[option] = write_array(value.array, archive) if isinstance(value, ProvidedArray) else value
        if (vocabulary := contents.vocabularies.get(name)) is not None and not kind.chosen("share", "vocabulary"):
            keys = vocabulary.keys.view(np.uint64) if vocabulary.unsigned else vocabulary.keys
            header.vocabularies[name] = write_array(keys, archive)
        if isinstance(vocabulary, BooleanVocabulary) and not kind.chosen("share"):
            header.booleans.append(name)
    archive.writestr(zipfile.ZipInfo(_HEADER), msgspec.json.encode(header))


def read_header(archive: zipfile.ZipFile, name: str, shape: type[Stored], latest: int) -> Stored:
    text = archive.read(name)
    if (version := msgspec.json.decode(text, type=_Version).format) > latest:
        raise SpecError(f"it has format {version}, and this release reads up to {latest}")
    return msgspec.json.decode(text, type=shape)


def read_members(archive: zipfile.ZipFile) -> Contents:
    header = read_header(archive, _HEADER, _Header, FORMAT)
    for entry in header.features.values():
        for option in entry.keys() & _ARRAY_OPTIONS:
            entry[option] = ProvidedArray(read_array(str(entry[option]), archive), None)
    kinds = read_kinds({"features": header.features}, Path())
    check_kinds(kinds)
    owned = {}
    for name, kind in kinds.items():
        if isinstance(kind, Number) and name not in header.statistics:
            raise ValueError(f"feature {name!r} has no statistics")
        if isinstance(kind, Keyed) and kind.vocabulary is not None:
            keys = kind.vocabulary.array
        elif not kind.chosen("share") and kind.learner().finish().vocabulary is not None:
            keys = read_array(header.vocabularies[name], archive)
        else:
            continue
        is_boolean = name in header.booleans
        owned[name] = BooleanVocabulary(keys) if is_boolean else ProvidedArray(keys, None).exact_vocabulary()
    vocabularies = {name: owned[owner] for name, owner in table_owners(kinds).items() if owner in owned}
    return Contents(kinds, vocabularies, header.statistics, frozenset(header.thousands_points))


def write_array(array: NDArray[Any], archive: zipfile.ZipFile) -> str:
    """Returns the member's name. A bare ZipInfo has a fixed date, so equal features give equal files."""
    strings = array.dtype == object
    name = f"{len(archive.filelist)}.{'json' if strings else 'npy'}"
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
        if strings:
            member.write(msgspec.json.encode(array.tolist()))
        else:
            np.save(member, array, allow_pickle=False)
    return name


def read_array(name: str, archive: zipfile.ZipFile) -> NDArray[Any]:
    content = archive.read(name)  # Whole, so that its checksum is verified before it is parsed.
    if name.endswith(".json"):
        return np.fromiter(msgspec.json.decode(content, type=list[str]), object)
    return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))
