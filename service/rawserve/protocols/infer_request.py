"""What an Open Inference request may hold, over REST and gRPC alike. Any other key is refused, not passed over."""

import re
from typing import Annotated, Any, TypeVar

import msgspec

from rawserve.signature.errors import InputError, show
from rawserve.signature.refusals import PARAMETER_NAMES

MOST_AXES = 32

Checked = TypeVar("Checked")
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_MESSAGE = re.compile(r"(.*?)(?: - at `\$\.?([\w.\[\]]*)`)?", re.DOTALL)
_UNKNOWN_KEY = "Object contains unknown field `"
_PLAIN_CONTENT_TYPES = (None, "", "np", "pd", "str", "datetime")
"""Those of MLServer's whose values are sent as they are."""


class _Parameters(msgspec.Struct, forbid_unknown_fields=True):
    content_type: str | None = None
    headers: Any = None  # MLServer's.

    def __post_init__(self) -> None:
        if self.content_type not in _PLAIN_CONTENT_TYPES:
            raise ValueError(
                f"content_type {show(self.content_type)} is not supported; leave it out, and use plain values"
            )


class InputParameters(_Parameters):
    binary_data_size: _Count | None = None


class OutputParameters(_Parameters):
    binary_data: bool | None = None
    classification: Any = None
    shared_memory_region: Any = None
    shared_memory_byte_size: Any = None
    shared_memory_offset: Any = None


class RequestParameters(_Parameters):
    """All but the first are Triton's, for its scheduler. None of those can change a stateless model's answer."""

    binary_data_output: bool = False
    priority: Any = None
    timeout: Any = None
    sequence_id: Any = None
    sequence_start: Any = None
    sequence_end: Any = None
    triton_enable_empty_final_response: Any = None


class InputTensor(msgspec.Struct, forbid_unknown_fields=True):
    """One of a request's `inputs`. `data` is still the text of its JSON."""

    name: str
    shape: Annotated[list[_Count], msgspec.Meta(max_length=MOST_AXES)]
    datatype: str
    data: bytes | None = None
    parameters: InputParameters | None = None

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None


class RequestedOutput(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    parameters: OutputParameters | None = None


class InferRequest(msgspec.Struct, forbid_unknown_fields=True):
    inputs: list[InputTensor]
    outputs: list[RequestedOutput] | None = None
    parameters: RequestParameters | None = None
    id: str | None = None
    model_name: Any = None  # KServe's client adds it. The route decides.


def checked(sent: object, kind: type[Checked], place: str = "") -> Checked:
    """Plain values as one of these classes, or an `InputError`. `place` is where they are in the request."""
    try:
        return msgspec.convert(sent, kind)
    except msgspec.ValidationError as error:
        parts = _MESSAGE.fullmatch(str(error))
        assert parts is not None
        cause = _unknown_key(parts[1][len(_UNKNOWN_KEY) : -1]) if parts[1].startswith(_UNKNOWN_KEY) else parts[1]
        raise InputError(cause, ".".join(filter(None, (place, parts[2]))) or "the body") from None
    except UnicodeEncodeError:
        raise InputError("the JSON holds half of a surrogate pair, which is not text") from None


def _unknown_key(key: str) -> str:
    if key.lower() == "context":
        remedy = "this protocol has no context, so repeat those features for each row, or use /predict"
    elif key in PARAMETER_NAMES:
        remedy = "this protocol does not take it, so use /predict"
    elif key.startswith("shared_memory_"):
        remedy = "shared memory is not supported"
    else:
        remedy = 'nothing would read it, so leave it out; a feature is a tensor in "inputs"'
    return f"unknown key {show(key)}; {remedy}"
