"""A process's metrics, and how all the workers' are scraped."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal
from weakref import WeakSet

import numpy as np
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from rawserve._core import Tally
from rawserve.artifact.manifest import Manifest
from rawserve.serving.metrics.distributions import SamplingBudget, by_bin
from rawserve.serving.metrics.families import FAMILIES, SECONDS, Family, series_of
from rawserve.serving.metrics.recorders import ModelMetrics, VersionMetrics
from rawserve.serving.metrics.store import CellStore, Region
from rawserve.serving.metrics.version_slots import VersionSlots, series_by_version

_BUDGETS = ("uploads", "replies")
_DROPS = ("handshake", "slow_reader")


class WorkerMetrics:
    """The series that are about no model."""

    def __init__(self, store: CellStore) -> None:
        self._store = store
        self._lag = Tally(np.asarray(store.cells(series_of("loop_lag_seconds"))), SECONDS)
        self._gauges = store.cells(series_of("connections"), *(series_of("held_bytes", use) for use in _BUDGETS))
        self._drops = {reason: store.cells(series_of("dropped_connections_total", reason)) for reason in _DROPS}
        self._restarts = store.cells(series_of("worker_restarts_total"))
        self._lost_lines = store.cells(series_of("lost_log_lines_total"))
        self.record_task_failures("loop", 0)

    def record_tick(self, lag_s: float, upload_bytes: int, reply_bytes: int) -> None:
        self._lag.observe([(lag_s,)])
        self._gauges[1], self._gauges[2] = upload_bytes, reply_bytes

    def record_connections(self, count: int) -> None:
        self._gauges[0] = count

    def fewest_connections(self) -> float:
        """The least that any worker has recorded. One that has not started has none."""
        gauges = (
            (cells[0] for series, cells in each if series.metric == "connections") for each in self._store.regions
        )
        return min(next(gauge, 0) for gauge in gauges)

    def record_drop(self, reason: Literal["handshake", "slow_reader"]) -> None:
        self._drops[reason][0] += 1

    def record_task_failures(self, task: str, count: int = 1) -> None:
        self._store.cells(series_of("task_failures_total", task))[0] += count

    def record_restart(self) -> None:
        self._restarts[0] += 1

    def record_lost_line(self) -> None:
        self._lost_lines[0] += 1


class Metrics(Collector):
    def __init__(self, store: CellStore) -> None:
        self._store = store
        self._models: dict[str, ModelMetrics] = {}
        self._slots = VersionSlots(store)
        self._budgets: WeakSet[SamplingBudget] = WeakSet()
        self.worker = WorkerMetrics(store)

    def of(self, model: str) -> ModelMetrics:
        """`model` is a name from the repository, never from a client."""
        if model not in self._models:
            self._models[model] = ModelMetrics(self._store, model)
        return self._models[model]

    def of_version(self, model: str, version: str, manifest: Manifest) -> VersionMetrics:
        return VersionMetrics(self.of(model), self._slots.take(model, version), manifest, self._budgets)

    def scrape(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        totals: dict[str, dict[tuple[str, ...], list[float]]] = defaultdict(dict)
        for series, cells in by_bin(series_by_version(self._store.regions)):
            total = totals[series.metric].get(series.labels, 0.0)
            totals[series.metric][series.labels] = FAMILIES[series.metric].across_workers(total, cells).tolist()
        for name in ("model_info", "schema_changed"):
            totals[name] = {labels: values for labels, values in totals[name].items() if values[0]}
        for name, family in FAMILIES.items():
            yield _expose(f"rawserve_{name}", family, totals[name])


def clear_gauges(region: Region) -> None:
    """For a worker that has ended. Its counts stay."""
    for series, cells in region:
        if series.metric in FAMILIES and FAMILIES[series.metric].type == "gauge":
            cells[0] = 0


def _expose(name: str, family: Family, totals: dict[tuple[str, ...], list[float]]) -> Metric:
    names = ("model", *family.labels) if family.has_model else family.labels
    if family.type == "histogram":
        histogram = HistogramMetricFamily(name, family.help, labels=names)
        bounds = [*map(floatToGoString, family.buckets), "+Inf"]
        for labels, cells in totals.items():
            histogram.add_metric(labels, list(zip(bounds, accumulate(cells[:-1]), strict=True)), cells[-1])
        return histogram
    if family.type == "summary":
        summary = SummaryMetricFamily(name, family.help, labels=names)
        for labels, (count, total) in totals.items():
            summary.add_metric(labels, int(count), total)
        return summary
    metric = (CounterMetricFamily if family.type == "counter" else GaugeMetricFamily)(name, family.help, labels=names)
    for labels, cells in totals.items():
        metric.add_metric(labels, cells[-1])
    return metric
