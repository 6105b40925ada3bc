"""The hash that turns a feature's values into buckets, before the graph. The core computes it."""

from typing import Annotated, Literal

import msgspec

from rawserve.signature.elements import INT64_MAX, INT64_MIN

HashFunction = Literal["murmur3_32", "murmur3_64", "fingerprint64", "crc32", "md5", "city64"]


class Hashing(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The graph gets `function(value) % buckets` as an int64, or `missing` for a missing scalar.

    A string is hashed as its UTF-8, and an id as its decimal text. `unsigned` reads an id, and a murmur hash, as
    unsigned; the other hashes always are.
    """

    function: HashFunction
    buckets: Annotated[int, msgspec.Meta(ge=1, le=INT64_MAX)]
    unsigned: bool = False
    missing: Annotated[int, msgspec.Meta(ge=INT64_MIN, le=INT64_MAX)] = 0
