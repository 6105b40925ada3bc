"""Which model files a path offers. What cannot be read is told apart from what is gone."""

import glob
import os
import stat
from collections.abc import Collection, Container, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rawserve.artifact.errors import ModelError
from rawserve.artifact.external_data import find_data
from rawserve.artifact.loading import content_version
from rawserve.serving.repository.rollout import VERSION, RolloutFile, find_rollout

_GONE = FileNotFoundError, NotADirectoryError

Stamp = tuple[int, ...]


class Candidate(NamedTuple):
    """A file as it was when it was seen. `number` is its version folder's, or None if its content versions it.

    `names` are the entries of its folder that it is made of. With a `problem`, it could not be looked at. It may then
    be a whole model's folder.
    """

    path: Path
    number: int | None
    real_path: Path
    stamps: tuple[Stamp, ...]
    names: frozenset[str]
    problem: str | None = None

    @property
    def size(self) -> int:
        return sum(stamp[1] for stamp in self.stamps if stamp)

    @property
    def is_folder(self) -> bool:
        return self.path.suffix != ".onnx" and self.problem is not None

    def is_unchanged(self) -> bool:
        return self in _look(self.path, self.number)

    def version(self) -> str:
        return content_version(self.real_path) if self.number is None else str(self.number)


class ModelFiles(NamedTuple):
    """What one model's files are now: those that may load, the one to prefer first, and its rollout file if it has one.

    `named` are the versions that a rollout asks for: the file's, and the one that is in force.
    """

    candidates: tuple[Candidate, ...]
    rollout: RolloutFile | None = None
    named: frozenset[int] = frozenset()


class InUse(NamedTuple):
    """What the service has made of the files so far. `live` and `named` are versions' numbers, by model."""

    live: Mapping[str, Collection[int | None]]
    named: Mapping[str, Collection[int]]
    failed: Container[object]


def scan(path: Path, lone_name: str | None, in_use: InUse) -> dict[str, ModelFiles]:
    """Each model's files. `lone_name` is the model's if the path is a file."""
    try:
        is_file = path.is_file()
        models = {lone_name or path.stem: ModelFiles(tuple(_look(path)))} if is_file else _scan_folder(path, in_use)
        models = {name: files for name, files in models.items() if files.candidates and _is_text(name)}
        if models:
            return models
        if is_file:
            raise ModelError(f"{path}: a model's name must be UTF-8 text; rename the file")
        if any(_look(path / name / "model.onnx") for name in version_folders(path).values()):
            raise ModelError(f"{path} holds the versions of one model; serve the folder above it")
    except OSError as error:
        raise ModelError(f"{error.filename}: {error.strerror}") from None
    raise ModelError(
        f"{path} holds no model: it needs NAME.onnx or NAME/VERSION/model.onnx, with an integer VERSION; "
        "to serve the demo, give no path (in a container, pass -e RAWSERVE_PATH=)"
    )


def is_hidden(name: str) -> bool:
    """Dotted names are unfinished copies, and the folders behind a Kubernetes volume's symlinks."""
    return name.startswith((".", "lost+found"))


def version_folders(folder: Path) -> dict[int, str]:
    """Their names by number, the highest first. Of `7` and `07`, the shorter counts."""
    numbered = sorted((int(name), -len(name), name) for name in os.listdir(folder) if VERSION.fullmatch(name))
    return dict(reversed({number: name for number, _, name in numbered}.items()))


def _is_text(name: str) -> bool:
    """Python reads the bytes of a name that is not UTF-8 as halves of surrogate pairs."""
    return name == name.encode(errors="replace").decode()


def _scan_folder(root: Path, in_use: InUse) -> dict[str, ModelFiles]:
    entries = (entry for entry in sorted(root.iterdir()) if not is_hidden(entry.name))
    names = (entry.stem if entry.suffix == ".onnx" and not os.path.isdir(entry) else entry.name for entry in entries)
    return {name: _scan_model(root / name, in_use) for name in dict.fromkeys(names)}


def _scan_model(folder: Path, in_use: InUse) -> ModelFiles:
    """Reads the highest version, any that must stand in for one that failed, and those that are live or named.

    The rollout file is read after the versions are listed, so that one written before a version is seen with it.
    """
    name, versions, lone = folder.name, dict[int, str](), folder.with_name(f"{folder.name}.onnx")
    try:
        with suppress(*_GONE):
            versions = version_folders(folder)
    except OSError as error:
        return ModelFiles((_unreadable(folder, None, error), *_look(lone)))
    rollout = find_rollout(folder)
    named = frozenset({*in_use.named.get(name, ()), *(rollout.versions() if rollout else ())})
    candidates, needed, more = [], {*named, *in_use.live.get(name, ())}, 1
    for number in (*versions, None):
        if more or number in needed:
            found = _look(lone) if number is None else _look(folder / versions[number] / "model.onnx", number)
            candidates += found
            # A failure asks for two more, so that a long run of broken versions takes few scans.
            if more and found:
                more += 1 if found[0] in in_use.failed else -1
    return ModelFiles(tuple(candidates), rollout, named)


def _look(path: Path, number: int | None = None) -> list[Candidate]:
    """Nothing, if there is no such file. The stamps cover its external data too."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return []
        real = path.resolve(strict=True) if path.is_symlink() else path
        own = _stamp(real)
        data = {*real.parent.glob(f"{glob.escape(real.stem)}.*data"), *_data_files(real, own)}
        inside = (file.relative_to(real.parent).parts[:1] for file in data if file.is_relative_to(real.parent))
        names = frozenset({path.name, real.name}.union(*inside))
        return [Candidate(path, number, real, (own, *map(_stamp, sorted(data))), names)]
    except _GONE:
        return []
    except OSError as error:
        return [_unreadable(path, number, error)]


def _stamp(file: Path) -> Stamp:
    try:
        found = file.stat()
    except (*_GONE, ValueError):
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_mode


@lru_cache(maxsize=4096)
def _data_files(file: Path, stamp: Stamp) -> list[Path]:
    """Each state of a file is parsed once. If it cannot be opened, this raises, so that nothing is remembered."""
    file.open("rb").close()
    return list(find_data(file).files.values())


def _unreadable(path: Path, number: int | None, error: OSError) -> Candidate:
    return Candidate(path, number, path, (), frozenset({path.name}), error.strerror)
