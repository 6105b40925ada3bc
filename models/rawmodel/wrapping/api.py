"""`rawmodel.wrap`."""

import os
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rawmodel.drafts import writing_temporary
from rawmodel.errors import ExportError, SpecError
from rawmodel.wrapping import TOLERANCE
from rawmodel.wrapping.assembly import wrap_file
from rawmodel.wrapping.catboost.cbm import is_cbm
from rawmodel.wrapping.catboost.conversion import wrap_catboost
from rawmodel.wrapping.check import UNVERIFIED, Check
from rawmodel.wrapping.spec import WrapSpec, load_wrap_spec, read_wrap_spec


def wrap(
    model: Any,
    spec: Mapping[str, Any] | str | os.PathLike[str] | None,
    path: str | os.PathLike[str],
    *,
    check: Any = None,
    against: Any = None,
    tolerance: float = TOLERANCE,
) -> None:
    """Save a model that you already have together with its preprocessing, as one ONNX file that takes raw values.

    A wrong spec usually still runs and gives wrong answers, so pass `check` and `against`. The file is then written
    only if it gives your own scores. Without them, and for anything in the spec that looks like a mistake, `wrap`
    gives a `UserWarning`.

    Args:
        model: A `torch.nn.Module`, an `onnx.ModelProto`, a CatBoost model, or the path of an ONNX or `.cbm` file.
        spec: A wrap spec, as a dict or the path of a YAML file. Its `features` are what clients send, and its `inputs`
            say what goes into each input of the model. An input with a feature's name needs no entry. A CatBoost model
            knows its features, so its spec may be `None`.
        path: The file to write.
        check: N raw rows, as dicts, a data frame or the path of a file.
        against: Your own scores for those rows: an array `[N]` or `[N, ...]`, the name of a column of `check`, or a
            dict of either by the output's name. They must not all be the same.
        tolerance: How far an answer may be from its score. For a score over 1, it is a share of the score.

    Raises:
        SpecError: If the spec is not valid, or does not fit the model.
        ExportError: If the model cannot be wrapped, or a row's answer differs from its score. The message then shows
            the worst rows, and any usual change of the spec that would mend them.

    Examples:
        >>> import torch
        >>> import rawmodel as rm
        >>> import rawserve
        >>> class Prices(torch.nn.Module):
        ...     def forward(self, plan):
        ...         return torch.tensor([0.0, 5.0, 20.0])[plan]
        >>> spec = {"features": {"plan": {"kind": "category", "vocabulary": {"basic": 1, "pro": 2}}}}
        >>> rows = [{"plan": "pro"}, {"plan": "basic"}, {"plan": "new"}]
        >>> rm.wrap(Prices(), spec, "prices.onnx", check=rows, against=[20, 5, 0])
        >>> rawserve.load("prices.onnx", device="cpu").predict(rows)
        [20.0, 5.0, 0.0]
    """
    if (check is None) != (against is None):
        raise SpecError("check and against go together: raw rows, and your own scores for them")
    is_path = isinstance(model, str | os.PathLike)
    is_catboost = is_cbm(Path(model)) if is_path else _is_catboost(model)
    if spec is None and is_path and not Path(model).is_file():
        raise ExportError(f"{model}: no such file")
    if spec is None and not is_catboost:
        raise SpecError("the spec is None, and only a CatBoost model, or its .cbm file, needs none")
    if isinstance(spec, str | os.PathLike):
        read = load_wrap_spec(Path(spec), is_catboost)
    else:
        read = read_wrap_spec({} if spec is None else spec, is_partial=is_catboost)
    parity_check = None if check is None else Check(check, _by_output(against), tolerance)
    messages: list[str] = []
    try:
        with tempfile.TemporaryDirectory() as folder:
            with writing_temporary("the model", ExportError):
                source, title = _as_file(model, read, Path(folder, "model.onnx"), Path(path))
            if is_catboost:
                estimator = getattr(model, "_estimator_type", "")
                wrap_catboost(source, read, Path(path), parity_check, messages.append, title, estimator)
            else:
                wrap_file(source, lambda _: read, Path(path), parity_check, messages.append, title)
        if parity_check is None:
            messages.append(f"{UNVERIFIED}; pass raw rows as check, and your own scores as against")
    finally:
        for message in messages:
            warnings.warn(message, stacklevel=2)


def _by_output(against: Any) -> dict[str | None, Any]:
    pairs = against.items() if isinstance(against, Mapping) else [(None, against)]
    return {name: scores if isinstance(scores, str) else _as_array(scores) for name, scores in pairs}


def _as_array(scores: Any) -> Any:
    array = np.asarray(scores.tolist() if hasattr(scores, "tolist") else scores, object)
    if not array.ndim:
        raise SpecError(f"against is a {type(scores).__name__}; give a score for each row, or a column's name")
    return array


def _is_catboost(model: Any) -> bool:
    return any(each.__module__.startswith("catboost.") for each in type(model).__mro__) and hasattr(model, "is_fitted")


def _as_file(model: Any, spec: WrapSpec, scratch: Path, out: Path) -> tuple[Path, str]:
    """Its path, and what errors call it."""
    if isinstance(model, str | os.PathLike):
        if out.exists() and Path(model).exists() and out.samefile(model):
            raise ExportError(f"{out} is the model to wrap; give the new file another name")
        return Path(model), os.fspath(model)
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, scratch)
    elif hasattr(model, "named_modules"):
        from rawmodel.wrapping.modules import export_module  # Only a module needs torch.

        export_module(model, spec, scratch)
    elif _is_catboost(model):
        if not model.is_fitted():
            raise ExportError("the CatBoost model has not been trained")
        model.save_model(str(scratch))
    else:
        raise ExportError(
            f"wrap takes a torch module, an ONNX or CatBoost model or its path, not a {type(model).__name__}; "
            "convert it to ONNX first, as with onnxmltools or skl2onnx"
        )
    return scratch, "the model"
