"""The listening socket, and the limit on open files."""

import logging
import socket
import sys
from contextlib import suppress

from rawserve.settings import Settings, SettingsError

if sys.platform != "win32":
    import resource

log = logging.getLogger("rawserve")

_BACKLOG = 4096
_EVERY_ADDRESS = "::"
_WINDOWS_SOCKETS = 512
"""What `select` takes there."""


def address_of(settings: Settings, port: int) -> str:
    host = _host(settings)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(settings: Settings) -> socket.socket:
    listener = _open(settings, "--port", settings.port)
    if sys.platform != "win32":
        # The usual soft limit of 1,024 files is below --max-connections.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    scheme = "https" if settings.tls_cert_file else "http"
    log.info("listening on %s://%s", scheme, address_of(settings, listener.getsockname()[1]))
    return listener


def find_grpc_port(settings: Settings, port: int) -> int:
    """Workers open it as one that may be shared, so they would not notice another server there. This does."""
    with _open(settings, "--grpc-port", port) as trial:
        found: int = trial.getsockname()[1]
    log.info("gRPC will listen on %s", address_of(settings, found))
    return found


def _host(settings: Settings) -> str:
    """`::` is every address: IPv4's too, and those alone on a host without IPv6."""
    return "0.0.0.0" if settings.host == _EVERY_ADDRESS and not socket.has_dualstack_ipv6() else settings.host


def _open(settings: Settings, flag: str, port: int) -> socket.socket:
    host = _host(settings)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == _EVERY_ADDRESS
        )
    except OSError as error:
        raise SettingsError(f"cannot listen on --host {host} {flag} {port}: {error.strerror}") from None


def file_limit() -> int:
    if sys.platform == "win32":
        return _WINDOWS_SOCKETS
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
