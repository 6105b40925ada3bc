"""The metrics of one model name. They outlive its versions."""

from typing import Literal

import numpy as np

from rawserve._core import Tally
from rawserve.serving.metric_families import FAMILIES, USUAL_STATUSES, series_of
from rawserve.serving.metric_store import Cells, CellStore, Series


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
