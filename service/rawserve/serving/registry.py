"""The model versions that serve, by name."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from time import monotonic
from typing import NamedTuple

from rawserve.artifact.model import Model
from rawserve.serving.batcher import Batcher, BatchPolicy
from rawserve.serving.errors import UnavailableError, UnknownModelError
from rawserve.serving.jobs import Decoder
from rawserve.serving.metrics import Metrics, ModelMetrics
from rawserve.serving.reply_size import ReplySize
from rawserve.signature.errors import show
from rawserve.signature.limits import Limits
from rawserve.signature.reader import Reader


@dataclass(frozen=True, slots=True)
class Served:
    """One version, with the checks and the queue that belong to it."""

    name: str
    version: str
    model: Model
    reader: Reader
    reply_size: ReplySize
    batcher: Batcher
    metrics: ModelMetrics


DecoderFactory = Callable[[Served], Decoder]


class Route(NamedTuple):
    """The protocol that a request speaks, and the model and version that it names, if any."""

    protocol: DecoderFactory
    name: str | None
    version: str | None


@dataclass(frozen=True, slots=True)
class Policy:
    limits: Limits
    batching: Mapping[str, BatchPolicy]  # By provider.
    ignore_unknown_features: bool = False
    default_model: str | None = None
    stuck_s: float = math.inf
    require_all_models: bool = False
    check_rows: bool = True


class Registry:
    """For the event loop's thread only. `names` also holds the models that have not loaded.

    `routes` remembers what `follow` has found, until a version comes or goes. `awaited` are the models that were there
    at the start and have never loaded.
    """

    def __init__(self, policy: Policy, metrics: Metrics) -> None:
        self.policy = policy
        self.metrics = metrics
        self.names: list[str] = []
        self.awaited: set[str] = set()
        self.served: dict[str, Served] = {}
        self.routes: dict[Route, tuple[Served, Decoder]] = {}
        self.started = self.draining = False

    def readiness_problem(self) -> str | None:
        if self.draining:
            return "the service is stopping"
        if not self.started:
            return "the models are loading"
        if self.awaited and self.policy.require_all_models:
            return f"{len(self.awaited)} model(s) did not load (--require-all-models); the log says why"
        return next(filter(None, (self._trouble(served, 0) for served in self.served.values())), None)

    def liveness_problem(self) -> str | None:
        """Trouble that has kept the process unready for `stuck_s`. Only a new process will end it."""
        return next(filter(None, (self._trouble(served, self.policy.stuck_s) for served in self.served.values())), None)

    def model_ready(self, name: str) -> bool:
        return name in self.served and not self.draining and self._trouble(self.served[name], 0) is None

    def resolve(self, name: str | None) -> str:
        """The model that a request means. With no name, that is the default or the only one."""
        name = name or self._default_name()
        if name is None:
            raise UnknownModelError(
                f"several models are served ({', '.join(self.names)}); "
                "post to /models/NAME/predict, or set --default-model"
            )
        if name not in self.names:
            raise UnknownModelError(f"no model is named {show(name)}; the models are {', '.join(self.names)}")
        return name

    def find(self, name: str, version: str | None = None) -> Served:
        served = self.served.get(name)
        if served is None:
            raise UnavailableError(f"model {name} is not loaded yet; retry later")
        if version is not None and version != served.version:
            raise UnknownModelError(f"model {name} serves version {served.version}, not {show(version)}")
        return served

    def follow(self, route: Route) -> tuple[Served, Decoder]:
        served = self.find(self.resolve(route.name), route.version)
        self.routes[route] = found = served, route.protocol(served)
        return found

    def name_of(self, route: Route) -> str | None:
        """The model that a route means, if it is one of ours."""
        name = route.name or self._default_name()
        return name if name in self.names else None

    def publish(self, name: str, version: str, model: Model) -> None:
        """New requests go to this version. Those that are queued finish on the one that checked them."""
        policy, metrics = self.policy, self.metrics.of(name)
        reader = Reader(model.signature, policy.limits, ignore_unknown=policy.ignore_unknown_features)
        batching = policy.batching[model.device.provider]
        batcher = Batcher(model, replace(batching, batch=model.batch_limits(batching.batch)), metrics)
        served = Served(name, version, model, reader, ReplySize(model), batcher, metrics)
        if old := self.served.get(name):
            old.batcher.retire()
        self.served[name] = served
        self.awaited.discard(name)
        self.routes.clear()
        if name not in self.names:
            self.names.append(name)
        metrics.set_serving(version, model.device.provider)

    def forget(self, name: str) -> None:
        self.names = [other for other in self.names if other != name]
        self.awaited.discard(name)
        self.routes.clear()
        if old := self.served.pop(name, None):
            old.batcher.retire()
            old.metrics.set_serving()

    def _default_name(self) -> str | None:
        return self.policy.default_model or (self.names[0] if len(self.names) == 1 else None)

    def _trouble(self, served: Served, for_s: float) -> str | None:
        since, batcher = monotonic() - for_s, served.batcher
        if batcher.failing_since is not None and batcher.failing_since <= since:
            return f"the session of model {served.name} is failing"
        if batcher.running_since is not None and batcher.running_since + self.policy.stuck_s <= since:
            return f"a batch of model {served.name} has run for over {self.policy.stuck_s + for_s:g} s (--stuck-s)"
        return None
