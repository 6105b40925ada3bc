"""Keeping the registry in line with the files: when they are looked at, and when they count as changed or gone."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from rawserve.artifact.devices import Device
from rawserve.artifact.errors import ModelError
from rawserve.serving.memory import release_memory, start_using_huge_pages
from rawserve.serving.registry import Registry
from rawserve.serving.repository import misplaced, scan
from rawserve.serving.rollout import FILE_NAME, find_rollout
from rawserve.serving.switching import ModelFiles, Switcher

log = logging.getLogger("rawserve")

_POLLS_BEFORE_UNLOAD = 3
"""So that removing a file and copying its successor in does not fail the requests between."""
_NO_FILES = ModelFiles((), None)


class Reloader:
    """Loads the models, and then whatever replaces them. `lone_name` is the model's if the path is a file."""

    def __init__(
        self,
        path: Path,
        device: Device,
        threads: int,
        registry: Registry,
        kernels: bool = True,
        lone_name: str | None = None,
    ) -> None:
        self._path = path
        self._lone_name = lone_name
        self._registry = registry
        self._switcher = Switcher(device, threads, kernels, registry)
        self._found = self._look()
        self._absent: Counter[str] = Counter()
        self._scan_errors: Counter[str] = Counter()
        self._misplaced: set[Path] = set()
        # A folder that cannot be read may be no model, so it must not take /predict from the only one.
        registry.names = [name for name, found in self._found.items() if not found.candidates[-1].is_folder]
        registry.awaited = set(self._found)
        default = registry.policy.default_model
        if default and default not in self._found:
            raise ModelError(f"--default-model {default} is not in {path}, which holds {', '.join(self._found)}")

    async def start(self) -> None:
        """Load each model. Fails if that leaves nothing to serve, or not the default model."""
        registry = self._registry
        failures = {name: await self._update(name, found, found) for name, found in self._found.items()}
        needed = registry.policy.default_model or next(iter(registry.leads or self._found))
        if needed not in registry.leads:
            raise ModelError(failures[needed][0])
        for causes in failures.values():
            _report(causes)
        await self._warn_of_misplaced_files()
        release_memory()
        start_using_huge_pages()
        registry.started = True

    async def poll(self, is_asked: bool = False) -> None:
        """When an operator asks, it waits neither for files to stand still nor for a retry to be due."""
        if self._switcher.has_freed_memory:
            self._switcher.has_freed_memory = False
            await asyncio.to_thread(release_memory)
            start_using_huge_pages()
        try:
            found = await asyncio.to_thread(self._look)
        except ModelError as error:
            self._note_scan_error(str(error), is_asked)
            return
        await self._warn_of_misplaced_files()
        before, self._found, self._scan_errors = self._found, found, Counter()
        self._switcher.remember_failures_of(() if is_asked else found.values())
        for name, files in found.items():
            if files.rollout is None and before.get(name, _NO_FILES).rollout and not files.candidates[0].is_folder:
                log.warning(
                    "%s is gone; unless it comes back, the highest version takes over", self._path / name / FILE_NAME
                )
            _report(await self._update(name, files, files if is_asked else before.get(name, _NO_FILES)))
        self._drop_absent_models(1 if is_asked else _POLLS_BEFORE_UNLOAD)

    def _look(self) -> dict[str, ModelFiles]:
        """The rollout file is read last, so that one which was written before a version is seen with it."""
        return {
            name: ModelFiles(tuple(candidates), None if candidates[0].is_folder else find_rollout(self._path / name))
            for name, candidates in scan(self._path, self._lone_name).items()
        }

    async def _update(self, name: str, files: ModelFiles, before: ModelFiles) -> list[str]:
        """Files are left alone until they stand still from one poll to the next, since a copy may be under way."""
        if files.rollout != before.rollout:
            return []
        if files.rollout is not None:
            unsettled = set(files.candidates).symmetric_difference(before.candidates)
            if files.rollout.names_any(each.number for each in unsettled):
                return []
            return await self._switcher.serve_rollout(name, files, files.rollout)
        # A version that has only just gone may be on its way back, so it is no reason yet to roll back.
        if any(each in before.candidates and each not in files.candidates for each in self._switcher.live_files(name)):
            return []
        return await self._switcher.serve_best(name, files, takewhile(before.candidates.__contains__, files.candidates))

    def _note_scan_error(self, cause: str, is_asked: bool) -> None:
        """Only once it has lasted a poll, since a lone file is absent for a moment while it is replaced."""
        self._scan_errors[cause] += 1
        if self._scan_errors[cause] == 2 or is_asked:
            log.error("the loaded models keep serving, but %s", cause)
            for name in self._registry.leads:
                self._registry.metrics.of(name).record_load("failure")

    def _drop_absent_models(self, least_polls: int) -> None:
        """The last ones that serve stay, since an empty folder is more often a lost mount than a wish."""
        registry = self._registry
        gone = {*registry.names, *registry.awaited} - self._found.keys()
        self._absent = Counter({name: self._absent[name] + 1 for name in gone})
        for name, polls in self._absent.items():
            if polls >= least_polls and (name not in registry.leads or registry.leads.keys() - gone):
                log.info("%s is dropped, because its files are gone", name)
                self._switcher.drop(name)

    async def _warn_of_misplaced_files(self) -> None:
        with suppress(OSError):  # A folder that goes while it is listed.
            known, self._misplaced = self._misplaced, await asyncio.to_thread(misplaced, self._path)
            for file in sorted(self._misplaced - known):
                layout = "a model is NAME.onnx or NAME/VERSION/model.onnx, with a NAME in UTF-8 and an integer VERSION"
                log.warning("%s is ignored: %s", file, layout if file.suffix == ".onnx" else f"use NAME/{FILE_NAME}")


def _report(causes: list[str]) -> None:
    for cause in causes:
        log.error("cannot load %s", cause)
