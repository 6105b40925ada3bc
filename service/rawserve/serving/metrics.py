"""The Prometheus metrics: what they are, how they are recorded and how they are scraped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from time import monotonic
from typing import Literal, NamedTuple

import numpy as np
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from rawserve._core import Tally
from rawserve.artifact.model import Model
from rawserve.serving.jobs import Job
from rawserve.serving.metric_store import Cells, CellStore, Region, Series
from rawserve.signature.batch import Batch

SECONDS = (
    0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0
)  # fmt: skip
ROWS = tuple(float(2**power) for power in range(15))
STAGES = ("decode", "queue", "collate", "infer", "encode")
_BUDGETS = ("uploads", "replies")
_DROPS = ("handshake", "slow_reader")


class Family(NamedTuple):
    """`labels` follow `model`, unless it is about a whole worker. A histogram's cells are its buckets, the overflow
    bucket, and the sum.

    `across_workers` is `maximum` for what each worker repeats, so that several look like one.
    """

    type: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()
    across_workers: np.ufunc = np.add
    has_model: bool = True


FAMILIES = {
    "requests_total": Family("counter", "Prediction requests, and all other refusals, by HTTP status.", ("status",)),
    "request_duration_seconds": Family("histogram", "Time from a request's first byte to its reply.", (), SECONDS),
    "stage_duration_seconds": Family(
        "histogram", "Time that an answered request spent in a stage.", ("stage",), SECONDS
    ),
    "batch_rows": Family("histogram", "Rows in each batch that the model ran.", (), ROWS),
    "queue_rows": Family("gauge", "Rows that wait for a batch."),
    "feature_values_total": Family("counter", "Values scored; a list counts each of its values.", ("feature",)),
    "feature_unknown_total": Family("counter", "Values that the feature's vocabulary lacks.", ("feature",)),
    "feature_missing_total": Family("counter", "Rows in which the feature was absent or null.", ("feature",)),
    "model_info": Family("gauge", "1 for the version that serves.", ("version", "provider"), (), np.maximum),
    "model_loads_total": Family("counter", "Attempts to load a model file.", ("result",), (), np.maximum),
    "loop_lag_seconds": Family("histogram", "How late the event loop was for a timer.", (), SECONDS, has_model=False),
    "connections": Family("gauge", "Open connections.", has_model=False),
    "held_bytes": Family("gauge", "Bytes held for large uploads or replies.", ("use",), has_model=False),
    "dropped_connections_total": Family("counter", "Connections cut with no status.", ("reason",), has_model=False),
    "task_failures_total": Family("counter", "Failures of background work.", ("task",), has_model=False),
    "worker_restarts_total": Family("counter", "Workers that ended, or were ended.", has_model=False),
    "lost_log_lines_total": Family("counter", "Log lines that could not be written.", has_model=False),
}


def _series(metric: str, *labels: str) -> Series:
    buckets = FAMILIES[metric].buckets
    return Series(metric, labels, len(buckets) + 2 if buckets else 1)


class WorkerMetrics:
    """The series that are about no model."""

    def __init__(self, store: CellStore) -> None:
        self._store = store
        self._lag = Tally(np.asarray(store.cells(_series("loop_lag_seconds"))), SECONDS)
        self._gauges = store.cells(_series("connections"), *(_series("held_bytes", use) for use in _BUDGETS))
        self._drops = {reason: store.cells(_series("dropped_connections_total", reason)) for reason in _DROPS}
        self._restarts = store.cells(_series("worker_restarts_total"))
        self._lost_lines = store.cells(_series("lost_log_lines_total"))
        self.record_task_failures("loop", 0)

    def record_tick(self, lag_s: float, connections: int, upload_bytes: int, reply_bytes: int) -> None:
        self._lag.observe([(lag_s,)])
        self._gauges[0], self._gauges[1], self._gauges[2] = connections, upload_bytes, reply_bytes

    def record_drop(self, reason: Literal["handshake", "slow_reader"]) -> None:
        self._drops[reason][0] += 1

    def record_task_failures(self, task: str, count: int = 1) -> None:
        self._store.cells(_series("task_failures_total", task))[0] += count

    def record_restart(self) -> None:
        self._restarts[0] += 1

    def record_lost_line(self) -> None:
        self._lost_lines[0] += 1


class FeatureMetrics:
    """What one model version's batches held."""

    def __init__(self, metrics: "ModelMetrics", model: Model) -> None:
        features = model.signature.features
        series = [
            metrics.series(name, feature.name)
            for name in ("feature_values_total", "feature_missing_total")
            for feature in features
        ]
        series += [metrics.series("feature_unknown_total", name) for name in model.manifest.counted]
        self._counts = Tally(np.asarray(metrics.store.cells(*series)))
        self._batch_rows = metrics.histogram("batch_rows")

    def record(self, batch: Batch, unknown: Sequence[int]) -> None:
        self._batch_rows.observe([(batch.rows,)])
        self._counts.add([*batch.present, *batch.missing, *unknown])


