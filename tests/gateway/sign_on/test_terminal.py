"""`tailrace login`, `tailrace token` and `tailrace logout`."""

import json
import signal
import stat
import subprocess
import time
from contextlib import ExitStack

import pytest
import time_machine

from tailrace.cli.sign_on.token import read_gateway, token
from tests.support.gateway.sign_on import running_company
from tests.support.gateway.terminal import Terminal
from tests.support.isolation import environment
from tests.support.programs import wait_until
from tests.support.sockets import refusing_port, server_that_says


@pytest.fixture
def terminal(tmp_path):
    return Terminal(tmp_path)


@pytest.fixture
def account(provider):
    return provider.account("payments")


def test_the_printed_helper_gives_a_key_from_a_private_file_without_loading_the_gateway(company, account, terminal):
    visitor, url = company.sign_in(account), company.gateway.url
    with terminal.logging_in(f"{url}/console/login", ANTHROPIC_AUTH_TOKEN="dummy") as login:
        visitor.submit("login", code=login.code, answer="confirm")
    settings = json.loads(login.stdout)
    assert (login.status, login.link, settings["env"]) == (0, f"{url}/console/login", {"ANTHROPIC_BASE_URL": url})
    assert "Unset ANTHROPIC_AUTH_TOKEN" in login.stderr
    (file,) = terminal.files
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]

    variables = environment(terminal.home, PYTHONPROFILEIMPORTTIME="1") | {"PATH": ""}
    done = subprocess.run(
        settings["apiKeyHelper"], shell=True, env=variables, capture_output=True, text=True, check=True
    )
    assert company.use(done.stdout.removesuffix("\n")) == account.name
    assert [name for name in ("msgspec", "sqlalchemy", "aiohttp", "tailrace.gateway") if name in done.stderr] == [
        "msgspec"
    ]


def test_commands_may_run_at_once_and_logging_out_ends_every_key(company, account, terminal, monkeypatch, capsys):
    url = company.gateway.url
    terminal.log_in(url, company.sign_in(account))
    first = terminal.token()
    terminal.age_keys(300)
    with ExitStack() as stack:
        running = [stack.enter_context(terminal.start("token", url)) for _ in range(4)]
        keys = [process.stdout.read().strip() for process in running]
    assert (first in keys, {company.use(key) for key in (first, *keys)}) == (False, {account.name})

    monkeypatch.setenv("HOME", str(terminal.home))
    now, printed = time.time(), []
    for seconds in (300, 301, 303, -3600):
        with time_machine.travel(now + seconds, tick=False):
            token(url)
        printed.append(capsys.readouterr().out.strip())
    assert [printed.index(key) for key in printed] == [0, 0, 2, 3]

    assert (terminal.run("logout"), terminal.files) == ((0, "", f"You are logged out of {url}\n"), [])
    wait_until(lambda: "has been ended" in company.use(first))
    assert terminal.run("token", url) == (
        1,
        "",
        f"tailrace: you are not logged in to {url}; run `tailrace login {url}`\n",
    )


def test_an_ended_login_says_what_to_do_and_a_new_login_replaces_the_last(company, account, terminal):
    url, visitor = company.gateway.url, company.sign_in(account)
    for _ in range(2):
        terminal.log_in(url, visitor)
    assert [bool(key["revoked_at"]) for key in company.admin.all("keys", seat=account.name)] == [True, False]
    company.gateway.run("people", "sign-out", account.name)
    terminal.age_keys(300)
    status, printed, said = terminal.run("token")
    assert (status, printed) == (1, "")
    assert said == f"tailrace: This login has been ended. Run `tailrace login {url}` again.\n"
    terminal.files[0].write_text("{")
    assert "you are not logged in" in terminal.run("token")[2]


def test_each_gateway_has_its_own_login_and_one_that_is_down_leaves_the_last_key(
    company, provider, account, terminal, upstream
):
    (home := terminal.home / "other").mkdir()
    terminal.log_in(company.gateway.url, company.sign_in(account))
    with running_company(home, upstream.url, provider) as other:
        terminal.log_in(url := other.gateway.url, other.sign_in(account))
        first, key = terminal.token(f"{url}/v1/"), terminal.token(ANTHROPIC_BASE_URL=url)
        assert [other.use(first), other.use(key)] == [account.name] * 2
    status, _, said = terminal.run("token")
    assert (status, "several gateways" in said, url in said) == (2, True, True)

    terminal.age_keys(300)
    assert terminal.token(url) == key
    terminal.age_keys(600)
    status, printed, said = terminal.run("token", url)
    assert (status, printed, f"{url} cannot be reached" in said) == (1, "", True)
    assert "the gateway still lists it" in terminal.run("logout", url)[2]
    assert company.use(terminal.token()) == account.name


def test_a_login_that_is_refused_or_interrupted_leaves_nothing(company, account, terminal):
    visitor = company.sign_in(account)
    with terminal.logging_in(company.gateway.url) as refused:
        visitor.submit("login", code=refused.code, answer="refuse")
    assert (refused.status, refused.stdout, "the code was refused" in refused.stderr) == (1, "", True)
    with terminal.logging_in(company.gateway.url) as interrupted:
        interrupted.process.send_signal(signal.SIGINT)
    assert (interrupted.status, "Traceback" in interrupted.stderr, terminal.files) == (130, False, [])
    assert visitor.submit("login", code=interrupted.code).status_code == 400


def test_a_login_says_what_is_wrong_with_the_address(gateway, terminal):
    assert "this gateway has no single sign-on" in terminal.run("login", gateway.url)[2]
    with refusing_port() as port:
        assert "cannot be reached" in terminal.run("login", f"http://127.0.0.1:{port}")[2]
    for head, words in (
        (b"200 OK", "did not answer as a Tailrace gateway does"),
        (b"502 Bad Gateway", "answered with HTTP 502"),
        (b"308 Moved\r\nlocation: https://127.0.0.1/tailrace/v1/login", "redirects to https://127.0.0.1;"),
    ):
        with server_that_says(b"HTTP/1.1 " + head + b"\r\ncontent-length: 2\r\n\r\nhi") as url:
            status, printed, said = terminal.run("login", url)
        assert (status, printed, words in said) == (1, "", True), said


@pytest.mark.parametrize(
    "typed",
    [
        "console/ai",
        " HTTPS://Console:443/ai/ ",
        "'https://console/ai/v1'",
        "https://console/ai/console",
        "<https://console/ai/console/me>",
    ],
)
def test_an_address_is_read_as_people_paste_it(typed):
    assert read_gateway(typed) == "https://console/ai"
