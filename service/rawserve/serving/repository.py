"""Which model files a path offers."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from rawserve.artifact.errors import ModelError

_VERSION = re.compile(r"[0-9]{1,18}")


class Candidate(NamedTuple):
    """`number` is the version folder's, or None for a file that its content versions."""

    path: Path
    number: int | None = None

    def version(self) -> str:
        if self.number is not None:
            return str(self.number)
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def scan(path: Path) -> dict[str, list[Candidate]]:
    """Each model's files, the one to prefer first."""
    try:
        models = {path.stem: [Candidate(path)]} if path.is_file() else _scan_folder(path)
    except OSError as error:
        raise ModelError(f"{error.filename}: {error.strerror}") from None
    if not models:
        raise ModelError(
            f"{path} holds no model: it needs NAME.onnx or NAME/VERSION/model.onnx, with an integer VERSION; "
            "to serve the demo, give no path"
        )
    return models


def _scan_folder(folder: Path) -> dict[str, list[Candidate]]:
    models: dict[str, list[Candidate]] = {}
    # Dotted names are unfinished copies, and the folders behind a Kubernetes volume's symlinks.
    for entry in sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".")):
        if entry.is_dir():
            if versions := _scan_versions(entry):
                models[entry.name] = versions + models.get(entry.name, [])
        elif entry.suffix == ".onnx" and entry.is_file():
            models.setdefault(entry.stem, []).append(Candidate(entry))
    return models


def _scan_versions(folder: Path) -> list[Candidate]:
    files = (file for file in folder.glob("*/model.onnx") if _VERSION.fullmatch(file.parent.name))
    numbered = sorted(((int(file.parent.name), file) for file in files), reverse=True)
    return [Candidate(file, number) for number, file in numbered]