class ModelMetrics:
    """The series of one model name. They outlive its versions."""

    def __init__(self, store: CellStore, model: str) -> None:
        self.store = store
        self.model = model
        self.queue_rows = self.cells("queue_rows")
        self._duration = self.histogram("request_duration_seconds")
        times = [self.series("request_duration_seconds"), *(self.series("stage_duration_seconds", at) for at in STAGES)]
        self._duration_and_stages = Tally(np.asarray(store.cells(*times)), SECONDS)
        # A series that starts at 0 lets `rate` and `increase` see its first event.
        self._statuses = {status: self.cells("requests_total", str(status)) for status in (200, 400, 500, 503, 504)}
        self._loads = {result: self.cells("model_loads_total", result) for result in ("success", "failure")}
        self._info: Cells | None = None

    def series(self, metric: str, *labels: str) -> Series:
        return _series(metric, self.model, *labels)

    def cells(self, metric: str, *labels: str) -> Cells:
        return self.store.cells(self.series(metric, *labels))

    def histogram(self, metric: str, *labels: str) -> Tally:
        return Tally(np.asarray(self.cells(metric, *labels)), FAMILIES[metric].buckets)

    def record_answers(self, jobs: Sequence[Job], collate_s: float, infer_s: float, encode_s: float) -> None:
        """The requests that one batch answered, and the time that they spent in it together."""
        now = monotonic()
        left_queue = now - collate_s - infer_s - encode_s
        self._statuses[200][0] += len(jobs)
        self._duration_and_stages.observe(
            [
                (
                    now - job.began,
                    job.queued_at - job.received,
                    left_queue - job.queued_at,
                    collate_s,
                    infer_s,
                    encode_s,
                )
                for job in jobs
            ]
        )

    def record_refusal(self, status: int, duration_s: float) -> None:
        if status not in self._statuses:
            self._statuses[status] = self.cells("requests_total", str(status))
        self._statuses[status][0] += 1
        self._duration.observe([(duration_s,)])

    def record_load(self, result: Literal["success", "failure"]) -> None:
        self._loads[result][0] += 1

    def set_serving(self, *version_and_provider: str) -> None:
        """With no arguments, nothing serves under this name."""
        if self._info is not None:
            self._info[0] = 0
        self._info = self.cells("model_info", *version_and_provider) if version_and_provider else None
        if self._info is not None:
            self._info[0] = 1


class Metrics(Collector):
    def __init__(self, store: CellStore) -> None:
        self._store = store
        self._models: dict[str, ModelMetrics] = {}
        self.worker = WorkerMetrics(store)

    def of(self, model: str) -> ModelMetrics:
        """`model` is a name from the repository, never from a client."""
        if model not in self._models:
            self._models[model] = ModelMetrics(self._store, model)
        return self._models[model]

    def scrape(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        totals: dict[str, dict[tuple[str, ...], list[float]]] = defaultdict(dict)
        for region in self._store.regions:
            for series, cells in region:
                total = totals[series.metric].get(series.labels, 0.0)
                totals[series.metric][series.labels] = FAMILIES[series.metric].across_workers(total, cells).tolist()
        totals["model_info"] = {labels: [1] for labels, values in totals["model_info"].items() if values[0]}
        for name, family in FAMILIES.items():
            yield _expose(f"rawserve_{name}", family, totals[name])


def clear_gauges(region: Region) -> None:
    """For a worker that has ended. Its counts stay."""
    for series, cells in region:
        if FAMILIES[series.metric].type == "gauge":
            cells[0] = 0


def _expose(name: str, family: Family, totals: dict[tuple[str, ...], list[float]]) -> Metric:
    names = ("model", *family.labels) if family.has_model else family.labels
    if family.type == "histogram":
        histogram = HistogramMetricFamily(name, family.help, labels=names)
        bounds = [*map(floatToGoString, family.buckets), "+Inf"]
        for labels, cells in totals.items():
            histogram.add_metric(labels, list(zip(bounds, accumulate(cells[:-1]), strict=True)), cells[-1])
        return histogram
    metric = (CounterMetricFamily if family.type == "counter" else GaugeMetricFamily)(name, family.help, labels=names)
    for labels, cells in totals.items():
        metric.add_metric(labels, cells[0])
    return metric
