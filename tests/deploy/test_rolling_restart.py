"""Two replicas behind a real nginx, replaced in Kubernetes' order: the signal first, and the proxy learns later."""

import itertools
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.graphs import save_graph, scaled
from tests.server import serve, wait_for

pytestmark = pytest.mark.deploy

CLIENTS = 8
PROXY_LAG_S = 1

# With no second try and no marking of failed replicas, every fault reaches a client.
CONFIG = """
daemon off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    upstream replicas { %s keepalive 16; }
    server {
        listen 127.0.0.1:%d;
        location / {
            proxy_pass http://replicas;
            proxy_next_upstream off;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            add_header X-Replica $upstream_addr always;
        }
    }
}
"""


class Proxy:
    def __init__(self, folder, replicas, stack):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._config = folder / "nginx.conf"
        self._write(replicas)
        self._process = stack.enter_context(
            subprocess.Popen(["nginx", "-e", "stderr", "-p", folder, "-c", self._config])
        )
        stack.callback(self._process.terminate)
        wait_for((folder / "nginx.pid").exists, 10)

    def _write(self, replicas):
        servers = " ".join(f"server 127.0.0.1:{replica.port} max_fails=0;" for replica in replicas)
        self._config.write_text(CONFIG % (servers, self.port))

    def route_to(self, replicas):
        self._write(replicas)
        self._process.send_signal(signal.SIGHUP)


@contextmanager
def load(port):
    """Yields a growing list of (replica, outcome). A reload of nginx drops idle clients, so none keeps a connection."""
    results, done, numbers = [], threading.Event(), itertools.count()

    def send():
        with httpx.Client(headers={"Connection": "close"}, trust_env=False, timeout=30) as client:
            while not done.is_set():
                x = next(numbers)
                reply = client.post(f"http://127.0.0.1:{port}/predict", json={"instances": [{"x": x}]})
                outcome = reply.status_code
                if outcome == 200:
                    outcome = "right" if reply.json()["predictions"] == [2 * x] else reply.text
                results.append((reply.headers["X-Replica"], outcome))

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(send) for _ in range(CLIENTS)]
        try:
            yield results
        finally:
            done.set()
            for client in clients:
                client.result()


def restart_both(folder, drain_s):
    """Counts the outcomes of all the requests."""
    model = folder / "double.onnx"
    save_graph(model, scaled(2))
    with ExitStack() as stack:

        def start():
            # The wait keeps requests inside the replica at every moment.
            return stack.enter_context(serve(model, "--device", "cpu", "--drain-s", drain_s, "--max-wait-ms", 20))

        def await_traffic(replica):
            address, seen = f"127.0.0.1:{replica.port}", len(results)
            wait_for(lambda: results[seen:].count((address, "right")) >= 50)

        replicas = [start(), start()]
        proxy = Proxy(folder, replicas, stack)
        with load(proxy.port) as results:
            for old in replicas.copy():
                await_traffic(old)
                old.process.terminate()
                time.sleep(PROXY_LAG_S)
                replicas.remove(old)
                proxy.route_to(replicas)
                assert old.process.wait(30) == 0
                replicas.append(start())
                proxy.route_to(replicas)
                await_traffic(replicas[-1])
    return Counter(outcome for _, outcome in results)


def test_a_rolling_restart_fails_no_request(tmp_path):
    outcomes = restart_both(tmp_path, drain_s=3)
    print(outcomes)
    assert outcomes.keys() == {"right"}


def test_without_a_drain_the_proxy_shows_the_failures(tmp_path):
    outcomes = restart_both(tmp_path, drain_s=0)
    print(outcomes)
    assert outcomes[502] > 0
