"""The API keys and the TLS certificate, as their files have them now."""

import asyncio
import logging
import os
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from rawserve.server.settings import Settings, SettingsError

log = logging.getLogger("rawserve")

Value = TypeVar("Value")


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


class Certificate(NamedTuple):
    """The TLS certificate. For HTTP, and with `--grpc-port` also as the text of the key and the chain."""

    context: ssl.SSLContext
    pem: tuple[bytes, bytes] | None


def read_certificate(settings: Settings) -> Certificate | None:
    cert, key = settings.tls_cert_file, settings.tls_key_file
    if cert is None:
        if key is not None:
            raise SettingsError("--tls-key-file needs --tls-cert-file")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
        pem = None if settings.grpc_port is None else ((key or cert).read_bytes(), cert.read_bytes())
    except OSError as error:
        with_key = f"with --tls-key-file {key}" if key else "without --tls-key-file"
        raise SettingsError(
            f"cannot use --tls-cert-file {cert} {with_key}: {error.strerror}; "
            "they must be a PEM certificate and its key, with no password"
        ) from None
    return Certificate(context, pem)


class FileWatcher(Generic[Value]):
    """Reads some files again once they have changed and then stood still for a poll. Make it before the first read."""

    def __init__(self, name: str, files: list[Path | None], read: Callable[[], Value]) -> None:
        self.name = name
        self.files = [file for file in files if file and os.path.isfile(file)]  # A pipe can be read only once.
        self._read = read
        self._seen = self._in_use = self._contents()

    async def poll(self, use: Callable[[Value], None], is_asked: bool) -> None:
        """If they cannot be used, it raises, and what was in use stays."""
        before, self._seen = self._seen, await asyncio.to_thread(self._contents)
        if self._seen != self._in_use and (is_asked or self._seen == before):
            use(await asyncio.to_thread(self._read))
            self._in_use = self._seen
            log.info("took up the new %s", self.name)

    def _contents(self) -> list[bytes] | None:
        try:
            return [file.read_bytes() for file in self.files]
        except OSError:
            return None
