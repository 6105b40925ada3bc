"""API keys."""

import hashlib
import logging
import os
from collections.abc import Iterable

from rawserve.serving.errors import UnauthorisedError
from rawserve.settings import Settings, SettingsError

log = logging.getLogger("rawserve")


class ApiKeys:
    """Checks `Authorization` headers. If it is made with no keys, every request is let in."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.replace(keys)
        self.required = bool(self._digests)

    def replace(self, keys: Iterable[str]) -> None:
        # A comparison's time can then tell only of a digest, from which no key follows.
        self._digests = {hashlib.sha256(key.encode()).digest() for key in keys}

    def allow(self, authorization: bytes) -> bool:
        if not self.required:
            return True
        scheme, _, key = authorization.partition(b" ")
        offered = hashlib.sha256(key.strip()).digest()
        return offered in self._digests and scheme.lower() == b"bearer"

    def check(self, authorization: bytes) -> None:
        if not self.allow(authorization):
            cause = "the API key is wrong" if authorization.lower().startswith(b"bearer ") else "an API key is needed"
            raise UnauthorisedError(f"{cause}; send the header Authorization: Bearer KEY")


def read_keys(settings: Settings, is_renewal: bool = False) -> list[str]:
    """A source that is named but empty is an error at the start. Later it means that all its keys are revoked."""
    sources = {}
    if settings.api_key is not None or "RAWSERVE_API_KEY" in os.environ:
        sources["RAWSERVE_API_KEY"] = (settings.api_key or "").replace(",", " ").split()
    if settings.api_key_file is not None:
        source = f"--api-key-file {settings.api_key_file}"
        try:
            lines = [line.strip() for line in settings.api_key_file.read_text("utf-8-sig").splitlines()]
        except (OSError, UnicodeError) as error:
            raise SettingsError(f"{source}: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from None
        sources[source] = [line for line in lines if line and not line.startswith("#")]
    for source in (source for source, keys in sources.items() if not keys):
        if not is_renewal:
            raise SettingsError(f"{source} holds no key")
        log.warning("%s holds no key", source)
    return [key for keys in sources.values() for key in keys]
