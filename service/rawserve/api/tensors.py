"""One tensor of the Open Inference Protocol, as JSON or as bytes."""

import math
import struct
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawserve.signature.elements import ELEMENTS
from rawserve.signature.errors import InputError, show

DATATYPES = {name: "BYTES" if name == "string" else name.replace("float", "fp").upper() for name in ELEMENTS}
"""The protocol's name for each element type."""

_DTYPES = {datatype: ELEMENTS[name].dtype.newbyteorder("<") for name, datatype in DATATYPES.items()}
_LENGTH = struct.Struct("<I")

Size = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class InputParameters(msgspec.Struct):
    binary_data_size: Size | None = None


class InputTensor(msgspec.Struct):
    name: str
    shape: Annotated[list[Size], msgspec.Meta(max_length=32)]
    datatype: str
    data: Any = None
    parameters: InputParameters | None = None

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None


def read_elements(tensor: InputTensor, raw: memoryview | None, *, exact: bool) -> list[Any]:
    """The tensor's values in row-major order. `raw` is its share of the binary part. The caller bounds the shape.

    With `exact`, floats keep their width, so that the reader of ids can tell which of them may have been rounded.
    """
    dtype = _DTYPES.get(tensor.datatype)
    if dtype is None:
        raise InputError(f"unknown datatype {show(tensor.datatype)}; use one of {', '.join(_DTYPES)}")
    if (raw is None) == (tensor.data is None):
        raise InputError('needs either "data" or parameters.binary_data_size, and not both')
    count = math.prod(tensor.shape)
    if raw is None:
        values = _flatten(tensor.data, tensor.shape)
    elif dtype.kind == "O":
        values = _unpack_strings(raw, count)
    elif len(raw) != (size := count * dtype.itemsize):
        raise InputError(f"has {len(raw)} bytes, but {tensor.datatype} of shape {tensor.shape} takes {size}")
    else:
        values = np.frombuffer(raw, dtype).tolist()
    if exact and dtype.kind == "f":
        with np.errstate(over="ignore"):
            values = [dtype.type(value) if type(value) is float else value for value in values]
    return values


def _flatten(data: Any, shape: list[int]) -> list[Any]:
    if not isinstance(data, list):
        raise InputError(f'its "data" is {show(data)}, not a list')
    if data and isinstance(data[0], list):
        data = [data]
        for size in shape:
            if not all(isinstance(item, list) and len(item) == size for item in data):
                raise InputError(f'its "data" is not nested as shape {shape}')
            data = list(chain.from_iterable(data))
    elif len(data) != math.prod(shape):
        raise InputError(f"has {len(data)} values, but shape {shape} takes {math.prod(shape)}")
    values: list[Any] = data
    return values


def _unpack_strings(raw: memoryview, count: int) -> list[str]:
    strings: list[str] = []
    stop = 0
    for index in range(count):
        start = stop + _LENGTH.size
        if start > len(raw) or (stop := start + _LENGTH.unpack_from(raw, stop)[0]) > len(raw):
            raise InputError(f"runs past the tensor's {len(raw)} bytes", f"[{index}]")
        try:
            strings.append(str(raw[start:stop], "utf-8"))
        except UnicodeDecodeError:
            raise InputError("is not UTF-8 text", f"[{index}]") from None
    if stop != len(raw):
        raise InputError(f"has {len(raw)} bytes, but its {count} strings take {stop}")
    return strings


def pack(array: NDArray[Any]) -> bytes:
    if array.dtype.kind == "O":
        return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, array.flat))
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
