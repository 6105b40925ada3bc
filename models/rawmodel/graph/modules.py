"""What every export does with a user's module: making it ready, running PyTorch's exporter, and explaining failures."""

import gc
import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from rawmodel.errors import ExportError

FIXED_SIZE_MESSAGE = (
    "the model fixes the size of {what}, so its file would be wrong for other batches; use `x.shape[0]` or "
    "`batch.rows` in place of `len(x)`, and do not branch on a size or loop over rows in Python"
)
LEAST_FREE_SIZE, LARGEST_SIZE = 3, 2**31 - 1


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    if not isinstance(model, torch.nn.Module):
        raise ExportError(f"export takes a torch.nn.Module and then a path, not a {type(model).__name__}")
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(compiled) if (compiled := getattr(model, "_orig_mod", None)) is not None else model


@contextmanager
def evaluating_on_cpu(model: torch.nn.Module) -> Iterator[None]:
    """Swaps CPU copies in and the very same tensors back, so an optimiser that holds them goes on working."""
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


@contextmanager
def naming_unfit_layers(model: torch.nn.Module) -> Iterator[None]:
    """Some layers fail in ways that do not name them. One that `forward` never reaches does no harm."""
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        for name, layer in model.named_modules():
            where = f"the layer {name!r}" if name else "the model"
            if isinstance(layer, _BatchNorm) and layer.running_mean is None:
                remedy = "train it with track_running_stats=True, or use LayerNorm"
                cause = f"{where} is a BatchNorm with no running statistics, so it mixes the rows of a batch; {remedy}"
            elif any(each.dtype == torch.bfloat16 for each in (*layer.parameters(False), *layer.buffers(False))):
                cause = f"{where} holds bfloat16, which ONNX Runtime lacks on the CPU; export `model.float()`"
            else:
                continue
            raise ExportError(f"{cause} ({_first_line(error)})") from error
        if re.search("bfloat16|could not find an implementation", str(error), re.IGNORECASE):
            raise ExportError(
                "the model computes in a type that ONNX Runtime lacks on the CPU, such as bfloat16; "
                f"keep `autocast` and such casts out of `forward` ({_first_line(error)})"
            ) from error
        raise


def is_free(program: torch.export.ExportedProgram, size: Any, least: int, most: int) -> bool:
    """`if rows > 1000:` exports in silence as one branch, and leaves only a bound on the size."""
    if isinstance(size, int):
        return False
    bounds = program.range_constraints.get(size.node.expr)
    return not bounds or bool(bounds.lower <= least and bounds.upper >= most)


def input_shapes(program: torch.export.ExportedProgram) -> list[torch.Size]:
    names = set(program.graph_signature.user_inputs)
    return [node.meta["val"].shape for node in program.graph.nodes if node.op == "placeholder" and node.name in names]


def root_cause(error: BaseException) -> BaseException:
    return error if error.__cause__ is None else root_cause(error.__cause__)


def is_about_a_size(error: BaseException) -> bool:
    return "specialized" in str(error) or "Constraints violated" in str(error)


def as_export_error(error: BaseException) -> ExportError:
    """An error of PyTorch's exporter, in one line."""
    if is_about_a_size(error := root_cause(error)):
        return ExportError(FIXED_SIZE_MESSAGE.format(what="the batch"))
    cause = _first_line(error)
    if "data-dependent" in str(error):
        cause += "; Python cannot branch on a tensor's value in a file, so use `torch.where`"
    return ExportError(f"PyTorch cannot export the model: {type(error).__name__}: {cause}")


@contextmanager
def quiet() -> Iterator[None]:
    """Silences PyTorch's exporter. It also collects garbage less often, which otherwise takes a quarter of a trace."""
    level, thresholds = logging.root.manager.disable, gc.get_threshold()
    logging.disable(logging.CRITICAL)
    gc.set_threshold(100_000)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
        gc.set_threshold(*thresholds)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]
