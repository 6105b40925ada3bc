"""The preprocessing that a user would write by hand for a peer: rows to tensors, with no checks."""

import os
from itertools import accumulate, chain
from typing import Any

import numpy as np
import onnxruntime as ort


class Scorer:
    """Runs the file that `MODEL_FILE` names, on one thread."""

    def __init__(self) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = ort.InferenceSession(os.environ["MODEL_FILE"], options, ["CPUExecutionProvider"])
        dtypes = {"tensor(int64)": np.int64, "tensor(float)": np.float32, "tensor(string)": object}
        self._inputs = {tensor.name: dtypes[tensor.type] for tensor in self._session.get_inputs()}

    def score(self, rows: list[dict[str, Any]]) -> list[float]:
        tensors = {}
        for name, dtype in self._inputs.items():
            feature, _, part = name.partition("__")
            column: Any = [row[feature] for row in rows]
            if part == "values":
                column = list(chain.from_iterable(column))
            elif part == "offsets":
                column = list(accumulate(map(len, column), initial=0))
            tensors[name] = np.array(column, dtype)
        scores: list[float] = self._session.run(["score"], tensors)[0].tolist()
        return scores
