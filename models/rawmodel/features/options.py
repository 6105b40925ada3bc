"""The types of a spec's options, and the check of a value against one."""

from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import numpy as np

from rawmodel.errors import SpecError

Pooling = Literal["sum", "mean", "max", "sqrtn", "attention", "gru", "lstm", "transformer", "none"]
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1, description="a whole number, 1 or more")]
Buckets = Annotated[int, msgspec.Meta(ge=1, le=2**62, description="a whole number, 1 or more")]
TableSize = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1, description="a whole number from 1 to 2^31-1")]
Bins = Annotated[int, msgspec.Meta(ge=0, le=1024, description="a whole number from 0 to 1024")]
Norm = Annotated[float, msgspec.Meta(ge=1e-18, le=1e18, description="a number above 0")]
Flag = Annotated[bool, msgspec.Meta(description="true or false")]
Name = Annotated[str, msgspec.Meta(min_length=1, description="another feature's name")]
Strings = Annotated[tuple[str, ...], msgspec.Meta(description="a list of strings, with numbers in quotes")]
Separator = Annotated[str, msgspec.Meta(min_length=1, description="a string of one character or more")]
Size = Annotated[
    Positive | Annotated[tuple[Positive, ...], msgspec.Meta(min_length=1)],
    msgspec.Meta(description="a width such as 300, or a shape such as [3, 32, 32]"),
]


def convert_option(option: str, value: object, annotation: Any, strict: bool = True) -> Any:
    """The value as the option's type, or a `SpecError`. Unless `strict`, a string may spell a number."""
    try:
        return msgspec.convert(value.item() if isinstance(value, np.generic) else value, annotation, strict=strict)
    except msgspec.ValidationError:
        raise SpecError(f"{option} is {value!r}; it must be {_expected(annotation)}") from None


def _expected(annotation: Any) -> str:
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return f"one of {', '.join(arguments)}"
    return str(arguments[1].description) if get_origin(annotation) is Annotated else _expected(arguments[0])
