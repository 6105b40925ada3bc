import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.server import COMMAND

# In a network of its own, which has nothing but loopback, it is safe to listen on every address.
OWN_NETWORK = ["unshare", "--map-root-user", "--net"]
SCRIPT = """
import fcntl, pathlib, socket, struct, subprocess, sys, time, urllib.request
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x41))  # Brings loopback up.
if "[::1]" not in sys.argv:
    pathlib.Path("/proc/sys/net/ipv6/conf/all/disable_ipv6").write_text("1")
server = subprocess.Popen([sys.executable, "-m", "rawserve", "serve", "--host", "::"], stderr=-1, text=True)
try:
    assert any("INFO ready" in line for line in server.stderr)
    for host in sys.argv[1:]:
        print(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{host}:8000/readyz").status)
finally:
    server.kill()
"""


@pytest.mark.parametrize("hosts", [["[::1]", "127.0.0.1"], ["127.0.0.1"]], ids=["both", "IPv6 is off"])
def test_every_address_means_ipv6_and_ipv4(hosts):
    if not (shutil.which("unshare") and socket.has_dualstack_ipv6()) or subprocess.call([*OWN_NETWORK, "true"]):
        pytest.skip("needs IPv6, and a network namespace")
    printed = subprocess.check_output([*OWN_NETWORK, sys.executable, "-c", SCRIPT, *hosts], text=True, timeout=60)
    assert printed.split() == ["200"] * len(hosts)


def test_port_that_kubernetes_set_for_a_service_of_our_name_is_explained():
    env = os.environ | {"RAWSERVE_PORT": "tcp://127.0.0.1:8000"}
    result = subprocess.run([*COMMAND, "serve"], capture_output=True, text=True, timeout=60, env=env)
    assert (result.returncode, "enableServiceLinks: false" in result.stderr) == (1, True)
