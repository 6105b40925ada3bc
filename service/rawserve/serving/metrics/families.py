"""What each Prometheus metric is."""

from typing import Literal, NamedTuple

import numpy as np

from rawserve.serving.metrics.store import Series

SECONDS = (
    0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0
)  # fmt: skip
ROWS = tuple(float(2**power) for power in range(15))
STAGES = ("decode", "queue", "collate", "infer", "encode")
USUAL_STATUSES = (200, 400, 500, 503, 504)
"""Their series start at 0, which lets `rate` and `increase` see the first event."""

Kind = Literal["counter", "gauge", "histogram", "summary"]


class Family(NamedTuple):
    """One metric's definition.

    `labels` follow `model`, unless it is about a whole worker. A histogram's cells are its buckets, the overflow
    bucket, and the sum. A summary's are its count and its sum. A counter or a gauge is its last cell.

    `across_workers` is `maximum` for what each worker repeats, so that several look like one. A family that
    `is_by_version` has `version` as its first label, and is shown only while that version is live.
    """

    type: Kind
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()
    across_workers: np.ufunc = np.add
    has_model: bool = True
    is_by_version: bool = False


def _by_version(kind: Kind, description: str, *labels: str, buckets: tuple[float, ...] = ()) -> Family:
    across_workers = np.maximum if kind == "gauge" else np.add
    return Family(kind, description, ("version", *labels), buckets, across_workers, is_by_version=True)


FAMILIES = {
    "requests_total": Family("counter", "Prediction requests, and all other refusals, by HTTP status.", ("status",)),
    "request_duration_seconds": Family("histogram", "Time from a request's first byte to its reply.", (), SECONDS),
    "stage_duration_seconds": Family(
        "histogram", "Time that an answered request spent in a stage.", ("stage",), SECONDS
    ),
    "batch_rows": Family("histogram", "Rows in each batch that the model ran.", (), ROWS),
    "batch_squared_rows_total": Family("counter", "The sum of each batch's rows squared."),
    "queue_rows": Family("gauge", "Rows that wait for a batch."),
    "feature_values_total": Family("counter", "Values scored; a list counts each of its values.", ("feature",)),
    "feature_unknown_total": Family("counter", "Values that the feature's vocabulary lacks.", ("feature",)),
    "feature_missing_total": Family("counter", "Rows in which the feature was absent or null.", ("feature",)),
    "model_info": _by_version("gauge", "1 for each live version.", "provider"),
    "traffic_share": _by_version("gauge", "The version's share of the requests that name none."),
    "version_requests_total": _by_version("counter", "Requests that went to the version, by HTTP status.", "status"),
    "version_duration_seconds": _by_version("histogram", "Their time, from first byte to reply.", buckets=SECONDS),
    "prediction": _by_version("summary", "The values of an output that is one number a row.", "output"),
    "prediction_positive_total": _by_version("counter", "The sum of such an output's values above 0.", "output"),
    "prediction_negative_total": _by_version("counter", "The sum of those below 0, without its sign.", "output"),
    "version_feature_values_total": _by_version("counter", "Values that the version looked up.", "feature"),
    "version_feature_unknown_total": _by_version("counter", "Those that its vocabulary lacks.", "feature"),
    "distribution_total": _by_version("counter", "Rows in each bin of the baseline, sampled.", "name", "bin"),
    "distribution_baseline": _by_version("gauge", "The bin's share of the baseline's rows.", "name", "bin"),
    "distribution_baseline_rows": _by_version("gauge", "Rows that the baseline was made from."),
    "distribution_batches_total": _by_version("counter", "Batches that were counted into the bins."),
    "distribution_squared_rows_total": _by_version("counter", "The sum of each such batch's rows squared."),
    "shadow_difference": _by_version("summary", "A shadow's absolute difference from the answer, by row.", "output"),
    "shadow_skipped_total": _by_version("counter", "Rows that a shadow did not score.", "reason"),
    "schema_changed": _by_version("gauge", "1 if this breaks clients of the version before.", "feature"),
    "prediction_log_lines_total": Family("counter", "Rows written to the prediction log."),
    "prediction_log_dropped_total": Family("counter", "Rows that the prediction log dropped.", ("reason",)),
    "model_loads_total": Family("counter", "Attempts to load a model file.", ("result",), (), np.maximum),
    "loop_lag_seconds": Family("histogram", "How late the event loop was for a timer.", (), SECONDS, has_model=False),
    "connections": Family("gauge", "Open connections.", has_model=False),
    "held_bytes": Family("gauge", "Bytes held for large uploads or replies.", ("use",), has_model=False),
    "dropped_connections_total": Family("counter", "Connections cut with no status.", ("reason",), has_model=False),
    "task_failures_total": Family("counter", "Failures of background work.", ("task",), has_model=False),
    "worker_restarts_total": Family("counter", "Workers that ended, or were ended.", has_model=False),
    "lost_log_lines_total": Family("counter", "Log lines that could not be written.", has_model=False),
}


def series_of(metric: str, *labels: str) -> Series:
    family = FAMILIES[metric]
    return Series(metric, labels, {"histogram": len(family.buckets) + 2, "summary": 2}.get(family.type, 1))
