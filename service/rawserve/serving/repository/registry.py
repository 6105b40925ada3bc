"""The model versions that serve, by name."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from time import monotonic

from rawserve.artifact.devices import CPU, CUDA
from rawserve.artifact.model import Model
from rawserve.serving.admission.reply_size import ReplySize
from rawserve.serving.batching.batcher import Batcher, BatchPolicy
from rawserve.serving.batching.spare_time import SpareTime
from rawserve.serving.errors import UnavailableError, UnknownModelError
from rawserve.serving.jobs import Decoder, Observer, Route
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.observers.prediction_log import PredictionLog
from rawserve.serving.observers.shadow import Shadow
from rawserve.serving.repository.rollout import Rollout, TrafficSplit
from rawserve.serving.versions import ModelVersion
from rawserve.settings import Settings
from rawserve.signature.errors import show
from rawserve.signature.limits import Limits
from rawserve.signature.reader import Reader

Destination = tuple[ModelVersion, Decoder, tuple[Observer, ...]]
"""A version that a route leads to, how it reads the route's protocol, and who gets a copy of what it answers."""
Destinations = tuple[list[Destination], TrafficSplit | None]
"""With no split, there is one."""

log = logging.getLogger("rawserve")

_NOT_RUNNING = (
    "the app's lifespan is not running, so no model is loaded; use TestClient in a with statement, and have an app "
    "that mounts this one enter app.router.lifespan_context(app) in its own lifespan"
)


