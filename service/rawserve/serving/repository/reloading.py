"""Keeping the registry in line with the files: when they are looked at, and when they count as changed or gone."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable
from itertools import chain, takewhile
from pathlib import Path

from rawserve.artifact.devices import Device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.shared_memory import SharedMemory
from rawserve.serving.memory import release_memory
from rawserve.serving.repository.ignored_files import IgnoredFiles
from rawserve.serving.repository.journal import Journal
from rawserve.serving.repository.registry import Registry
from rawserve.serving.repository.rollout import FILE_NAME
from rawserve.serving.repository.scanning import ModelFiles, scan
from rawserve.serving.repository.version_loader import VersionLoader

log = logging.getLogger("rawserve")

_POLLS_BEFORE_UNLOAD = 3
"""So that removing a file and copying its successor in does not fail the requests between."""
_NO_FILES = ModelFiles(())


class Reloader:
    """Loads the models, and then whatever replaces them."""

    def __init__(
        self, registry: Registry, device: Device, journal: Journal | None = None, shared: SharedMemory | None = None
    ) -> None:
        self._path = path = registry.settings.model_path()
        self._lone_name = lone_name = registry.settings.model_name
        self._registry = registry
        self._journal = journal or Journal()
        self._loader = VersionLoader(registry, device, self._journal, shared)
        self._found = scan(path, lone_name, self._loader.in_use())
        self._absent: Counter[str] = Counter()
        self._scan_errors: Counter[str] = Counter()
        self._was_one_of_several = False
        self._ignored = IgnoredFiles(path)
        # A folder that cannot be read may be no model, so it must not take /predict from the only one.
        names = [name for name, found in self._found.items() if not found.candidates[-1].is_folder]
        registry.expect(names, awaited=self._found)
        default = registry.settings.default_model
        if default and default not in self._found:
            raise ModelError(f"--default-model {default} is not in {path}, which holds {', '.join(self._found)}")
        registry.set_first_model(next(iter(self._journal.only_models), None))

    async def start(self) -> None:
        """Load each model. Fails if that leaves nothing to serve, or not the default model.

        Where other workers are serving, it also fails unless it can answer for all that they do.
        """
        registry, failures = self._registry, dict[str, list[str]]()
        if registry.first_model is None:
            self._keep_first_model()
        await self._update_at_once(failures)
        while (needed := self._needed()) not in registry.leads:
            if not await self._loader.loads.wait_longer():
                raise ModelError(next(iter(failures.get(needed, ())), f"{needed} is gone from {self._path}"))
            self._loader.begin_round(self._found.values(), retries_all=True)
            await self._update_at_once(failures := {})
        _report(chain(*failures.values()))
        if self._journal.has_peers:
            self._check_against_peers()
        for name in {*self._journal.leads, *registry.leads}:
            self._journal.set_lead(name, registry.leads[name].version if name in registry.leads else None)
        self._keep_first_model()
        await self._report_ignored_files(at_once=True)
        release_memory()
        registry.start()

    async def poll(self, is_asked: bool = False) -> None:
        """When an operator asks, it waits neither for files to stand still nor for a retry to be due."""
        if self._loader.take_freed_memory():
            await asyncio.to_thread(release_memory)
        try:
            found = await self._look()
        except ModelError as error:
            self._note_scan_error(str(error), is_asked)
            return
        before, self._found, self._scan_errors = self._found, found, Counter()
        self._loader.begin_round(found.values(), retries_all=is_asked)
        if is_asked:
            await self._update_at_once(failures := dict[str, list[str]]())
            _report(chain(*failures.values()))
        else:
            for name, files in found.items():
                _report(await self._update(name, files, before.get(name, _NO_FILES)))
        self._drop_absent_models(1 if is_asked else _POLLS_BEFORE_UNLOAD)
        self._keep_first_model()
        await self._report_ignored_files(is_asked)

    async def _look(self) -> dict[str, ModelFiles]:
        self._journal.refresh()
        return await asyncio.to_thread(scan, self._path, self._lone_name, self._loader.in_use())

    def _needed(self) -> str:
        return self._registry.settings.default_model or next(iter(self._registry.leads or self._found))

    def _check_against_peers(self) -> None:
        """They may serve from memory what can no longer be loaded. This worker would then answer otherwise."""
        registry, failed = self._registry, self._loader.in_use().failed
        for name, version in self._journal.leads.items():
            files = self._found.get(name)
            is_lacking = name not in registry.leads and (files is not None or name == registry.first_model)
            has_failed = files and any(str(each.number) == version and each in failed for each in files.candidates)
            if is_lacking or has_failed:
                raise ModelError(
                    f"it cannot load {name} version {version}, and leaves that to the workers that have it"
                )

    async def _update_at_once(self, failures: dict[str, list[str]]) -> None:
        """Adds what is new to `failures`. A failure has the next scan read lower versions, which may stand in."""
        tried: set[Path] = set()
        while untried := {each.path for files in self._found.values() for each in files.candidates} - tried:
            tried |= untried
            news = {name: await self._update(name, files, files) for name, files in self._found.items()}
            if not any(news.values()):
                return
            for name, causes in news.items():
                failures.setdefault(name, []).extend(causes)
            self._found = await self._look()

    async def _update(self, name: str, files: ModelFiles, before: ModelFiles) -> list[str]:
        """Files are left alone until they stand still from one poll to the next, since a copy may be under way."""
        if files.rollout != before.rollout:
            return []
        if files.rollout is None and files.candidates == before.candidates and self._may_end_rollout(name, files):
            log.info("%s is gone, so the highest version serves from now on", self._path / name / FILE_NAME)
            self._journal.set_rollout(name, None)
        if files.rollout is not None or (name in self._journal.rollouts and not files.candidates[0].is_folder):
            unsettled = set(files.candidates).symmetric_difference(before.candidates)
            if any(each.number in files.named for each in unsettled):
                return []
            return await self._loader.serve_rollout(name, files, self._path / name / FILE_NAME)
        # A version that has only just gone may be on its way back, so it is no reason yet to roll back.
        if any(each in before.candidates and each not in files.candidates for each in self._loader.live_files(name)):
            return []
        return await self._loader.serve_best(name, files, takewhile(before.candidates.__contains__, files.candidates))

    def _may_end_rollout(self, name: str, files: ModelFiles) -> bool:
        """Only if that moves no traffic between versions: the highest has it all, or the model is one file again."""
        rollout, highest = self._journal.rollouts.get(name), files.candidates[0]
        if rollout is None or highest.problem is not None:
            return False
        return highest.number is None or rollout.shares.get(str(highest.number)) == 1

    def _keep_first_model(self) -> None:
        """A model that was the only one keeps `/predict` when others come, and gets it back if it was away."""
        registry, names = self._registry, self._registry.names
        if registry.settings.default_model:
            return
        if len(names) == 1:
            self._journal.add_only_model(names[0])
        registry.set_first_model(next((name for name in self._journal.only_models if name in names), None))
        is_one_of_several = len(names) > 1 and registry.first_model in names
        if is_one_of_several and not self._was_one_of_several:
            log.warning(
                "several models are served (%s), and /predict stays with %s until the service stops; "
                "set --default-model before it starts again",
                ", ".join(names),
                registry.first_model,
            )
        self._was_one_of_several = is_one_of_several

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
                self._loader.drop(name)

    async def _report_ignored_files(self, at_once: bool) -> None:
        live = {name: self._loader.live_files(name) for name in self._found}
        await asyncio.to_thread(self._ignored.report, self._found, live, at_once)


def _report(causes: Iterable[str]) -> None:
    for cause in causes:
        log.error("cannot load %s", cause)
