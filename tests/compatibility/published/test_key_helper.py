"""One session of Claude Code, with the settings that `tailrace login` prints."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from tailrace.simulator import Reply
from tests.compatibility.published.programs import QUIET, claude_code
from tests.compatibility.published.tap import STREAMED, tap_before
from tests.support.gateway.provider import running_provider
from tests.support.gateway.sign_on import LONG_AGO, running_company
from tests.support.gateway.terminal import Terminal
from tests.support.isolation import environment, require_loopback_url
from tests.support.programs import wait_until

pytestmark = pytest.mark.clients


@contextmanager
def session(home, settings, tap):
    """Gives a function that takes one turn and returns its result."""
    require_loopback_url(settings["env"]["ANTHROPIC_BASE_URL"])
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(json.dumps(settings))
    # With the tap for a proxy, a call to another host shows among its requests.
    proxies = {"HTTP_PROXY": tap.url, "HTTPS_PROXY": tap.url, "NO_PROXY": "127.0.0.1"}
    variables = environment(home, **QUIET, **proxies, TMPDIR=str(home)) | {"PATH": str(home / "bin")}
    command = [claude_code(), "-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=home, env=variables, text=True, **pipes) as process:

        def turn():
            print(
                json.dumps({"type": "user", "message": {"role": "user", "content": "Hi"}}),
                file=process.stdin,
                flush=True,
            )
            return next(line for line in map(json.loads, process.stdout) if line["type"] == "result")["result"]

        try:
            yield turn
        finally:
            process.kill()


def test_claude_code_goes_on_across_a_renewal_and_stops_when_the_login_ends(tmp_path, upstream, capfd):
    (home := tmp_path / "ana").mkdir()
    terminal = Terminal(home)
    with (
        running_provider() as provider,
        running_company(tmp_path, upstream.url, provider) as company,
        tap_before(company.gateway.url) as tap,
    ):
        settings = terminal.log_in(tap.url, company.sign_in(account := provider.account("payments")))
        upstream.queue(Reply(text="One."), Reply(text="Two."))
        with session(home, settings, tap) as turn:
            assert turn() == "One."

            company.sql("UPDATE login_keys SET expires_at = ?", LONG_AGO)
            terminal.age_keys(900)
            wait_until(lambda: "has expired" in company.use(terminal.last_key))
            tap.requests.clear()
            assert (turn(), tap.requests) == ("Two.", [STREAMED, "POST /tailrace/v1/login/key", STREAMED])
            (login,) = company.admin.all("keys", seat=account.name)
            assert [record["key_id"] for record in company.admin.all("requests", outcome="complete")] == [
                login["id"]
            ] * 2

            second, account.disabled = terminal.last_key, True
            company.check_now(account)
            terminal.age_keys(300)
            wait_until(lambda: "has been ended" in company.use(second))
            assert turn().startswith("Your apiKeyHelper script is failing")
    assert f"This login has been ended. Run `tailrace login {tap.url}` again." in capfd.readouterr().err
    assert len(upstream.received) == 2
