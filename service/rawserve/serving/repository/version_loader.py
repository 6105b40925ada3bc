"""Putting in service the versions that a model's files ask for. What fails never displaces what works."""

import logging
from collections.abc import Collection, Hashable, Iterable
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from rawserve.artifact.devices import Device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.loading import LoadOptions, open_warm
from rawserve.artifact.model import Model
from rawserve.artifact.shared_memory import SharedMemory
from rawserve.serving.repository.attempts import LoadRetries, TimedLoads
from rawserve.serving.repository.journal import Journal
from rawserve.serving.repository.registry import Registry
from rawserve.serving.repository.rollout import Rollout
from rawserve.serving.repository.scanning import Candidate, InUse, ModelFiles
from rawserve.serving.repository.schema_changes import SchemaChanges

log = logging.getLogger("rawserve")

_GONE = (
    "it is gone, and its last rollout stays in force until the service stops; put it back, or remove the versions "
    "that must not serve, since a new process would give the highest one all the traffic"
)


class _Loaded(NamedTuple):
    candidate: Candidate
    model: Model


class VersionLoader:
    """Loads versions, and deploys them to the registry.

    Each cause of a failure is counted and returned once.
    """

    def __init__(self, registry: Registry, device: Device, journal: Journal, shared: SharedMemory | None) -> None:
        self._has_freed_memory = False
        self.loads = TimedLoads[tuple[str, Model | None]](registry.settings.stuck_s)
        self._journal = journal
        self._device, self._shared = device, shared
        self._registry = registry
        self._live: dict[str, dict[str, _Loaded]] = {}
        self._retries = LoadRetries()

    def take_freed_memory(self) -> bool:
        """Whether memory may have been freed since the last call."""
        freed, self._has_freed_memory = self._has_freed_memory, False
        return freed

    def live_files(self, name: str) -> list[Candidate]:
        return [loaded.candidate for loaded in self._live.get(name, {}).values()]

    def in_use(self) -> InUse:
        """A model that this worker has yet to load counts as live in the version that the others serve."""
        live: dict[str, list[int | None]] = {
            name: [int(version)] for name, version in self._journal.leads.items() if version.isdecimal()
        }
        live |= {name: [each.number for each in self.live_files(name)] for name in self._live}
        named = {name: list(map(int, rollout.shares)) for name, rollout in self._journal.rollouts.items()}
        return InUse(live, named, self._retries.failed())

    def begin_round(self, models: Collection[ModelFiles], retries_all: bool) -> None:
        """Forgets the failures and loads of any other files. An overdue load that has ended makes every retry due."""
        present: set[object] = {each for files in models for each in (files, *files.candidates)}
        self._retries.keep_only(() if retries_all else present)
        if self.loads.sweep(present, monotonic()):
            self._retries.make_due()

    def drop(self, name: str) -> None:
        self._registry.forget(name)
        self._live.pop(name, None)
        self._journal.set_lead(name, None)
        self._journal.set_rollout(name, None)
        self._has_freed_memory = True

    async def serve_best(self, name: str, files: ModelFiles, candidates: Iterable[Candidate]) -> list[str]:
        """Serve the first of these that loads, and return what is new about why those before it did not."""
        causes, live = [], self.live_files(name)
        is_rollback = bool(live) and {each.path for each in live}.isdisjoint(each.path for each in files.candidates)
        for candidate in candidates:
            if self._retries.is_due(candidate, monotonic()):
                try:
                    version, loaded = await self._load(name, candidate, may_be_cold=is_rollback)
                    await self._switch(name, {version: loaded}, Rollout.of(version))
                    break
                except Exception as error:
                    causes += self._note(name, candidate, _cause(candidate.path, error))
            # A live version is damaged or hidden, which is not the same as removed.
            if any(each.path.is_relative_to(candidate.path) for each in live):
                break
        return causes

    async def serve_rollout(self, name: str, files: ModelFiles, path: Path) -> list[str]:
        """Follow the rollout file at `path`. If it is gone or cannot be followed, the traffic stays as it is."""
        if not self._retries.is_due(files, monotonic()):
            return []
        rollout, cause = files.rollout.read() if files.rollout else (None, f"{path}: {_GONE}")
        causes = [cause] if cause else []
        try:
            if rollout is not None and await self._follow(name, files, rollout, f"{path}: it", causes):
                self._journal.set_rollout(name, rollout)
            elif (last := self._last_rollout(name)) is not None and last != rollout:
                await self._follow(name, files, last, "the rollout in force", causes)
        except Exception as error:
            causes.append(_cause(path, error))
        return self._note(name, files, "; ".join(causes)) if causes else []

    def _last_rollout(self, name: str) -> Rollout | None:
        """A new worker serves what the others do, even if they never had a file to follow."""
        lead = None if name in self._live else self._journal.leads.get(name)
        return self._journal.rollouts.get(name) or (Rollout.of(lead) if lead else None)

    async def _follow(self, name: str, files: ModelFiles, rollout: Rollout, source: str, causes: list[str]) -> bool:
        """Serve all the versions that take traffic and any others that load, or change nothing. Adds to `causes`.

        A version that is live already stays so if its files are harmed, so that nothing can block the way back.
        """
        live, versions, shares = self._live.get(name, {}), {}, rollout.shares
        candidates = {str(each.number): each for each in files.candidates}
        # What may stop it comes first, so that nothing is loaded in vain.
        for version in sorted(shares, key=lambda each: (not shares[each], each in candidates)):
            try:
                versions[version] = await self._load_named(name, version, candidates.get(version))
            except ModelError as error:
                causes.append(f"{source} names version {version}, but {error}")
                if version in live:
                    versions[version] = live[version]
                elif shares[version]:
                    return False
        rollout = rollout.among(versions)
        await self._switch(name, {version: versions[version] for version in rollout.shares}, rollout)
        return True

    async def _load_named(self, name: str, version: str, candidate: Candidate | None) -> _Loaded:
        """The operator chose it, and a new process would take it, so it need not be as warm as the lead."""
        if candidate is None:
            raise ModelError(f"there is no {version}/model.onnx")
        try:
            return (await self._load(name, candidate, may_be_cold=version not in self._live.get(name, {})))[1]
        except Exception as error:
            raise ModelError(_cause(candidate.path, error)) from None

    def _note(self, name: str, attempt: Hashable, cause: str) -> list[str]:
        if not self._retries.note(attempt, cause, monotonic()):
            return []
        self._registry.metrics.of(name).record_load("failure")
        return [cause]

    async def _load(self, name: str, candidate: Candidate, may_be_cold: bool) -> tuple[str, _Loaded]:
        """A file that is live already is not loaded again."""
        live = self._live.get(name, {})
        for version, loaded in live.items():
            if loaded.candidate == candidate:
                return version, loaded
        if candidate.problem is not None:
            raise ModelError(f"{candidate.path}: {candidate.problem}")
        self._has_freed_memory = True
        version, model = await self.loads.run(name, candidate, partial(self._read, candidate, frozenset(live)))
        if model is None:
            return version, _Loaded(candidate, live[version].model)
        lead = self._registry.leads.get(name)
        if lead and lead.model.warm and not model.warm and not may_be_cold:
            raise ModelError(f"{candidate.path}: it fails on made-up values, which the serving version takes")
        self._device = self._device.after(model.device)
        return version, _Loaded(candidate, model)

    def _read(self, candidate: Candidate, live: frozenset[str]) -> tuple[str, Model | None]:
        """Its version, and its model unless the same content is live."""
        version = candidate.version()
        return version, None if candidate.number is None and version in live else self._open(candidate)

    def _open(self, candidate: Candidate) -> Model:
        settings = self._registry.settings
        limits = {provider: batching.batch for provider, batching in self._registry.batching.items()}
        threads = settings.threads or settings.cores()
        options = LoadOptions(
            self._device, threads, settings.kernels, settings.check_rows, settings.map_data, limits, self._shared
        )
        model = open_warm(candidate.real_path, options)
        if not candidate.is_unchanged():
            raise ModelError(f"{candidate.path}: it changed while it was loading")
        return model

    async def _switch(self, name: str, versions: dict[str, _Loaded], rollout: Rollout) -> None:
        registry, before = self._registry, self._live.get(name, {})
        models = {version: each.model for version, each in versions.items()}
        new = [version for version in models if version not in before or before[version].model is not models[version]]
        if new or rollout != registry.rollouts.get(name):
            schemas = await SchemaChanges.find(registry, name, models, rollout, new)
            registry.deploy(name, models, rollout)
            if registry.started:  # Until then, this worker may yet give up.
                self._journal.set_lead(name, rollout.lead)
            self._has_freed_memory |= not before.keys() <= versions.keys()
            for version in new:
                registry.metrics.of(name).record_load("success")
                device = models[version].device
                runs = "" if device.card is None else f"; it runs {models[version].placement}"
                log.info("serving %s version %s on the %s: %s%s", name, version, device.provider, device.reason, runs)
            if len(models) > 1 or len(before) > 1:
                log.info("%s sends %s", name, rollout)
            schemas.report(registry, name)
        self._live[name] = versions


def _cause(path: Path, error: Exception) -> str:
    return str(error) if isinstance(error, ModelError) else f"{path}: it failed with {error!r}"
