"""`tailrace token`, and choosing among the saved logins."""

import os
import time
from contextlib import suppress

from msgspec.structs import replace

from tailrace.cli.sign_on.gateway_calls import GatewayCalls, Refused
from tailrace.cli.sign_on.saved_logins import SavedLogin, changing, save, saved_urls
from tailrace.config.values import BaseURL
from tailrace.problems import BadInput, Problem
from tailrace.protocol.logins import LoginKey

# Claude Code keeps a key for five minutes, and asks again after a 401. Either way it needs a new one, or to be told
# that the login has ended. So only commands that run at about the same time share a key.
_SECONDS_SHARED = 2


def token(url: str | None = None, /) -> None:
    """Print a short-lived key, and nothing else. This is Claude Code's apiKeyHelper.

    Parameters
    ----------
    url
        The gateway. By default it is the one in ANTHROPIC_BASE_URL, or else the only one that you are logged in to.
    """
    url, started_at = chosen_gateway(url), time.time()
    with changing(url) as login:
        if not login:
            raise Problem(f"you are not logged in to {url}; run `tailrace login {url}`")
        is_new = _has_key(login) and login.renewed_at > started_at - _SECONDS_SHARED
        key = login.key if is_new else _renewed(login).key
    print(key)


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


def _has_key(login: SavedLogin) -> bool:
    return 0 <= time.time() - login.renewed_at < login.expires_in


def _renewed(login: SavedLogin) -> SavedLogin:
    try:
        if not (new := GatewayCalls(login.url).new_key(login.secret)):
            raise Refused("This login was never confirmed. Run `tailrace login` again.")
    except Refused as refusal:
        # The secret is kept, since a login that is only paused works again later.
        save(SavedLogin(login.url, login.secret))
        raise Problem(str(refusal).replace("`tailrace login`", f"`tailrace login {login.url}`")) from None
    except Problem:
        # A gateway that is restarting will take the last key when it is back.
        if _has_key(login):
            return login
        raise
    save(login := with_key(login, new))
    return login
