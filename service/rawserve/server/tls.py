"""The TLS certificate."""

import ssl
from typing import NamedTuple

from rawserve.settings import Settings, SettingsError


class Certificate(NamedTuple):
    """For HTTP, and with `--grpc-port` also as the text of the key and the chain."""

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
