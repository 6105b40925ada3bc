"""The reader, which turns raw values from any source into checked columns."""

from typing import Self

from rawserve._core import Reader as NativeReader
from rawserve.signature.batch import Signature
from rawserve.signature.limits import NO_LIMITS, Limits


class Reader(NativeReader):
    """Reads JSON, Python objects and arrays for one signature. It keeps no state, so any thread may use it."""

    def __new__(cls, signature: Signature, limits: Limits = NO_LIMITS, *, ignore_unknown: bool = False) -> Self:
        return super().__new__(cls, signature.native, limits, ignore_unknown)

    def __init__(self, signature: Signature, limits: Limits = NO_LIMITS, *, ignore_unknown: bool = False) -> None:
        self.signature = signature
        self.limits = limits
        self.ignore_unknown = ignore_unknown
