"""The addresses that the gateway and the simulator listen on, and their file descriptors."""

import socket
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest

from tailrace.simulator import Reply
from tests.support import forks
from tests.support.frames import HELLO
from tests.support.gateway.process import VERSION, Gateway
from tests.support.isolation import environment
from tests.support.programs import TAILRACE, limit_descriptors, run_tailrace, wait_until

needs_ipv6 = pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="limits the descriptors of another process")

# As macOS does, whose hard limit is "unlimited".
REFUSING_THE_HARD_LIMIT = """
import resource
from tailrace.cli import main
allowed = resource.setrlimit
allowed(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
def setrlimit(kind, limits):
    if not 0 < limits[0] <= 1500:
        raise ValueError("current limit exceeds maximum limit")
    allowed(kind, limits)
resource.setrlimit = setrlimit
main()
"""


def statuses_on_both(url, path):
    port, headers = urlsplit(url).port, VERSION | {"x-api-key": "any"}
    return [httpx2.get(f"http://{host}:{port}{path}", headers=headers).status_code for host in ("127.0.0.1", "[::1]")]


@needs_ipv6
def test_a_gateway_on_every_ipv6_address_takes_ipv4_callers_too(tmp_path, upstream):
    with Gateway(tmp_path, upstream.url, arguments=["--host", "::"]) as gateway:
        assert statuses_on_both(gateway.url, "/healthz") == [200, 200]


@needs_ipv6
def test_so_does_the_simulator(tmp_path):
    command = [*TAILRACE, "simulate", "--host", "::", "--port", "0"]
    with forks.start(command, env=environment(tmp_path), stderr=subprocess.PIPE) as process:
        try:
            assert statuses_on_both(process.stderr.readline().decode().split()[-1], "/v1/models") == [200, 200]
        finally:
            process.kill()


@needs_ipv6
def test_a_port_that_is_taken_for_ipv4_is_taken_for_both(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        done = run_tailrace("simulate", "--host", "::", "--port", port := other.getsockname()[1], home=tmp_path)
    assert (done.returncode, f"cannot listen on :: port {port}: address already in use" in done.stderr) == (1, True)


@needs_linux
def test_out_of_descriptors_it_says_so_once_finishes_its_streams_and_recovers(tmp_path, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"), Reply(body=HELLO))
    with Gateway(tmp_path, upstream.url) as gateway, gateway.open() as running:
        process, address = psutil.Process(gateway.process.pid), ("127.0.0.1", urlsplit(gateway.url).port)
        in_use = process.num_fds()
        process.rlimit(psutil.RLIMIT_NOFILE, (limit := in_use + 20, limit))
        with ExitStack() as connections:
            held = [connections.enter_context(socket.create_connection(address, timeout=20)) for _ in range(60)]
            assert held[-1].recv(1) == b""
            upstream.release()
            assert running.read_until(b"message_stop") == HELLO
        wait_until(lambda: process.num_fds() < in_use + 10)
        assert (running.finish().record["outcome"], gateway.ask().body) == ("complete", HELLO)
        (warning,) = [line for line in gateway.log.splitlines() if "file descriptors" in line]
        assert (f"the limit of {limit}" in warning, "LimitNOFILE" in warning) == (True, True)


@needs_linux
def test_it_says_so_too_when_no_caller_took_the_last_ones(tmp_path, upstream):
    with Gateway(tmp_path, upstream.url) as gateway:
        process = psutil.Process(gateway.process.pid)
        before = limit_descriptors(process, 3)
        wait_until(lambda: "file descriptors" in gateway.log)
        limit_descriptors(process, before)
        assert gateway.ask().record["outcome"] == "complete"


@needs_linux
def test_the_soft_limit_is_raised_where_the_hard_one_is_refused(tmp_path, upstream):
    with Gateway(tmp_path, upstream.url, command=[sys.executable, "-c", REFUSING_THE_HARD_LIMIT]) as gateway:
        assert 750 < psutil.Process(gateway.process.pid).rlimit(psutil.RLIMIT_NOFILE)[0] <= 1500
