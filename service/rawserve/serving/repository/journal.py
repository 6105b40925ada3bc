"""What a running service has settled on that its files no longer say, kept where a new worker finds it."""

import os
from contextlib import suppress

import msgspec

from rawserve.serving.repository.rollout import Rollout


class _Entry(msgspec.Struct, omit_defaults=True):
    only_model: str | None = None
    leads: dict[str, str | None] = {}
    rollouts: dict[str, Rollout | None] = {}


class Journal:
    """The models that have been the only one, each model's lead version, and the last rollout that each followed.

    Workers share it as a file that they only append to, so none waits for another. `descriptor` is that file's, and a
    lone process has none. `has_peers` if other workers were serving when this one was started.
    """

    def __init__(self, descriptor: int | None = None, has_peers: bool = False) -> None:
        self.has_peers = has_peers
        self.only_models: list[str] = []
        self.leads: dict[str, str] = {}
        self.rollouts: dict[str, Rollout] = {}
        self._descriptor = descriptor
        self._read_bytes = 0
        self.refresh()

    def refresh(self) -> None:
        """Takes up what other workers have added."""
        if self._descriptor is None:
            return
        added = os.pread(self._descriptor, os.fstat(self._descriptor).st_size - self._read_bytes, self._read_bytes)
        *lines, unfinished = added.split(b"\n")
        self._read_bytes += len(added) - len(unfinished)
        for line in lines:
            with suppress(msgspec.DecodeError):  # A write that was cut short.
                self._apply(msgspec.json.decode(line, type=_Entry))

    def add_only_model(self, name: str) -> None:
        if name not in self.only_models:
            self._add(_Entry(only_model=name))

    def set_lead(self, name: str, version: str | None) -> None:
        if version != self.leads.get(name):
            self._add(_Entry(leads={name: version}))

    def set_rollout(self, name: str, rollout: Rollout | None) -> None:
        if rollout != self.rollouts.get(name):
            self._add(_Entry(rollouts={name: rollout}))

    def _add(self, entry: _Entry) -> None:
        self._apply(entry)
        if self._descriptor is not None:
            with suppress(OSError):  # This worker still knows.
                os.write(self._descriptor, msgspec.json.encode(entry) + b"\n")

    def _apply(self, entry: _Entry) -> None:
        if entry.only_model is not None and entry.only_model not in self.only_models:
            self.only_models.append(entry.only_model)
        self.leads = {name: version for name, version in (self.leads | entry.leads).items() if version}
        self.rollouts = {name: rollout for name, rollout in (self.rollouts | entry.rollouts).items() if rollout}
