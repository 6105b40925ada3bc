"""The kinds that hold any number of values a row."""

import math

from rawmodel.errors import SpecError
from rawmodel.features.kinds import common
from rawmodel.features.kinds.base import Keyed, Kind
from rawmodel.features.options import Pooling, Positive, TableSize

BAG_POOLINGS = ("sum", "mean", "max", "sqrtn")
"""The poolings that need no padding."""


class Pooled(common.ListKind, Kind):
    """A list whose items are pooled into one vector, or read as a sequence."""

    pooling: Pooling = "mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_overflow()
        if self.pooling == "transformer" and self.max_length is None:
            raise SpecError("pooling is 'transformer', which needs a max_length: it learns a vector for each position")


class Bag(Pooled, Keyed):
    """A list of keys, whose embeddings are pooled."""


class Series(Pooled):
    """A list of numbers or vectors, which are pooled as they were sent. `dim` is a learnt pooling's hidden size."""

    dim: Positive | None = None

    @property
    def item_width(self) -> int:
        return math.prod(self.item_shape)


class IdList(common.IdList, Bag):
    """A feature that holds a list of 64-bit integers in each row, such as the items that a user clicked.

    Each id is embedded as for `Id`, and a *pooling* then makes one vector of each row's embeddings. For a batch of B
    rows, the encoding is `[B, dim]`. An empty or missing list gives zeros.

    It takes the options of `Id`, and those below. Every kind of list has `pooling`, `max_length` and `overflow`.

    Keyword Args:
        pooling (str): `"mean"`, which is the default, `"sum"`, `"max"`, or `"sqrtn"`, which is the sum divided by the
            square root of the length. `"attention"`, `"gru"`, `"lstm"` and `"transformer"` are learnt, and the last
            needs a `max_length`. With `"none"` there is no encoding, and you read the list with `Encoded.sequence`.
        max_length (int | None): The most values that a row's list may have.
        overflow (str): What to do with a longer list: `"refuse"`, which is the default, `"keep_first"` or
            `"keep_last"`.
        separator (str | None): Also accept the list as one string, with this between its values, as in `"17;99"`.
        weights (str | None): The name of a `NumberList` that has a weight for each value, and the same `max_length`
            and `overflow`. Each embedding is multiplied by its weight before the pooling. `"mean"` then divides by the
            sum of the weights, and `"sqrtn"` by the square root of the sum of their squares.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"clicked": [17, 99, 5]}, {"clicked": []}]
        >>> features = rm.Spec({"clicked": rm.IdList(dim=4, max_length=2, overflow="keep_last")}).fit(rows)
        >>> batch = features.collate(rows)
        >>> batch["clicked"].values
        tensor([99,  5])
        >>> rm.Encoder(features)(batch)["clicked"].shape
        torch.Size([2, 4])
    """

    unknown_buckets: TableSize | None = None


class CategoryList(common.CategoryList, Bag):
    """A feature that holds a list of strings in each row, such as a film's genres.

    Each string is embedded as for `Category`, and each row's embeddings are pooled as for `IdList`. For a batch of B
    rows, the encoding is `[B, dim]`.

    It takes the options of `IdList`, except `unknown_buckets`, and this one.

    Keyword Args:
        lower (bool): Put each string in lower case.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"genres": "Drama|Comedy"}, {"genres": ["Drama"]}]
        >>> features = rm.Spec({"genres": rm.CategoryList(separator="|")}).fit(rows)
        >>> list(features.vocabularies["genres"])
        ['Drama', 'Comedy']
    """


class Text(common.Text, Bag):
    """A feature that holds free text in each row, such as a search query.

    The text is put in lower case and cut into *tokens*, which are then embedded and pooled as a `CategoryList` is. For
    a batch of B rows, the encoding is `[B, dim]`.

    It takes the options of `Id`, except `unknown_buckets`, and the `pooling`, `max_length` and `overflow` of `IdList`.
    `max_length` counts tokens.

    Keyword Args:
        tokeniser (str): With `"words-1"`, the default, a token is a run of letters, marks and digits, or one other
            character that is not a space. `"words-2"` also makes a token of each character of the scripts that use no
            spaces, so choose it for Chinese, Japanese or Thai. `"keras"` is the default rule of Keras'
            `TextVectorization`.

    Examples:
        >>> import rawmodel as rm
        >>> features = rm.Spec({"review": rm.Text()}).fit([{"review": "Good, very good"}])
        >>> list(features.vocabularies["review"])
        ['good', ',', 'very']
    """


class NumberList(common.NumberList, Series):
    """A feature that holds a list of numbers in each row, such as the seconds spent on each page.

    The numbers are pooled as they were sent, with no table. For a batch of B rows, the encoding is `[B, 1]`, or
    `[B, dim]` with the pooling `"gru"`, `"lstm"` or `"transformer"`. It can also be the `weights` of another list.

    It takes the `pooling`, `max_length`, `overflow` and `separator` of `IdList`, and this option.

    Keyword Args:
        dim (int | None): The hidden width of a learnt pooling. The default is 32.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"dwell": [1, 2, 6]}, {"dwell": []}]
        >>> features = rm.Spec({"dwell": rm.NumberList(pooling="sum")}).fit(rows)
        >>> rm.Encoder(features)(features.collate(rows))["dwell"].tolist()
        [[9.0], [0.0]]
    """


class VectorList(common.VectorList, Series):
    """A feature that holds a list of vectors or arrays in each row, such as the frames of a clip.

    Each item is flattened to its W numbers, and the items are pooled as they were sent. For a batch of B rows, the
    encoding is `[B, W]`, or `[B, dim]` with the pooling `"gru"`, `"lstm"` or `"transformer"`.

    It takes the `pooling`, `max_length` and `overflow` of `IdList`, and these options.

    Keyword Args:
        size (int | tuple[int, ...]): One item's width, such as `300`, or its shape, such as `(8, 8)`. It is required.
        dim (int | None): The hidden width of a learnt pooling. The default is W, but at least 32.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"frames": [[1, 2], [3, 6]]}]
        >>> features = rm.Spec({"frames": rm.VectorList(size=2, pooling="mean")}).fit(rows)
        >>> rm.Encoder(features)(features.collate(rows))["frames"].tolist()
        [[2.0, 4.0]]
    """
