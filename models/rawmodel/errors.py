"""Errors that a spec or a model causes. A bad raw value raises `rawserve.InputError`."""

import difflib
from collections.abc import Iterable


class SpecError(ValueError):
    """A mistake in how features are described, or a description that does not fit what it is used with.

    It is raised for a bad option, for a spec that does not fit the data, a model or a checkpoint, and for a saved
    features file that cannot be read. A bad raw value raises `rawserve.InputError` instead. It is a `ValueError`.

    Examples:
        >>> import rawmodel as rm
        >>> try:
        ...     rm.Id(dim=0)
        ... except rm.SpecError as error:
        ...     print(error)
        dim is 0; it must be a whole number, 1 or more
    """


class ExportError(ValueError):
    """A model that cannot be saved as a file which gives the same answers.

    `export` and `wrap` raise it, and leave any file that was already at the path as it was. It is a `ValueError`.

    Examples:
        >>> import torch
        >>> import rawmodel as rm
        >>> try:
        ...     rm.export(torch.nn.Linear(2, 1), "model.onnx")
        ... except rm.ExportError as error:
        ...     print(error)
        the model holds no rawmodel.Encoder, so its inputs are unknown; make one an attribute
    """


class MismatchError(ExportError):
    """A wrapped model that does not give the user's own scores. The message is a report of several lines."""


def nearest(name: object, known: Iterable[object]) -> str:
    """The end of a message about a name that is not known."""
    by_lower = {str(each).lower(): each for each in known}
    close = difflib.get_close_matches(str(name)[:100].lower(), by_lower, n=1, cutoff=0)
    return f"the nearest known one is {by_lower[close[0]]!r}" if close else "none is known"
