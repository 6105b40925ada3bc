"""HTTP by hand, for what a well-behaved client library will not send."""

import json
import socket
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
    return "\r\n".join([f"POST {path} HTTP/1.1", f"content-length: {len(body)}", *headers, "", ""]).encode() + body


class Wire:
    def __init__(self, server, first=b""):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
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

    def is_closed(self):
        return self.file.read(1) == b""
