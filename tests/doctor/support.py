"""Running `tailrace doctor` through many paths at once, since each run mostly waits."""

import json
import math
import select
import socket
import socketserver
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from tailrace.doctor.checks import run_checks
from tests.support.isolation import require_loopback_url
from tests.support.outside.nginx import nginx_before
from tests.support.programs import run_tailrace

# Zones belong in the http block. So this closes the server's, and leaves an empty one for the last brace.
_ZONES = """}
limit_req_zone $server_port zone=brisk:32k rate=10r/s;
limit_req_zone $server_port zone=rare:32k rate=1r/m;
limit_conn_zone $server_port zone=open:32k;
map $http_tailrace_probe $if_quiet { ~quiet 1; }
types {"""


class DoctorReport:
    """The JSON report of one run, and what the run wrote to stderr."""

    def __init__(self, report, stderr):
        self.stderr, self.report = stderr, json.loads(report)
        self.findings = {finding["check"]: finding for finding in self.report["findings"]}
        assert self.report["ok"] == (not self.at("failed"))

    def at(self, level):
        return [finding["check"] for finding in self.report["findings"] if finding["level"] == level]

    def cause_of_only_failure(self, check):
        assert self.at("failed") == [check], self.report
        return self.findings[check]["cause"]


class DoctorRuns(ExitStack):
    """Owns the proxies and the runs of one test."""

    def __init__(self, gateway, home, key=None):
        super().__init__()
        self._gateway, self._home, self._key = gateway, home, key or gateway.key
        self._pool = ThreadPoolExecutor(16)

    def __exit__(self, *error):
        self._pool.shutdown()
        return super().__exit__(*error)

    def nginx(self, directives="", *, target=None, **parts):
        folder = Path(tempfile.mkdtemp(dir=self._home))
        return self.enter_context(nginx_before(target or self._gateway.url, folder, directives, **parts))[0]

    def limiting_nginx(self, directives, *, beside="", **parts):
        return self.nginx(directives, beside=beside + _ZONES, **parts)

    def tcp_proxy(self, url, **limits):
        return self.enter_context(limited_proxy(url, **limits))

    def run(self, *arguments, key=None, **variables):
        key = self._key if key is None else key
        done = run_tailrace("doctor", *arguments, home=self._home, ANTHROPIC_API_KEY=key, **variables)
        assert "Traceback" not in done.stderr
        assert not key or key not in done.stdout + done.stderr
        return done

    def start(self, *arguments, key=None):
        return self._pool.submit(self.run, *arguments, key=key)

    def check_by_command(self, url, *flags, key=None, **variables):
        """Return a future of the report."""

        def run():
            done = self.run(url, "--json", *flags, key=key, **variables)
            result = DoctorReport(done.stdout, done.stderr)
            assert done.returncode == (0 if result.report["ok"] else 1)
            return result

        require_loopback_url(url)
        return self._pool.submit(run)

    def check(self, url, *, duration=None, key=None):
        """Return a future of the report. It runs in this process, since a new one takes most of a second to start."""

        def run():
            notes = []
            report = msgspec.json.encode(run_checks(url, key, duration, notes.append)).decode()
            assert key not in report + "".join(notes)
            return DoctorReport(report, "\n".join(notes))

        key = key or self._key
        require_loopback_url(url)
        return self._pool.submit(run)


@contextmanager
def limited_proxy(url, *, lifetime=math.inf, upload=math.inf, delays=(0,), dies=False):
    """A TCP proxy that closes each connection after `lifetime` seconds, and reads only `upload` bytes from each caller.

    Each connection first waits for the next of `delays`, or for the last when they are used up. With `dies`, the proxy
    stops for good when the first lifetime ends.
    """

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            closed.wait(next(waits, delays[-1]))
            ends_at, left = time.monotonic() + lifetime, upload
            with suppress(OSError), socket.create_connection(("127.0.0.1", urlsplit(url).port)) as server:
                while time.monotonic() < ends_at and not closed.is_set():
                    for source in select.select([server, self.request] if left > 0 else [server], [], [], 0.05)[0]:
                        if not (data := source.recv(2**18)):
                            return
                        (self.request if source is server else server).sendall(data)
                        left -= 0 if source is server else len(data)
                if dies:
                    closed.set()

    closed, waits = threading.Event(), iter(delays)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.socket.listen(64)
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            closed.set()
            proxy.shutdown()
