"""One tensor of the Open Inference Protocol, as JSON or as bytes."""

import math
import struct
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from rawserve._core import Array
from rawserve.protocols.infer_request import InputTensor
from rawserve.signature.elements import ELEMENTS
from rawserve.signature.errors import InputError, show

DATATYPES = {name: "BYTES" if name == "string" else name.replace("float", "fp").upper() for name in ELEMENTS}
"""The protocol's name for each element type."""

_ELEMENT_NAMES = {datatype: name for name, datatype in DATATYPES.items()}
_LENGTH = struct.Struct("<I")


def read_elements(tensor: InputTensor, raw: bytes | memoryview | None, *, exact: bool) -> Array:
    """The tensor's values in row-major order. `raw` is its share of the binary part. The caller bounds the shape.

    With `exact`, floats keep their width, so that the reader of ids can tell which of them may have been rounded.
    """
    dtype = _ELEMENT_NAMES.get(tensor.datatype)
    if dtype is None:
        raise InputError(f"unknown datatype {show(tensor.datatype)}; use one of {', '.join(_ELEMENT_NAMES)}")
    if raw is None and tensor.data is not None:
        return Array.json(tensor.data, tensor.shape, dtype if exact else "float64")
    if raw is None or tensor.data is not None:
        raise InputError('needs either "data" or parameters.binary_data_size, and not both')
    count = math.prod(tensor.shape)
    if dtype == "string":
        return Array.packed_strings(bytes(raw), count)
    if len(raw) != (size := count * ELEMENTS[dtype].dtype.itemsize):
        raise InputError(f"has {len(raw)} bytes, but {tensor.datatype} of shape {tensor.shape} takes {size}")
    return Array.numbers(bytes(raw), dtype)


def pack(array: NDArray[Any]) -> bytes:
    if array.dtype.kind == "O":
        return pack_strings(map(str.encode, array.flat))
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def pack_strings(strings: Iterable[bytes]) -> bytes:
    packed = bytearray()
    for text in strings:
        packed += _LENGTH.pack(len(text)) + text
    return bytes(packed)
