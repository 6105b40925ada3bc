"""The listening socket, and the limit on open files."""

import logging
import socket
import sys
from contextlib import suppress

from rawserve.server.settings import Settings, SettingsError

if sys.platform != "win32":
    import resource

log = logging.getLogger("rawserve")

_BACKLOG = 4096
_EVERY_ADDRESS = "::"
_WINDOWS_SOCKETS = 512
"""What `select` takes there."""


def listen(settings: Settings) -> socket.socket:
    """`::` is every address: IPv4's too, and those alone on a host without IPv6."""
    host = settings.host
    if host == _EVERY_ADDRESS and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, settings.port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == _EVERY_ADDRESS
        )
    except OSError as error:
        raise SettingsError(f"cannot listen on --host {host} --port {settings.port}: {error.strerror}") from None
    if sys.platform != "win32":
        # The usual soft limit of 1,024 files is below --max-connections.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    scheme = "https" if settings.tls_cert_file else "http"
    log.info("listening on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, listener.getsockname()[1])
    return listener


def file_limit() -> int:
    if sys.platform == "win32":
        return _WINDOWS_SOCKETS
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
