"""PostgreSQL and Valkey, started on loopback in folders of their own."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
import redis

from tests.support.isolation import environment
from tests.support.programs import find_program, require_program, wait_until
from tests.support.sockets import free_port


class _Server:
    def __enter__(self):
        # Not pytest's own folder, which only its owner may enter.
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="tailrace-test-")), free_port()
        try:
            self._prepare()
            self.start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
        wait_until(self._is_up, 60)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            self._ping()
        except (psycopg.OperationalError, redis.RedisError):
            return False
        return True


class PostgreSQL(_Server):
    PASSWORD = "dummy-database-password"

    def new_database(self):
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {(name := 'test_' + secrets.token_hex(4))}")
        return f"postgresql://tailrace:{self.PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _prepare(self):
        programs = Path(require_program("initdb")).resolve().parent
        self._options = {"env": environment(self.folder), "cwd": self.folder}
        if os.geteuid() == 0:
            # It refuses to run as root.
            shutil.chown(self.folder, "nobody")
            self._options["user"] = "nobody"
        create = [programs / "initdb", "data", "--no-sync", "--auth=trust", "--username=tailrace", "--encoding=UTF8"]
        subprocess.run(create, capture_output=True, check=True, **self._options)
        self._command = [programs / "postgres", "-D", "data", "-F", "-k", "", "-h", "127.0.0.1", "-p", str(self.port)]

    def _ping(self):
        self._connect().close()

    def _connect(self):
        return psycopg.connect(f"postgresql://tailrace@127.0.0.1:{self.port}/postgres", autocommit=True)


class Valkey(_Server):
    """It keeps its data through a restart, unless that is told to `forget`."""

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def client(self):
        return redis.Redis.from_url(self.url)

    def forget(self):
        shutil.rmtree(self.folder / "appendonlydir")

    def _prepare(self):
        program = (
            find_program("valkey-server") or find_program("redis-server") or pytest.skip("Valkey is not installed")
        )
        self._options = {"env": environment(self.folder), "cwd": self.folder}
        # By default it puts off writing while an fsync runs, so a kill would lose what it had just confirmed.
        keeping = ["--appendonly", "yes", "--appendfsync", "no", "--save", ""]
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), *keeping]

    def _ping(self):
        with self.client() as client:
            client.ping()
