"""`tailrace login` and `tailrace logout`."""

import json
import os
import shlex
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tailrace.cli.output.messages import note
from tailrace.cli.sign_on.gateway_calls import GatewayCalls, Refused
from tailrace.cli.sign_on.saved_logins import SavedLogin, changing, forget, save
from tailrace.cli.sign_on.token import chosen_gateway, read_gateway, with_key
from tailrace.config.values import is_private_way
from tailrace.problems import Problem
from tailrace.protocol.logins import LoginKey, StartedLogin

_SECONDS_BETWEEN_POLLS = 1
_OVERRULING = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")


def login(url: str, /) -> None:
    """Sign in to a gateway that has single sign-on, and print the lines for Claude Code's settings.

    Parameters
    ----------
    url
        The gateway's address.
    """
    gateway = GatewayCalls(url := read_gateway(url))
    if not is_private_way(url):
        note("This address is not HTTPS, so anyone on the network's path can read the login and its keys.")
    started = gateway.start(socket.gethostname())
    try:
        note("Open this page in a browser, on any machine:", "", f"    {started.confirm_at}", "")
        note("Sign in there, and enter this code:", "", f"    {started.code}", "")
        first = _wait_for_key(gateway, started)
        with changing(url) as earlier:
            save(with_key(SavedLogin(url, started.secret), first))
    except BaseException:
        _end_quietly(gateway, started.secret)
        raise
    if earlier:
        _end_quietly(gateway, earlier.secret)
    note(f"You are logged in, with the seat {first.seat}. For Claude Code, put this in ~/.claude/settings.json:", "")
    print(json.dumps({"apiKeyHelper": _helper_for(url), "env": {"ANTHROPIC_BASE_URL": url}}, indent=2))
    note(
        *(
            f"Unset {name}, or Claude Code uses it in place of the login."
            for name in _OVERRULING
            if os.environ.get(name)
        )
    )


def logout(url: str | None = None, /) -> None:
    """End this machine's login to a gateway. Its keys stop working.

    Parameters
    ----------
    url
        The gateway. By default it is the one in ANTHROPIC_BASE_URL, or else the only one that you are logged in to.
    """
    with changing(url := chosen_gateway(url)) as saved:
        forget(url)
    if not saved:
        raise Problem(f"you are not logged in to {url}")
    try:
        GatewayCalls(url).end(saved.secret)
    except Problem as problem:
        advice = "The login is gone from this machine, but the gateway still lists it; revoke it in the console"
        raise Problem(f"{str(problem).rstrip('.')}. {advice}") from None
    note(f"You are logged out of {url}")


def _wait_for_key(gateway: GatewayCalls, started: StartedLogin) -> LoginKey:
    deadline = time.monotonic() + started.expires_in
    while time.monotonic() < deadline:
        time.sleep(_SECONDS_BETWEEN_POLLS)
        try:
            if key := gateway.new_key(started.secret):
                return key
        except Refused:
            break
        except Problem:
            # The code outlasts a restart of the gateway.
            continue
    raise Problem("the code was refused, or was not entered in time; run `tailrace login` again")


def _end_quietly(gateway: GatewayCalls, secret: str) -> None:
    with suppress(Problem):
        gateway.end(secret)


def _helper_for(url: str) -> str:
    """It has a whole path, since Claude Code's PATH may lack this environment."""
    script = Path(sys.argv[0]).absolute()
    words = [*([str(script)] if script.name == "tailrace" else [sys.executable, "-P", "-m", "tailrace"]), "token", url]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
