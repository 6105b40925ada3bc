"""What every kind of a wrap spec has, and every list."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from numpy.typing import NDArray

from rawmodel.features.kinds import common
from rawmodel.features.options import Name

MOST_ROWS = 2**62
_Row = Annotated[int, msgspec.Meta(ge=-MOST_ROWS, le=MOST_ROWS)]
Row = Annotated[_Row, msgspec.Meta(description="a whole number")]
FirstRow = Annotated[int, msgspec.Meta(ge=0, le=MOST_ROWS, description="a whole number from 0 up")]
RowOrNan = Annotated[_Row | float, msgspec.Meta(description="a whole number, or nan")]
Side = Literal["right", "left"]


class Kind(common.Kind):
    """A kind of a wrap spec, whose preprocessing is given and not learnt.

    One with a `source` is not sent. It gets the values of that feature.
    """

    strict = False  # YAML reads 1e3 as a string.

    source: Name | None = None

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        """What the graph gets for each clean value, or for None."""
        raise NotImplementedError


class ListKind(common.ListKind, Kind):
    """A list, which is padded on one `side` unless the graph takes its offsets."""

    same_as_weights = (*common.ListKind.same_as_weights, "side")

    side: Side = "right"

    @property
    def padding(self) -> int:
        return 0

    def items(self, value: Any) -> list[Any]:
        """Those of a clean value, or of None, before the list is cut."""
        return value or []
