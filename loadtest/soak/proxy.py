"""nginx in front of the server, set to hide nothing: it retries no request, and buffers neither way."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from loadtest.processes import free_port
from loadtest.soak.releases import wait_for

_CONFIG = """
daemon off;
pid nginx.pid;
error_log nginx.log;
worker_rlimit_nofile 8192;
events { worker_connections 4096; }
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    client_max_body_size 0;
    keepalive_requests 1000000000;
    upstream service { server %s max_fails=0; keepalive 64; }
    server {
        listen 127.0.0.1:%d backlog=4096;
        location / {
            proxy_pass http://service;
            proxy_next_upstream off;
            proxy_buffering off;
            proxy_request_buffering off;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }
    }
}
"""


@contextmanager
def proxied(url: str, folder: Path) -> Iterator[str]:
    """Yields the same URL at the proxy."""
    address, port = urlsplit(url).netloc, free_port()
    (config := folder / "nginx.conf").write_text(_CONFIG % (address, port))
    with subprocess.Popen(["nginx", "-e", "stderr", "-p", folder, "-c", config]) as nginx:
        try:
            wait_for("nginx to listen", lambda: _is_open(port))
            yield url.replace(address, f"127.0.0.1:{port}")
        finally:
            nginx.terminate()


def _is_open(port: int) -> bool:
    with socket.socket() as attempt:
        return attempt.connect_ex(("127.0.0.1", port)) == 0
