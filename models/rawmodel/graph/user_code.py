"""Finds the line of the user's own code behind an error, a node of a graph, or a condition on a size."""

import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch._guards import active_fake_mode
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

_OURS = ("rawmodel", "rawserve")
_LIBRARIES = ("torch", "onnx", "onnx_ir", "onnxscript", "onnxruntime", "numpy", "sympy", "optree", "typing_extensions")
_FRAME_IN_TEXT = re.compile(r'File "(.+)", line (\d+)')
_ORDINARY_SIZES, _HUGE_SIZE = (6, 11, 3, 257), 2**31 - 1
"""Sizes near the traced ones come first, since a condition that they break is the likeliest cause."""


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()[:200]
        return f"{self.file}, line {self.number}" + f": {source}" * bool(source)


class Call(NamedTuple):
    """A PyTorch function that the user's code called, and the type of its result."""

    name: str
    dtype: torch.dtype
    line: Line


def causes(error: BaseException) -> list[BaseException]:
    """The error, and then each one that caused it."""
    return [error, *(causes(error.__cause__) if error.__cause__ else ())]


def line_of_error(error: BaseException) -> Line | None:
    """Where the user's code raised it, or else where that made the node at which the exporter stopped."""
    frames = [each for cause in causes(error) for each in traceback.walk_tb(cause.__traceback__)]
    if raised := _innermost(Line(frame.f_code.co_filename, number) for frame, number in frames):
        return raised
    for frame, _ in reversed(frames):
        node, text = frame.f_locals.get("node"), ""
        if isinstance(node, torch.fx.Node):
            text = node.meta.get("stack_trace") or ""
        elif isinstance(node, ir.Node):
            text = node.metadata_props.get("pkg.torch.onnx.stack_trace", "")
        if made := _innermost(Line(file, int(number)) for file, number in _FRAME_IN_TEXT.findall(text)):
            return made
    return None


class Observer:
    """Follows a model through an export, to explain a failure. `reached` are the ids of the layers that ran."""

    def __init__(self) -> None:
        self.reached: set[int] = set()
        self._depth = len(_stack())  # The code that asked for the export is the user's too, and is not at fault.
        self._first_run: tuple[torch.nn.Module, tuple[Any, ...]] | None = None
        self._conditions: list[tuple[Any, Line]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        with register_module_forward_pre_hook(self._before_layer):
            yield

    def line_that_fixes_a_size(self, ordinary: bool = False) -> Line | None:
        """Where the trace took a path that some other size of a batch or a list would not take."""
        for size in _ORDINARY_SIZES if ordinary else (*_ORDINARY_SIZES, _HUGE_SIZE):
            for condition, line in self._conditions:
                if len(symbols := condition.free_symbols) == 1 and condition.subs(*symbols, size) == False:  # noqa: E712
                    return line
        return None

    def calls(self) -> list[Call]:
        """Runs the model again on its first example, as far as it goes."""
        found: list[Call] = []
        depth = self._depth

        class Recorder(TorchFunctionMode):
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                result = func(*args, **kwargs or {})
                callers = [each for each in _stack()[depth:-1] if not _is_in(each.file, _LIBRARIES)]
                if isinstance(result, torch.Tensor) and (line := _innermost(callers[-1:])):
                    found.append(Call(getattr(func, "__name__", ""), result.dtype, line))
                return result

        if self._first_run:
            model, arguments = self._first_run
            with suppress(RuntimeError, TypeError, ValueError), torch.no_grad(), Recorder():
                model(*arguments)
        return found

    def _before_layer(self, layer: torch.nn.Module, arguments: tuple[Any, ...]) -> None:
        self.reached.add(id(layer))
        self._first_run = self._first_run or (layer, arguments)
        shapes = getattr(active_fake_mode(), "shape_env", None)
        if shapes is not None and not isinstance(shapes.guards, _Guards):
            shapes.guards = _Guards(shapes.guards, self._conditions, self._depth)


class _Guards(list[Any]):
    """PyTorch's list of the conditions under which a trace holds, which also notes the user's line for each."""

    def __init__(
        self, guards: Iterable[Any] = (), located: list[tuple[Any, Line]] | None = None, depth: int = 0
    ) -> None:
        super().__init__(guards)
        self._located, self._depth = [] if located is None else located, depth

    def append(self, guard: Any) -> None:
        super().append(guard)
        if line := _innermost(_stack()[self._depth :]):
            self._located.append((guard.expr, line))


def _stack() -> list[Line]:
    """From the outermost call to the caller."""
    return [Line(frame.f_code.co_filename, number) for frame, number in traceback.walk_stack(sys._getframe(1))][::-1]


def _innermost(lines: Iterable[Line]) -> Line | None:
    return next((line for line in reversed(list(lines)) if _is_users(line.file)), None)


def _is_users(file: str) -> bool:
    """A model may come from an installed package, so only the libraries that export it are ruled out."""
    is_standard = file.startswith(sysconfig.get_path("stdlib")) and "site-packages" not in Path(file).parts
    is_generated = file.startswith(("<eval_with_key", "<frozen", "<lambdifygenerated"))
    return not (is_standard or is_generated or _is_in(file, (*_OURS, *_LIBRARIES)))


def _is_in(file: str, packages: Iterable[str]) -> bool:
    roots = (getattr(sys.modules.get(name), "__file__", None) for name in packages)
    return file.startswith(tuple(root.removesuffix("__init__.py") for root in roots if root))
