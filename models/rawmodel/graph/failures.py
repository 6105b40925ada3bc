"""Says why a module does not export: the cause, its remedy, and the line of the user's code."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.rnn import PackedSequence

from rawmodel.errors import ExportError
from rawmodel.graph.user_code import Line, Observer, causes, line_of_error

FIXED_SIZE_MESSAGE = (
    "the model fixes the size of {what}, so its file would be wrong for other batches; use `x.shape[0]` or "
    "`batch.rows` in place of `len(x)`, and do not branch on a size, cut a batch into chunks or loop over an axis in "
    "Python"
)
_PACKED = (
    "a PackedSequence cannot be exported; run a GRU or an LSTM through `rawmodel.recur`, or on the padded values, and "
    "write a cell of your own, such as DIEN's, as a loop over a fixed length that keeps the state with `torch.where`"
)
_VALUE_AS_NUMBER = (
    "the model turns a tensor's value into a Python number, such as a loop's length, which a file cannot do; keep it "
    "a tensor, or loop over a fixed length and mask the steps with `torch.where`"
)
_VALUE_AS_CONDITION = (
    "the model's path depends on a tensor's values, and a file has one path; use `torch.where` in place of `if`, and "
    "of a mask that selects rows"
)
_NO_KERNEL = re.compile(r"could not find an implementation for (\w+)", re.IGNORECASE)
_NO_TRANSLATION = re.compile(r"No ONNX function found for <OpOverload\(op='([\w.]+)'")
_RARE_FLOATS = (torch.float64, torch.bfloat16, torch.float16)


class FixedSizeError(ExportError):
    """The trace holds only for some sizes of a batch or a list."""


class _ExporterError(ExportError):
    """A failure of PyTorch's exporter whose message does not give its cause."""


def is_about_a_size(error: BaseException) -> bool:
    text = str(error)
    return "Constraints violated" in text or ("specialized" in text and "data-dependent" not in text)


def as_export_error(error: BaseException) -> ExportError:
    """An error of PyTorch's exporter, in one line."""
    text = str(error := causes(error)[-1])
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if is_about_a_size(error):
        return FixedSizeError(FIXED_SIZE_MESSAGE.format(what="the batch or a list"))
    if any(isinstance(value, PackedSequence) for frame in frames for value in frame.f_locals.values()):
        return ExportError(_PACKED)
    if "data-dependent" in text:
        return ExportError(_VALUE_AS_NUMBER if "specialized" in text else _VALUE_AS_CONDITION)
    if ".numpy()" in text:
        return ExportError("the model computes in NumPy, which a file cannot hold; use PyTorch's functions")
    if operator := _NO_TRANSLATION.search(text):
        return ExportError(f"PyTorch cannot translate {operator[1]} to ONNX; compute it with other functions")
    return _ExporterError(f"PyTorch cannot export the model: {type(error).__name__}: {_first_line(error)}")


@contextmanager
def explaining_failures(model: torch.nn.Module) -> Iterator[None]:
    """Gives a failure of the block, which exports `model`, its true cause and its place in the user's code."""
    observer = Observer()
    try:
        with observer.watching():
            yield
    except (RuntimeError, TypeError, ValueError) as error:
        cause, line = _explain(error, model, observer)
        if cause is None and (line is None or not isinstance(error, ExportError)):
            raise
        raise ExportError(f"{cause or error}" + f"\n  at {line}" * bool(line)) from error


def _explain(error: Exception, model: torch.nn.Module, observer: Observer) -> tuple[str | None, Line | None]:
    """A better cause than the error's own message, and the line, of which either may be unknown."""
    for name, layer in model.named_modules():
        if isinstance(layer, _BatchNorm) and layer.running_mean is None and id(layer) in observer.reached:
            cause = f"{_layer(name)} is a BatchNorm with no running statistics, so it mixes the rows of a batch"
            line = next((call.line for call in observer.calls() if call.name == "batch_norm"), None)
            return f"{cause}; train it with track_running_stats=True, or use LayerNorm ({_first_line(error)})", line
    if unfit := _unfit_type(error, model, observer):
        return unfit
    if operator := _NO_TRANSLATION.search(str(causes(error)[-1])):
        # A node records only lines of `forward`, and not those of the functions that it calls.
        word = re.split(r"[._]", operator[1].strip("_"))[-1]
        return None, next((call.line for call in observer.calls() if call.name.endswith(word)), line_of_error(error))
    if isinstance(error, FixedSizeError):
        return None, observer.line_that_fixes_a_size() or line_of_error(error)
    if isinstance(error, _ExporterError) and (line := observer.line_that_fixes_a_size(ordinary=True)):
        return f"{FIXED_SIZE_MESSAGE.format(what='the batch or a list')} ({error})", line
    if (line := line_of_error(error)) is None and re.search("does not match PyTorch|differs from", str(error)):
        line = observer.line_that_fixes_a_size(ordinary=True)
    return None, line


def _unfit_type(error: Exception, model: torch.nn.Module, observer: Observer) -> tuple[str, Line | None] | None:
    """ONNX Runtime names the operator that it lacks, but not the type for which it lacks it."""
    missing = _NO_KERNEL.search(str(error))
    if not missing and "bfloat16" not in " ".join(map(str, causes(error))).lower():
        return None
    calls = observer.calls()
    suspects = [call for call in calls if missing and call.name.strip("_") == missing[1].lower()]
    suspects = [call for call in suspects if call.dtype != torch.float32]
    suspects += [call for call in calls if call.dtype in (_RARE_FLOATS if missing else [torch.bfloat16])]
    dtype, line = suspects[0][1:] if suspects else (None if missing else torch.bfloat16, line_of_error(error))
    lacks = (
        f"for which ONNX Runtime has no {missing[1]} on the CPU" if missing else "that ONNX Runtime lacks on the CPU"
    )
    reason = f"({_first_line(error)})"
    for name, layer in model.named_modules():
        # An encoder keeps some statistics in float64, whatever the model's type.
        buffers = () if type(layer).__module__.startswith("rawmodel.") else layer.buffers(False)
        for held in (*layer.parameters(False), *buffers):
            if held.dtype in _RARE_FLOATS and dtype in (None, held.dtype):
                return (
                    f"{_layer(name)} holds {_name(held.dtype)}, a type {lacks}; export `model.float()` {reason}",
                    line,
                )
    example = f", such as {_name(dtype)}" if dtype else ""
    remedy = "compute in float32 or int64, and keep `autocast` and other casts out of `forward`"
    return f"the model computes in a type {lacks}{example}; {remedy} {reason}", line


def _layer(name: str) -> str:
    return f"the layer {name!r}" if name else "the model"


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]
