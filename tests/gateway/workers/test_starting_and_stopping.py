import shutil
import signal
import socket
import ssl
import sys

import psutil
import pytest
import trustme
from yarl import URL

from tailrace.simulator import Reply
from tests import PROJECT
from tests.gateway.workers.support import Workers, is_gone
from tests.support import forks
from tests.support.frames import HELLO
from tests.support.gateway.process import UPSTREAM_KEY
from tests.support.gateway.resumable import following, started, without_ids, without_pings
from tests.support.gateway.telemetry import scrape
from tests.support.isolation import environment
from tests.support.programs import run_tailrace, wait_until
from tests.support.sockets import refusing_port

STALLING = Reply(body=HELLO, fault="stall@3")
# A worker that finds a file named `hang` suspends itself as it starts. After SIGUSR1, a start may take only a second.
WITH_HANGING_STARTS = """
import signal
from tailrace.cli import main
from tailrace.gateway.server.workers import process, supervisor

process._START = f"import os; os.path.exists('hang') and os.kill(os.getpid(), {signal.SIGSTOP:d}); {process._START}"
signal.signal(signal.SIGUSR1, lambda *_: setattr(supervisor, "_SECONDS_TO_START", 1))
main()
"""


@pytest.fixture
def serve(tmp_path, upstream):
    def run(*arguments, **variables):
        variables |= {"ANTHROPIC_API_KEY": UPSTREAM_KEY, "TAILRACE_UPSTREAM": upstream.url, "TAILRACE_PORT": "0"}
        done = run_tailrace("serve", *arguments, home=tmp_path, **variables)
        (line,) = done.stderr.splitlines()
        return done.returncode, line

    return run


@pytest.mark.parametrize(
    ("arguments", "variables", "says"),
    [
        (["--workers", "2"], {}, "2 workers need redis_url"),
        ([], {"TAILRACE_WORKERS": " 3 "}, "3 workers need redis_url"),
        (["--workers", "0"], {}, "--workers"),
        (["--workers", "2", "--demo"], {}, "--demo runs in one process"),
    ],
)
def test_workers_that_could_not_work_are_refused(serve, arguments, variables, says):
    code, line = serve(*arguments, **variables)
    assert (code, says in line) == (2, True), line


def test_a_platform_that_cannot_pass_connections_says_so(tmp_path, upstream, valkey):
    program = "import socket; del socket.send_fds; from tailrace.cli import main; main()"
    command = [sys.executable, "-c", program, "serve", "--workers", "2", "--upstream", upstream.url]
    variables = environment(tmp_path, ANTHROPIC_API_KEY=UPSTREAM_KEY, TAILRACE_REDIS_URL=valkey.url)
    done = forks.run(command, cwd=tmp_path, env=variables)
    assert (done.returncode, "need Linux or another Unix" in done.stderr) == (2, True)


def test_workers_that_cannot_start_end_the_gateway_with_one_line(serve):
    with refusing_port() as port:
        code, line = serve("--workers", "2", TAILRACE_REDIS_URL=f"redis://127.0.0.1:{port}")
    assert (code, line.startswith(f"tailrace: the workers cannot start: redis://127.0.0.1:{port}")) == (1, True), line


def test_a_port_that_is_taken_is_not_shared(serve, valkey):
    code, line = serve("--workers", "2", "--port", valkey.port, TAILRACE_REDIS_URL=valkey.url)
    assert (code, line.endswith("address already in use")) == (1, True), line


def test_workers_run_the_code_that_their_supervisor_found(tmp_path, upstream, valkey):
    checkout = shutil.copytree(PROJECT / "src", tmp_path / "a: checkout", ignore=shutil.ignore_patterns("*.pyc.*"))
    with (checkout / "tailrace/gateway/server/workers/worker.py").open("a") as module:
        module.write("print('from the checkout', flush=True)")
    program = f"import sys; sys.path.insert(0, {str(checkout)!r}); from tailrace.cli import main; main()"
    with Workers(tmp_path, upstream.url, valkey, command=[sys.executable, "-P", "-c", program]) as gateway:
        assert (gateway.printed.count("from the checkout"), gateway.ask().status) == (3, 200)


