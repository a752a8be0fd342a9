"""`tailrace token`, and choosing among the saved logins."""

import os
import time
from contextlib import suppress

from msgspec.structs import replace

from tailrace.cli.sign_on.saved_logins import SavedLogin, changing, save, saved_login, saved_urls
from tailrace.config.values import BaseURL
from tailrace.problems import BadInput, Problem
from tailrace.protocol.logins import LoginKey

# Claude Code keeps a key for five minutes, so it must get one that is nearly new. It also asks again after each 401 or
# 403, and each of its sessions asks, so a key that was just made is used again.
_SHARE_REUSED = 1 / 15


def token(url: str | None = None, /) -> None:
    """Print a short-lived key, and nothing else. This is Claude Code's apiKeyHelper.

    Parameters
    ----------
    url
        The gateway. By default it is the one in ANTHROPIC_BASE_URL, or else the only one that you are logged in to.
    """
    url = chosen_gateway(url)
    if not _has_key(login := _required(saved_login(url), url), _SHARE_REUSED):
        with changing(url) as current:
            # Another command may have renewed it while this one waited.
            if not _has_key(login := _required(current, url), _SHARE_REUSED):
                login = _renewed(login)
    print(login.key)


def read_gateway(typed: str) -> str:
    """A bare host means HTTPS, and the console's address means its gateway."""
    typed = typed.strip().strip("\"'<>")
    try:
        url = str(BaseURL.read(typed if "://" in typed else f"https://{typed}"))
    except ValueError as error:
        raise BadInput(f"the gateway's address is not valid: {error}") from None
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{f'{rest}/'.partition('/console/')[0].rstrip('/')}"


def chosen_gateway(typed: str | None) -> str:
    if typed:
        return read_gateway(typed)
    urls = saved_urls()
    with suppress(BadInput):
        if (in_use := read_gateway(os.environ.get("ANTHROPIC_BASE_URL", ""))) in urls:
            return in_use
    if len(urls) > 1:
        raise BadInput(f"you are logged in to several gateways; name one of {', '.join(urls)}")
    if not urls:
        raise Problem("you are not logged in; run `tailrace login URL` with your gateway's address")
    return urls[0]


def with_key(login: SavedLogin, new: LoginKey) -> SavedLogin:
    return replace(login, key=new.key, renewed_at=time.time(), expires_in=new.expires_in)


def _required(login: SavedLogin | None, url: str) -> SavedLogin:
    if not login:
        raise Problem(f"you are not logged in to {url}; run `tailrace login {url}`")
    return login


def _has_key(login: SavedLogin, share_of_its_life: float) -> bool:
    return 0 <= time.time() - login.renewed_at < login.expires_in * share_of_its_life


def _renewed(login: SavedLogin) -> SavedLogin:
    from tailrace.cli.sign_on.gateway_calls import GatewayCalls, Refused

    try:
        if not (new := GatewayCalls(login.url).new_key(login.secret)):
            raise Refused("This login was never confirmed.")
    except Refused as refusal:
        # The secret is kept, since a login that is only paused works again later.
        save(SavedLogin(login.url, login.secret))
        raise Problem(f"{refusal} To log in again, run `tailrace login {login.url}`") from None
    except Problem:
        # A gateway that is restarting will take the last key when it is back.
        if _has_key(login, 1):
            return login
        raise
    save(login := with_key(login, new))
    return login
