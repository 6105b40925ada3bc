"""Telling the operator, once each, of what lies in the folder of models and is not served."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from rawserve.serving.repository.rollout import FILE_NAME
from rawserve.serving.repository.scanning import Candidate, ModelFiles, is_hidden, version_folders

log = logging.getLogger("rawserve")

_LAYOUT = "a model is NAME.onnx or NAME/VERSION/model.onnx, with a NAME in UTF-8 and an integer VERSION"
_NO_MODEL = "it is no part of a model"
_LIKE_A_MODEL = re.compile(r".*\.onnx\b(?!.*data$)", re.IGNORECASE)
_LIKE_A_ROLLOUT = re.compile(r"rollout", re.IGNORECASE)
_NEWEST_VERSIONS = 10
"""Only so many of a model's version folders are listed, so that a long history costs nothing."""
_MOST_LINES = 50

Reasons = Iterator[tuple[Path, str]]


class IgnoredFiles:
    """Hidden files are left out, and so are versions that served once or were there at the start below the highest."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen: set[Path] = set()
        self._told: set[Path] = set()
        self._numbers: dict[str, set[int]] = {}
        self._never_live: dict[str, set[int]] = {}

    def report(
        self, models: Mapping[str, ModelFiles], live: Mapping[str, Collection[Candidate]], at_once: bool
    ) -> None:
        """Reads the disk. Unless it is `at_once`, a file must last a poll, since a copy may be under way."""
        with suppress(OSError):  # The path is one file, or cannot be listed, which the scan reports.
            reasons = dict(self._in_root(models, live))
            lasting = {path for path in reasons if at_once or path in self._seen}
            news = sorted(lasting - self._told, key=lambda path: (reasons[path] == _NO_MODEL, path))
            self._seen, self._told = set(reasons), lasting
            for path in news[:_MOST_LINES]:
                level = logging.INFO if reasons[path] == _NO_MODEL else logging.WARNING
                log.log(level, "%s is ignored: %s", path, reasons[path])
            if len(news) > _MOST_LINES:
                log.info("%d more files in %s are ignored", len(news) - _MOST_LINES, self._root)

    def _in_root(self, models: Mapping[str, ModelFiles], live: Mapping[str, Collection[Candidate]]) -> Reasons:
        lone = [each for files in models.values() for each in files.candidates if each.path.parent == self._root]
        for entry in _others(self._root, lone):
            if entry.name in models and entry.is_dir():
                with suppress(OSError):
                    yield from self._in_model(entry, models[entry.name], live.get(entry.name, ()))
            elif entry.suffix == ".onnx" and entry.stem in models and entry.is_file():
                yield entry, f"the versions in {entry.with_suffix('')} come first"
            elif not any(entry.name.startswith(f"{name}.") and entry.name.endswith("data") for name in models):
                yield from _unused(entry)

    def _in_model(self, folder: Path, files: ModelFiles, live: Collection[Candidate]) -> Reasons:
        versions = version_folders(folder)
        yield from self._passed_over(folder, versions, files, {each.number for each in live})
        for entry in _others(folder, (), {FILE_NAME, *versions.values()}):
            yield from _unused(entry)
        for number, name in list(versions.items())[:_NEWEST_VERSIONS]:
            own = [each for each in files.candidates if each.number == number]
            with suppress(OSError):
                if not own and not (folder / name / "model.onnx").is_file():
                    yield folder / name, "it holds no file model.onnx"
                # The data files of a version that is not read are not known.
                unused = chain.from_iterable(map(_unused, _others(folder / name, own, {"model.onnx"})))
                yield from (each for each in unused if own or each[1] != _NO_MODEL)

    def _passed_over(self, folder: Path, versions: dict[int, str], files: ModelFiles, live: set[int | None]) -> Reasons:
        name, numbers = folder.name, set(versions)
        arrived = numbers - self._numbers[name] if name in self._numbers else set(list(versions)[:1])
        self._numbers[name] = numbers
        self._never_live[name] = ((self._never_live.get(name, set()) | arrived) & numbers) - live
        highest = max((number for number in live if number is not None), default=-1)
        for number in self._never_live[name]:
            if files.named and number not in files.named:
                yield folder / versions[number], f"the model's rollout does not name version {number}"
            elif not files.named and number < highest:
                yield folder / versions[number], f"version {highest} is higher"


def _others(folder: Path, models: Collection[Candidate], known: Collection[str] = ()) -> list[Path]:
    """What a folder holds beside these models, their data, and the names that are `known`."""
    used = {*known, *(name for each in models for name in each.names)}
    return [folder / name for name in os.listdir(folder) if name not in used and not is_hidden(name)]


def _unused(entry: Path) -> Reasons:
    """The files in it that look meant for us, or else the entry itself."""
    inside: list[Path] = []
    with suppress(OSError):
        inside = [*entry.glob("[!.]*"), *entry.glob("[!.]*/[!.]*")]
    meant = {path: reason for path in (entry, *inside) if (reason := _misplacement(path))}
    yield from (meant or {entry: _NO_MODEL}).items()


def _misplacement(path: Path) -> str | None:
    if _LIKE_A_MODEL.match(path.name):
        return _LAYOUT if os.path.exists(path) else "it is a link that leads nowhere"
    return f"use NAME/{FILE_NAME}" if _LIKE_A_ROLLOUT.match(path.name) else None
