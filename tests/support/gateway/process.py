"""A real `tailrace serve` process, and a caller for it. Every stream that it sends goes through the strict checker."""

import io
import json
import os
import re
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass

import httpx2

import tailrace
from tailrace import cli
from tests.support import forks
from tests.support.isolation import environment, require_loopback_url
from tests.support.programs import TAILRACE, require_program, run_tailrace, wait_until

UPSTREAM_KEY = "sk-ant-dummy-operator-key"
QUESTION = {"model": "claude-sonnet-5", "max_tokens": 4096, "messages": [{"role": "user", "content": "Hi"}]}
MODES = ["off", "auto", "safe", "continue", "atomic"]
VERSION = {"anthropic-version": "2023-06-01"}
OUR_PING = b'event: ping\ndata: {"type":"ping"}\n\n'
_redirecting = threading.Lock()


def events_in(stream):
    return [json.loads(frame.data) for frame in tailrace.SSEDecoder().feed(stream)]


def json_from_command(*words, data_dir, config=os.devnull):
    """The real command, but in this process: a new one spends most of a second on imports."""
    arguments = [*words, "--json", "--data-dir", str(data_dir), "--config", str(config)]
    with _redirecting, redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        cli.app(arguments, result_action="return_value", exit_on_error=False)
    return json.loads(printed.getvalue())


@contextmanager
def database_locked(gateway):
    with closing(sqlite3.connect(gateway.database, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


@dataclass
class Answer:
    status: int
    headers: httpx2.Headers
    body: bytes
    record: dict | None

    @property
    def error(self):
        """The type and message of the error, in the body or in the last event."""
        envelope = events_in(self.body)[-1] if self.status == 200 else json.loads(self.body)
        assert envelope["type"] == "error"
        return envelope["error"]["type"], envelope["error"]["message"]

    @property
    def ending(self):
        (attempt,) = self.record["attempts"]
        return self.record["outcome"], attempt["ending"]


class Live:
    """A response that is still arriving."""

    def __init__(self, gateway, response):
        self.id = response.headers.get("tailrace-request-id")
        self.body = b""
        self._gateway, self._response, self._chunks = gateway, response, response.iter_bytes()

    @property
    def socket(self):
        return self._response.extensions["network_stream"].get_extra_info("socket")

    def read_until(self, wanted, times=1):
        while self.body.count(wanted) < times:
            self.body += next(self._chunks)
        return self.body

    def finish(self):
        self.body += b"".join(self._chunks)
        headers = self._response.headers
        if headers["content-type"].startswith("text/event-stream"):
            assert tailrace.check_stream([self.body]) == []
        return Answer(self._response.status_code, headers, self.body, self.id and self._gateway.record(self.id))


class Gateway:
    def __init__(self, home, upstream_url=None, *, arguments=(), command=TAILRACE, variables=(), **settings):
        """Without an upstream's URL, `arguments` or a settings file must lead to one on loopback."""
        self.home = home
        self._command = [*command, "serve", "--port", str(settings.pop("port", 0)), *arguments]
        self._variables = {f"TAILRACE_{name.upper()}": str(value) for name, value in settings.items()}
        self._variables.update(variables)
        if upstream_url:
            self._command += ["--upstream", require_loopback_url(upstream_url)]
        if "--demo" not in arguments:
            self._variables["ANTHROPIC_API_KEY"] = UPSTREAM_KEY
        self._stores = {name: url for name, url in self._variables.items() if name == "TAILRACE_DATABASE_URL"}
        self._key = None

    def __enter__(self):
        self.launch()
        return self.wait_until_listening()

    def launch(self):
        with (self.home / "stdout").open("w") as stdout, (self.home / "stderr").open("w") as stderr:
            variables = environment(self.home, **self._variables)
            self.process = forks.start(self._command, cwd=self.home, env=variables, stdout=stdout, stderr=stderr)
        self.http = httpx2.Client(trust_env=False, timeout=30, limits=httpx2.Limits(max_connections=None))

    def wait_until_listening(self):
        try:
            self.url = self.http.base_url = wait_until(self._announced_url, 60)
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.send_signal(signal.SIGINT)
        self.process.wait(30)
        assert "Traceback" not in self.log

    def _announced_url(self):
        assert self.process.poll() is None, self.log
        found = re.search(r"listening on (\S+) ", self.log)
        return found and found[1]

    @property
    def log(self):
        return (self.home / "stderr").read_text()

    @property
    def printed(self):
        return (self.home / "stdout").read_text()

    @property
    def database(self):
        return next(self.home.rglob("tailrace.db"))

    def stored_bytes(self):
        """All that is in SQLite's files, with the write-ahead log and what was deleted but not erased."""
        # The log is read first, since a checkpoint moves data from it to the main file.
        return b"".join(file.read_bytes() for file in sorted(self.database.parent.glob("tailrace.db*"), reverse=True))

    @property
    def key(self):
        self._key = self._key or self.new_key("web-app")["key"]
        return self._key

    @property
    def headers(self):
        return {"x-api-key": self.key, **VERSION}

    def paste_the_demos_line(self, prompt="Hi"):
        require_program("curl")
        line = wait_until(lambda: self.printed).replace('"Hi"', json.dumps(prompt))
        assert line.startswith(f"curl -N {self.url}/v1/messages ")
        return subprocess.run(line, shell=True, env=environment(self.home), capture_output=True, check=True).stdout

    def run(self, *arguments):
        done = run_tailrace(*arguments, home=self.home, **self._stores)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def command(self, *words):
        if not (url := self._stores.get("TAILRACE_DATABASE_URL")):
            return json_from_command(*words, data_dir=self._variables.get("TAILRACE_DATA_DIR") or self.database.parent)
        (config := self.home / "database.toml").write_text(f"database_url = '{url}'")
        return json_from_command(*words, data_dir=self.home, config=config)

    def share_key_of(self, other):
        self._key = other.key

    def new_key(self, seat):
        return self.command("keys", "create", "--seat", seat)

    def records(self):
        return self.command("requests")

    def record(self, request_id):
        return self.http.get(f"/tailrace/v1/requests/{request_id}", headers=self.headers).json()

    @contextmanager
    def open(self, path="/v1/messages", *, method="POST", headers=None, content=None, mode=None, **fields):
        """Headers are added to a working set, and None takes one out."""
        headers = self.headers | {"tailrace-recovery": mode} | (headers or {})
        sent = {name: value for name, value in headers.items() if value is not None}
        if content is None and method == "POST":
            content = json.dumps(QUESTION | {"stream": True} | fields)
        with self.http.stream(method, path, headers=sent, content=content) as response:
            yield Live(self, response)

    def ask(self, *arguments, **options):
        with self.open(*arguments, **options) as live:
            return live.finish()
