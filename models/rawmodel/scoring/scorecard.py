"""How well a model's answers match the label in a file, in memory that does not grow with the rows."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.features.profiling.labels import Target
from rawmodel.readers.chunks import Chunk
from rawserve.artifact.manifest import Label
from rawserve.signature.errors import show

_OUTPUTS = {"binary": "score", "multiclass": "probabilities", "regression": "value"}
_LEAST_PROBABILITY = 2.0**-24  # The nearest that a float32 gets to 1.
_LOGIT_BINS, _LARGEST_LOGIT = 2**18, 32.0


class Scorecard:
    """Compares a model's answers with the labels, a batch at a time.

    AUC comes from a histogram of logits: two scores in one bin, 0.00024 wide, count as a tie.
    """

    def __init__(self, label: Label) -> None:
        self.label, self.output = label, _OUTPUTS[label.task]
        self._rows = self._unlabelled = self._strangers = 0
        self._first_stranger: object = None
        self._sums: Counter[str] = Counter()
        self._bins = np.zeros((2, _LOGIT_BINS), np.int64)

    def labels_of(self, chunk: Chunk) -> list[Any]:
        name = self.label.column
        return chunk.plain_values(name) if self.label.task == "regression" else chunk.column(name).values()

    def add(self, labels: Sequence[Any], answers: NDArray[Any]) -> None:
        targets = self._targets(labels)
        gaps = np.isnan(targets)
        for value in (labels[index] for index in np.flatnonzero(gaps).tolist()):
            if value is None or value != value or not str(value).strip():
                self._unlabelled += 1
            else:
                self._first_stranger = self._first_stranger if self._strangers else value
                self._strangers += 1
        self._rows += int((~gaps).sum())
        for name, values in self._measure(targets[~gaps], answers[~gaps].astype(np.float64)).items():
            self._sums[name] += values.sum().item()

    def summary(self) -> str | None:
        if not self._rows:
            return None
        scores = {name: total / self._rows for name, total in self._sums.items()}
        if "RMSE" in scores:
            scores["RMSE"] = math.sqrt(scores["RMSE"])
        negatives, positives = self._bins.astype(np.float64)
        if pairs := negatives.sum() * positives.sum():
            scores = {"AUC": positives @ (negatives.cumsum() - negatives / 2) / pairs, **scores}
        skipped = f" ({self._unlabelled:,} with no label left out)" * bool(self._unlabelled)
        figures = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
        return f"against {show(self.label.column)} on {self._rows:,} row(s){skipped}: {figures}"

    def warnings(self) -> Iterator[str]:
        if self._strangers:
            classes = ", ".join(map(show, self.label.classes[:6])) + ", ..." * (len(self.label.classes) > 6)
            yield (
                f"the score leaves out {self._strangers:,} row(s) whose {show(self.label.column)}, such as "
                f"{show(self._first_stranger)}, is not " + (f"one of the model's: {classes}" if classes else "a number")
            )

    def _targets(self, labels: Sequence[Any]) -> NDArray[Any]:
        """NaN where a label is of no use. Predictions do not need it, so it never stops them."""
        if any(issubclass(each, list | Mapping) for each in set(map(type, labels))):
            labels = [None if isinstance(value, list | Mapping) else value for value in labels]
        targets = np.array(Target(self.label, ()).read_values(labels), np.float64)
        return np.where(np.isfinite(targets), targets, np.nan)

    def _measure(self, targets: NDArray[Any], answers: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Each row's share of each score."""
        if self.label.task == "regression":
            return {"RMSE": (answers - targets) ** 2, "mean absolute error": np.abs(answers - targets)}
        classes = targets.astype(np.int64)
        if self.label.task == "binary":
            with np.errstate(divide="ignore"):
                logits = (np.log(answers) - np.log1p(-answers)).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
            bins = ((logits / _LARGEST_LOGIT + 1) / 2 * (_LOGIT_BINS - 1)).astype(np.int64)
            np.add.at(self._bins, (classes, bins), 1)
            answers = np.stack([1 - answers, answers], 1)
        given = answers[np.arange(len(classes)), classes].clip(_LEAST_PROBABILITY)
        return {"accuracy": answers.argmax(1) == classes, "log loss": -np.log(given)}
