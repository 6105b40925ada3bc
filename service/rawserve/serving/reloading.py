"""Keeping the registry in line with the files. A file that fails never displaces a version that works."""

import asyncio
import dataclasses
import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path

from rawserve.artifact.devices import Device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import warm_up
from rawserve.serving.memory import release_memory
from rawserve.serving.registry import Registry
from rawserve.serving.repository import Candidate, misplaced, scan

log = logging.getLogger("rawserve")

_POLLS_BEFORE_UNLOAD = 3
"""So that removing a file and copying its successor in does not fail the requests between."""


class Reloader:
    """Loads the models, and then whatever replaces them.

    A candidate includes its file's stamp, so one that changes is a new candidate, and is tried again.
    """

    def __init__(self, path: Path, device: Device, threads: int, registry: Registry, kernels: bool = True) -> None:
        self._path = path
        self._device = device
        self._threads = threads
        self._kernels = kernels
        self._registry = registry
        self._found = scan(path)
        self._serving: dict[str, Candidate] = {}
        self._failed: set[Candidate] = set()
        self._absent: Counter[str] = Counter()
        self._scan_error = ""
        self._misplaced: set[Path] = set()
        self._untidy = False
        registry.names = list(self._found)
        default = registry.policy.default_model
        if default and default not in self._found:
            raise ModelError(f"--default-model {default} is not in {path}, which holds {', '.join(self._found)}")

    async def start(self) -> None:
        """Load each model's best version. Fails if that leaves nothing to serve, or not the default model."""
        registry = self._registry
        failures = {name: await self._update(name, candidates) for name, candidates in self._found.items()}
        needed = registry.policy.default_model or next(iter(registry.served or self._found))
        if needed not in registry.served:
            raise failures[needed][0]
        for errors in failures.values():
            _report(errors)
        await self._warn_of_misplaced_files()
        release_memory()
        registry.started = True

    async def watch(self, poll_s: float) -> None:
        while True:
            await asyncio.sleep(poll_s)
            await self.poll()

    async def poll(self) -> None:
        if self._untidy:
            self._untidy = False
            await asyncio.to_thread(release_memory)
        try:
            found = await asyncio.to_thread(scan, self._path)
        except ModelError as error:
            if self._scan_error != str(error):
                log.error("the loaded models keep serving, but %s", error)
            self._scan_error = str(error)
            return
        await self._warn_of_misplaced_files()
        before, self._found, self._scan_error = self._found, found, ""
        self._failed.intersection_update(candidate for candidates in found.values() for candidate in candidates)
        for name, candidates in found.items():
            # Files are left alone until they stand still from one poll to the next, since a copy may be under way.
            if _best(candidates, self._failed) == _best(before.get(name, []), self._failed):
                _report(await self._update(name, candidates))
        self._absent = Counter({name: self._absent[name] + 1 for name in self._registry.names if name not in found})
        for name, polls in self._absent.items():
            if polls >= _POLLS_BEFORE_UNLOAD:
                log.info("%s is no longer served, because its files are gone", name)
                self._registry.forget(name)
                self._serving.pop(name, None)
                self._untidy = True

    async def _warn_of_misplaced_files(self) -> None:
        with suppress(OSError):  # A folder that goes while it is listed.
            known, self._misplaced = self._misplaced, await asyncio.to_thread(misplaced, self._path)
            for file in sorted(self._misplaced - known):
                log.warning(
                    "%s is ignored: a model is NAME.onnx or NAME/VERSION/model.onnx, with an integer VERSION", file
                )

    async def _update(self, name: str, candidates: list[Candidate]) -> list[ModelError]:
        """Serve the first candidate that loads, and return why those before it did not."""
        errors, current = [], self._serving.get(name)
        for candidate in candidates:
            if candidate == current:
                break
            if candidate not in self._failed:
                try:
                    await self._take_over(name, candidate)
                    break
                except ModelError as error:
                    self._failed.add(candidate)
                    self._registry.metrics.of(name).record_load("failure")
                    errors.append(error.with_traceback(None))
            if current and candidate.path == current.path:
                break
        return errors

    async def _take_over(self, name: str, candidate: Candidate) -> None:
        old = self._registry.served.get(name)
        version = await asyncio.to_thread(candidate.version)
        if not (old and candidate.number is None and version == old.version):
            self._untidy = True
            model = await asyncio.to_thread(self._load, candidate)
            if old and old.model.warm and not model.warm:
                raise ModelError(f"{candidate.path}: it fails on made-up values, which the serving version takes")
            # Once `auto` has settled on a provider, a reload may not move to another.
            self._device = dataclasses.replace(model.device, optional=False)
            self._registry.publish(name, version, model)
            self._registry.metrics.of(name).record_load("success")
            log.info("serving %s version %s on the %s: %s", name, version, model.device.provider, model.device.reason)
        self._serving[name] = candidate

    def _load(self, candidate: Candidate) -> Model:
        try:
            model = Model(candidate.real_path, self._device, self._threads, self._kernels)
            warm_up(model, self._registry.policy.batching[model.device.provider].batch.max_rows)
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"{candidate.path}: loading failed with {error!r}") from None
        if not candidate.is_unchanged():
            raise ModelError(f"{candidate.path}: it changed while it was loading")
        return model


def _best(candidates: list[Candidate], failed: set[Candidate]) -> Candidate | None:
    return next((candidate for candidate in candidates if candidate not in failed), None)


def _report(errors: list[ModelError]) -> None:
    for error in errors:
        log.error("cannot load %s", error)
