"""Which model files a path offers. What cannot be read is told apart from what is gone."""

import glob
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rawserve.artifact.errors import ModelError
from rawserve.artifact.foreign_data import find_data
from rawserve.artifact.loading import content_version
from rawserve.serving.rollout import FILE_NAME, VERSION

_GONE = FileNotFoundError, NotADirectoryError

Stamp = tuple[int, ...]


class Candidate(NamedTuple):
    """A file as it was when it was seen. `number` is its version folder's, or None if its content versions it.

    With a `problem`, it could not be looked at. It may then be a whole model's folder.
    """

    path: Path
    number: int | None
    real_path: Path
    stamps: tuple[Stamp, ...]
    problem: str | None = None

    @property
    def is_folder(self) -> bool:
        return self.path.suffix != ".onnx" and self.problem is not None

    def is_unchanged(self) -> bool:
        return self in _look(self.path, self.number)

    def version(self) -> str:
        return content_version(self.real_path) if self.number is None else str(self.number)


def scan(path: Path, lone_name: str | None = None) -> dict[str, list[Candidate]]:
    """Each model's files, the one to prefer first. `lone_name` is the model's if the path is a file."""
    try:
        models = {lone_name or path.stem: _look(path)} if path.is_file() else _scan_folder(path)
        models = {name: candidates for name, candidates in models.items() if candidates and _is_text(name)}
        if models:
            return models
        if path.is_file():
            raise ModelError(f"{path}: a model's name must be UTF-8 text; rename the file")
        if _scan_versions(path):
            raise ModelError(f"{path} holds the versions of one model; serve the folder above it")
    except OSError as error:
        raise ModelError(f"{error.filename}: {error.strerror}") from None
    raise ModelError(
        f"{path} holds no model: it needs NAME.onnx or NAME/VERSION/model.onnx, with an integer VERSION; "
        "to serve the demo, give no path (in a container, pass -e RAWSERVE_PATH=)"
    )


def misplaced(path: Path) -> set[Path]:
    """Files in a folder of models that look meant for us but are passed over, such as NAME/v2/model.onnx."""
    names = "[!.]*.onnx", "[Rr]ollout*.toml", "rollout.y*ml", "rollout.toml.txt"
    files = (file for depth in range(3) for name in names for file in path.glob("[!.]*/" * depth + name))
    return {file for file in files if not _is_in_place(file.relative_to(path).parts)}


def _is_in_place(parts: tuple[str, ...]) -> bool:
    if not parts[-1].endswith(".onnx"):
        return parts[1:] == (FILE_NAME,)
    is_version = len(parts) == 3 and VERSION.fullmatch(parts[1]) is not None and parts[2] == "model.onnx"
    return _is_text(parts[0]) and (len(parts) == 1 or is_version)


def _is_text(name: str) -> bool:
    """Python reads the bytes of a name that is not UTF-8 as halves of surrogate pairs."""
    return name == name.encode(errors="replace").decode()


def _scan_folder(folder: Path) -> dict[str, list[Candidate]]:
    models: dict[str, list[Candidate]] = {}
    # Dotted names are unfinished copies, and the folders behind a Kubernetes volume's symlinks.
    for entry in sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "lost+found"))):
        if entry.suffix == ".onnx" and (files := _look(entry)):
            models.setdefault(entry.stem, []).extend(files)
            continue
        try:
            with suppress(*_GONE):
                models[entry.name] = _scan_versions(entry) + models.get(entry.name, [])
        except OSError as error:
            models[entry.name] = [_unreadable(entry, None, error), *models.get(entry.name, [])]
    return models


def _scan_versions(folder: Path) -> list[Candidate]:
    numbered = sorted((int(entry.name), entry) for entry in folder.iterdir() if VERSION.fullmatch(entry.name))
    return [candidate for number, entry in reversed(numbered) for candidate in _look(entry / "model.onnx", number)]


def _look(path: Path, number: int | None = None) -> list[Candidate]:
    """Nothing, if there is no such file. The stamps cover its external data too."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return []
        real = path.resolve(strict=True) if path.is_symlink() else path
        own = _stamp(real)
        data = {*real.parent.glob(f"{glob.escape(real.stem)}.*data"), *_data_files(real, own)}
        return [Candidate(path, number, real, (own, *map(_stamp, sorted(data))))]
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
    return Candidate(path, number, path, (), error.strerror)