def test_sigterm_drains_every_worker_on_postgresql_over_tls(tmp_path, upstream, postgresql, valkey):
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "both.pem")
    settings = {"tls_cert": pem, "tls_key": pem, "database_url": postgresql.new_database()}
    with Workers(tmp_path, upstream.url, valkey, verify=trust, **settings) as gateway:
        workers, address = [gateway.worker(1), gateway.worker(2)], URL(gateway.url)
        with socket.create_connection((address.host, address.port), 30) as without_tls:
            without_tls.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
            assert not without_tls.recv(4).startswith(b"HTTP")
        upstream.queue(STALLING)
        # The second worker has only a reader, and must stay for it.
        with started(gateway) as first, following(gateway, first.id) as second:
            second.read_until(b"text_delta")
            gateway.process.terminate()
            wait_until(lambda: gateway.http.get("/readyz").json() == {"status": "draining"})
            assert [gateway.ask().status for _ in range(2)] == [503, 503]
            assert scrape(gateway).total("tailrace_draining") == 1
            upstream.release()
            for live in (first, second):
                assert without_pings(without_ids(live.read_until(HELLO[-30:]))) == HELLO
        assert (gateway.process.wait(30), address.scheme, [*map(is_gone, workers)]) == (0, "https", [True, True])
        assert [record["outcome"] for record in gateway.records()] == ["complete"]
        assert "WARNING" not in gateway.log


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_the_workers_stop_with_their_supervisor_and_settle_their_records(tmp_path, upstream, valkey, number, code):
    with Workers(tmp_path, upstream.url, valkey) as gateway:
        workers = [gateway.worker(1), gateway.worker(2)]
        upstream.queue(STALLING, STALLING)
        with gateway.open() as first, gateway.open() as second:
            gateway.process.send_signal(number)
            for live in (first, second):
                assert b"shutting down" in live.read_until(b"event: error")
        assert gateway.process.wait(30) == code
        wait_until(lambda: all(map(is_gone, workers)))
        assert [(one["outcome"], one["status"]) for one in gateway.records()] == [("interrupted", 200)] * 2


def test_a_frozen_worker_is_killed_and_replacements_that_cannot_start_back_off_until_none_is_left(
    tmp_path, upstream, valkey
):
    (prices := tmp_path / "prices.toml").write_text("")
    with Workers(tmp_path, upstream.url, valkey, prices_file=prices, lease_timeout=2) as gateway:
        prices.unlink()
        gateway.freeze(1)
        wait_until(lambda: "Another starts in 0.5 s" in gateway.log, 60)
        assert "has stopped answering, and is killed" in gateway.log
        assert f"worker 1 could not start ({prices}" in gateway.log
        assert (gateway.ask().status, scrape(gateway).total("tailrace_workers")) == (200, 1)
        gateway.worker(2).kill()
        assert gateway.process.wait(90) == 1
        assert gateway.log.splitlines()[-1].startswith(f"tailrace: the workers cannot start: {prices}")


def frozen_replacement(gateway):
    """Kill the first worker, and have the next suspend itself. The gateway must run `WITH_HANGING_STARTS`."""

    def suspended():
        return [one for one in supervisor.children() if one not in before and one.status() == psutil.STATUS_STOPPED]

    before = (supervisor := psutil.Process(gateway.process.pid)).children()
    (hang := gateway.home / "hang").touch()
    gateway.worker(1).kill()
    (replacement,) = wait_until(suspended)
    hang.unlink()
    return replacement


def test_a_worker_that_hangs_as_it_starts_is_killed(tmp_path, upstream, valkey):
    command = [sys.executable, "-c", WITH_HANGING_STARTS]
    with Workers(tmp_path, upstream.url, valkey, lease_timeout=2, command=command) as gateway:
        replacement = frozen_replacement(gateway)
        gateway.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: "worker 1 could not start (signal 9" in gateway.log)
        assert (is_gone(replacement), gateway.ask().status) == (True, 200)


def test_a_worker_that_becomes_ready_during_a_reload_drains_before_it_is_replaced(tmp_path, upstream, valkey):
    command = [sys.executable, "-c", WITH_HANGING_STARTS]
    # The suspended worker must not be killed for its silence, however long the other takes to start.
    with Workers(tmp_path, upstream.url, valkey, lease_timeout=600, command=command) as gateway:
        late, slow, address = frozen_replacement(gateway), gateway.freeze(2), URL(gateway.url)
        gateway.process.send_signal(signal.SIGHUP)
        late.resume()
        wait_until(lambda: len(gateway.started()) == 3, 60)
        upstream.queue(STALLING)
        # The first connection goes to the suspended worker.
        with socket.create_connection((address.host, address.port), 30), gateway.open() as live:
            slow.resume()
            wait_until(lambda: "The settings were reloaded" in gateway.log)
            upstream.release()
            assert without_pings(live.finish().body) == HELLO
        wait_until(lambda: is_gone(late))
