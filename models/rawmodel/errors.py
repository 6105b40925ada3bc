"""Errors that a spec or a model causes. A bad raw value raises `rawserve.InputError`."""

import difflib
from collections.abc import Iterable


class SpecError(ValueError):
    """A spec that is not valid, or that does not fit the data or a checkpoint."""


class ExportError(ValueError):
    """A model that cannot become a file which gives its answers."""


class MismatchError(ExportError):
    """A wrapped model that does not give the team's own scores. The message is a report of several lines."""


def nearest(name: object, known: Iterable[object]) -> str:
    """The end of a message about a name that is not known."""
    by_lower = {str(each).lower(): each for each in known}
    close = difflib.get_close_matches(str(name)[:100].lower(), by_lower, n=1, cutoff=0)
    return f"the nearest known one is {by_lower[close[0]]!r}" if close else "none is known"
