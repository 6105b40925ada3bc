"""The preprocessing that a user would write by hand for a peer: rows to tensors, with no checks."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]
_DTYPES = {"tensor(int64)": np.int64, "tensor(float)": np.float32, "tensor(string)": object}


class Scorer:
    """Runs a model file on one thread."""

    def __init__(self, path: str) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._inputs: list[Any] = [
            (tensor.name, *tensor.name.partition("__")[::2], _DTYPES[tensor.type])
            for tensor in self._session.get_inputs()
        ]
        self._features = list(dict.fromkeys(feature for _, feature, _, _ in self._inputs))
        row: Any = msgspec.defstruct("Row", self._features, gc=False)
        self.decode = msgspec.json.Decoder(msgspec.defstruct("Request", [("instances", list[row])])).decode

    def collate(self, rows: list[dict[str, Any]]) -> Tensors:
        return self._tensors(map(itemgetter(*self._features), rows))

    def run(self, tensors: Tensors) -> NDArray[np.float32]:
        scores: NDArray[np.float32] = self._session.run(["score"], tensors)[0]
        return scores

    def run_together(self, requests: Sequence[Any]) -> list[NDArray[np.float32]]:
        """Score decoded requests as one batch, and give each its own scores."""
        groups = [request.instances for request in requests]
        scores = self.run(self._tensors(map(msgspec.structs.astuple, chain.from_iterable(groups))))
        return [scores[start:end] for start, end in pairwise(accumulate(map(len, groups), initial=0))]

    def _tensors(self, rows: Iterable[tuple[Any, ...]]) -> Tensors:
        columns = dict(zip(self._features, zip(*rows, strict=True), strict=True))
        tensors = {}
        for name, feature, part, dtype in self._inputs:
            column: Any = columns[feature]
            if part == "values":
                column = list(chain.from_iterable(column))
            elif part == "offsets":
                column = list(accumulate(map(len, column), initial=0))
            tensors[name] = np.array(column, dtype)
        return tensors
