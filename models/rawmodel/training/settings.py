"""The `training:` part of a spec file."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from rawmodel.errors import SpecError, nearest
from rawmodel.features.options import Flag, convert_option

_Epochs = Annotated[float, msgspec.Meta(gt=0, le=10_000, description="a number above 0, up to 10000")]
_BatchRows = Annotated[int, msgspec.Meta(ge=1, le=32_768, description="a whole number from 1 to 32768")]
_Rate = Annotated[float, msgspec.Meta(gt=0, le=1, description="a number above 0, up to 1")]
_Widths = Annotated[
    tuple[Annotated[int, msgspec.Meta(ge=1, le=8192)], ...],
    msgspec.Meta(max_length=16, description="a list of up to 16 widths from 1 to 8192, such as [256, 64]"),
]
_Pairs = Annotated[
    tuple[Annotated[tuple[str, ...], msgspec.Meta(min_length=2, max_length=3)], ...],
    msgspec.Meta(
        max_length=64, description="a list of up to 64 pairs or triples of features, such as [[user, genre]] or []"
    ),
]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The options of a run that a spec file may set.

    With no `epochs`, training stops early. With no `batch_rows`, the number of rows sets it. With no `pairs`, the
    run chooses those that get target statistics.
    """

    epochs: _Epochs | None = None
    batch_rows: _BatchRows | None = None
    learning_rate: _Rate = 0.003
    hidden: _Widths = (64,)
    target_statistics: Flag = True
    pairs: _Pairs | None = None


def read_settings(entry: object, base: Settings) -> Settings:
    """What `entry` leaves out stays as in `base`."""
    known = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    if not isinstance(entry, Mapping | None):
        raise SpecError(f"training must map options to values, of {', '.join(known)}")
    for option in entry or ():
        if option not in known:
            raise SpecError(f"training has no option {option!r}; {nearest(option, known)}, of {', '.join(known)}")
    try:  # Not strict, since YAML reads 1e-3 as a string.
        given = {name: convert_option(name, value, known[name], strict=False) for name, value in (entry or {}).items()}
    except SpecError as error:
        raise SpecError(f"training: {error}") from None
    return msgspec.structs.replace(base, **given)
