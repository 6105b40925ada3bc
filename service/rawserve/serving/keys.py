"""API keys."""

import hashlib
import hmac
from collections.abc import Iterable

from rawserve.serving.errors import UnauthorisedError


class ApiKeys:
    """Checks `Authorization` headers. If it is made with no keys, every request is let in."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.replace(keys)
        self.required = bool(self._digests)

    def replace(self, keys: Iterable[str]) -> None:
        # Digests are all of one length, so a comparison's time tells nothing of a key's.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]

    def allow(self, authorization: bytes) -> bool:
        if not self.required:
            return True
        scheme, _, key = authorization.partition(b" ")
        offered = hashlib.sha256(key.strip()).digest()
        matches = sum(hmac.compare_digest(offered, digest) for digest in self._digests)
        return matches > 0 and scheme.lower() == b"bearer"

    def check(self, authorization: bytes) -> None:
        if not self.allow(authorization):
            cause = "the API key is wrong" if authorization.lower().startswith(b"bearer ") else "an API key is needed"
            raise UnauthorisedError(f"{cause}; send the header Authorization: Bearer KEY")
