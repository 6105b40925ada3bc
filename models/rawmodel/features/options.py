"""The types of a kind's options, which say what each accepts."""

from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import numpy as np

from rawmodel.errors import SpecError

Pooling = Literal["sum", "mean", "max", "sqrtn", "attention", "gru", "lstm", "transformer", "none"]
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1, description="a whole number, 1 or more")]
BucketCount = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1, description="a whole number from 1 to 2^31-1")]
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


@cache
def options(kind: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(kind)}


def check_options(kind: msgspec.Struct, strict: bool = True) -> None:
    """Also converts each value to its option's type. Unless `strict`, a string may spell a number."""
    for option, annotation in options(type(kind)).items():
        value = getattr(kind, option)
        try:
            plain = value.item() if isinstance(value, np.generic) else value
            msgspec.structs.force_setattr(kind, option, msgspec.convert(plain, annotation, strict=strict))
        except msgspec.ValidationError:
            raise SpecError(f"{option} is {value!r}; it must be {_expected(annotation)}") from None


def _expected(annotation: Any) -> str:
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return f"one of {', '.join(arguments)}"
    return str(arguments[1].description) if get_origin(annotation) is Annotated else _expected(arguments[0])
