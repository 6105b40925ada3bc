"""Folds a traced graph's constants and drops its dead nodes, in time that follows its size."""

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from onnxscript import optimizer

MOST_REWRITTEN_NODES = 2000
"""One of ONNX Script's rewrite rules reads the whole graph for each node. A larger graph goes without the rules."""


def simplify(program: torch.onnx.ONNXProgram) -> None:
    if len(program.model.graph) <= MOST_REWRITTEN_NODES:
        program.optimize()
        return
    optimizer.inline(program.model)
    optimizer.fold_constants_ir(program.model, onnx_shape_inference=True)
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.RemoveUnusedFunctionsPass(),  # type: ignore[no-untyped-call]
        common.RemoveUnusedOpsetsPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.LiftSubgraphInitializersToMainGraphPass(),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.OutputFixPass(),
        common.NameFixPass(),
    )(program.model)
