"""Runs the programs of docs/guides/connect-a-client.md on the packages that `make test-clients` installs."""

import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.compatibility.published.tap import tap_before
from tests.support.isolation import environment
from tests.support.outside.node import require_node

HERE = Path(__file__).parent
PROJECT = HERE.parents[2]
VENV = PROJECT / ".cache/clients"
MODULES = HERE / "node_modules"
URL_ON_PAGE, KEY_ON_PAGE = "http://127.0.0.1:8787", "tr_live_..."
CLIENTS_PAGE, TRANSPORT_PAGE = "guides/connect-a-client.md", "guides/add-recovery-to-an-sdk.md"
PYTHON, TYPESCRIPT, VERCEL = "Python SDK", "TypeScript SDK", "Vercel AI SDK"
LANGCHAIN, PYDANTIC_AI, CLAUDE_CODE = "LangChain", "pydantic-ai", "Claude Code"
LIBRARIES = [PYTHON, TYPESCRIPT, VERCEL, LANGCHAIN, PYDANTIC_AI]
CLIENTS = [*LIBRARIES, CLAUDE_CODE]
SECONDS = 60
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def page(name):
    return (PROJECT / "docs" / name).read_text(encoding="utf-8")


def installed(path):
    return path if path.exists() else pytest.skip("the clients are not installed: run `make test-clients`")


def claude_code():
    return next(installed(MODULES).glob("@anthropic-ai/claude-code-*/claude"))


def from_pydantic_ai(kind, status, **error):
    body = {"type": "error", "error": error}
    return f"{kind}: status_code: {status}, model_name: claude-sonnet-5-6, body: {body}"


class Program(NamedTuple):
    language: str
    code: str

    @classmethod
    def of(cls, client):
        section = page(CLIENTS_PAGE).split(f"\n### {client}\n")[1]
        return cls(*re.search(r"```(\w+)\n(.*?)```", section, re.DOTALL).groups())

    def edited(self, old, new):
        assert self.code.count(old) == 1, f"{old!r} must occur once in:\n{self.code}"
        return self._replace(code=self.code.replace(old, new))

    def ending_with(self, code, *, in_place_of):
        """The same set-up, with another use of it."""
        return self.edited(self.code[self.code.index(in_place_of) :], code)


class Seen(NamedTuple):
    status: int
    stdout: str
    stderr: str
    requests: list[str]


class Runner:
    def __init__(self, fork_server):
        self._fork_server = fork_server
        self.bodies = []
        """The Messages requests of the latest run, as the client sent them."""

    def run(self, program, url, key, home):
        """What differs from run to run is made the same: the port becomes the page's, and a request's id `ID`."""
        start = {"python": self._python, "js": self._node, "sh": self._claude_code}[program.language]
        with tap_before(url) as tap:
            code = program.edited(URL_ON_PAGE, tap.url).edited(KEY_ON_PAGE, key).code
            status, stdout, stderr = start(code, home, tap)
        self.bodies = tap.bodies
        stdout = stdout.replace(tap.url.removeprefix("http://"), URL_ON_PAGE.removeprefix("http://"))
        return Seen(status, stdout, re.sub(r"(?:req_sim|trq)_[0-9a-f]+", "ID", stderr), tap.requests)

    def _python(self, code, home, _):
        job = {"code": code, "home": str(home), "seconds": SECONDS}
        print(json.dumps(job), file=self._fork_server.stdin, flush=True)
        status = int(self._fork_server.stdout.readline())
        return status, *((home / name).read_text(encoding="utf-8") for name in ("stdout", "stderr"))

    def _node(self, code, home, _):
        (home / "node_modules").symlink_to(installed(MODULES))
        guard = (HERE / "guard.mjs").as_uri()
        return _run([require_node(), "--import", guard, "--input-type=module", "--eval", code], home)

    def _claude_code(self, code, home, tap):
        # The only program on its PATH, so that no other `claude` can run.
        (path := home / "bin").mkdir()
        (path / "claude").symlink_to(claude_code())
        # No guard can be loaded into it. With the tap for a proxy, a call to another host shows among its requests.
        proxies = {"HTTP_PROXY": tap.url, "HTTPS_PROXY": tap.url, "NO_PROXY": "127.0.0.1"}
        # With exec, a timeout ends Claude Code itself and not only the shell.
        script = "\nexec claude ".join(code.rsplit("\nclaude ", 1))
        return _run(["/bin/sh", "-c", script], home, PATH=str(path), TMPDIR=str(home), **proxies)


def _run(command, home, **variables):
    done = subprocess.run(
        command,
        cwd=home,
        env=environment(home, **QUIET, **variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=SECONDS,
        check=False,
    )
    return done.returncode, done.stdout, done.stderr


@contextmanager
def runner_in(home):
    command = [installed(VENV / "bin/python"), "-m", "tests.compatibility.published.fork_server"]
    variables = environment(home, PYTHONPATH=str(PROJECT), **QUIET)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=home, env=variables, text=True, **pipes) as fork_server:
        yield Runner(fork_server)
