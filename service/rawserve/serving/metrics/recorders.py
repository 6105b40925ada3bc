"""What a model and its versions record. A model's series outlive its versions."""

from collections.abc import Iterable, Sequence
from time import monotonic
from typing import Literal, NamedTuple, get_args
from weakref import WeakSet

import numpy as np

from rawserve._core import Tally
from rawserve.artifact.drift import BinCounter, Counts
from rawserve.artifact.manifest import Manifest
from rawserve.artifact.parameters import single_numbers
from rawserve.artifact.predictions import Arrays
from rawserve.serving.jobs import Job
from rawserve.serving.metrics.distributions import DistributionMetrics, SamplingBudget, hide_others
from rawserve.serving.metrics.families import FAMILIES, SECONDS, STAGES, USUAL_STATUSES, series_of
from rawserve.serving.metrics.store import Cells, CellStore, Series
from rawserve.serving.metrics.version_slots import VersionSlot
from rawserve.signature.batch import Batch


class ModelMetrics:
    def __init__(self, store: CellStore, model: str) -> None:
        self.store = store
        self.model = model
        self._duration = self.histogram("request_duration_seconds")
        self._statuses = {status: self.cells("requests_total", str(status)) for status in USUAL_STATUSES}
        self._loads = {result: self.cells("model_loads_total", result) for result in ("success", "failure")}

    def series(self, metric: str, *labels: str) -> Series:
        return series_of(metric, self.model, *labels)

    def cells(self, metric: str, *labels: str) -> Cells:
        return self.store.cells(self.series(metric, *labels))

    def histogram(self, metric: str, *labels: str) -> Tally:
        return Tally(np.asarray(self.cells(metric, *labels)), FAMILIES[metric].buckets)

    def record_refusal(self, status: int, duration_s: float) -> None:
        if status not in self._statuses:
            self._statuses[status] = self.cells("requests_total", str(status))
        self._statuses[status][0] += 1
        self._duration.observe([(duration_s,)])

    def record_load(self, result: Literal["success", "failure"]) -> None:
        self._loads[result][0] += 1


SkipReason = Literal["busy", "refused", "failed"]
_SIGNS = np.array([[1.0], [-1.0]])


class Observation(NamedTuple):
    """What a shadow's batch adds to its version's metrics, without the batch's tensors."""

    lookups: list[int]
    summarised: list[np.ndarray]
    bins: Counts | None


