"""The preprocessing that a user would write by hand for a peer: rows to tensors, with no checks."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import onnxruntime as ort
from msgspec.structs import astuple
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]
_DTYPES = {"tensor(int64)": np.int64, "tensor(float)": np.float32, "tensor(string)": object}


class Scorer:
    """Runs a model file in stock ONNX Runtime, on one thread or on the first GPU."""

    def __init__(self, path: str, device: str = "cpu") -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        providers: list[Any] = ["CPUExecutionProvider"]
        if device != "cpu":
            ort.preload_dlls()
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
        self._session = ort.InferenceSession(path, options, providers)
        if len(self._session.get_providers()) != len(providers):
            raise RuntimeError("the CUDA provider did not start")
        self._inputs: list[Any] = [
            (tensor.name, *tensor.name.partition("__")[::2], _DTYPES[tensor.type])
            for tensor in self._session.get_inputs()
        ]
        self._features = list(dict.fromkeys(feature for _, feature, _, _ in self._inputs))
        row: Any = msgspec.defstruct("Row", [(name, Any, None) for name in self._features], gc=False)
        fields: Any = [("instances", list[row]), ("context", Any, None), ("parameters", Any, None)]
        self.decode = msgspec.json.Decoder(msgspec.defstruct("Request", fields)).decode

    def collate(self, rows: list[dict[str, Any]]) -> Tensors:
        return self._tensors(map(itemgetter(*self._features), rows))

    def answer(self, request: dict[str, Any]) -> NDArray[np.float32]:
        """Score a request that was decoded as plain dicts."""
        if "context" not in request:
            return self.run(self.collate(request["instances"]))
        rows = (tuple(map(row.get, self._features)) for row in request["instances"])
        return self._shortlist(rows, request["context"], request["parameters"])

    def run(self, tensors: Tensors) -> NDArray[np.float32]:
        scores: NDArray[np.float32] = self._session.run(["score"], tensors)[0]
        return scores

    def run_together(self, requests: Sequence[Any]) -> list[NDArray[np.float32]]:
        """Score decoded requests as one batch, and give each its own scores."""
        if requests[0].context:
            return [self._shortlist(map(astuple, each.instances), each.context, each.parameters) for each in requests]
        groups = [request.instances for request in requests]
        scores = self.run(self._tensors(map(astuple, chain.from_iterable(groups))))
        return [scores[start:end] for start, end in pairwise(accumulate(map(len, groups), initial=0))]

    def _shortlist(self, rows: Iterable[tuple[Any, ...]], context: Any, parameters: Any) -> NDArray[np.float32]:
        """The best scores, highest first. A batch of so many rows gains nothing from another request's."""
        scores = self.run(self._tensors(rows, context))
        return scores[np.argsort(-scores)[: parameters["top_k"]]]

    def _tensors(self, rows: Iterable[tuple[Any, ...]], context: Any = ()) -> Tensors:
        columns = dict(zip(self._features, zip(*rows, strict=True), strict=True))
        tensors = {}
        for name, feature, part, dtype in self._inputs:
            column: Any = columns[feature]
            if feature in context and part == "offsets":
                column = np.arange(len(column) + 1) * len(context[feature])
            elif feature in context:
                column = np.tile(np.array(context[feature], dtype), len(column))
            elif part == "values":
                column = list(chain.from_iterable(column))
            elif part == "offsets":
                column = list(accumulate(map(len, column), initial=0))
            tensors[name] = np.asarray(column, dtype)
        return tensors
