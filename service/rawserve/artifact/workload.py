"""What kind of work a graph holds, as far as that decides where it should run."""

from contextlib import suppress
from pathlib import Path

from rawserve.artifact.protobuf import graph_nodes, open_model

NETWORK_OPERATORS = frozenset(
    {"Attention", "Conv", "ConvTranspose", "Einsum", "FusedMatMul", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}
)
_CPU_PREDICTORS = ("TreeEnsemble", "SVM", "LinearClassifier", "LinearRegressor")
"""The CUDA provider has none of these."""


def cpu_only_work(path: Path) -> str | None:
    """The operator that does the graph's work, if it has no network and a GPU would only add a round trip."""
    with suppress(OSError, ValueError), open_model(path) as model:
        operators = [node.operator for node in graph_nodes(model)]
        if NETWORK_OPERATORS.isdisjoint(operators):
            return next((operator for operator in operators if operator.startswith(_CPU_PREDICTORS)), None)
    return None