class VersionMetrics:
    """The metric cells that one version's batches add to.

    Series that a batch records together lie side by side, so that the core adds to them in one call.
    """

    def __init__(
        self, model: ModelMetrics, slot: VersionSlot, manifest: Manifest, budgets: WeakSet[SamplingBudget]
    ) -> None:
        self.of_model = model
        self.queue_rows = model.cells("queue_rows")
        self.output_names = [output.name for output in manifest.outputs]
        self._slot = slot
        self._model_answers = model.cells("requests_total", "200")
        self._statuses = {status: self.cells("version_requests_total", str(status)) for status in USUAL_STATUSES}
        duration = slot.series("version_duration_seconds")
        decode, queue, collate, infer, encode = [model.series("stage_duration_seconds", stage) for stage in STAGES]
        self._duration = self._tally([duration], SECONDS)
        self._own_times = self._tally([model.series("request_duration_seconds"), duration, decode, queue], SECONDS)
        self._shared_times = self._tally([collate, infer, encode], SECONDS)
        self._batch_rows = model.histogram("batch_rows")
        self._squared_rows = model.cells("batch_squared_rows_total")
        kinds = "feature_values_total", "feature_missing_total"
        counts = [model.series(kind, feature.name) for kind in kinds for feature in manifest.features]
        self._features = self._tally(counts + [model.series("feature_unknown_total", at) for at in manifest.counted])
        numbers = single_numbers(manifest.outputs)
        self._summarised = [self.output_names.index(name) for name in numbers]
        halves = "prediction_positive_total", "prediction_negative_total"
        self._predictions = self._tally(
            [slot.series(metric, name)._replace(width=2) for name in numbers for metric in ("prediction", *halves)]
        )
        positions = {feature.name: position for position, feature in enumerate(manifest.features)}
        self._counted = [positions[name] for name in manifest.counted]
        kinds = "version_feature_values_total", "version_feature_unknown_total"
        self._lookups = self._tally([slot.series(kind, name) for kind in kinds for name in manifest.counted])
        self._distributions = None
        counter = BinCounter(manifest)
        hide_others(model.store, slot, counter.baseline.distributions)
        if counter.baseline.distributions:
            self._distributions = DistributionMetrics(model.store, slot, counter, SamplingBudget(budgets, monotonic()))
        self._gauges: list[Cells] = []
        self._schema_changes: list[Cells] = []

    def cells(self, metric: str, *labels: str) -> Cells:
        return self.of_model.store.cells(self._slot.series(metric, *labels))

    def record_batch(self, batch: Batch, unknown: Sequence[int], arrays: Arrays) -> None:
        self._batch_rows.observe([(batch.rows,)])
        self._squared_rows[0] += batch.rows**2
        self._features.add([*batch.present, *batch.missing, *unknown])
        self._lookups.add(self._looked_up(batch, unknown))
        self._predictions.summarise(self._with_halves(arrays))
        if self._distributions is not None:
            self._distributions.sample(batch, arrays)

    def observe(self, batch: Batch, unknown: Sequence[int], arrays: Arrays) -> Observation:
        """Safe on any thread. Every batch is counted into the bins, since a shadow has its own budget of time."""
        bins = None if self._distributions is None else self._distributions.counter.count(batch, arrays)
        return Observation(self._looked_up(batch, unknown), self._with_halves(arrays), bins)

    def record_observation(self, observation: Observation) -> None:
        self._lookups.add(observation.lookups)
        self._predictions.summarise(observation.summarised)
        if self._distributions is not None and observation.bins is not None:
            self._distributions.add(observation.bins)

    def record_answers(self, jobs: Sequence[Job], collate_s: float, infer_s: float, encode_s: float) -> None:
        """The requests that one batch answered, and the time that they spent in it together."""
        now = monotonic()
        left_queue = now - collate_s - infer_s - encode_s
        self._model_answers[0] += len(jobs)
        self._statuses[200][0] += len(jobs)
        self._own_times.observe(
            [
                ((duration := now - job.began), duration, job.queued_at - job.received, left_queue - job.queued_at)
                for job in jobs
            ]
        )
        self._shared_times.observe([(collate_s, infer_s, encode_s)], len(jobs))

    def record_refusal(self, status: int, duration_s: float) -> None:
        self.of_model.record_refusal(status, duration_s)
        if status not in self._statuses:
            self._statuses[status] = self.cells("version_requests_total", str(status))
        self._statuses[status][0] += 1
        self._duration.observe([(duration_s,)])

    def set_live(self, provider: str, share: float) -> None:
        self._gauges = info, own_share = [self.cells("model_info", provider), self.cells("traffic_share")]
        info[0], own_share[0] = 1, share

    def set_gone(self) -> None:
        for cells in self._gauges + self._schema_changes:
            cells[0] = 0

    def set_schema_changes(self, names: Iterable[str]) -> None:
        for cells in self._schema_changes:
            cells[0] = 0
        self._schema_changes = [self.cells("schema_changed", name) for name in names]
        for cells in self._schema_changes:
            cells[0] = 1

    def _looked_up(self, batch: Batch, unknown: Sequence[int]) -> list[int]:
        return [*map(batch.present.__getitem__, self._counted), *unknown]

    def _with_halves(self, arrays: Arrays) -> list[np.ndarray]:
        """Each output that is one number a row, then its positive part, then its negative part without the sign."""
        found: list[np.ndarray] = []
        for position in self._summarised:
            halves = np.maximum(arrays[position].ravel() * _SIGNS, 0.0)
            found += arrays[position], halves[0], halves[1]
        return found

    def _tally(self, series: list[Series], buckets: Sequence[float] = ()) -> Tally:
        return Tally(np.asarray(self.of_model.store.cells(*series)), buckets)


class ShadowMetrics:
    def __init__(self, version: VersionMetrics) -> None:
        self._version = version
        self.skipped = {reason: version.cells("shadow_skipped_total", reason) for reason in get_args(SkipReason)}

    def record(self, observations: Iterable[Observation], differences: dict[int, tuple[int, float]]) -> None:
        for observation in observations:
            self._version.record_observation(observation)
        for position, (rows, total) in differences.items():
            cells = self._version.cells("shadow_difference", self._version.output_names[position])
            cells[0] += rows
            cells[1] += total
