"""A request's `parameters`, which ask for its best rows, for fields to be sent back, or for an explanation."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawserve._core import Columns, top_rows
from rawserve.artifact.explanations import Explanation
from rawserve.artifact.manifest import Output
from rawserve.artifact.predictions import Arrays
from rawserve.signature.errors import InputError, show
from rawserve.signature.limits import Limits, over_limit
from rawserve.signature.refusals import PARAMETER_NAMES

MOST_EXPLAINED_ROWS = 100
MOST_KEPT_FIELDS = 100
_LISTING = ", ".join(PARAMETER_NAMES)


@dataclass(frozen=True, slots=True)
class Parameters:
    """What was asked for, once it is checked. `rank_by` is an output's position, and matters only with `top_k`."""

    top_k: int | None = None
    rank_by: int = 0
    keep: list[str] | None = None
    explain: bool = False

    def check_size(self, columns: Columns, limits: Limits) -> None:
        """Rows that are explained may have to run alone, so even a context that is pooled once counts for each."""
        if not self.explain:
            return
        if (rows := len(columns)) > MOST_EXPLAINED_ROWS:
            raise _refusal("explain", f"the request has {rows} rows; send at most {MOST_EXPLAINED_ROWS} to explain")
        own = int(columns.row_sizes()[0].sum())
        if (values := own + rows * (columns.values - own)) > limits.max_request_values:
            found = f"the request has {values} values, counting the context once for each row"
            raise over_limit(found, limits.max_request_values, "max_request_values", "parameters.explain")

    def select(
        self,
        arrays: Arrays,
        kept: Callable[[NDArray[np.int64]], Any] | None,
        explanations: Mapping[int, Explanation] | None,
    ) -> tuple[Arrays, dict[str, Any]]:
        """The outputs to send, and the reply's fields beside them. `kept` gives the kept fields of some rows."""
        rows, fields = self.choose(arrays[self.rank_by]), dict[str, Any]()
        if self.top_k is not None:
            arrays, fields["indices"] = [array[rows] for array in arrays], rows.tolist()
        if kept is not None:
            fields["kept"] = kept(rows)
        if explanations is not None:
            fields["explained"] = [explanations[row] for row in rows.tolist()]
        return arrays, fields

    def choose(self, scores: NDArray[Any]) -> NDArray[np.int64]:
        """The positions of the rows to send, given the output to rank by: highest first, and ties by position."""
        rows = len(scores)
        if self.top_k is None:
            return np.arange(rows)
        scores = as_one_number(scores)
        if scores.size != rows:
            raise _refusal("rank_by", f"the output has shape {list(scores.shape)}, not one number a row")
        return top_rows(scores, min(self.top_k, rows))


def as_one_number(scores: NDArray[Any]) -> NDArray[Any]:
    """Two classes' scores become numbers in the order of the last one's probability: for logits, their difference."""
    if scores.shape[1:] != (2,):
        return scores
    first, last = scores.astype(np.float64).T
    return last if (np.abs(first + last - 1) < 1e-3).all() else last - first  # type: ignore[no-any-return]


def single_numbers(outputs: Sequence[Output]) -> list[str]:
    """The outputs that are one number a row."""
    numbers = (each for each in outputs if each.dtype not in ("string", "bool") and not each.classes)
    return [each.name for each in numbers if each.shape in ((), (1,))]


def rankable(outputs: Sequence[Output]) -> list[str]:
    """The outputs that are one number a row but no label, and those that score two classes."""
    numbers = single_numbers(outputs)
    return [each.name for each in outputs if (each.name in numbers and each.role != "label") or _has_two_classes(each)]


def default_ranking(outputs: Sequence[Output]) -> str | None:
    """The output that `top_k` takes without `rank_by`."""
    choices = rankable(outputs)
    choices = [name for name in choices if name in single_numbers(outputs)] or choices
    return choices[0] if len(choices) == 1 else None


def _has_two_classes(output: Output) -> bool:
    is_pair = output.shape == (2,) or (output.shape == (-1,) and len(output.labels or ()) == 2)
    return is_pair and output.role == "class_scores"


def check_names(sent: Iterable[Any], known: Sequence[str], what: str, place: str = "") -> None:
    for name in sent:
        if name not in known:
            nearest = difflib.get_close_matches(str(name)[:100], known, n=1)
            hint = f"the nearest known one is {show(nearest[0])}" if nearest else f"there are {', '.join(known)}"
            raise InputError(f"unknown {what} {show(name)}; {hint}", place)


def read_parameters(sent: object, outputs: Sequence[Output]) -> Parameters:
    """Raises an `InputError` that names the parameter. A null one is as good as absent."""
    if not isinstance(sent, Mapping):
        raise InputError(f"{show(sent)} is not an object; it may hold {_LISTING}", "parameters")
    check_names(sent, PARAMETER_NAMES, "parameter", "parameters")
    top_k, rank_by, keep, explain = map(sent.get, PARAMETER_NAMES)
    if top_k is not None and (isinstance(top_k, bool) or not isinstance(top_k, int | np.integer) or top_k < 1):
        raise _refusal("top_k", f"{show(top_k)} is not a number of rows; send a bare integer, 1 or more")
    if top_k is None and rank_by is not None:
        raise _refusal("rank_by", "it needs top_k; one as large as the request ranks every row")
    if not isinstance(explain, bool | None):
        raise _refusal("explain", f"{show(explain)} is not true or false")
    position = 0 if top_k is None else _ranked_output(rank_by, outputs)
    names = None if keep is None else _field_names(keep)
    return Parameters(None if top_k is None else int(top_k), position, names, bool(explain))


def _ranked_output(name: object, outputs: Sequence[Output]) -> int:
    choices = rankable(outputs)
    if not choices:
        cause = "no output of this model is one number a row"
        if any(each.role for each in outputs):
            cause = "this model gives no score to rank by: a label has no order, and probabilities need two classes"
        raise _refusal("top_k" if name is None else "rank_by", cause)
    chosen = default_ranking(outputs) if name is None else name
    if isinstance(chosen, str) and chosen in choices:
        return [each.name for each in outputs].index(chosen)
    listing = ", ".join(map(show, choices))
    if name is None:
        raise _refusal("rank_by", f"is missing, and top_k needs it to choose between the outputs {listing}")
    raise _refusal("rank_by", f"{show(name)} is not an output with a score to rank by; those are {listing}")


def _field_names(names: object) -> list[str]:
    if not isinstance(names, list | tuple):
        raise _refusal("keep", f'{show(names)} is not a list; send the names of fields, such as ["item_id"]')
    if len(names) > MOST_KEPT_FIELDS:
        raise _refusal("keep", f"has {len(names)} names; send at most {MOST_KEPT_FIELDS}")
    for position, name in enumerate(names):
        if not isinstance(name, str) or name != name.encode(errors="replace").decode():
            raise _refusal(f"keep[{position}]", f"{show(name)} is not the name of a field")
    return list(dict.fromkeys(names))


def _refusal(name: str, cause: str) -> InputError:
    return InputError(cause, f"parameters.{name}")
