"""How much one request may hold."""

import sys
from dataclasses import dataclass

from rawserve.signature.errors import LimitError


@dataclass(frozen=True, slots=True)
class Limits:
    """Each field is named after its flag. The defaults refuse nothing, which suits training and offline scoring."""

    max_request_rows: int = sys.maxsize
    max_request_values: int = sys.maxsize
    max_list_values: int = sys.maxsize
    max_string_chars: int = sys.maxsize
    max_nesting: int = sys.maxsize


NO_LIMITS = Limits()


def over_limit(found: str, limit: float, setting: str, place: str = "") -> LimitError:
    """The refusal for any limit: what was found, what is allowed, and the flag that sets it."""
    return LimitError(f"{found}; send at most {limit} (--{setting.replace('_', '-')})", place)
