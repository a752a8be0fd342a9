"""A person's machine, on which they run `tailrace login` and `tailrace token`."""

import json
import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support import forks
from tests.support.isolation import environment, require_loopback_url
from tests.support.programs import TAILRACE, run_tailrace


class Terminal:
    def __init__(self, home):
        self.home = home

    @property
    def files(self):
        return sorted(self.home.glob(".config/tailrace/logins/*.json"))

    @property
    def last_key(self):
        (file,) = self.files
        return json.loads(file.read_text())["key"]

    def run(self, *arguments, **variables):
        done = run_tailrace(*arguments, home=self.home, **variables)
        return done.returncode, done.stdout, done.stderr

    def start(self, *arguments, **variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return forks.start(
            [*TAILRACE, *arguments], cwd=self.home, env=environment(self.home, **variables), text=True, **pipes
        )

    @contextmanager
    def logging_in(self, url, **variables):
        """Gives the `link` and the `code`, and after the block the command's `status`, `stdout` and `stderr`."""
        with self.start("login", require_loopback_url(url), **variables) as process:
            try:
                said = ""
                while not (shown := re.search(r" {4}(\S+)\n.* {4}(\w{4}-\w{4})\n", said, re.DOTALL)):
                    line = process.stderr.readline()
                    assert line, said
                    said += line
                yield (login := SimpleNamespace(link=shown[1], code=shown[2], process=process))
                login.stderr, login.stdout, login.status = (
                    process.stderr.read(),
                    process.stdout.read(),
                    process.wait(30),
                )
            finally:
                process.kill()

    def log_in(self, url, visitor):
        """Return the settings for Claude Code."""
        with self.logging_in(url) as login:
            visitor.submit("login", code=login.code, answer="confirm")
        assert login.status == 0, login.stderr
        return json.loads(login.stdout)

    def token(self, *url, **variables):
        status, printed, said = self.run("token", *url, **variables)
        assert (status, said, bool(re.fullmatch(r"tr_live_\w{48}\n", printed))) == (0, "", True)
        return printed.strip()

    def age_keys(self, seconds):
        for file in self.files:
            saved = json.loads(file.read_text())
            file.write_text(json.dumps(saved | {"renewed_at": saved["renewed_at"] - seconds}))
