"""The steps around PyTorch's exporter: preparing the user's module, and inspecting and simplifying the result."""

import gc
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from onnxscript import optimizer

from rawmodel.errors import ExportError

LEAST_FREE_SIZE, LARGEST_SIZE = 3, 2**31 - 1
MOST_REWRITTEN_NODES = 2000
"""One of ONNX Script's rewrite rules reads the whole graph for each node. A larger graph goes without the rules."""


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    if not isinstance(model, torch.nn.Module):
        raise ExportError(f"export takes a torch.nn.Module and then a path, not a {type(model).__name__}")
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(compiled) if (compiled := getattr(model, "_orig_mod", None)) is not None else model


@contextmanager
def evaluating_on_cpu(model: torch.nn.Module) -> Iterator[None]:
    """Swaps CPU copies in and the very same tensors back, so that an optimiser which holds them still works."""
    modes = [(module, module.training) for module in model.modules()]
    holders: list[Any] = [held for module, _ in modes for held in (module._parameters, module._buffers, vars(module))]
    away = [
        (held, name, tensor)
        for held in holders
        for name, tensor in held.items()
        if isinstance(tensor, torch.Tensor) and tensor.device.type != "cpu"
    ]
    try:
        copies: dict[int, torch.Tensor] = {}
        for held, name, tensor in away:
            if id(tensor) not in copies:
                copy = tensor.detach().cpu()
                is_parameter = isinstance(tensor, torch.nn.Parameter)
                copies[id(tensor)] = torch.nn.Parameter(copy, tensor.requires_grad) if is_parameter else copy
            held[name] = copies[id(tensor)]
        model.eval()
        yield
    finally:
        for held, name, tensor in away:
            held[name] = tensor
        for module, training in modes:
            module.training = training


def is_free(program: torch.export.ExportedProgram, size: Any, least: int, most: int) -> bool:
    """Whether a size is dynamic over this whole range. `if rows > 1000:` exports as one branch, and bounds the size."""
    if isinstance(size, int):
        return False
    bounds = program.range_constraints.get(size.node.expr)
    return not bounds or bool(bounds.lower <= least and bounds.upper >= most)


def input_shapes(program: torch.export.ExportedProgram) -> list[torch.Size]:
    names = set(program.graph_signature.user_inputs)
    return [node.meta["val"].shape for node in program.graph.nodes if node.op == "placeholder" and node.name in names]


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """A graph is many small objects, so the garbage collector otherwise takes a quarter of an export."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def quiet() -> Iterator[None]:
    """Silences PyTorch's exporter."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with collecting_rarely(), warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def simplify(program: torch.onnx.ONNXProgram) -> None:
    """Folds constants and drops dead nodes, in time that is linear in the graph's size."""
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
