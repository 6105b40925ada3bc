"""The `model.py` of Triton's Python backend."""

import gc
import os
from typing import Any

import triton_python_backend_utils as backend

from loadtest.peers.scoring import Scorer


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self._scorer = Scorer(os.environ["MODEL_FILE"])
        self._score = self._score_rows if arguments["model_name"] == "rows" else self._score_tensors
        gc.freeze()

    def execute(self, requests: list[Any]) -> list[Any]:
        return [backend.InferenceResponse([backend.Tensor("score", scores)]) for scores in self._score(requests)]

    def _score_rows(self, requests: list[Any]) -> list[Any]:
        bodies = [self._scorer.decode(request.inputs()[0].as_numpy().tobytes()) for request in requests]
        return [scores[None] for scores in self._scorer.run_together(bodies)]

    def _score_tensors(self, requests: list[Any]) -> list[Any]:
        feeds = ({tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests)
        return [self._scorer.run({name: _as_text(array) for name, array in feed.items()}) for feed in feeds]


def _as_text(array: Any) -> Any:
    """ONNX Runtime would take a `bytes` object's repr for its text."""
    if array.dtype == object:
        array[:] = list(map(bytes.decode, array))
    return array
