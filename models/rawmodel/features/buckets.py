"""The modulo of unsigned ids, which is the same in training and in wrapping."""


def unsigned_shift(buckets: int) -> int:
    """What to add to the bucket of a negative id, to get that of the same 64 bits read as unsigned."""
    return 2**64 % buckets
