"""What a run saw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# The status of a request that was sent and got no whole reply.
LOST = 0


@dataclass(frozen=True)
class Percentiles:
    p50_ms: float
    p90_ms: float
    p99_ms: float
    p999_ms: float
    max_ms: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Percentiles":
        """Each figure is a time that was really seen."""
        return cls(*(np.percentile(seconds, [50, 90, 99, 99.9, 100], method="inverted_cdf") * 1000).tolist())


@dataclass(frozen=True)
class Outcome:
    """The requests that ended with one status.

    `latency` counts from when each was due, so it holds any wait for a free connection; `since_sent` does not.
    """

    count: int
    latency: Percentiles
    since_sent: Percentiles


@dataclass(frozen=True)
class Report:
    """The counts and times of one run.

    `due` exceeds `sent` when the connections, or the generator, could not carry the rate.

    `good_in_time` leaves out the 200s that came after the run's end, which `outcomes` holds. `lag` is how late an open
    loop noticed that requests were due, and `cpu_share` is the part of a core that the generator took.
    """

    seconds: float
    due: int
    sent: int
    good_in_time: int
    outcomes: dict[int, Outcome]
    reconnections: int
    lag: Percentiles | None
    cpu_share: float

    @property
    def counts(self) -> dict[int, int]:
        return {status: outcome.count for status, outcome in self.outcomes.items()}

    @property
    def good_rate(self) -> float:
        return self.good_in_time / self.seconds

    @property
    def sent_rate(self) -> float:
        return self.sent / self.seconds
