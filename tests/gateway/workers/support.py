import json
import re
import signal
from contextlib import contextmanager

import httpx2
import psutil

from tests.support.gateway.admin import Admin
from tests.support.gateway.process import Gateway, database_locked
from tests.support.programs import wait_until


class Workers(Gateway):
    """Each request opens a new connection, and so goes to the next worker."""

    def __init__(self, home, upstream_url, valkey, *, verify=True, **settings):
        super().__init__(home, upstream_url, arguments=["--workers", "2"], redis_url=valkey.url, **settings)
        self.admin, self._verify = Admin(self), verify

    def launch(self):
        super().launch()
        self.http.close()
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx2.Client(trust_env=False, timeout=30, limits=limits, verify=self._verify)

    def started(self):
        """The number, pid and node of each worker so far."""
        return [
            (int(one[1]), int(one[2]), one[3])
            for one in re.finditer(r"Started worker (\d+) \(pid (\d+)\) as ([\w-]+)", self.log)
        ]

    def worker(self, number):
        return psutil.Process({one: pid for one, pid, _ in self.started()}[number])

    def freeze(self, number):
        """Never while it holds SQLite's write lock, which would stop the other worker too."""
        with database_locked(self):
            (worker := self.worker(number)).suspend()
            wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
        return worker

    def lines(self, message):
        return [line for line in map(json.loads, self.log.split("\n")[:-1]) if message in line["message"]]

    @contextmanager
    def replacing(self, number, how=signal.SIGKILL):
        before = len(self.started())
        self.worker(number).send_signal(how)
        yield
        wait_until(lambda: len(self.started()) > before, 60)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
