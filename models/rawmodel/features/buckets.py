"""The options `hash`, `buckets` and `unsigned`, which mean the same in training and in wrapping."""

from rawmodel.errors import SpecError
from rawserve.signature.hashing import HashFunction, Hashing


def check_buckets(function: HashFunction | None, buckets: int | None, unsigned: bool, strings: bool) -> None:
    if buckets is None and (function or unsigned):
        raise SpecError(f"{'hash' if function else 'unsigned'} needs buckets, the number that it is divided by")
    if buckets is not None and strings and not function:
        raise SpecError("buckets needs a hash to make numbers of strings, as in hash: murmur3_32")


def hashing_of(function: HashFunction | None, buckets: int | None, unsigned: bool) -> Hashing | None:
    return Hashing(function=function, buckets=buckets, unsigned=unsigned) if function and buckets else None


def unsigned_shift(buckets: int) -> int:
    """What to add to the bucket of a negative id, to get that of the same 64 bits read as unsigned."""
    return 2**64 % buckets
