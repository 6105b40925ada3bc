"""HTTP by hand, for what a well-behaved client library will not send."""

import json
import select
import socket
import ssl
from email.parser import BytesHeaderParser
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


def post(document, path="/predict", *headers):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    lines = [f"POST {path} HTTP/1.1", "host: test", f"content-length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def get(path):
    return f"GET {path} HTTP/1.1\r\nhost: test\r\n\r\n".encode()


class Wire:
    """To a TLS port, one that has nothing to send `first` does not even shake hands."""

    def __init__(self, server, first=b""):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if server.url.startswith("https") and first:
            self.socket = ssl._create_unverified_context().wrap_socket(self.socket)
        self.file = self.socket.makefile("rb")
        self.send(first)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.file.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def read(self):
        status = int(self.file.readline().split()[1])
        headers = dict(BytesHeaderParser().parsebytes(b"".join(iter(self.file.readline, b"\r\n"))))
        return Answer(status, headers, self.file.read(int(headers.get("content-length", 0))))

    def has_reply(self):
        (poll := select.poll()).register(self.socket, select.POLLIN)
        return bool(poll.poll(0))

    def is_closed(self):
        return self.file.read(1) == b""
