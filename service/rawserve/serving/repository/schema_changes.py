"""Telling the operator when a version that comes into service would break the clients of the one before."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rawserve.artifact.compatibility import Change, breaking_changes
from rawserve.artifact.model import Model
from rawserve.serving.repository.registry import Registry
from rawserve.serving.repository.rollout import Rollout

log = logging.getLogger("rawserve")

_MOST_LOGGED = 20


class SchemaChanges(NamedTuple):
    old_version: str
    by_version: dict[str, list[Change]]

    @classmethod
    async def find(
        cls, registry: Registry, name: str, models: Mapping[str, Model], rollout: Rollout, new: Sequence[str]
    ) -> "SchemaChanges":
        """Before a deployment: for the versions that are `new`, and those that start to take traffic."""
        if (lead := registry.leads.get(name)) is None:  # The oldest version is the one that clients know.
            (old_version, old), rising = next(iter(models.items())), []
        else:
            old_version, old, shares = lead.version, lead.model, registry.rollouts[name].shares
            rising = [version for version, share in rollout.shares.items() if share and not shares.get(version)]
        found = {
            version: await asyncio.to_thread(breaking_changes, old.manifest, models[version].manifest)
            for version in dict.fromkeys([*new, *rising])
        }
        return cls(old_version, found)

    def report(self, registry: Registry, name: str) -> None:
        """After the deployment."""
        for version, changes in self.by_version.items():
            registry.find(name, version).metrics.set_schema_changes([change.name for change in changes])
            if changes:
                shown = "; ".join(map(str, changes[:_MOST_LOGGED])) + "; ..." * (len(changes) > _MOST_LOGGED)
                log.warning(
                    "%s version %s would break clients of version %s: %s", name, version, self.old_version, shown
                )
