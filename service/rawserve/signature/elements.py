"""The element types of tensors. The core has the rules for reading each one."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

ElementName = Literal[
    "int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8",
    "float32", "float64", "float16", "bool", "string",
]  # fmt: skip

INT64_MIN, INT64_MAX, UINT64_MAX = -(2**63), 2**63 - 1, 2**64 - 1


@dataclass(frozen=True)
class Element:
    """An element type: NumPy's name for it, its JSON schema, and the value that fills a gap."""

    dtype: np.dtype[Any]
    schema: dict[str, Any]
    blank: Any

    def holds(self, value: str | float) -> bool:
        kind = self.dtype.kind
        if isinstance(value, str) or kind == "O":
            return isinstance(value, str) and kind == "O"
        if kind == "f":
            return value != value or abs(value) <= float(np.finfo(self.dtype).max)
        return value in (0, 1) if kind == "b" else np.iinfo(self.dtype).min <= value <= np.iinfo(self.dtype).max


def _integer(name: str) -> Element:
    low, high = int(np.iinfo(name).min), int(np.iinfo(name).max)
    bare = {"type": "integer", "minimum": low, "maximum": UINT64_MAX if name == "int64" else high}
    return Element(np.dtype(name), {"anyOf": [bare, {"type": "string", "pattern": "^-?[0-9]+$"}]}, 0)


ELEMENTS: dict[str, Element] = {
    **{sign + size: _integer(sign + size) for sign in ("int", "uint") for size in ("8", "16", "32", "64")},
    **{name: Element(np.dtype(name), {"type": "number"}, 0.0) for name in ("float16", "float32", "float64")},
    "bool": Element(np.dtype(bool), {"type": "boolean"}, False),
    # NumPy's fixed-width string types cut a value at its first trailing NUL.
    "string": Element(np.dtype(object), {"type": "string"}, ""),
}
