"""Finds the rows in which a model ranks nearly equal scores, which two runtimes may order differently."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_NEAR = 1e-4
_PARAMETERS = {
    "topk": ("k", "dim", "largest"),
    **dict.fromkeys(("sort", "argsort"), ("dim",)),
    **dict.fromkeys(("argmax", "max", "argmin", "min"), ("dim",)),
}


class TieDetector(TorchFunctionMode):
    """While it is entered, `rows` [B] turns true where a top-k, a sort or an argmax meets a near tie."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.rows = torch.zeros(count, dtype=torch.bool)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if (name := getattr(func, "__name__", "")) in _PARAMETERS:
            self._note(name, dict(zip(("input", *_PARAMETERS[name]), args, strict=False)) | (kwargs or {}))
        return result

    def _note(self, name: str, given: dict[str, Any]) -> None:
        picks_one = name.endswith(("max", "min"))
        scores, dim = given["input"], given.get("dim", given.get("axis", None if picks_one else -1))
        if not isinstance(scores, Tensor) or not isinstance(dim, int) or scores.dim() < 2 or not scores.numel():
            return
        if len(scores) != len(self.rows) or dim % scores.dim() == 0:
            return
        scores = scores.movedim(dim, -1)
        ranked = 1 if picks_one else given.get("k", scores.shape[-1])
        largest = given.get("largest", not name.endswith("min"))
        top = scores.double().topk(min(ranked + 1, scores.shape[-1]), largest=largest).values
        first, second = top[..., :-1], top[..., 1:]
        near = (first == second) | torch.isclose(first, second, _NEAR, _NEAR / 10)
        self.rows |= near.flatten(1).any(1)
