"""The listening socket and its TLS."""

import logging
import socket
import ssl
import sys
from contextlib import suppress

from rawserve.server.settings import Settings, SettingsError

log = logging.getLogger("rawserve")

BACKLOG = 4096


def listen(settings: Settings) -> socket.socket:
    host, is_v6 = settings.host, ":" in settings.host
    try:
        family = socket.AF_INET6 if is_v6 else socket.AF_INET
        listener = socket.create_server((host, settings.port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise SettingsError(f"cannot listen on --host {host} --port {settings.port}: {error.strerror}") from None
    if sys.platform != "win32":
        import resource

        # The usual soft limit of 1,024 files is below --max-connections.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    scheme = "https" if settings.tls_cert_file else "http"
    log.info("listening on %s://%s:%d", scheme, f"[{host}]" if is_v6 else host, listener.getsockname()[1])
    return listener


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    cert, key = settings.tls_cert_file, settings.tls_key_file
    if cert is None:
        if key is not None:
            raise SettingsError("--tls-key-file needs --tls-cert-file")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        with_key = f"with --tls-key-file {key}" if key else "without --tls-key-file"
        raise SettingsError(
            f"cannot use --tls-cert-file {cert} {with_key}: {error.strerror}; "
            "they must be a PEM certificate and its key, with no password"
        ) from None
    return context
