"""Bringing the registry in line with the files, off the event loop."""

import asyncio
import logging
from pathlib import Path

from rawserve.artifact.devices import Device
from rawserve.artifact.errors import DeviceError, ModelError
from rawserve.artifact.loading import warm_up
from rawserve.artifact.model import Model
from rawserve.serving.memory import release_memory
from rawserve.serving.registry import Registry
from rawserve.serving.repository import Candidate, scan

log = logging.getLogger("rawserve")


class Loader:
    def __init__(self, path: Path, device: Device, threads: int, registry: Registry) -> None:
        self._device = device
        self._threads = threads
        self._registry = registry
        self._found = scan(path)
        registry.names = list(self._found)
        default = registry.policy.default_model
        if default and default not in self._found:
            raise ModelError(f"--default-model {default} is not in {path}, which holds {', '.join(self._found)}")

    async def start(self) -> None:
        """Load each model's best version. Fails if there is then nothing to serve."""
        registry = self._registry
        failures: list[ModelError] = []
        for name, candidates in self._found.items():
            for candidate in candidates:
                try:
                    version, model = await asyncio.to_thread(self._load, candidate)
                except DeviceError:
                    raise
                except ModelError as error:
                    registry.metrics.of(name).record_load("failure")
                    failures.append(error)
                else:
                    registry.publish(name, version, model)
                    registry.metrics.of(name).record_load("success")
                    log.info(
                        "serving %s version %s on the %s: %s", name, version, model.device.provider, model.device.reason
                    )
                    break
        if not registry.served:
            raise failures[0]
        for failure in failures:
            log.error("%s", failure)
        release_memory()
        registry.started = True

    def _load(self, candidate: Candidate) -> tuple[str, Model]:
        try:
            version = candidate.version()
        except OSError as error:
            raise ModelError(f"{candidate.path}: {error.strerror}") from None
        model = Model(candidate.path, self._device, self._threads)
        warm_up(model, self._registry.policy.batching.max_batch_rows)
        return version, model
