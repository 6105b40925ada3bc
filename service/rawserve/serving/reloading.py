"""Keeping the registry in line with the files. A file that fails never displaces a version that works."""

import asyncio
import dataclasses
import logging
from collections import Counter
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from time import monotonic

from rawserve.artifact.devices import Device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.loading import open_warm
from rawserve.artifact.model import Model
from rawserve.serving.memory import release_memory
from rawserve.serving.registry import Registry
from rawserve.serving.repository import Candidate, misplaced, scan
from rawserve.serving.retries import Retries

log = logging.getLogger("rawserve")

_POLLS_BEFORE_UNLOAD = 3
"""So that removing a file and copying its successor in does not fail the requests between."""


class Reloader:
    """Loads the models, and then whatever replaces them. Each cause of a failure is logged and counted once."""

    def __init__(self, path: Path, device: Device, threads: int, registry: Registry, kernels: bool = True) -> None:
        self._path = path
        self._device = device
        self._threads = threads
        self._kernels = kernels
        self._registry = registry
        self._found = scan(path)
        self._serving: dict[str, Candidate] = {}
        self._retries = Retries()
        self._absent: Counter[str] = Counter()
        self._scan_errors: Counter[str] = Counter()
        self._misplaced: set[Path] = set()
        self._untidy = False
        # A folder that cannot be read may be no model, so it must not take /predict from the only one.
        registry.names = [name for name, found in self._found.items() if not found[-1].is_folder]
        registry.awaited = set(self._found)
        default = registry.policy.default_model
        if default and default not in self._found:
            raise ModelError(f"--default-model {default} is not in {path}, which holds {', '.join(self._found)}")

    async def start(self) -> None:
        """Load each model's best version. Fails if that leaves nothing to serve, or not the default model."""
        registry = self._registry
        failures = {name: await self._update(name, found) for name, found in self._found.items()}
        needed = registry.policy.default_model or next(iter(registry.served or self._found))
        if needed not in registry.served:
            raise ModelError(failures[needed][0])
        for causes in failures.values():
            _report(causes)
        await self._warn_of_misplaced_files()
        release_memory()
        registry.started = True

    async def poll(self, is_asked: bool = False) -> None:
        """When an operator asks, it waits neither for files to stand still nor for a retry to be due."""
        if self._untidy:
            self._untidy = False
            await asyncio.to_thread(release_memory)
        try:
            found = await asyncio.to_thread(scan, self._path)
        except ModelError as error:
            self._note_scan_error(str(error), is_asked)
            return
        await self._warn_of_misplaced_files()
        before, self._found, self._scan_errors = self._found, found, Counter()
        self._retries.keep_only(() if is_asked else (each for candidates in found.values() for each in candidates))
        for name, candidates in found.items():
            # Files are left alone until they stand still from one poll to the next, since a copy may be under way.
            standing = candidates if is_asked else list(takewhile(before.get(name, []).__contains__, candidates))
            if is_asked or self._has_lost_none(name, before):
                _report(await self._update(name, standing))
        self._drop_absent_models(1 if is_asked else _POLLS_BEFORE_UNLOAD)

    def _has_lost_none(self, name: str, before: dict[str, list[Candidate]]) -> bool:
        """A version that has only just gone may be on its way back, so it is no reason yet to roll back."""
        current = self._serving.get(name)
        return current is None or current in self._found[name] or current not in before.get(name, ())

    def _note_scan_error(self, cause: str, is_asked: bool) -> None:
        """Only once it has lasted a poll, since a lone file is absent for a moment while it is replaced."""
        self._scan_errors[cause] += 1
        if self._scan_errors[cause] == 2 or is_asked:
            log.error("the loaded models keep serving, but %s", cause)
            for served in self._registry.served.values():
                served.metrics.record_load("failure")

    def _drop_absent_models(self, least_polls: int) -> None:
        """The last ones that serve stay, since an empty folder is more often a lost mount than a wish."""
        registry = self._registry
        gone = {*registry.names, *registry.awaited} - self._found.keys()
        self._absent = Counter({name: self._absent[name] + 1 for name in gone})
        for name, polls in self._absent.items():
            if polls >= least_polls and (name not in registry.served or registry.served.keys() - gone):
                log.info("%s is dropped, because its files are gone", name)
                registry.forget(name)
                self._serving.pop(name, None)
                self._untidy = True

    async def _warn_of_misplaced_files(self) -> None:
        with suppress(OSError):  # A folder that goes while it is listed.
            known, self._misplaced = self._misplaced, await asyncio.to_thread(misplaced, self._path)
            for file in sorted(self._misplaced - known):
                layout = "NAME.onnx or NAME/VERSION/model.onnx, with a NAME in UTF-8 and an integer VERSION"
                log.warning("%s is ignored: a model is %s", file, layout)

    async def _update(self, name: str, candidates: list[Candidate]) -> list[str]:
        """Serve the first candidate that loads, and return what is new about why those before it did not."""
        causes, current = [], self._serving.get(name)
        for candidate in candidates:
            if candidate == current:
                break
            if self._retries.is_due(candidate, monotonic()):
                try:
                    await self._take_over(name, candidate)
                    break
                except Exception as error:
                    cause = (
                        str(error) if isinstance(error, ModelError) else f"{candidate.path}: it failed with {error!r}"
                    )
                if self._retries.note(candidate, cause, monotonic()):
                    self._registry.metrics.of(name).record_load("failure")
                    causes.append(cause)
            # The serving version is damaged or hidden, which is not the same as removed.
            if current and current.path.is_relative_to(candidate.path):
                break
        return causes

    async def _take_over(self, name: str, candidate: Candidate) -> None:
        if candidate.problem is not None:
            raise ModelError(f"{candidate.path}: {candidate.problem}")
        old, current = self._registry.served.get(name), self._serving.get(name)
        version = await asyncio.to_thread(candidate.version)
        if not (old and candidate.number is None and version == old.version):
            self._untidy = True
            model = await asyncio.to_thread(self._load, candidate)
            is_rollback = current is not None and all(each.path != current.path for each in self._found[name])
            if old and old.model.warm and not model.warm and not is_rollback:
                raise ModelError(f"{candidate.path}: it fails on made-up values, which the serving version takes")
            # Once `auto` has settled on a provider, a reload may not move to another.
            self._device = dataclasses.replace(model.device, optional=False)
            self._registry.publish(name, version, model)
            self._registry.metrics.of(name).record_load("success")
            log.info("serving %s version %s on the %s: %s", name, version, model.device.provider, model.device.reason)
        self._serving[name] = candidate

    def _load(self, candidate: Candidate) -> Model:
        policy = self._registry.policy
        largest_rows = {provider: batching.batch.max_rows for provider, batching in policy.batching.items()}
        model = open_warm(
            candidate.real_path, self._device, self._threads, self._kernels, policy.check_rows, largest_rows
        )
        if not candidate.is_unchanged():
            raise ModelError(f"{candidate.path}: it changed while it was loading")
        return model


def _report(causes: list[str]) -> None:
    for cause in causes:
        log.error("cannot load %s", cause)
