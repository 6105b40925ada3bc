"""Which model files a path offers."""

import glob
import re
from pathlib import Path
from typing import NamedTuple

from rawserve.artifact.errors import ModelError
from rawserve.artifact.loading import content_version

_VERSION = re.compile(r"[0-9]{1,18}")


class Candidate(NamedTuple):
    """A file as it was when it was seen. `number` is its version folder's, or None if its content versions it."""

    path: Path
    number: int | None
    real_path: Path
    stamp: tuple[tuple[int, ...], ...]

    def is_unchanged(self) -> bool:
        return self in _look(self.path, self.number)

    def version(self) -> str:
        return content_version(self.real_path) if self.number is None else str(self.number)


def _look(path: Path, number: int | None = None) -> list[Candidate]:
    """Nothing, if the file has just gone. The stamp covers its external data files too."""
    try:
        real = path.resolve(strict=True) if path.is_symlink() else path
        stats = [file.stat() for file in (real, *sorted(real.parent.glob(f"{glob.escape(real.stem)}.*data")))]
    except FileNotFoundError:
        return []
    return [Candidate(path, number, real, tuple((s.st_ino, s.st_size, s.st_mtime_ns, s.st_mode) for s in stats))]


def scan(path: Path) -> dict[str, list[Candidate]]:
    """Each model's files, the one to prefer first."""
    try:
        models = {path.stem: _look(path)} if path.is_file() else _scan_folder(path)
    except OSError as error:
        raise ModelError(f"{error.filename}: {error.strerror}") from None
    models = {name: candidates for name, candidates in models.items() if candidates}
    if not models:
        if _scan_versions(path):
            raise ModelError(f"{path} holds the versions of one model; serve the folder above it")
        raise ModelError(
            f"{path} holds no model: it needs NAME.onnx or NAME/VERSION/model.onnx, with an integer VERSION; "
            "to serve the demo, give no path (in a container, pass -e RAWSERVE_PATH=)"
        )
    return models


def misplaced(path: Path) -> set[Path]:
    """ONNX files in a folder of models that `scan` passed over, such as NAME/v2/model.onnx."""
    files = {*path.glob("[!.]*/[!.]*.onnx"), *path.glob("[!.]*/[!.]*/[!.]*.onnx")}
    return {file for file in files if not (file.name == "model.onnx" and _is_version(file.parent, path))}


def _is_version(folder: Path, root: Path) -> bool:
    return folder.parent != root and _VERSION.fullmatch(folder.name) is not None


def _scan_folder(folder: Path) -> dict[str, list[Candidate]]:
    models: dict[str, list[Candidate]] = {}
    # Dotted names are unfinished copies, and the folders behind a Kubernetes volume's symlinks.
    for entry in sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".")):
        if entry.is_dir():
            if versions := _scan_versions(entry):
                models[entry.name] = versions + models.get(entry.name, [])
        elif entry.suffix == ".onnx" and entry.is_file():
            models.setdefault(entry.stem, []).extend(_look(entry))
    return models


def _scan_versions(folder: Path) -> list[Candidate]:
    files = (file for file in folder.glob("*/model.onnx") if _VERSION.fullmatch(file.parent.name))
    numbered = sorted(((int(file.parent.name), file) for file in files), reverse=True)
    return [candidate for number, file in numbered for candidate in _look(file, number)]