class Registry:
    """Finds the versions that a request may go to, and knows whether they are healthy.

    For the event loop's thread only. `names` also holds the models that have not loaded.

    `versions` has each model's live versions, and `leads` the lead among them. `routes` remembers what `follow` has
    found, until a rollout changes. `awaited` are the models that were there at the start and have never loaded.
    `first_model` was once the only one, so it keeps the routes that name no model.
    """

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.settings = settings
        self.batching = {provider: BatchPolicy.of(settings, provider) for provider in (CPU, CUDA)}
        self.metrics = metrics
        self.names: list[str] = []
        self.first_model: str | None = None
        self.awaited: set[str] = set()
        self.leads: dict[str, ModelVersion] = {}
        self.versions: dict[str, dict[str, ModelVersion]] = {}
        self.rollouts: dict[str, Rollout] = {}
        self.routes: dict[Route, Destinations] = {}
        self.started = self.draining = self._is_open = False
        self._prediction_log: PredictionLog | None = None
        self._shadows: dict[str, Shadow] = {}
        self._spare_time = SpareTime(monotonic())
        self._reported_trouble: str | None = None

    @property
    def is_busy(self) -> bool:
        return any(served.batcher.is_busy for versions in self.versions.values() for served in versions.values())

    def open(self, prediction_log: PredictionLog | None = None) -> None:
        """Called on the event loop that will serve."""
        self._is_open, self._prediction_log, self._spare_time = True, prediction_log, SpareTime(monotonic())

    def close(self) -> None:
        for name in list(self.versions):
            self.forget(name)
        self.started = self.draining = self._is_open = False

    def expect(self, names: Iterable[str], awaited: Iterable[str]) -> None:
        """Before any model is loaded."""
        self.names, self.awaited = list(names), set(awaited)

    def set_first_model(self, name: str | None) -> None:
        if name != self.first_model:
            self.first_model = name
            self.routes.clear()

    def start(self) -> None:
        self.started = True

    def drain(self) -> None:
        """Fails readiness from now on. Requests are still served."""
        self.draining = True

    def tick(self, now: float) -> None:
        """Logs why the process is no longer ready, and shares out among the shadows the time that is left over."""
        if (trouble := self._first_trouble(0)) not in (None, self._reported_trouble):
            log.error("not ready: %s", trouble)
        self._reported_trouble = trouble
        for versions in self.versions.values():
            for served in versions.values():
                if (since := served.batcher.running_since) is not None:
                    self._spare_time.note_busy(since, now)
        seconds = self._spare_time.settle(now)
        for shadow in self._shadows.values():
            shadow.work(seconds / len(self._shadows), now)

    def readiness_problem(self) -> str | None:
        if self.draining:
            return "the service is stopping"
        if not self.started:
            return "the models are loading" if self._is_open else _NOT_RUNNING
        if self.awaited and self.settings.require_all_models:
            return f"{len(self.awaited)} model(s) did not load (--require-all-models); the log says why"
        return self._first_trouble(0)

    def liveness_problem(self) -> str | None:
        """Trouble that has kept the process unready for `stuck_s`. Only a new process will end it."""
        return self._first_trouble(self.settings.stuck_s)

    def is_ready(self, served: ModelVersion) -> bool:
        return not self.draining and self._trouble(served, 0) is None

    def resolve(self, name: str | None) -> str:
        """The model that a request means. With no name, that is the default, or the one that was the only one."""
        if not (self._is_open or self.leads):
            raise UnavailableError(_NOT_RUNNING)
        name = name or self._default_name()
        if name is None:
            raise UnknownModelError(
                f"several models are served ({', '.join(self.names)}); "
                "post to /models/NAME/predict or /models/NAME/retrieve, or set --default-model"
            )
        if name not in self.names:
            raise UnknownModelError(f"no model is named {show(name)}; the models are {', '.join(self.names)}")
        return name

    def find(self, name: str, version: str | None = None) -> ModelVersion:
        """With no version, the lead."""
        versions = self.versions.get(name)
        if versions is None:
            raise UnavailableError(f"model {name} is not loaded yet; retry later, or see the service's log for why")
        if version is None:
            return self.leads[name]
        for served in versions.values():
            if version in (served.version, served.number):
                return served
        raise UnknownModelError(f"model {name} serves version {' and '.join(versions)}, not {show(version)}")

    def follow(self, route: Route) -> Destinations:
        """A request that names its version is neither split nor shadowed."""
        named = self.find(self.resolve(route.name), route.version)
        if route.version is not None:
            found: Destinations = [self._destination(route, named, None)], None
        else:
            split = TrafficSplit(named.name, self.rollouts[named.name].shares)
            versions, shadow = self.versions[named.name], self._shadows.get(named.name)
            destinations = [self._destination(route, versions[version], shadow) for version in split.versions]
            found = destinations, split if len(destinations) > 1 else None
        self.routes[route] = found
        return found

    def name_of(self, route: Route) -> str | None:
        """The model that a route means, if it is one of ours."""
        name = route.name or self._default_name()
        return name if name in self.names else None

    def deploy(self, name: str, models: Mapping[str, Model], rollout: Rollout) -> None:
        """New requests go to these versions. Those that are queued finish on the one that checked them."""
        kept = {at: each for at, each in self.versions.get(name, {}).items() if each.model is models.get(at)}
        versions = {
            version: kept.get(version) or self._serve(name, version, model) for version, model in models.items()
        }
        self._replace(name, versions, rollout.shadow)
        self.versions[name], self.leads[name], self.rollouts[name] = versions, versions[rollout.lead], rollout
        if name not in self.names:
            self.names.append(name)
        for version, served in versions.items():
            served.metrics.set_live(served.model.device.provider, rollout.shares[version])

    def forget(self, name: str) -> None:
        self.names = [other for other in self.names if other != name]
        self._replace(name, {}, None)
        for table in (self.versions, self.leads, self.rollouts):
            table.pop(name, None)

    def _serve(self, name: str, version: str, model: Model) -> ModelVersion:
        settings, metrics = self.settings, self.metrics.of_version(name, version, model.manifest)
        reader = Reader(model.signature, settings.group(Limits), ignore_unknown=settings.ignore_unknown_features)
        batching = self.batching[model.device.provider]
        batching = replace(batching, batch=model.batch_limits(batching.batch))
        batcher = Batcher(model, batching, metrics, self._spare_time)
        return ModelVersion(name, version, model, reader, ReplySize(model), batcher, metrics)

    def _replace(self, name: str, versions: dict[str, ModelVersion], shadow: str | None) -> None:
        """Unloads the model's other versions."""
        self.awaited.discard(name)
        self.routes.clear()
        for version, old in self.versions.get(name, {}).items():
            if old is not versions.get(version):
                old.batcher.retire()
                old.metrics.set_gone()
        wanted, current = versions.get(shadow or ""), self._shadows.get(name)
        if current is not None and current.served is not wanted:
            self._shadows.pop(name).retire()
        if wanted is not None and name not in self._shadows:
            self._shadows[name] = Shadow(
                wanted, self.batching[wanted.model.device.provider].batch, self.settings.stuck_s
            )

    def _destination(self, route: Route, served: ModelVersion, shadow: Shadow | None) -> Destination:
        decoder, observers = route.protocol(served), []
        if shadow is not None and shadow.served is not served and getattr(decoder, "is_shadowed", True):
            observers.append(shadow.observer(served, route.protocol(shadow.served)))
        if self._prediction_log is not None:
            observers.append(self._prediction_log.observer(served, decoder))
        return served, decoder, tuple(observers)

    def _taking_traffic(self) -> Iterator[ModelVersion]:
        for name, rollout in self.rollouts.items():
            yield from (self.versions[name][version] for version, share in rollout.shares.items() if share)

    def _first_trouble(self, for_s: float) -> str | None:
        """A version with no traffic, such as a shadow, must not take the process out of service."""
        return next(filter(None, (self._trouble(served, for_s) for served in self._taking_traffic())), None)

    def _default_name(self) -> str | None:
        only = self.names[0] if len(self.names) == 1 else None
        return self.settings.default_model or (self.first_model if self.first_model in self.names else only)

    def _trouble(self, served: ModelVersion, for_s: float) -> str | None:
        since, batcher = monotonic() - for_s, served.batcher
        if batcher.failing_since is not None and batcher.failing_since <= since:
            return f"the session of model {served.name} is failing"
        if batcher.running_since is not None and batcher.running_since + self.settings.stuck_s <= since:
            return f"a batch of model {served.name} has run for over {self.settings.stuck_s + for_s:g} s (--stuck-s)"
        return None
