"""Each hash as its own library computes it."""

import hashlib
import zlib

import farmhash
import mmh3
from clickhouse_cityhash import cityhash

FUNCTIONS = {
    "murmur3_32": lambda data, unsigned: mmh3.hash(data, signed=not unsigned),
    "murmur3_64": lambda data, unsigned: mmh3.hash64(data, signed=not unsigned)[0],
    "fingerprint64": lambda data, unsigned: farmhash.fingerprint64(data),
    "crc32": lambda data, unsigned: zlib.crc32(data),
    "md5": lambda data, unsigned: int(hashlib.md5(data).hexdigest(), 16),
    "city64": lambda data, unsigned: cityhash.CityHash64(data),
}


def bucket(function, value, buckets, unsigned=False):
    if isinstance(value, int):
        value = str(value % 2**64 if unsigned else (value + 2**63) % 2**64 - 2**63)
    return FUNCTIONS[function](value.encode(), unsigned) % buckets
